package shutdown

import (
	"fmt"
	"slices"
	"time"

	"spot-agent/event"
	"spot-agent/handlers"
	"spot-agent/internal/ui/humanize"
)

// together is how close to a checkpoint a further signal of the same end may come
// without outdating it.
const together = 10 * time.Second

// roundStart is when the handlers became due, or were last called for again.
func (o *occasion) roundStart() time.Time {
	if r := o.report.Renewal; r != nil {
		return o.timeOf(r.AtMS)
	}
	return o.due
}

// renewal returns nil unless a notice that is about to join shows that the event so
// far was a warning, which the jobs have had time to work on after.
func (o *occasion) renewal(notice event.Notice, due time.Time) *event.Renewal {
	_, button := o.standing[event.FromLogind]
	_, triggered := o.standing[event.FromTrigger]
	// Once the OS is going down, whatever else comes is an echo of that.
	echo := button || triggered && notice.AtStart || o.standing[notice.Source].Reason != ""
	if !o.isDue || due.After(notice.Seen) || echo {
		return nil
	}
	hasCheckpoint := false
	for i, s := range o.plan.steps {
		hasCheckpoint = hasCheckpoint || o.runs[i].result.Started && s.Repeats(o.lockedTurn(s.Name)) == handlers.WhenStale
	}
	at := o.millis(notice.Seen)
	switch {
	case !hasCheckpoint:
	case o.report.Reason == event.Maintenance && o.report.Renewal == nil:
		return &event.Renewal{AtMS: at, StaleMS: at}
	case o.deadline.Sub(o.roundStart()) > o.plan.Timing.Window(event.Shutdown)+together, notice.Seen.After(o.deadline):
		return &event.Renewal{AtMS: at, StaleMS: at - event.MillisOf(together)}
	}
	return nil
}

// saveOf returns how long a step took to save, without any upload, if it did.
func (o *occasion) saveOf(i int) (took time.Duration, saved bool) {
	if took, saved = handlers.SavedAfter(o.lockedTurn(o.plan.steps[i].Name)); saved {
		return took, true
	}
	h := o.runs[i].result
	return h.Took(), isGood(h.Result)
}

func isGood(result event.Result) bool { return result == event.OK || result == event.Unconfirmed }

// isOutdated reports whether a step that has ended is called for again.
func (o *occasion) isOutdated(i int) bool {
	s, h := o.plan.steps[i], o.runs[i].result
	if !o.shares.runs[i] || o.report.Handler(s.Name) == nil {
		return false
	}
	before := o.plan.before(i)
	if slices.ContainsFunc(before, func(j int) bool { return !o.runs[j].ended() }) ||
		slices.ContainsFunc(s.needs, func(j int) bool { return !isGood(o.runs[j].result.Result) }) {
		return false
	}
	ranSince := func(j int) bool {
		other := o.runs[j].result
		return other.Started && other.RepeatedIn > h.OfferedIn && other.EndMS >= h.StartMS
	}
	// What was skipped for want of another's success has its first turn now.
	if !h.Started && slices.ContainsFunc(s.needs, ranSince) {
		return true
	}
	switch s.Repeats(o.lockedTurn(s.Name)) {
	case handlers.WhenStale:
		took, _ := o.saveOf(i)
		stale := h.StartMS+event.MillisOf(took) <= o.report.Renewal.StaleMS && h.OfferedIn < o.report.Round
		return stale || slices.ContainsFunc(s.needs, ranSince)
	case handlers.AfterNeeds:
		return slices.ContainsFunc(s.needs, ranSince)
	case handlers.AfterAny:
		return slices.ContainsFunc(before, ranSince)
	}
	return false
}

// before lists the steps that one waits for, however indirectly.
func (p *Plan) before(i int) (steps []int) {
	waited := make([]bool, len(p.steps))
	for _, j := range slices.Backward(p.order) {
		if waited[j] {
			steps = append(steps, j)
		}
		for _, k := range p.steps[j].waitsFor {
			waited[k] = waited[k] || waited[j] || j == i
		}
	}
	return steps
}

// repeatIfOutdated gives a step that has ended a new turn, unless that would be cut
// half way and could tear what the last one saved.
func (o *occasion) repeatIfOutdated(i int, now time.Time) {
	if o.report.Renewal == nil || len(o.standing) == 0 || !o.runs[i].ended() || !o.isOutdated(i) {
		return
	}
	s, left := o.plan.steps[i], o.deadline.Add(-o.shares.tail[i]).Sub(now)
	switch took, saved := o.saveOf(i); {
	case left <= 0:
		o.keepResult(i, "no time was left")
	case saved && !s.Flushes && !handlers.HasTime(took, left):
		o.keepResult(i, fmt.Sprintf("it takes %s, and only %s were left", humanize.Duration(took), humanize.Duration(left)))
	default:
		o.emit(event.Entry{Kind: event.Repeated, Handler: s.Name})
	}
}

// doubtIfOvertaken weighs the ok of a step that may have copied a checkpoint while
// that was written again. There may be no time to run it once more.
func (o *occasion) doubtIfOvertaken(i int, outcome event.Outcome) event.Outcome {
	s, h := o.plan.steps[i], o.runs[i].result
	for _, j := range s.needs {
		need := o.runs[j].result
		if outcome.Result == event.OK && need.Started && need.RepeatedIn > h.OfferedIn && need.StartMS > h.StartMS && s.Repeats(o.lockedTurn(s.Name)) != handlers.Never {
			return event.Outcome{Result: event.Unconfirmed, Error: need.Name + ", which it needs, ran again under it"}
		}
	}
	return outcome
}

// pastOf returns what a step's turn follows, unless it is its first.
func (o *occasion) pastOf(i int) (past handlers.Past, again bool) {
	for _, earlier := range o.runs[i].result.Earlier {
		if earlier.Started {
			past.Result, again = earlier.Result, true
		}
	}
	for j, s := range o.plan.steps {
		if h := o.runs[j].result; again && h.Started && s.Disturbed(o.lockedTurn(s.Name), h.Result) && slices.Contains(o.plan.before(j), i) {
			past.Followers = append(past.Followers, s.Spec)
		}
	}
	return past, again
}

// keepResult leaves a step that was called for again with the result that it had.
func (o *occasion) keepResult(i int, cause string) {
	if run := &o.runs[i]; run.turn != nil {
		run.cancel()
		run.turn, run.cancel = nil, nil
	}
	o.engine.options.Log.WithField("handler", o.plan.steps[i].Name).WithField("because", cause).Info("handler not run again")
	o.emit(event.Entry{Kind: event.NotRepeated, Handler: o.plan.steps[i].Name, Cause: cause})
}
