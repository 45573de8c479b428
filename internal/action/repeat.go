package action

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"syscall"

	"spot-agent/event"
	"spot-agent/internal/proc"
	"spot-agent/internal/turns"
)

// ends is true of an action that tells its job to exit.
func (a *Action) ends() bool {
	return a.Stop != nil || a.Until != nil && a.Until.Exit || a.Signal.ends() && a.Until == nil
}

// Repeatable reports whether a second turn in one event could do any good.
func (a *Action) Repeatable(memos turns.Memory) bool {
	// A job that has exited may have been restarted, and have more to save.
	final := a.ends() && memos.Recall(turns.DisturbedMemo) != turns.No && (a.Stop != nil || !a.saves)
	// With no ask, nothing would bring new evidence about.
	return !final && (a.Asks() || a.Until == nil)
}

// HarmToJob says why a second ask would only hurt the job, or returns "".
func (a *Action) HarmToJob(ctx context.Context, turn *turns.Turn) string {
	var last baseline
	if json.Unmarshal([]byte(turn.Recall(turns.LastBaselineMemo)), &last) != nil || turn.Recall(turns.DisturbedMemo) == turns.No {
		return ""
	}
	left := slices.IndexFunc(last.Targets, func(t target) bool { return !t.Exited() })
	if left >= 0 && a.ends() {
		// To a job that is on its way out, a second signal often means "quit at once".
		return fmt.Sprintf("%s was asked to exit, and has not yet", last.Targets[left])
	}
	if left >= 0 || a.Signal == 0 || slices.ContainsFunc(last.Targets, func(t target) bool { return t.Hearing == proc.Deaf }) {
		return ""
	}
	found, err := a.Process.find(ctx)
	if err != nil || slices.ContainsFunc(found, func(p proc.Process) bool { return p.Catches(syscall.Signal(a.Signal)) }) {
		return ""
	}
	return fmt.Sprintf("the job has exited, and %s does not catch %s yet", listProcesses(found), a.Signal)
}

// HasEndedJob reports whether the action tells its job to exit, and that job is gone.
func (a *Action) HasEndedJob(ctx context.Context) bool {
	if !a.ends() {
		return false
	} else if a.Stop != nil {
		return errors.Is(a.Stop.subject.running(ctx), proc.ErrNotRunning)
	}
	_, err := a.Process.find(ctx)
	return errors.Is(err, proc.ErrNotRunning)
}

// followsSuccess is true of a later turn whose last one did not fall short.
func followsSuccess(t *turns.Turn) bool {
	last := event.Result(t.Recall(turns.RepeatMemo))
	return last == event.OK || last == event.Unconfirmed
}
