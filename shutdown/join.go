package shutdown

import (
	"maps"
	"slices"
	"time"

	"spot-agent/event"
)

// meet takes a notice that comes during an event.
func (e *Engine) meet(notice event.Notice) {
	switch ev := e.current; {
	case notice.Reason == "":
		ev.withdraw(notice)
	case ev.report.Rehearsal || ev.report.Reason == event.Migration && notice.Reason != event.Migration:
		ev.interrupt("a notice of " + string(notice.Reason) + " took over")
		e.close(event.Replaced)
		e.open(e.plan, notice)
	case notice.Reason == event.Migration && ev.report.Reason != event.Migration:
		// It adds nothing to this event, but its key no longer says anything else.
		ev.withdraw(notice)
	default:
		ev.join(notice)
	}
}

// sharpness ranks reasons: a shutdown is only the symptom of the other two.
var sharpness = []event.Reason{event.Shutdown, event.Maintenance, event.Preemption}

// join can sharpen the reason, bring the deadline forward, and call for the
// checkpoints again.
func (ev *activeEvent) join(notice event.Notice) {
	due, deadline := notice.Due, ev.plan.Timing.deadline(notice)
	// A repeat is news only if its time has moved earlier. A restarted agent's first
	// look knows less of that time than the event does.
	sooner := !notice.AtStart && (due.Before(ev.due) || deadline.Before(ev.deadline))
	if earlier := ev.notices[notice.Source]; earlier.Reason == notice.Reason && !sooner {
		// It may yet outlast the signal that sets the event's times.
		if notice.AtStart || !due.Before(earlier.Due) {
			return
		}
	}
	renewal := ev.renewal(notice)
	reason := ev.report.Reason
	// Maintenance that is not due yet explains nothing that happens now.
	if !ev.isDue || !due.After(notice.Seen) && slices.Index(sharpness, notice.Reason) > slices.Index(sharpness, reason) {
		reason = notice.Reason
	}
	if due.Before(ev.due) {
		ev.due = due
	}
	// A signal that comes after the deadline shows that the VM had more time than it was told.
	if deadline.Before(ev.deadline) || renewal != nil && !notice.Seen.Before(ev.deadline) {
		ev.deadline = deadline
	}
	ev.admit(notice, reason, event.Entry{Kind: event.Joined, Renewal: renewal})
	if ev.isDue {
		ev.shareTime()
		ev.unskip()
	}
}

// admit makes the notice one of the event's, and emits entry with what it has said.
func (ev *activeEvent) admit(n event.Notice, reason event.Reason, entry event.Entry) {
	ev.addNotice(n)
	entry.Signal = &event.Signal{Source: n.Source, Reason: n.Reason, AtMS: ev.millis(n.Seen), AtStart: n.AtStart}
	entry.Times = &event.Times{DueMS: ev.millis(n.Due), CutMS: ev.millis(n.Cut)}
	entry.Terms = &event.Terms{Reason: reason, DueMS: ev.millis(ev.due), DeadlineMS: ev.millis(ev.deadline)}
	ev.emit(entry)
}

func (ev *activeEvent) addNotice(notice event.Notice) {
	ev.notices[notice.Source] = notice
	if notice.Source == event.FromTrigger {
		ev.lapseAt = notice.Seen.Add(ev.plan.Timing.Budget + lapse)
	}
}

// firstDue returns the notice that is due soonest. The event must have one.
func (ev *activeEvent) firstDue() event.Notice {
	return slices.MinFunc(slices.Collect(maps.Values(ev.notices)), func(a, b event.Notice) int { return a.Due.Compare(b.Due) })
}

// unskip gives the steps that were skipped another chance, if a sharper reason
// calls for one of them.
func (ev *activeEvent) unskip() {
	var skipped []int
	called := false
	for i, run := range ev.runs {
		if run.result.Result == event.Skipped && !run.result.Started {
			skipped = append(skipped, i)
			called = called || ev.shares.runs[i] && ev.skipReason(i, ev.due) == nil
		}
	}
	for _, i := range skipped {
		if called {
			ev.emit(event.Entry{Kind: event.Unskipped, Handler: ev.plan.steps[i].Name})
		}
	}
}

func (ev *activeEvent) withdraw(notice event.Notice) {
	if _, stands := ev.notices[notice.Source]; !stands {
		return
	}
	delete(ev.notices, notice.Source)
	ev.emit(event.Entry{Kind: event.Joined, Signal: &event.Signal{Source: notice.Source, AtMS: ev.millis(notice.Seen)}})
	if _, triggered := ev.notices[event.FromTrigger]; triggered && len(ev.notices) == 1 {
		ev.lapseAt = notice.Seen // the trigger was an echo of what was just withdrawn
	}
}

// advanceLapse sees to a trigger's notice, which its sender never withdraws.
func (ev *activeEvent) advanceLapse(now time.Time) {
	if _, triggered := ev.notices[event.FromTrigger]; !triggered {
		return
	}
	if !now.Before(ev.lapseAt) {
		ev.lapseAt = now.Add(lapse)
		go ev.lapseUnlessShuttingDown()
	}
	ev.engine.wakeAt(ev.lapseAt)
}

func (ev *activeEvent) lapseUnlessShuttingDown() {
	if pending := ev.engine.options.ShutdownPending; pending != nil && pending() {
		return
	}
	ev.engine.editAndAdvance(func() {
		if ev.engine.current == ev {
			ev.withdraw(event.Notice{Source: event.FromTrigger, Seen: time.Now()})
		}
	})
}
