package probe

import (
	"context"
	"net"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func TestAClientIsNotStalledOnceItsRequestHasArrived(t *testing.T) {
	socket, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	defer socket.Close()
	caller := connect(t, 1, socket.Addr().String(), "")
	conn, err := socket.AcceptTCP()
	if err != nil {
		t.Fatal(err)
	}
	// Its goroutine found nothing to read, and never gets another turn.
	admitted := make(chan *client)
	newClients(time.Minute).admit(t.Context(), conn, func(ctx context.Context, c *client) {
		c.setStall(awaitsRequest)
		admitted <- c
		<-ctx.Done()
	})
	c := <-admitted
	if !c.isStalled() {
		t.Error("it has sent nothing, and is not stalled")
	}
	if _, err := caller.Write([]byte(askReady)); err != nil {
		t.Fatal(err)
	}
	if err := c.raw.Read(func(fd uintptr) bool {
		n, _, _ := unix.Recvfrom(int(fd), make([]byte, 1), unix.MSG_PEEK)
		return n > 0
	}); err != nil {
		t.Fatal(err)
	}
	if c.isStalled() {
		t.Error("its request has arrived, and it would be dropped to make room")
	}
}
