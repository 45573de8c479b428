package shutdown

import (
	"errors"
	"time"

	"spot-agent/event"
)

// Rehearse runs plan now, as if notice had come and were due, and then resumes. A real notice
// takes over at once. It returns the event's ID.
func (e *Engine) Rehearse(plan *Plan, notice event.Notice) (id string, err error) {
	plan.define()
	notice = plan.Timing.complete(notice)
	now := time.Now()
	notice = event.Notice{Source: event.FromRehearsal, Reason: notice.Reason, Seen: now, Due: now, Cut: now.Add(notice.Cut.Sub(notice.Due))}
	err = errors.New("the agent is stopping")
	e.editAndAdvance(func() {
		if e.current != nil || len(e.pendingResumes) > 0 {
			err = errors.New("an event or a rehearsal is under way, or is still being resumed")
			return
		}
		e.open(plan, notice)
		id, err = e.current.report.ID, nil
	})
	return id, err
}

// Abort cuts the handlers of the current event, if it has this ID.
func (e *Engine) Abort(id, cause string) {
	e.editAndAdvance(func() {
		if ev := e.current; ev != nil && ev.report.ID == id && ev.isDue {
			ev.interrupt(cause)
		}
	})
}
