package shutdown

import (
	"time"

	"spot-agent/event"
	"spot-agent/internal/action"
	"spot-agent/internal/plugin"
)

// untimedMaintenance is the warning that release 0.1.0, whose entries have no Times,
// took all maintenance to give. The source's next notice can bring it forward.
const untimedMaintenance = time.Hour

// CarryOn takes up an event that an earlier agent began in this boot, under its
// original deadline. noticed is the event's first notice on today's monotonic
// clock. Call it before any Notify.
func (e *Engine) CarryOn(entries []event.Entry, noticed time.Time) {
	e.editAndAdvance(func() {
		ev := e.newActiveEvent(e.plan, noticed)
		for _, entry := range entries {
			ev.replay(entry)
		}
		ev.findResults()
		e.keep(ev.report)
		if ev.report.Closed != "" {
			if !ev.report.Settled {
				e.queueResumes(ev.eventLog, sameBootAttempts)
			}
			return
		}
		e.current = ev
		ev.shareTime()
		for _, h := range ev.report.Handlers {
			if h.Result == "" && !ev.plan.has(h.Name) {
				ev.emit(event.Entry{Kind: event.Ended, Handler: h.Name, Outcome: &event.Outcome{Result: event.Interrupted, Error: "the agent restarted with a config that lacks it"}})
			}
		}
		if ev.report.Rehearsal {
			for i, s := range ev.plan.steps {
				if ev.runs[i].waiting() && ev.runs[i].result.Started {
					go action.Abandon(ev.newTurn(s.Name, time.Now))
				}
			}
			ev.isDue = true
			ev.interrupt("the agent restarted during the rehearsal")
		}
	})
}

func (ev *activeEvent) replay(entry event.Entry) {
	ev.apply(entry)
	if terms := entry.Terms; terms != nil {
		ev.due, ev.deadline = ev.timeOf(terms.DueMS), ev.timeOf(terms.DeadlineMS)
	}
	if signal := entry.Signal; signal != nil && signal.Reason == "" {
		delete(ev.notices, signal.Source)
	} else if signal != nil {
		notice := event.Notice{Source: signal.Source, Reason: signal.Reason, Seen: ev.timeOf(signal.AtMS)}
		if times := entry.Times; times != nil {
			notice.Due, notice.Cut = ev.timeOf(times.DueMS), ev.timeOf(times.CutMS)
		} else if notice.Reason == event.Maintenance {
			notice.Cut = notice.Seen.Add(untimedMaintenance)
			notice = ev.plan.Timing.reschedule(notice)
		}
		ev.addNotice(ev.plan.Timing.complete(notice))
	}
	ev.isDue = ev.isDue || entry.Kind == event.Due
}

// Learn gives the engine a handler of an earlier config, for the resume of an event
// that it is about to carry on or inherit.
func (e *Engine) Learn(spec *plugin.Spec) {
	e.editAndAdvance(func() { e.earlier[spec.Definition().ID] = spec })
}

// Inherit takes on periodic runs and then events from before this agent's time, such
// as the last boot's, and runs the resumes that they still call for.
func (e *Engine) Inherit(reports ...*event.Report) {
	e.editAndAdvance(func() {
		for _, report := range reports {
			e.inherit(report)
		}
	})
}

func (e *Engine) inherit(report *event.Report) {
	// The wall clock is the only one that spans boots.
	s := newEventLog(e, report.NoticedAt)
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
	e.queueResumes(s, nextBootAttempts)
}
