package shutdown

import (
	"context"
	"fmt"
	"slices"
	"time"

	"spot-agent/event"
	"spot-agent/handlers"
	"spot-agent/internal/ui/humanize"
)

// stepRun is one step's part in an occasion.
type stepRun struct {
	// result points into the report.
	result *event.Handler
	// turn and cancel are set while the handler runs.
	turn   *handlers.Turn
	cancel context.CancelFunc
}

func (r *stepRun) ended() bool   { return r.result.Result != "" }
func (r *stepRun) waiting() bool { return !r.ended() && r.turn == nil }

// findResults ties each step to its line of the report. A step that has none was
// added to the config while the event ran, and takes no part.
func (o *occasion) findResults() {
	for i, s := range o.plan.steps {
		if o.runs[i].result = o.report.Handler(s.Name); o.runs[i].result == nil {
			o.runs[i].result = &event.Handler{Started: true, Outcome: event.Outcome{Result: event.Skipped}}
		}
	}
}

func (o *occasion) shareTime() {
	o.shares = o.plan.share(o.report.Reason).within(o.deadline.Sub(o.roundStart()))
}

// cutOf returns when a step must end, and what sets that time.
func (o *occasion) cutOf(i int) (cut time.Time, cause string) {
	cut, cause = o.deadline.Add(-o.shares.tail[i]), "cut at the deadline"
	if o.shares.tail[i] > 0 {
		cause = "cut to leave the handlers after it their reserve"
	}
	if timeout, result := o.plan.steps[i].Timeout, o.runs[i].result; timeout > 0 && result.Started {
		if own := o.timeOf(result.StartMS).Add(timeout); own.Before(cut) {
			return own, "cut at its timeout of " + humanize.Duration(timeout)
		}
	}
	return cut, cause
}

// advanceSteps makes one pass in plan order, so what waits for a step that is cut
// starts in the same pass. It tells await of each running step's cut.
func (o *occasion) advanceSteps(now time.Time, await func(time.Time)) {
	ended := true
	for _, i := range o.plan.order {
		run := &o.runs[i]
		if cut, cause := o.cutOf(i); run.turn != nil && !now.Before(cut) {
			o.end(i, run.turn.Cut(event.Timeout, cause))
		}
		o.repeatIfOutdated(i, now)
		if run.waiting() && (run.result.Started || !slices.ContainsFunc(o.plan.steps[i].waitsFor, func(j int) bool { return !o.runs[j].ended() })) {
			o.begin(i, now)
		}
		if run.turn != nil {
			cut, _ := o.cutOf(i)
			await(cut)
		}
		ended = ended && run.ended()
	}
	if ended {
		o.finish()
	}
}

func (o *occasion) finish() {
	if !o.report.Ended {
		o.emit(event.Entry{Kind: event.Finished})
	}
}

// excuse returns why a step whose turn has come does not run, or nil.
func (o *occasion) excuse(i int, now time.Time) *event.Outcome {
	s, restarted := o.plan.steps[i], o.runs[i].result.Started
	if !restarted && !slices.Contains(s.When, o.report.Reason) {
		return &event.Outcome{Result: event.Skipped, Error: fmt.Sprintf("its `when` leaves out %s", o.report.Reason)}
	}
	for _, j := range s.needs {
		if result := o.runs[j].result.Result; !restarted && !isGood(result) {
			return &event.Outcome{Result: event.Skipped, Error: fmt.Sprintf("it needs %s, which ended %s", o.plan.steps[j].Name, result)}
		}
	}
	if cut, _ := o.cutOf(i); now.Before(cut) {
		return nil
	} else if restarted {
		o.plan.steps[i].Abandon(o.newTurn(s.Name, time.Now))
		return &event.Outcome{Result: event.Timeout, Error: "its time ran out while the agent was down"}
	}
	return &event.Outcome{Result: event.Timeout, Error: "no time was left when its turn came"}
}

func (o *occasion) begin(i int, now time.Time) {
	if outcome := o.excuse(i, now); outcome != nil {
		o.end(i, *outcome)
		return
	}
	engine, spec, run := o.engine, o.plan.steps[i].Spec, &o.runs[i]
	turn := o.newTurn(spec.Name, func() time.Time {
		engine.mu.Lock()
		defer engine.mu.Unlock()
		cut, _ := o.cutOf(i)
		return cut
	})
	turn.Restarted = run.result.Started
	o.start(spec)
	turn.Started = o.timeOf(run.result.StartMS)
	ctx, cancel := context.WithCancel(context.Background())
	run.turn, run.cancel = turn, cancel
	periodic := engine.overlapping(o.plan, spec)
	past, again := o.pastOf(i)
	go func() {
		growStack(0)
		engine.options.Settle()
		if ctx.Err() != nil {
			return
		}
		var outcome event.Outcome
		kept := false
		if again {
			outcome, kept = spec.RunAgain(ctx, turn, past, periodic...)
		} else {
			outcome = spec.Run(ctx, turn, periodic...)
		}
		engine.change(func() {
			switch {
			case run.turn != turn: // it was cut, and has its result
			case kept:
				o.keepResult(i, outcome.Error)
			default:
				o.end(i, o.doubtIfOvertaken(i, outcome))
			}
		})
		engine.options.Settle()
	}()
}

// growStack pays for a handler's stack while there is one frame to copy. Growing
// it step by step, deep in code that has never run, delays the handler's start.
//
//go:noinline
func growStack(i int) byte {
	var frame [8 << 10]byte
	return frame[i]
}

func (o *occasion) end(i int, outcome event.Outcome) {
	run := &o.runs[i]
	if run.turn != nil {
		run.cancel() // first: a handler looks at its context after it has noted its ask
		ended := o.lockedTurn(run.turn.Handler)
		ended.Restarted = run.turn.Restarted
		o.plan.steps[i].Conclude(ended)
		run.turn, run.cancel = nil, nil
	}
	o.emit(event.Entry{Kind: event.Ended, Handler: o.plan.steps[i].Name, Outcome: &outcome})
}

// revive gives the steps that were skipped another chance, if a sharper reason
// calls for one of them.
func (o *occasion) revive() {
	var skipped []int
	called := false
	for i, run := range o.runs {
		if run.result.Result == event.Skipped && !run.result.Started {
			skipped = append(skipped, i)
			called = called || o.shares.runs[i] && o.excuse(i, o.due) == nil
		}
	}
	for _, i := range skipped {
		if called {
			o.emit(event.Entry{Kind: event.Revived, Handler: o.plan.steps[i].Name})
		}
	}
}

func (o *occasion) interrupt(cause string) {
	for i := range o.runs {
		if turn := o.runs[i].turn; turn != nil {
			o.end(i, turn.Cut(event.Interrupted, cause))
		}
	}
	o.endTheRest(event.Outcome{Result: event.Interrupted, Error: cause})
}

// endTheRest gives outcome to every step that has none yet.
func (o *occasion) endTheRest(outcome event.Outcome) {
	for i := range o.runs {
		if !o.runs[i].ended() {
			o.end(i, outcome)
		}
	}
	o.finish()
}
