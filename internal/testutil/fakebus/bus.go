// Package fakebus is a system bus for tests, with as much of logind and systemd
// on it as the agent uses. The VM tests check the agent against the real ones.
package fakebus

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/godbus/dbus/v5"
)

// Bus is safe for concurrent use.
type Bus struct {
	// Address is the value for DBUS_SYSTEM_BUS_ADDRESS.
	Address string

	t       testing.TB
	mu      sync.Mutex
	clients map[*net.UnixConn]bool // true once it may be sent signals
	// accepted counts the connections so far.
	accepted int
	logind   logind
	systemd  systemd
}

// Start serves a bus until the test ends.
func Start(t testing.TB) *Bus {
	t.Helper()
	dir, err := os.MkdirTemp("", "bus") // the test's own folder may be too long for a socket
	if err != nil {
		t.Fatal(err)
	}
	socket := filepath.Join(dir, "socket")
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: socket})
	if err != nil {
		t.Fatal(err)
	}
	b := &Bus{Address: "unix:path=" + socket, t: t, clients: map[*net.UnixConn]bool{}}
	b.logind = logind{limit: 30 * time.Second, powerKey: "poweroff"}
	b.systemd = systemd{units: map[string]*Unit{}}
	t.Cleanup(func() {
		_ = listener.Close()
		b.Disconnect()
		_ = os.RemoveAll(dir)
	})
	go func() {
		for {
			conn, err := listener.AcceptUnix()
			if err != nil {
				return
			}
			b.locked(func() { b.clients[conn], b.accepted = false, b.accepted+1 })
			go b.serve(conn)
		}
	}()
	return b
}

// Disconnect drops every client, as a restart of the bus does.
func (b *Bus) Disconnect() {
	b.locked(func() {
		for conn := range b.clients {
			_ = conn.Close()
		}
	})
}

// Connections returns how many were ever made, and how many are open.
func (b *Bus) Connections() (made, open int) {
	b.locked(func() { made, open = b.accepted, len(b.clients) })
	return made, open
}

// Await fails the test unless the condition comes to hold.
func (b *Bus) Await(what string, condition func() bool) {
	b.t.Helper()
	for start := time.Now(); !condition(); time.Sleep(2 * time.Millisecond) {
		if time.Since(start) > time.Minute {
			b.t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func (b *Bus) locked(f func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	f()
}

func (b *Bus) serve(conn *net.UnixConn) {
	defer b.locked(func() { delete(b.clients, conn) })
	defer conn.Close()
	in := bufio.NewReader(conn)
	answers := map[string]string{"\x00AUTH": "REJECTED EXTERNAL", "NEGOTIATE_UNIX_FD": "AGREE_UNIX_FD"}
	for {
		line, err := in.ReadString('\n')
		if line = strings.TrimSpace(line); err != nil || line == "BEGIN" {
			break
		}
		answer, known := answers[line]
		if !known {
			answer = "OK 0123456789abcdef0123456789abcdef"
		}
		_, _ = conn.Write([]byte(answer + "\r\n")) // the next read fails too
	}
	for {
		call, err := dbus.DecodeMessage(in)
		if err != nil {
			return
		}
		b.locked(func() { b.answer(conn, call) })
	}
}

func (b *Bus) answer(conn *net.UnixConn, call *dbus.Message) {
	member, _ := call.Headers[dbus.FieldMember].Value().(string)
	path, _ := call.Headers[dbus.FieldPath].Value().(dbus.ObjectPath)
	var result any
	var failure string
	switch destination := call.Headers[dbus.FieldDestination].Value(); {
	case destination == logindName:
		result, failure = b.logind.call(member, call.Body)
	case destination == systemdName:
		result, failure = b.callSystemd(path, member, call.Body)
	case member == "Hello":
		result = ":1.1"
	case member == "AddMatch":
		b.clients[conn] = true
	default:
		failure = "unknown method " + member
	}
	headers := map[dbus.HeaderField]dbus.Variant{dbus.FieldReplySerial: dbus.MakeVariant(call.Serial())}
	switch {
	case failure != "":
		headers[dbus.FieldErrorName] = dbus.MakeVariant("org.freedesktop.DBus.Error.Failed")
		send(conn, dbus.TypeError, headers, failure)
	case result != nil:
		send(conn, dbus.TypeMethodReply, headers, result)
	default:
		send(conn, dbus.TypeMethodReply, headers)
	}
}

// emit sends a signal to every client that has asked for any. The caller holds mu.
func (b *Bus) emit(sender, iface, member string, body ...any) {
	for conn, listening := range b.clients {
		if listening {
			send(conn, dbus.TypeSignal, map[dbus.HeaderField]dbus.Variant{
				dbus.FieldSender:    dbus.MakeVariant(sender),
				dbus.FieldPath:      dbus.MakeVariant(dbus.ObjectPath("/" + strings.ReplaceAll(sender, ".", "/"))),
				dbus.FieldInterface: dbus.MakeVariant(iface),
				dbus.FieldMember:    dbus.MakeVariant(member),
			}, body...)
		}
	}
}

// send hands over any file descriptor in the body, and closes it here.
func send(conn *net.UnixConn, kind dbus.Type, headers map[dbus.HeaderField]dbus.Variant, body ...any) {
	message := &dbus.Message{Type: kind, Headers: headers, Body: body}
	if len(body) > 0 {
		headers[dbus.FieldSignature] = dbus.MakeVariant(dbus.SignatureOf(body...))
	}
	if n, _ := message.CountFds(); n > 0 {
		headers[dbus.FieldUnixFDs] = dbus.MakeVariant(uint32(n))
	}
	var data bytes.Buffer
	fds, err := message.EncodeToWithFDs(&data, binary.LittleEndian)
	if err != nil {
		panic(err)
	}
	var rights []byte
	if len(fds) > 0 {
		rights = syscall.UnixRights(fds...)
	}
	_, _, _ = conn.WriteMsgUnix(data.Bytes(), rights, nil) // the client may have left
	for _, fd := range fds {
		_ = syscall.Close(fd)
	}
}
