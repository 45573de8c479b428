// Package manager asks systemd about units, and stops, starts and kills them,
// also while the system is shutting down.
package manager

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"syscall"
	"time"

	"github.com/coreos/go-systemd/v22/dbus"
	godbus "github.com/godbus/dbus/v5"

	"spot-agent/internal/async"
	"spot-agent/internal/proc"
)

// Units that the agent knows by name.
const (
	Agent           = "spot-agent.service"
	Guard           = "spot-agent-guard.service"
	Logind          = "systemd-logind.service"
	ShutdownScripts = "google-shutdown-scripts.service"
)

// Errors that callers tell apart.
var (
	ErrNoSystemd = errors.New("this machine does not run systemd")
	ErrNotFound  = fmt.Errorf("%w: there is no such unit", proc.ErrNotRunning)
)

// busVariable names another system bus. With it set, nothing here reaches this
// machine's own systemd by any other way, which is what tests rely on. The value
// "disabled:" means that there is no systemd.
const busVariable = "DBUS_SYSTEM_BUS_ADDRESS"

// Local reports whether the systemd in question is the one that booted this machine.
func Local() bool {
	_, err := os.Stat("/run/systemd/system") // see sd_booted(3)
	return err == nil && os.Getenv(busVariable) == ""
}

// Present reports whether there is a systemd to talk to.
func Present() bool {
	address := os.Getenv(busVariable)
	return Local() || address != "" && address != "disabled:"
}

// Manager is a connection to systemd.
type Manager struct {
	conn *dbus.Conn
	// bus is what conn runs on, for the calls that it lacks.
	bus *godbus.Conn
}

// Connect opens a connection, which closes when ctx ends.
func Connect(ctx context.Context) (*Manager, error) {
	if !Present() {
		return nil, ErrNoSystemd
	}
	bus, err := dial(ctx)
	if err != nil {
		return nil, fmt.Errorf("cannot reach systemd: %w", err)
	}
	// The library would open two, and systemd copies every signal to each.
	conn, err := dbus.NewConnection(func() (*godbus.Conn, error) { return bus, nil })
	return &Manager{conn, bus}, err
}

// dial takes root to systemd's private socket, since the bus may be gone during a shutdown.
func dial(ctx context.Context) (*godbus.Conn, error) {
	auth := godbus.AuthExternal(strconv.Itoa(os.Getuid()))
	if !Local() || os.Geteuid() != 0 {
		return godbus.ConnectSystemBus(godbus.WithContext(ctx), godbus.WithAuth(auth))
	}
	bus, err := godbus.Dial("unix:path=/run/systemd/private", godbus.WithContext(ctx))
	if err != nil {
		return nil, err
	}
	if err := bus.Auth([]godbus.Auth{auth}); err != nil {
		_ = bus.Close()
		return nil, err
	}
	return bus, nil
}

// Close ends the connection. Jobs that were queued go on.
func (m *Manager) Close() { m.conn.Close() }

// Do runs one operation on a connection of its own.
func Do(ctx context.Context, operation func(*Manager) error) error {
	m, err := Connect(ctx)
	if err != nil {
		return err
	}
	defer m.Close()
	return operation(m)
}

// Stopping reports whether systemd has begun to shut the system down. It has
// not while logind is waiting for a lock.
func (m *Manager) Stopping(ctx context.Context) (bool, error) {
	state, err := m.conn.SystemStateContext(ctx)
	if err != nil {
		return false, err
	}
	if state.Value.Value() == "stopping" {
		return true, nil
	}
	// Some versions go on saying "starting" if the boot has not finished.
	job, err := m.ShutdownJob(ctx)
	return job != 0, err
}

// ShutdownJob returns a number that tells the shutdown under way from any other
// in this boot, or 0 if there is none.
func (m *Manager) ShutdownJob(ctx context.Context) (uint32, error) {
	target, err := m.state(ctx, shutdownTarget)
	if target.JobType != "start" {
		return 0, err
	}
	return target.JobId, nil
}

// Running returns nil if the unit is active or on its way up or down, and
// otherwise an error, which may wrap proc.ErrNotRunning.
func (m *Manager) Running(ctx context.Context, unit string) error {
	state, err := m.state(ctx, unit)
	switch {
	case err != nil:
		return err
	case !down(state):
		return nil
	case state.LoadState == "not-found":
		return fmt.Errorf("%s is %w", unit, ErrNotFound)
	}
	return fmt.Errorf("%s is %w", unit, proc.ErrNotRunning)
}

// Enabled reports whether the unit starts at boot.
func (m *Manager) Enabled(ctx context.Context, unit string) (bool, error) {
	p, err := m.conn.GetUnitPropertyContext(ctx, unit, "UnitFileState")
	return err == nil && p.Value.Value() == "enabled", err
}

// MainPID returns the main process of a service.
func (m *Manager) MainPID(ctx context.Context, unit string) (int, error) {
	p, err := m.conn.GetServicePropertyContext(ctx, unit, "MainPID")
	if err != nil {
		return 0, fmt.Errorf("%s: %w", unit, err)
	}
	if pid, _ := p.Value.Value().(uint32); pid != 0 {
		return int(pid), nil
	}
	if err := m.Running(ctx, unit); err != nil {
		return 0, err
	}
	return 0, fmt.Errorf("%s is active, but its main process is %w", unit, proc.ErrNotRunning)
}

// Signal sends a signal to a service's main process.
func (m *Manager) Signal(ctx context.Context, unit string, signal syscall.Signal) error {
	return m.conn.KillUnitWithTarget(ctx, unit, dbus.Main, int32(signal))
}

// Kill ends every process of a unit with SIGKILL. It stops the unit first, so
// that Restart= does not bring it back.
func (m *Manager) Kill(ctx context.Context, unit string) error {
	stopErr := m.BeginStop(ctx, unit)
	err := m.conn.KillUnitWithTarget(ctx, unit, dbus.All, int32(syscall.SIGKILL))
	if err != nil && m.Running(ctx, unit) == nil {
		return errors.Join(stopErr, err)
	}
	return nil
}

// Start starts units, with what they need, and waits until they are up.
func (m *Manager) Start(ctx context.Context, names ...string) error {
	// A start job would replace, and so cancel, a shutdown's jobs.
	if stopping, _ := m.Stopping(ctx); stopping {
		return errors.New("the system is shutting down")
	}
	var failures []error
	results := map[string]chan string{}
	for _, unit := range names {
		result := make(chan string, 1) // an unread result would block all later ones
		if _, err := m.conn.StartUnitContext(ctx, unit, "replace", result); err != nil {
			failures = append(failures, fmt.Errorf("%s: %w", unit, err))
			continue
		}
		results[unit] = result
	}
	for unit, result := range results {
		if outcome, ended := async.Receive(ctx, result); !ended {
			return fmt.Errorf("%s has not started: %w", unit, ctx.Err())
		} else if outcome != "done" {
			failures = append(failures, fmt.Errorf("%s did not start: %s", unit, outcome))
		}
	}
	return errors.Join(failures...)
}

// StartAtOnce is Start for a service that may be in the pause before its own restart, which a start would sit out.
func (m *Manager) StartAtOnce(ctx context.Context, unit string) error {
	if state, err := m.state(ctx, unit); err == nil && state.SubState == "auto-restart" {
		if err := m.BeginStop(ctx, unit); err != nil {
			return err
		}
		AwaitDown(ctx, []string{unit})
	}
	return m.Start(ctx, unit)
}

// Restart begins to restart a unit that is active, and leaves any other as it is.
func (m *Manager) Restart(ctx context.Context, unit string) (restarted bool, err error) {
	state, err := m.state(ctx, unit)
	if err != nil || state.ActiveState != "active" || state.JobType != "" {
		return false, err
	}
	_, err = m.conn.TryRestartUnitContext(ctx, unit, "fail", nil)
	return err == nil, err
}

func (m *Manager) state(ctx context.Context, unit string) (dbus.UnitStatus, error) {
	states, err := m.conn.ListUnitsByNamesContext(ctx, []string{unit})
	if err != nil {
		return dbus.UnitStatus{}, fmt.Errorf("%s: %w", unit, err)
	}
	if len(states) == 0 { // systemd leaves out a name that is not valid
		return dbus.UnitStatus{}, fmt.Errorf("%s is %w", unit, ErrNotFound)
	}
	return states[0], nil
}

func down(unit dbus.UnitStatus) bool {
	return unit.ActiveState == "inactive" || unit.ActiveState == "failed"
}

// lookAgain is the time between two looks at a unit. Looking, unlike listening
// for a job's end, also covers the jobs that systemd has added to it.
const lookAgain = 40 * time.Millisecond
