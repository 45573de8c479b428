package logind

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// Setup is what decides whether the power button starts a held shutdown.
type Setup struct {
	Limit time.Duration
	// PowerKey is logind's HandlePowerKey, such as "poweroff" or "ignore".
	PowerKey string
	// Deaf says that logind has no input device open. Only root can tell.
	Deaf  bool
	Locks []Inhibitor
}

// Inhibitor is anyone's lock, as systemd-inhibit lists it.
type Inhibitor struct {
	What, Who, Why, Mode string
	UID, PID             uint32
}

// Blocks reports whether the lock forbids, and not just delays, the given operation.
func (i Inhibitor) Blocks(what string) bool { return i.covers(what, "block") }

func (i Inhibitor) covers(what, mode string) bool {
	return i.Mode == mode && slices.Contains(strings.Split(i.What, ":"), what)
}

// Inspect asks logind how it is set up, and changes nothing.
func Inspect(ctx context.Context) (Setup, error) {
	return ask(ctx, func(b bus) (s Setup, err error) {
		if s.Limit, err = b.limit(); err != nil {
			return s, err
		}
		var pid uint32
		if b.BusObject().CallWithContext(ctx, "org.freedesktop.DBus.GetConnectionUnixProcessID", 0, busName).Store(&pid) == nil {
			s.Deaf = deaf(pid)
		}
		err = errors.Join(b.property(&s.PowerKey, "HandlePowerKey"), b.call(&s.Locks, manager+".ListInhibitors"))
		return s, err
	})
}

func deaf(pid uint32) bool {
	fds, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid)) // the pattern is valid
	for _, fd := range fds {
		target, err := os.Readlink(fd)
		if errors.Is(err, os.ErrPermission) || strings.HasPrefix(target, "/dev/input/event") {
			return false
		}
	}
	return len(fds) > 0
}
