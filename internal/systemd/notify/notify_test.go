package notify

import (
	"context"
	"errors"
	"maps"
	"net"
	"os"
	"strconv"
	"testing"

	"github.com/sirupsen/logrus"
	"golang.org/x/sys/unix"
)

// listen stands in for systemd, and returns a function that reads its next message.
func listen(t *testing.T) func() (message string, fds []int) {
	address := "@spot-agent-test-" + strconv.Itoa(os.Getpid())
	conn, err := net.ListenUnixgram("unixgram", &net.UnixAddr{Name: address})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	t.Setenv("NOTIFY_SOCKET", address)
	return func() (string, []int) {
		data, control := make([]byte, 1024), make([]byte, 64)
		n, controlN, _, _, err := conn.ReadMsgUnix(data, control)
		if err != nil {
			t.Fatal(err)
		}
		var fds []int
		if messages, _ := unix.ParseSocketControlMessage(control[:controlN]); len(messages) > 0 {
			fds, _ = unix.ParseUnixRights(&messages[0])
		}
		return string(data[:n]), fds
	}
}

func TestStatusStaysOneAssignment(t *testing.T) {
	next := listen(t)
	Status("Blind: 503\nMAINPID=1\xff")
	if got, _ := next(); got != "STATUS=Blind: 503 MAINPID=1?" {
		t.Errorf("got %q", got)
	}
}

func TestStoreSendsTheFile(t *testing.T) {
	next := listen(t)
	if err := Store("lock").Keep(os.Stdin); err != nil {
		t.Fatal(err)
	}
	if got, fds := next(); got != "FDSTORE=1\nFDPOLL=0\nFDNAME=lock" || len(fds) != 1 {
		t.Errorf("got %q with %v", got, fds)
	}
}

func TestWatchdogIsFedOnlyAfterTheProbe(t *testing.T) {
	next := listen(t)
	t.Setenv("WATCHDOG_USEC", "2000")
	ctx, cancel := context.WithCancel(t.Context())
	Watchdog(ctx, func() { Status("probed"); cancel() })
	for _, want := range []string{"STATUS=probed", "WATCHDOG=1"} {
		if got, _ := next(); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestJournalFields(t *testing.T) {
	message, fields := forJournald(&logrus.Entry{Message: "ended", Data: logrus.Fields{
		"handler": "web", "error": errors.New("two\nlines"), "_pid": 7, "message": "a b", "took-ms": 1.5,
	}})
	if want := `ended _pid=7 error="two\nlines" handler=web message="a b" took-ms=1.5`; message != want {
		t.Errorf("got %s, want %s", message, want)
	}
	want := map[string]string{
		"HANDLER": "web", "ERROR": "two\nlines", "SPOT__PID": "7", "SPOT_MESSAGE": "a b", "TOOK_MS": "1.5", "SYSLOG_IDENTIFIER": "spot-agent",
	}
	if !maps.Equal(fields, want) {
		t.Errorf("got %q, want %q", fields, want)
	}
}
