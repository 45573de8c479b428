// Package logind holds a shutdown back with a delay lock, and tells how logind
// is set up. See https://systemd.io/INHIBITOR_LOCKS/.
//
// It uses godbus directly, because go-systemd's login1 takes no context and
// reads no property of the manager. DBUS_SYSTEM_BUS_ADDRESS moves the bus.
package logind

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"time"

	"github.com/godbus/dbus/v5"
)

const (
	busName    = "org.freedesktop.login1"
	objectPath = "/org/freedesktop/login1"
	manager    = "org.freedesktop.login1.Manager"

	// Who is the name on the agent's lock, as systemd-inhibit lists it.
	Who = "spot-agent"

	callTimeout = 10 * time.Second
)

// bus is a connection to the system bus. It closes when its context ends.
type bus struct {
	*dbus.Conn
}

func connect(ctx context.Context) (bus, error) {
	// The default handler may reorder signals, and with them a shutdown and its cancellation.
	conn, err := dbus.ConnectSystemBus(dbus.WithContext(ctx), dbus.WithSignalHandler(dbus.NewSequentialSignalHandler()))
	if err != nil {
		return bus{}, fmt.Errorf("cannot reach D-Bus: %w", err)
	}
	return bus{conn}, nil
}

func (b bus) call(result any, method string, args ...any) error {
	ctx, cancel := context.WithTimeout(b.Context(), callTimeout)
	defer cancel()
	return b.callUntil(ctx, result, method, args...)
}

// callUntil never starts logind: someone may have stopped it on purpose.
func (b bus) callUntil(ctx context.Context, result any, method string, args ...any) error {
	if err := b.Object(busName, objectPath).CallWithContext(ctx, method, dbus.FlagNoAutoStart, args...).Store(result); err != nil {
		return fmt.Errorf("logind: %w", err)
	}
	return nil
}

func (b bus) property(result any, name string) error {
	return b.call(result, "org.freedesktop.DBus.Properties.Get", manager, name)
}

func (b bus) preparing() (preparing bool, err error) {
	err = b.property(&preparing, "PreparingForShutdown")
	return preparing, err
}

func (b bus) limit() (time.Duration, error) {
	var microseconds uint64
	err := b.property(&microseconds, "InhibitDelayMaxUSec")
	if microseconds > math.MaxInt64/1000 {
		return forever, err
	}
	return time.Duration(microseconds) * time.Microsecond, err
}

// inhibit has no timeout: a late answer would bring a lock that nothing releases.
func (b bus) inhibit() (*os.File, error) {
	var fd dbus.UnixFD
	if err := b.callUntil(b.Context(), &fd, manager+".Inhibit", "shutdown", Who, "Runs its handlers before a shutdown", "delay"); err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), "logind lock"), nil
}

// ask connects for one question.
func ask[T any](ctx context.Context, question func(bus) (T, error)) (answer T, err error) {
	b, err := connect(ctx)
	if err != nil {
		return answer, err
	}
	defer b.Close()
	return question(b)
}

// Preparing reports whether logind has begun a shutdown.
func Preparing(ctx context.Context) (bool, error) { return ask(ctx, bus.preparing) }

// kubelet is the name on the lock of the kubelet's graceful shutdown.
const kubelet = "kubelet"

// Delay is what the locks of other programs do to a shutdown that has begun.
type Delay int

const (
	// NoDelay: no other lock holds it, or no shutdown has begun.
	NoDelay Delay = iota
	// UntilOwnersLimit: with no agent, logind would give up on them at OwnersLimit.
	UntilOwnersLimit
	// UntilReleased: the kubelet holds it. A kubelet raises the limit to what it
	// needs, but writes no file if the agent has done so first. So OwnersLimit
	// does not show how long it would have had with no agent.
	UntilReleased
)

// DelayByOthers asks logind for the locks that are not the agent's.
func DelayByOthers(ctx context.Context) (Delay, error) {
	return ask(ctx, func(b bus) (Delay, error) {
		var locks []Inhibitor
		preparing, err := b.preparing()
		if preparing {
			err = b.call(&locks, manager+".ListInhibitors")
		}
		delay := NoDelay
		for _, lock := range locks {
			switch {
			case lock.Who == Who || !lock.covers("shutdown", "delay"):
			case lock.Who == kubelet:
				return UntilReleased, nil
			default:
				delay = UntilOwnersLimit
			}
		}
		return delay, err
	})
}

// OffTheBus reports whether err says that the bus answers, but logind is not on it.
func OffTheBus(err error) bool {
	answer, _ := errors.AsType[dbus.Error](err)
	return answer.Name == "org.freedesktop.DBus.Error.NameHasNoOwner" || answer.Name == "org.freedesktop.DBus.Error.ServiceUnknown"
}
