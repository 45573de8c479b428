package probe

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"slices"
	"sync"
	"syscall"
	"time"

	"spot-agent/internal/async"

	"golang.org/x/sys/unix"
)

const (
	// Clients cannot hold more descriptors than this, nor any for long.
	maxClients    = 256
	clientTimeout = 5 * time.Second
)

// clients is the listener's open connections. When it is full, one that is
// stalled makes room, so nobody waits behind those that send or read nothing.
type clients struct {
	timeout time.Duration

	mu sync.Mutex
	// open is oldest first.
	open    []*client
	perHost map[netip.Addr]int
	// changed holds a token after a client has left or stalled.
	changed chan struct{}
}

// client is a connection that knows when it waits for the other end.
type client struct {
	all  *clients
	conn *net.TCPConn
	raw  syscall.RawConn
	host netip.Addr
	// drop closes it, and ends its context.
	drop  context.CancelFunc
	stall stall
}

// stall is what a client waits for.
type stall int

const (
	notStalled stall = iota
	awaitsRequest
	awaitsReader
	awaitsScrape
)

func newClients(timeout time.Duration) *clients {
	return &clients{timeout: timeout, perHost: map[netip.Addr]int{}, changed: make(chan struct{}, 1)}
}

// admit calls serve on a new goroutine, once there is room. Only one caller may be in it.
func (all *clients) admit(ctx context.Context, conn *net.TCPConn, serve func(context.Context, *client)) {
	raw, err := conn.SyscallConn()
	remote, known := conn.RemoteAddr().(*net.TCPAddr)
	if err != nil || !known || !all.makeRoom(ctx) {
		_ = conn.Close()
		return
	}
	// The kernel would keep an answer that nobody reads for minutes after the close.
	_ = raw.Control(func(fd uintptr) {
		_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(all.timeout.Milliseconds()))
	})
	ctx, drop := context.WithTimeout(ctx, all.timeout)
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	c := &client{all: all, conn: conn, raw: raw, host: remote.AddrPort().Addr(), drop: drop}
	all.mu.Lock()
	defer all.mu.Unlock()
	all.open = append(all.open, c)
	all.perHost[c.host]++
	go func() {
		defer all.remove(c)
		serve(ctx, c)
	}()
}

// makeRoom returns false if ctx ends first.
func (all *clients) makeRoom(ctx context.Context) bool {
	for {
		full, victim := all.victim()
		if !full {
			return true
		} else if victim != nil {
			all.remove(victim)
		} else if _, changed := async.Receive(ctx, all.changed); !changed {
			return false
		}
	}
}

// victim is the oldest stalled client of the host that has the most connections,
// so that a flood from one host pushes out only its own.
func (all *clients) victim() (full bool, victim *client) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if len(all.open) < maxClients {
		return false, nil
	}
	most := 0
	for _, count := range all.perHost {
		most = max(most, count)
	}
	for _, c := range all.open {
		if all.perHost[c.host] == most && c.isStalled() {
			return true, c
		}
	}
	return true, nil
}

func (all *clients) remove(c *client) {
	c.drop()
	_ = c.conn.Close() // before its place is free
	all.mu.Lock()
	defer all.mu.Unlock()
	if i := slices.Index(all.open, c); i >= 0 {
		all.open = slices.Delete(all.open, i, i+1)
		if all.perHost[c.host]--; all.perHost[c.host] == 0 {
			delete(all.perHost, c.host)
		}
		async.Nudge(all.changed)
	}
}

func (c *client) setStall(stall stall) {
	c.all.mu.Lock()
	defer c.all.mu.Unlock()
	if c.stall = stall; stall != notStalled {
		async.Nudge(c.all.changed)
	}
}

// isStalled needs the lock. It asks the kernel, since a wait can be over long before its goroutine runs again.
func (c *client) isStalled() bool {
	awaited := int16(unix.POLLIN)
	switch c.stall {
	case notStalled:
		return false
	case awaitsScrape:
		return true
	case awaitsReader:
		awaited = unix.POLLOUT
	}
	ready := 0
	_ = c.raw.Control(func(fd uintptr) { ready, _ = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: awaited}}, 0) })
	return ready <= 0
}

// transfer is one read or write, during which the client is stalled only while
// the kernel has nothing for it. So a request that has arrived is always answered.
func (c *client) transfer(stall stall, poll func(func(uintptr) bool) error, call func(int, []byte) (int, error), data []byte) (n int, err error) {
	closed := poll(func(fd uintptr) bool {
		c.setStall(notStalled)
		if n, err = call(int(fd), data); errors.Is(err, unix.EAGAIN) {
			c.setStall(stall)
			return false
		}
		return true
	})
	return max(n, 0), errors.Join(closed, err)
}

func (c *client) Read(data []byte) (int, error) {
	n, err := c.transfer(awaitsRequest, c.raw.Read, unix.Read, data)
	if n == 0 && err == nil {
		return 0, io.EOF
	}
	return n, err
}

func (c *client) Write(data []byte) (sent int, err error) {
	for sent < len(data) && err == nil {
		var n int
		n, err = c.transfer(awaitsReader, c.raw.Write, unix.Write, data[sent:])
		sent += n
	}
	return sent, err
}
