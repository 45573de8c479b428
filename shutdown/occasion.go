package shutdown

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"spot-agent/event"
)

// occasion is the current event. The engine's lock guards it.
type occasion struct {
	*story
	plan *Plan
	// standing holds the notices that have not been withdrawn.
	standing      map[event.Source]event.Notice
	due, deadline time.Time
	isDue         bool
	// lapseAt is when to ask next whether a triggered shutdown has lapsed.
	lapseAt time.Time
	shares  shares
	runs    []stepRun
	// timer fires at the next moment at which something is due.
	timer *time.Timer
}

func (e *Engine) newOccasion(plan *Plan, noticed time.Time) *occasion {
	o := &occasion{story: newStory(e, noticed), plan: plan, standing: map[event.Source]event.Notice{}, runs: make([]stepRun, len(plan.steps))}
	o.timer = time.AfterFunc(time.Hour, func() { e.change(func() {}) })
	return o
}

func (e *Engine) open(plan *Plan, notice event.Notice) {
	o := e.newOccasion(plan, notice.Seen)
	opening := &event.Opening{
		ID:        fmt.Sprintf("%s-%04x", time.Now().UTC().Format("20060102T150405.000000Z"), rand.N(1<<16)),
		Rehearsal: notice.Source == event.FromRehearsal, NoticedAt: notice.Seen.UTC(), Handlers: make([]event.Member, len(plan.steps)),
	}
	for i, s := range plan.steps {
		opening.Handlers[i] = event.Member{Name: s.Name, Type: string(s.Type)}
	}
	o.due, o.deadline = plan.Timing.terms(notice)
	if opening.Rehearsal {
		o.due, o.deadline = notice.Seen, notice.Seen.Add(o.deadline.Sub(o.due))
	}
	o.stand(notice)
	o.emit(event.Entry{Kind: event.Opened, Opening: opening, Signal: o.signal(notice), Forecast: o.forecast(notice), Terms: o.terms(notice.Reason)})
	o.findResults()
	e.current = o
	e.keep(o.report)
}

func (o *occasion) stand(notice event.Notice) {
	o.standing[notice.Source] = notice
	if notice.Source == event.FromTrigger {
		o.lapseAt = notice.Seen.Add(o.plan.Timing.Budget + lapse)
	}
}

func (o *occasion) signal(n event.Notice) *event.Signal {
	return &event.Signal{Source: n.Source, Reason: n.Reason, AtMS: o.millis(n.Seen), AtStart: n.AtStart}
}

func (o *occasion) forecast(n event.Notice) *event.Forecast {
	if n.Announced.IsZero() {
		return nil
	}
	forecast := &event.Forecast{AnnouncedMS: o.millis(n.Seen) + event.MillisOf(n.Announced.Sub(n.Seen))}
	if n.Warning != nil {
		forecast.WarningMS = new(event.MillisOf(*n.Warning))
	}
	return forecast
}

func (o *occasion) terms(reason event.Reason) *event.Terms {
	return &event.Terms{Reason: reason, DueMS: o.millis(o.due), DeadlineMS: o.millis(o.deadline)}
}

func (o *occasion) phase() Phase {
	switch {
	case !o.isDue:
		return Pending
	case o.report.Ended:
		return Ended
	}
	return Running
}

// sharpness ranks reasons: a shutdown is only the symptom of the other two.
var sharpness = []event.Reason{event.Shutdown, event.Maintenance, event.Preemption}

// join can sharpen the reason, bring the deadline forward, and call for the
// checkpoints again.
func (o *occasion) join(notice event.Notice) {
	due, deadline := o.plan.Timing.terms(notice)
	// A repeat is news only if its time has moved earlier. A restarted agent's first
	// look knows less of that time than the event does.
	sooner := !notice.AtStart && (due.Before(o.due) || deadline.Before(o.deadline))
	if stood := o.standing[notice.Source]; stood.Reason == notice.Reason && !sooner {
		// It may yet outlast the signal that sets the event's times.
		if stoodDue, _ := o.plan.Timing.terms(stood); notice.AtStart || !due.Before(stoodDue) {
			return
		}
	}
	renewal := o.renewal(notice, due)
	o.stand(notice)
	reason := o.report.Reason
	// Maintenance that is not due yet explains nothing that happens now.
	if !o.isDue || !due.After(notice.Seen) && slices.Index(sharpness, notice.Reason) > slices.Index(sharpness, reason) {
		reason = notice.Reason
	}
	if due.Before(o.due) {
		o.due = due
	}
	// A signal that comes after the deadline shows that the VM had more time than it was told.
	if deadline.Before(o.deadline) || renewal != nil && !notice.Seen.Before(o.deadline) {
		o.deadline = deadline
	}
	o.emit(event.Entry{Kind: event.Joined, Signal: o.signal(notice), Forecast: o.forecast(notice), Terms: o.terms(reason), Renewal: renewal})
	if o.isDue {
		o.shareTime()
		o.revive()
	}
}

func (o *occasion) withdraw(notice event.Notice) {
	if _, stands := o.standing[notice.Source]; !stands {
		return
	}
	delete(o.standing, notice.Source)
	notice.Reason, notice.AtStart = "", false
	o.emit(event.Entry{Kind: event.Joined, Signal: o.signal(notice)})
	if _, triggered := o.standing[event.FromTrigger]; triggered && len(o.standing) == 1 {
		o.lapseAt = notice.Seen // the trigger was an echo of what was just withdrawn
	}
}

// advance does whatever is due now, and sets the timer for what comes next.
func (o *occasion) advance() {
	now := time.Now()
	next := now.Add(time.Hour)
	await := func(t time.Time) {
		if t.Before(next) {
			next = t
		}
	}
	beginning := !o.isDue && !now.Before(o.due)
	if beginning {
		o.isDue = true
		o.engine.pauseResuming()
		for _, run := range o.engine.periodic {
			run.GiveWay()
		}
		o.emit(event.Entry{Kind: event.Due})
		o.shareTime()
	}
	if o.isDue {
		o.advanceSteps(now, await)
	} else {
		await(o.due)
	}
	if beginning {
		o.anticipate()
	}
	if _, triggered := o.standing[event.FromTrigger]; triggered {
		if !now.Before(o.lapseAt) {
			o.lapseAt = now.Add(lapse)
			go o.lapseUnlessShuttingDown()
		}
		await(o.lapseAt)
	}
	o.timer.Reset(time.Until(next))
}

func (o *occasion) anticipate() {
	for i, s := range o.plan.steps {
		if o.shares.runs[i] && o.runs[i].waiting() {
			s.Anticipate()
		}
	}
}

func (o *occasion) lapseUnlessShuttingDown() {
	if pending := o.engine.options.ShutdownPending; pending != nil && pending() {
		return
	}
	o.engine.change(func() {
		if o.engine.current == o {
			o.withdraw(event.Notice{Source: event.FromTrigger, Seen: time.Now()})
		}
	})
}
