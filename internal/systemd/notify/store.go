package notify

import (
	"os"
	"slices"

	"github.com/coreos/go-systemd/v22/activation"
	"golang.org/x/sys/unix"
)

// Store is a name in systemd's file descriptor store. What it keeps stays open
// across a crash or a restart, and is closed when the service stops for good.
type Store string

// Inherit returns what an earlier run of the service kept. Call it once, before
// any child is started, since until then children inherit the files too.
func (s Store) Inherit() []*os.File {
	return slices.DeleteFunc(activation.Files(true), func(file *os.File) bool { return file.Name() != string(s) })
}

// Keep gives systemd a copy of the file. The daemon package cannot send one.
func (s Store) Keep(file *os.File) error {
	address := os.Getenv("NOTIFY_SOCKET")
	if address == "" {
		return nil
	}
	socket, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	// With polling, systemd would drop a logind lock while logind restarts.
	message := "FDSTORE=1\nFDPOLL=0\nFDNAME=" + string(s)
	return unix.Sendmsg(socket, []byte(message), unix.UnixRights(int(file.Fd())), &unix.SockaddrUnix{Name: address}, 0)
}

// Drop closes systemd's copies.
func (s Store) Drop() { notify("FDSTOREREMOVE=1\nFDNAME=" + string(s)) }
