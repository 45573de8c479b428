// Package relay carries TCP connections over one stream of bytes, such as a
// serial port. It lets a guest with no network reach one server of its test's,
// and the test one server of the guest's.
package relay

import (
	"bufio"
	"encoding/binary"
	"io"
	"net"
	"slices"
	"sync"
)

// header opens a frame. With no payload, the frame opens a connection that the
// receiver does not know, and closes one that it does.
type header struct {
	Connection, Length uint32
}

// acceptedHere is set in the ID that a side has for a connection that it accepted.
// The bit is flipped on the way, so each side can number its own.
const acceptedHere = 1 << 31

type relay struct {
	target string

	writing sync.Mutex
	line    io.Writer

	connections sync.Map // of net.Conn, by ID
}

// Serve passes the listener's connections to the other end of line, and connects
// those that come from there to target. When line ends, it closes them all and
// the listener. A peer that stops reading holds up every connection.
func Serve(line io.ReadWriter, listener net.Listener, target string) error {
	r := &relay{target: target, line: line}
	go r.accept(listener)
	err := r.receive(bufio.NewReader(line))
	_ = listener.Close()
	for _, conn := range r.connections.Range {
		_ = conn.(net.Conn).Close()
	}
	return err
}

func (r *relay) accept(listener net.Listener) {
	for id := uint32(acceptedHere); ; id++ {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		r.connections.Store(id, conn)
		r.send(id, nil)
		go r.forward(id, conn)
	}
}

func (r *relay) receive(line io.Reader) error {
	for {
		var frame header
		if err := binary.Read(line, binary.BigEndian, &frame); err != nil {
			return err
		}
		payload := make([]byte, frame.Length)
		if _, err := io.ReadFull(line, payload); err != nil {
			return err
		}
		id := frame.Connection ^ acceptedHere
		switch conn, known := r.connections.Load(id); {
		case !known:
			r.dial(id)
		case len(payload) > 0:
			_, _ = conn.(net.Conn).Write(payload) // forward sees to a broken one
		default:
			_ = conn.(net.Conn).Close()
			r.connections.Delete(id)
		}
	}
}

func (r *relay) dial(id uint32) {
	conn, err := net.Dial("tcp", r.target)
	if err != nil {
		conn, _ = net.Pipe()
		_ = conn.Close() // forward then tells the other side
	}
	r.connections.Store(id, conn)
	go r.forward(id, conn)
}

// forward ends with a closing frame, so each side sends exactly one for a connection.
func (r *relay) forward(id uint32, conn net.Conn) {
	buffer := make([]byte, 16<<10)
	for {
		n, err := conn.Read(buffer)
		if n > 0 {
			r.send(id, buffer[:n])
		}
		if err != nil {
			r.send(id, nil)
			return
		}
	}
}

func (r *relay) send(id uint32, payload []byte) {
	head, _ := binary.Append(nil, binary.BigEndian, header{id, uint32(len(payload))})
	r.writing.Lock()
	defer r.writing.Unlock()
	_, _ = r.line.Write(slices.Concat(head, payload)) // receive sees to a broken line
}
