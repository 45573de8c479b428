package action

import (
	"cmp"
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
	"spot-agent/internal/turns"
)

// slowConnect is when a request that has no connection yet is recorded as undelivered.
const slowConnect = 100 * time.Millisecond

// hasTarget is false for an action that only waits for what the workload does by
// itself. Its resume is owed unless it was skipped.
func (a *Action) hasTarget() bool { return a.Asks() || a.Process != nil }

// Disturbed reports whether an action that started, and ended with result, may have
// changed something.
func (a *Action) Disturbed(memos turns.Memory, result event.Result) bool {
	mark := memos.Recall(turns.DisturbedMemo)
	// With no process to miss, a command had run by the time its handler was skipped.
	return mark == turns.Yes || mark == "" && (result != event.Skipped || a.Command != nil && a.Process == nil)
}

// NoteUndisturbed notes that the turn has not got as far as its ask, unless it has, or
// an earlier agent may have.
func (a *Action) NoteUndisturbed(memos turns.Memory, restarted bool) {
	if a.hasTarget() && !restarted && memos.Recall(turns.DisturbedMemo) == "" {
		memos.Remember(turns.DisturbedMemo, turns.No)
	}
}

// noteDisturbed comes before the ask, since the power may go right after it.
func noteDisturbed(turn *turns.Turn, reached []string) {
	addUnits(turn, reached)
	if turn.Recall(turns.DisturbedMemo) != turns.Yes {
		turn.Remember(turns.DisturbedMemo, turns.Yes)
	}
}

func addUnits(turn *turns.Turn, reached []string) {
	if len(reached) == 0 {
		return
	}
	known := turn.Recall(turns.UnitsMemo)
	if all := strings.Join(slices.Compact(slices.Sorted(slices.Values(append(strings.Fields(known), reached...)))), " "); all != known {
		turn.Remember(turns.UnitsMemo, all)
	}
}

// deliver makes the ask, and notes whether it reached anything.
func (w *wait) deliver(ctx context.Context) error {
	a, turn, targets := w.Action, w.turn, w.before.Targets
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
		return w.deliverRequest(ctx, reached)
	case a.Stop != nil:
		addUnits(turn, reached)
		return a.Stop.send(ctx, turn) // it notes what it finds running
	}
	first := turn.Recall(turns.DisturbedMemo) != turns.Yes && !turn.Restarted
	noteDisturbed(turn, reached)
	// A cut that comes from here on sees the note.
	err := ctx.Err()
	delivered := err == nil
	if delivered && a.Command != nil {
		w.open()
		err = w.runCommand(ctx)
		delivered = turn.RanCommand()
	} else if delivered && a.Signal != 0 {
		w.open()
		err = a.Signal.sendTo(targets)
		delivered = !errors.Is(err, proc.ErrNotRunning) && (len(targets) > 1 || !errors.Is(err, syscall.EPERM))
	}
	if first && !delivered {
		turn.Remember(turns.DisturbedMemo, turns.No)
	}
	return err
}

// deliverRequest counts a request as delivered once it has a connection.
func (w *wait) deliverRequest(ctx context.Context, reached []string) error {
	a, turn := w.Action, w.turn
	var noting sync.Mutex
	defer time.AfterFunc(slowConnect, func() {
		noting.Lock()
		defer noting.Unlock()
		a.NoteUndisturbed(turn, turn.Restarted)
	}).Stop()
	// A server that has gone since its last checkpoint is not waited for.
	ask := *a.HTTP
	ask.optional = ask.optional || turn.Recall(turns.RepeatMemo) != ""
	// Where there is evidence to look at, or a folder to upload, a lost answer ends the plain retries.
	var refusal error
	err := ask.send(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(info httptrace.GotConnInfo) {
		noting.Lock()
		defer noting.Unlock()
		noteDisturbed(turn, reached)
		w.open()
		w.findServer(info.Conn)
	}}), turn, func(fault passingFault) bool {
		if isSpoiled(fault) {
			refusal = fault.error
		}
		return fault.delivered && (a.Until != nil || a.saves)
	})
	if fault, _ := errors.AsType[passingFault](err); ctx.Err() == nil && fault.delivered {
		w.loseAnswer(cmp.Or(refusal, err))
		return nil
	}
	w.failed = err != nil && !errors.Is(err, errAccepted) && refusal != nil
	return err
}

// servicesAmong keeps the units that a resume could start. A user's own services
// are not the system's, and what a handler once left running is in the agent's.
func servicesAmong(names []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		return !Unit(name).isService() || strings.HasPrefix(name, "user@") || slices.Contains(ownUnits(), name)
	})
}

var ownUnits = sync.OnceValue(manager.Own)

// UnitsVariable gives a resume the services that the handler reached in these turns.
func UnitsVariable(memos ...turns.Memory) []string {
	var names []string
	for _, m := range memos {
		names = append(names, strings.Fields(m.Recall(turns.UnitsMemo))...)
	}
	if len(names) == 0 {
		return nil
	}
	return []string{"SPOT_UNITS=" + strings.Join(slices.Compact(slices.Sorted(slices.Values(names))), " ")}
}
