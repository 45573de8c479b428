package manager

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
)

// outOfTurn is the job mode that skips the queue. If the unit has the same job
// waiting already, as each has during a shutdown, that job runs at once. The
// price is that no other job waits for this one, not even the power-off.
const outOfTurn = "ignore-dependencies"

// hurried lists the units that this process has stopped out of turn.
var hurried struct {
	sync.Mutex
	names []string
}

// hurry lets a unit's stop, which a shutdown has queued, begin now.
func (m *Manager) hurry(ctx context.Context, unit string) error {
	hurried.Lock()
	hurried.names = append(hurried.names, unit)
	hurried.Unlock()
	_, err := m.conn.StopUnitContext(ctx, unit, outOfTurn, nil)
	return err
}

// AwaitHurried returns when the units that this process took out of a shutdown's
// queue are down. systemd no longer waits for them, but it waits for the caller.
func AwaitHurried(ctx context.Context) {
	hurried.Lock()
	names := slices.Clone(hurried.names)
	hurried.Unlock()
	if len(names) > 0 {
		AwaitDown(ctx, names)
	}
}

// StartNow begins to start this one unit, whatever it is ordered against, and does not wait.
func (m *Manager) StartNow(ctx context.Context, unit string) error {
	_, err := m.conn.StartUnitContext(ctx, unit, outOfTurn, nil)
	return err
}

// RunShutdownScript begins to stop Google's unit, whose ExecStop runs the script.
// The job keeps its place in the queue, so that a shutdown waits for it. The
// error may wrap proc.ErrNotRunning.
func (m *Manager) RunShutdownScript(ctx context.Context) error {
	if err := m.Running(ctx, ShutdownScripts); err != nil {
		return err
	}
	if err := m.BeginStop(ctx, ShutdownScripts); err != nil {
		return err
	}
	if stopping, err := m.Stopping(ctx); !stopping {
		return err
	}
	// In a shutdown the job waits for this target, which waits for the guard. The
	// target may go if every service waits for the guard by itself.
	if covers, err := m.GuardCoversAll(ctx); !covers {
		return cmp.Or(err, errors.New("it is queued behind the guard"))
	}
	return m.hurry(ctx, "multi-user.target")
}

// GuardCoversAll reports whether this systemd has read the drop-in that orders
// every service before the guard. Those before version 244 do not.
func (m *Manager) GuardCoversAll(ctx context.Context) (bool, error) {
	before, err := m.conn.GetUnitPropertyContext(ctx, Logind, "Before")
	if err != nil {
		return false, err
	}
	names, _ := before.Value.Value().([]string)
	return slices.Contains(names, Guard), nil
}
