// Package notify is the agent's side of being a systemd service: state
// notifications, the watchdog, the file descriptor store and logging to journald.
// Outside a service it does nothing.
package notify

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"spot-agent/internal/async"

	"github.com/coreos/go-systemd/v22/daemon"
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
