// Package notify is the agent's side of being a systemd service: state
// notifications, the watchdog, the file descriptor store and logging to journald.
// Outside a service it does nothing.
package notify

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/coreos/go-systemd/v22/activation"
	"github.com/coreos/go-systemd/v22/daemon"
	"golang.org/x/sys/unix"

	"spot-agent/internal/async"
)

// notify drops errors: systemd reacts to a missing message by itself. It can
// block while systemd is busy, so keep it off the path to a handler.
func notify(state string) {
	_, _ = daemon.SdNotify(false, state)
}

// Supervised reports whether systemd is listening.
func Supervised() bool { return os.Getenv("NOTIFY_SOCKET") != "" }

// Ready says that the agent has started, or has finished reloading.
func Ready() { notify(daemon.SdNotifyReady) }

// Reloading says that the agent is reading its config. Ready must follow.
func Reloading() { notify(daemon.SdNotifyReloading + "\n" + daemon.SdNotifyMonotonicUsec()) }

// Status sets the line that "systemctl status" shows.
func Status(text string) {
	// A line break would start a new assignment.
	notify("STATUS=" + strings.Join(strings.Fields(strings.ToValidUTF8(text, "?")), " "))
}

// ExtendTimeout asks systemd, which is stopping the agent, to wait this much longer.
func ExtendTimeout(d time.Duration) { notify(fmt.Sprint("EXTEND_TIMEOUT_USEC=", d.Microseconds())) }

// Watchdog feeds systemd's watchdog until ctx ends, each time after probe has
// returned: a probe that hangs gets the agent restarted. It returns at once if
// there is no watchdog.
func Watchdog(ctx context.Context, probe func()) {
	limit, err := daemon.SdWatchdogEnabled(false)
	if err != nil || limit == 0 {
		return
	}
	for ; err == nil; err = async.Sleep(ctx, limit/2) {
		probe()
		notify(daemon.SdNotifyWatchdog)
	}
}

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
