package shutdown

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"spot-agent/event"
	"spot-agent/internal/async"
	"spot-agent/internal/plugin"
	"spot-agent/internal/turns"
	"spot-agent/internal/ui/humanize"
)

// Killing a periodic run's command half way could tear the only checkpoint. So nothing
// does that but the run's limit, and an event that has time for another save.

const (
	// An event gives such a command a tenth of its time, and at most this, before it
	// asks whether that command has hung.
	longestSaveGrace = 5 * time.Second
	commandPoll      = 10 * time.Millisecond
	// saveMargin is how much longer than the last one a save is allowed to take.
	saveMargin = 1.25
)

var gaveWay = event.Outcome{Result: event.Interrupted, Error: "it gave way to an event"}

// hasTime reports whether a save that took this long can be expected to fit in left.
func hasTime(took, left time.Duration) bool { return saveMargin*took.Seconds() < left.Seconds() }

// makeWayForEvent ends the periodic runs whose commands are not saving.
func (e *Engine) makeWayForEvent() {
	for _, run := range e.periodic.runs {
		if run.turn.CutUnlessInCommand() {
			e.endPeriodic(run, gaveWay)
		}
	}
}

// overlapping returns the periodic runs that save what a handler of plan does.
func (e *Engine) overlapping(plan *Plan, spec *plugin.Spec) (runs []*periodicRun) {
	for _, run := range e.periodic.runs {
		if run.spec.Overlaps(spec, !plan.has(run.spec.Name)) {
			runs = append(runs, run)
		}
	}
	return runs
}

// takeOverFor returns what a handler's turn in an event has to do first, outside the lock.
func (e *Engine) takeOverFor(plan *Plan, spec *plugin.Spec, turn *turns.Turn) plugin.TakeOver {
	runs := e.overlapping(plan, spec)
	return func(ctx context.Context) (stoodIn bool, err error) {
		for _, run := range runs {
			spec.Overtake(run.spec)
			if stoodIn, err := e.takeOver(ctx, run, turn); stoodIn {
				return true, err
			}
		}
		return false, nil
	}
}

// takeOver ends the run so that the event's turn can ask again. Where a second save
// would be cut half way, the run stands in for it instead, and err is its verdict.
func (e *Engine) takeOver(ctx context.Context, run *periodicRun, turn *turns.Turn) (stoodIn bool, err error) {
	graceEnds := time.Now().Add(min(time.Until(turn.Deadline())/10, longestSaveGrace))
	command := run.turn.Command(nil)
	wasSaving := !command.Began.IsZero()
	for ; !command.Began.IsZero(); command = run.turn.Command(nil) {
		turn.Progress("still waiting for the command of %s", run.describe())
		running := time.Since(command.Began)
		if time.Now().After(graceEnds) && running > 2*command.Usual && hasTime(cmp.Or(command.Usual, running), time.Until(turn.Deadline())) {
			break
		}
		if err := async.Sleep(ctx, commandPoll); err != nil {
			return true, err
		}
	}
	if !wasSaving || command.Took == 0 || hasTime(command.Took, time.Until(turn.Deadline())) {
		e.editAndAdvance(func() {
			run.turn.Cut(event.Interrupted, "")
			e.endPeriodic(run, gaveWay)
		})
		return false, nil
	}
	turn.Progress("still waiting for %s, whose command has saved", run.describe())
	if _, ended := async.Receive(ctx, run.ended); !ended {
		return true, ctx.Err()
	}
	cause := fmt.Sprintf("%s was under way and took %s, so there was no time for another", run.describe(), humanize.Duration(command.Took))
	if run.Result != event.OK {
		return true, fmt.Errorf("%s, and it ended %s: %s", cause, run.Result, run.Error)
	}
	return true, turns.Unconfirmed(cause + "; it ended ok")
}
