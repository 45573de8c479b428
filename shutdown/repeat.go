package shutdown

import (
	"fmt"
	"slices"
	"time"

	"spot-agent/event"
	"spot-agent/internal/plugin"
	"spot-agent/internal/turns"
	"spot-agent/internal/ui/humanize"
)

// together is how close to a checkpoint a further signal of the same end may come
// without outdating it.
const together = 10 * time.Second

// roundStart is when the handlers became due, or were last called for again.
func (ev *activeEvent) roundStart() time.Time {
	if r := ev.report.Renewal; r != nil {
		return ev.timeOf(r.AtMS)
	}
	return ev.due
}

// renewal returns nil unless a notice that is about to join shows that the event so
// far was a warning, which the jobs have had time to work on after.
func (ev *activeEvent) renewal(notice event.Notice) *event.Renewal {
	_, button := ev.notices[event.FromLogind]
	_, triggered := ev.notices[event.FromTrigger]
	// Once the OS is going down, whatever else comes is an echo of that.
	echo := button || triggered && notice.AtStart || ev.notices[notice.Source].Reason != ""
	if !ev.isDue || notice.Due.After(notice.Seen) || echo {
		return nil
	}
	hasCheckpoint := false
	for i, s := range ev.plan.steps {
		hasCheckpoint = hasCheckpoint || ev.runs[i].result.Started && s.Repeats(ev.memosOf(s.Name)) == plugin.WhenStale
	}
	at := ev.millis(notice.Seen)
	switch {
	case !hasCheckpoint:
	case ev.report.Reason == event.Maintenance && ev.report.Renewal == nil:
		return &event.Renewal{AtMS: at, StaleMS: at}
	case ev.deadline.Sub(ev.roundStart()) > ev.plan.Timing.Window(event.Shutdown)+together, notice.Seen.After(ev.deadline):
		return &event.Renewal{AtMS: at, StaleMS: at - event.MillisOf(together)}
	}
	return nil
}

// saveOf returns how long a step took to save, without any upload, if it did.
func (ev *activeEvent) saveOf(i int) (took time.Duration, saved bool) {
	if took, err := time.ParseDuration(ev.memosOf(ev.plan.steps[i].Name).Recall(turns.SavedMemo)); err == nil {
		return took, true
	}
	h := ev.runs[i].result
	return h.Took(), isGood(h.Result)
}

func isGood(result event.Result) bool { return result == event.OK || result == event.Unconfirmed }

// isOutdated reports whether a step that has ended is called for again.
func (ev *activeEvent) isOutdated(i int) bool {
	s, h := ev.plan.steps[i], ev.runs[i].result
	if !ev.shares.runs[i] || ev.report.Handler(s.Name) == nil {
		return false
	}
	before := ev.plan.before(i)
	if slices.ContainsFunc(before, func(j int) bool { return !ev.runs[j].ended() }) ||
		slices.ContainsFunc(s.needs, func(j int) bool { return !isGood(ev.runs[j].result.Result) }) {
		return false
	}
	ranSince := func(j int) bool {
		other := ev.runs[j].result
		return other.Started && other.RepeatedIn > h.OfferedIn && other.EndMS >= h.StartMS
	}
	// What was skipped for want of another's success has its first turn now.
	if !h.Started && slices.ContainsFunc(s.needs, ranSince) {
		return true
	}
	switch s.Repeats(ev.memosOf(s.Name)) {
	case plugin.WhenStale:
		took, _ := ev.saveOf(i)
		stale := h.StartMS+event.MillisOf(took) <= ev.report.Renewal.StaleMS && h.OfferedIn < ev.report.Round
		return stale || slices.ContainsFunc(s.needs, ranSince)
	case plugin.AfterNeeds:
		return slices.ContainsFunc(s.needs, ranSince)
	case plugin.AfterAny:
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
func (ev *activeEvent) repeatIfOutdated(i int, now time.Time) {
	if ev.report.Renewal == nil || len(ev.notices) == 0 || !ev.runs[i].ended() || !ev.isOutdated(i) {
		return
	}
	s, left := ev.plan.steps[i], ev.deadline.Add(-ev.shares.tail[i]).Sub(now)
	switch took, saved := ev.saveOf(i); {
	case left <= 0:
		ev.keepResult(i, "no time was left")
	case saved && !s.Traits.Last && !hasTime(took, left):
		ev.keepResult(i, fmt.Sprintf("it takes %s, and only %s were left", humanize.Duration(took), humanize.Duration(left)))
	default:
		ev.emit(event.Entry{Kind: event.Repeated, Handler: s.Name})
	}
}

// doubtIfOvertaken weighs the ok of a step that may have copied a checkpoint while
// that was written again. There may be no time to run it once more.
func (ev *activeEvent) doubtIfOvertaken(i int, outcome event.Outcome) event.Outcome {
	s, h := ev.plan.steps[i], ev.runs[i].result
	for _, j := range s.needs {
		need := ev.runs[j].result
		if outcome.Result == event.OK && need.Started && need.RepeatedIn > h.OfferedIn && need.StartMS > h.StartMS && s.Repeats(ev.memosOf(s.Name)) != plugin.Never {
			return event.Outcome{Result: event.Unconfirmed, Error: need.Name + ", which it needs, ran again under it"}
		}
	}
	return outcome
}

// pastOf returns what a step's turn follows, unless it is its first.
func (ev *activeEvent) pastOf(i int) (past plugin.Past, again bool) {
	for _, earlier := range ev.runs[i].result.Earlier {
		if earlier.Started {
			past.Result, again = earlier.Result, true
		}
	}
	for j, s := range ev.plan.steps {
		if h := ev.runs[j].result; again && h.Started && s.Disturbed(ev.memosOf(s.Name), h.Result) && slices.Contains(ev.plan.before(j), i) {
			past.Followers = append(past.Followers, s.Spec)
		}
	}
	return past, again
}

// keepResult leaves a step that was called for again with the result that it had.
func (ev *activeEvent) keepResult(i int, cause string) {
	if run := &ev.runs[i]; run.turn != nil {
		run.turn.End()
		run.turn = nil
	}
	ev.engine.options.Log.WithField("handler", ev.plan.steps[i].Name).WithField("because", cause).Info("handler not run again")
	ev.emit(event.Entry{Kind: event.NotRepeated, Handler: ev.plan.steps[i].Name, Cause: cause})
}
