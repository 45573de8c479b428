package shutdown

import (
	"time"

	"spot-agent/event"
	"spot-agent/handlers"
)

// CarryOn takes up an event that an earlier agent began in this boot, under its
// original deadline. noticed is the event's first notice on today's monotonic
// clock. Call it before any Notify.
func (e *Engine) CarryOn(entries []event.Entry, noticed time.Time) {
	e.change(func() {
		o := e.newOccasion(e.plan, noticed)
		for _, entry := range entries {
			o.replay(entry)
		}
		o.findResults()
		e.keep(o.report)
		if o.report.Closed != "" {
			o.timer.Stop()
			if !o.report.Settled {
				e.owe(o.story, sameBootAttempts)
			}
			return
		}
		e.current = o
		o.shareTime()
		for _, h := range o.report.Handlers {
			if h.Result == "" && !o.plan.has(h.Name) {
				o.emit(event.Entry{Kind: event.Ended, Handler: h.Name, Outcome: &event.Outcome{Result: event.Interrupted, Error: "the agent restarted with a config that lacks it"}})
			}
		}
		if o.report.Rehearsal {
			for i, s := range o.plan.steps {
				if o.runs[i].waiting() && o.runs[i].result.Started {
					s.Abandon(o.newTurn(s.Name, time.Now))
				}
			}
			o.isDue = true
			o.interrupt("the agent restarted during the rehearsal")
		}
	})
}

func (o *occasion) replay(entry event.Entry) {
	o.apply(entry)
	if terms := entry.Terms; terms != nil {
		o.due, o.deadline = o.timeOf(terms.DueMS), o.timeOf(terms.DeadlineMS)
	}
	if signal := entry.Signal; signal != nil && signal.Reason == "" {
		delete(o.standing, signal.Source)
	} else if signal != nil {
		notice := event.Notice{Source: signal.Source, Reason: signal.Reason, Seen: o.timeOf(signal.AtMS)}
		if f := entry.Forecast; f != nil {
			if notice.Announced = o.timeOf(f.AnnouncedMS); f.WarningMS != nil {
				notice.Warning = new(f.WarningMS.Duration())
			}
		}
		o.stand(notice)
	}
	o.isDue = o.isDue || entry.Kind == event.Due
}

// Learn gives the engine a handler of an earlier config, for the resume of an event
// that it is about to carry on or inherit.
func (e *Engine) Learn(spec *handlers.Spec) {
	e.change(func() { e.earlier[spec.Definition().ID] = spec })
}

// Inherit takes on periodic runs and then events from before this agent's time, such
// as the last boot's, and runs the resumes that they still call for.
func (e *Engine) Inherit(reports ...*event.Report) {
	e.change(func() {
		for _, report := range reports {
			e.inherit(report)
		}
	})
}

func (e *Engine) inherit(report *event.Report) {
	// The wall clock is the only one that spans boots.
	s := newStory(e, report.NoticedAt)
	s.report = report.Clone()
	for _, h := range report.Handlers {
		for key, value := range h.Memos {
			s.memos[keyOf(h.Name, key)] = value
		}
	}
	if !s.isPeriodic() {
		e.keep(s.report)
	}
	if report.Settled {
		return
	}
	if report.Closed == "" {
		s.emit(event.Entry{Kind: event.Closed, Closure: event.Rebooted})
	}
	e.owe(s, nextBootAttempts)
}
