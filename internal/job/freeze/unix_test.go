package freeze

import (
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
)

func TestOnlyAConnectionThatLeavesTheJobIsOuter(t *testing.T) {
	address := &unix.SockaddrUnix{Name: filepath.Join(t.TempDir(), "s")}
	open := func(kind int) int {
		fd, err := unix.Socket(unix.AF_UNIX, kind|unix.SOCK_CLOEXEC, 0)
		must(t, err)
		t.Cleanup(func() { _ = unix.Close(fd) })
		return fd
	}
	check := func(situation string, want bool, job ...int) {
		t.Helper()
		var inodes []uint32
		for _, fd := range job {
			var stat unix.Stat_t
			must(t, unix.Fstat(fd, &stat))
			inodes = append(inodes, uint32(stat.Ino))
		}
		if got := hasOuterStream(inodes); got != want {
			t.Errorf("%s: got %v", situation, got)
		}
	}
	listener, client := open(unix.SOCK_STREAM), open(unix.SOCK_STREAM)
	must(t, unix.Bind(listener, address))
	must(t, unix.Listen(listener, 1))
	check("not connected", false, listener, client, open(unix.SOCK_DGRAM))
	must(t, unix.Connect(client, address))
	check("waiting for another's listener", true, client)
	check("waiting for its own listener", false, client, listener)
	server, _, err := unix.Accept4(listener, unix.SOCK_CLOEXEC)
	must(t, err)
	check("accepted by another", true, client, listener)
	check("accepted by itself", false, client, server)
	must(t, unix.Close(server))
	check("closed by the other side", false, client)
}
