package handlers

import (
	"context"
	"errors"
	"net/http/httptrace"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"spot-agent/event"
	"spot-agent/internal/proc"
	"spot-agent/internal/systemd/manager"
)

// Memos that decide a resume, and so outlive a reboot.
const (
	// disturbedMemo is yes from just before an ask goes out, and no while none has.
	// A record without it cannot tell, which counts as yes.
	disturbedMemo = "disturbed"
	// unitsMemo is the value of SPOT_UNITS.
	unitsMemo = "units"

	yes, no = "yes", "no"
)

// slowConnect is when a request that has no connection yet is recorded as undelivered.
const slowConnect = 100 * time.Millisecond

// Lasts reports whether a memo belongs in the record.
// A periodic run has no journal, so its record also names its command.
func Lasts(key string, reason event.Reason) bool {
	return key == disturbedMemo || key == unitsMemo || key == leaderMemo && reason == event.Periodic
}

// asker is a type that embeds action.
type asker interface{ asking() *action }

func (a *action) asking() *action { return a }

// hasTarget is false for an action that only waits for what the workload does by
// itself. Its resume is owed unless it was skipped.
func (a *action) hasTarget() bool { return a.ask != nil || a.Signal != 0 || a.Process != nil }

// Disturbed reports whether a handler that started, and ended with result, may
// have changed something.
func (s *Spec) Disturbed(turn *Turn, result event.Result) bool {
	mark := turn.recall(disturbedMemo)
	if _, actsBesideAsk := s.Handler.(steadyResumer); mark == yes || actsBesideAsk && result != event.Skipped {
		return true
	}
	// With no process to miss, a command had run by the time its handler was skipped.
	h, asks := s.Handler.(asker)
	return mark == "" && (result != event.Skipped || asks && h.asking().Command != nil && h.asking().Process == nil)
}

// Conclude notes, when a turn has ended, that it never got as far as its ask.
func (s *Spec) Conclude(turn *Turn) {
	if h, ok := s.Handler.(asker); ok {
		h.asking().noteUndisturbed(turn)
	}
}

func (a *action) noteUndisturbed(turn *Turn) {
	if a.hasTarget() && !turn.Restarted && turn.recall(disturbedMemo) == "" {
		turn.remember(disturbedMemo, no)
	}
}

// noteDisturbed comes before the ask, since the power may go right after it.
func noteDisturbed(turn *Turn, reached []string) {
	addUnits(turn, reached)
	if turn.recall(disturbedMemo) != yes {
		turn.remember(disturbedMemo, yes)
	}
}

func addUnits(turn *Turn, reached []string) {
	if len(reached) == 0 {
		return
	}
	known := turn.recall(unitsMemo)
	if all := strings.Join(slices.Compact(slices.Sorted(slices.Values(append(strings.Fields(known), reached...)))), " "); all != known {
		turn.remember(unitsMemo, all)
	}
}

// deliver makes the ask, and notes whether it reached anything.
func (a *action) deliver(ctx context.Context, turn *Turn, targets []target) error {
	var reached []string
	if a.wantsUnits {
		// Before the ask: a process that exits on it takes its cgroup with it.
		for _, t := range targets {
			reached = append(reached, servicesAmong(manager.Of(t.PID))...)
		}
	}
	switch {
	case !a.hasTarget():
		return nil
	case a.HTTP != nil:
		return a.deliverRequest(ctx, turn, reached)
	case a.Stop != nil:
		addUnits(turn, reached)
		return a.ask.send(ctx, turn) // it notes what it finds running
	}
	first := turn.recall(disturbedMemo) != yes && !turn.Restarted
	noteDisturbed(turn, reached)
	// A cut that comes from here on sees the note.
	err := ctx.Err()
	delivered := err == nil
	if delivered && a.ask != nil {
		err = a.ask.send(ctx, turn)
		delivered = a.Command == nil || turn.ranCommand()
	} else if delivered && a.Signal != 0 {
		err = a.Signal.sendTo(targets)
		delivered = !errors.Is(err, proc.ErrNotRunning) && (len(targets) > 1 || !errors.Is(err, syscall.EPERM))
	}
	if first && !delivered {
		turn.remember(disturbedMemo, no)
	}
	return err
}

// deliverRequest counts a request as delivered once it has a connection.
func (a *action) deliverRequest(ctx context.Context, turn *Turn, reached []string) error {
	var noting sync.Mutex
	defer time.AfterFunc(slowConnect, func() {
		noting.Lock()
		defer noting.Unlock()
		a.noteUndisturbed(turn)
	}).Stop()
	// A server that has gone since its last checkpoint is not waited for.
	ask := *a.HTTP
	ask.optional = ask.optional || turn.isRepeat()
	return ask.send(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) {
		noting.Lock()
		defer noting.Unlock()
		noteDisturbed(turn, reached)
	}}), turn)
}

func (t *Turn) ranCommand() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.output != nil
}

// servicesAmong keeps the units that a resume could start. A user's own services
// are not the system's, and what a handler once left running is in the agent's.
func servicesAmong(names []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		return !unit(name).isService() || strings.HasPrefix(name, "user@") || slices.Contains(ownUnits(), name)
	})
}

var ownUnits = sync.OnceValue(manager.Own)

// UnitsVariable gives a resume the services that the handler reached in these turns.
func UnitsVariable(turns ...*Turn) []string {
	var names []string
	for _, turn := range turns {
		names = append(names, strings.Fields(turn.recall(unitsMemo))...)
	}
	if len(names) == 0 {
		return nil
	}
	return []string{"SPOT_UNITS=" + strings.Join(slices.Compact(slices.Sorted(slices.Values(names))), " ")}
}
