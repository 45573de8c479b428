package fakebus

import (
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/godbus/dbus/v5"
)

const logindName = "org.freedesktop.login1"

type logind struct {
	stopped, preparing bool
	limit              time.Duration
	powerKey           string
	locks              []*lock
	granted            int
}

type lock struct {
	What, Who, Why, Mode string
	UID, PID             uint32
	pipe                 *os.File // at its end once every copy of the other side is closed
}

func (l *logind) call(member string, args []any) (result any, failure string) {
	switch {
	case l.stopped:
		return nil, "logind is not running"
	case member == "Get":
		return dbus.MakeVariant(map[any]any{
			"PreparingForShutdown": l.preparing,
			"InhibitDelayMaxUSec":  uint64(l.limit.Microseconds()),
			"HandlePowerKey":       l.powerKey,
		}[args[1]]), ""
	case member == "ListInhibitors":
		var list []lock
		for _, held := range l.held() {
			list = append(list, *held)
		}
		return list, ""
	case member != "Inhibit":
		return nil, "unknown method " + member
	case l.preparing:
		return nil, "The operation inhibition has been requested for is already running"
	}
	var pipe [2]int
	taken := &lock{}
	if dbus.Store(args, &taken.What, &taken.Who, &taken.Why, &taken.Mode) != nil || syscall.Pipe2(pipe[:], syscall.O_CLOEXEC|syscall.O_NONBLOCK) != nil {
		return nil, "cannot make the lock"
	}
	taken.pipe = os.NewFile(uintptr(pipe[0]), "lock")
	l.locks = append(l.locks, taken)
	l.granted++
	return dbus.UnixFD(pipe[1]), ""
}

func (l *logind) held() []*lock {
	l.locks = slices.DeleteFunc(l.locks, func(candidate *lock) (released bool) {
		raw, err := candidate.pipe.SyscallConn()
		if err == nil {
			err = raw.Control(func(fd uintptr) {
				n, err := syscall.Read(int(fd), make([]byte, 1))
				released = n == 0 && err == nil
			})
		}
		return released || err != nil
	})
	return l.locks
}

// Locks returns how many locks are held now, and how many were ever granted.
func (b *Bus) Locks() (held, granted int) {
	b.locked(func() { held, granted = len(b.logind.held()), b.logind.granted })
	return held, granted
}

// Held reports whether a shutdown would have to wait.
func (b *Bus) Held() bool {
	held, _ := b.Locks()
	return held > 0
}

// Prepare begins a shutdown, as the power button does, or cancels it.
func (b *Bus) Prepare(begin bool) {
	b.locked(func() { b.logind.preparing = begin })
	b.Announce(begin)
}

// Announce sends logind's signal without any change in logind.
func (b *Bus) Announce(begin bool) {
	b.locked(func() { b.emit(logindName, logindName+".Manager", "PrepareForShutdown", begin) })
}

// RunLogind starts or stops logind. Either way it forgets its locks and any shutdown.
func (b *Bus) RunLogind(run bool) {
	b.locked(func() {
		b.logind.stopped, b.logind.preparing, b.logind.locks = !run, false, nil
		b.emit("org.freedesktop.DBus", "org.freedesktop.DBus", "NameOwnerChanged", logindName, "", "")
	})
}

// Configure sets logind's InhibitDelayMaxSec and HandlePowerKey.
func (b *Bus) Configure(limit time.Duration, powerKey string) {
	b.locked(func() { b.logind.limit, b.logind.powerKey = limit, powerKey })
}
