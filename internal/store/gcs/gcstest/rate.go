package gcstest

import (
	"net"
	"time"
)

type cappedListener struct {
	net.Listener
	rate int
}

func (l cappedListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return &cappedConn{Conn: conn, in: pacer{rate: l.rate}, out: pacer{rate: l.rate}}, nil
}

type cappedConn struct {
	net.Conn
	in, out pacer
}

func (c *cappedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.in.pay(n)
	return n, err
}

func (c *cappedConn) Write(p []byte) (int, error) {
	c.out.pay(len(p))
	return c.Conn.Write(p)
}

// pacer holds one direction of a connection to a rate.
type pacer struct {
	rate int
	paid time.Time // when the bytes so far are due
}

func (p *pacer) pay(n int) {
	// The credit makes up for sleeps that overrun; the debt spares many short ones.
	const credit, debt = 10 * time.Millisecond, 2 * time.Millisecond
	now := time.Now()
	if earliest := now.Add(-credit); p.paid.Before(earliest) {
		p.paid = earliest
	}
	p.paid = p.paid.Add(time.Duration(n) * time.Second / time.Duration(p.rate))
	if wait := p.paid.Sub(now); wait > debt {
		time.Sleep(wait)
	}
}
