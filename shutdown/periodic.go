package shutdown

import (
	"context"
	"slices"
	"strings"
	"time"

	"spot-agent/event"
	"spot-agent/handlers"
)

// periodicPersist is how long a periodic run waits for its record before it asks.
const periodicPersist = 5 * time.Second

// periodicRun is a checkpoint that is running on its timer.
type periodicRun struct {
	*handlers.PeriodicRun
	// story is nil if the handler has no resume. It is no event, and only recorded.
	story *story
}

// overlapping returns the periodic runs that save what a handler of plan does.
func (e *Engine) overlapping(plan *Plan, spec *handlers.Spec) (runs []*handlers.PeriodicRun) {
	for _, run := range e.periodic {
		if run.Overlaps(spec, !plan.has(run.Spec.Name)) {
			runs = append(runs, run.PeriodicRun)
		}
	}
	return runs
}

// keepsPaused reports whether the current event needs the handler's workload left
// as it is. A migration needs that only of its own handlers.
func (e *Engine) keepsPaused(name string) bool {
	o := e.current
	if o == nil || !o.isDue {
		return false
	}
	h := o.report.Handler(name)
	return o.report.Reason != event.Migration || !o.report.Ended || h != nil && h.Started
}

// await calls done under the lock until it holds. It is false if ctx ends first.
func (e *Engine) await(ctx context.Context, done func() bool) bool {
	for ctx.Err() == nil {
		e.mu.Lock()
		holds, changed := !e.stopped && done(), e.changed
		e.mu.Unlock()
		if holds {
			return true
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
	return false
}

// PausePeriodic lets no periodic run begin until unpause is called.
func (e *Engine) PausePeriodic() (unpause func()) {
	e.change(func() { e.periodicPauses++ })
	return func() { e.change(func() { e.periodicPauses-- }) }
}

// AwaitPeriodic is part of handlers.Scheduler.
func (e *Engine) AwaitPeriodic(ctx context.Context, spec *handlers.Spec) {
	e.await(ctx, func() bool { return e.overlapping(e.plan, spec) == nil })
}

// BeginPeriodic is part of handlers.Scheduler.
func (e *Engine) BeginPeriodic(ctx context.Context, run *handlers.PeriodicRun) (id string, notes handlers.Memory, ok bool) {
	spec := run.Spec
	ok = e.await(ctx, func() bool {
		owed := slices.ContainsFunc(e.debts, func(d *debt) bool {
			return strings.EqualFold(d.spec.Name, spec.Name) || !e.plan.has(d.spec.Name) // it may have been renamed
		})
		if owed || e.periodicPauses > 0 || e.keepsPaused(spec.Name) || e.overlapping(e.plan, spec) != nil {
			return false
		}
		// Handlers with the same interval begin together, and each needs an ID of its own.
		e.lastPeriodic = max(e.lastPeriodic+1, time.Now().UnixMicro())
		id = event.PeriodicID(time.UnixMicro(e.lastPeriodic))
		var s *story
		if spec.Definition().ID != event.NoResume {
			s = newStory(e, time.Now())
			opening := &event.Opening{ID: id, NoticedAt: s.noticed.UTC(), Handlers: []event.Member{{Name: spec.Name, Type: string(spec.Type)}}}
			s.emit(event.Entry{Kind: event.Opened, Opening: opening, Terms: &event.Terms{Reason: event.Periodic}})
			s.start(spec)
			notes = memory{s, spec.Name}
		}
		e.periodic = append(e.periodic, periodicRun{run, s})
		return true
	})
	if notes != nil {
		e.persist(periodicPersist)
	}
	return id, notes, ok
}

// EndPeriodic is part of handlers.Scheduler.
func (e *Engine) EndPeriodic(ctx context.Context, run *handlers.PeriodicRun, outcome event.Outcome) (resumed *event.Resumed) {
	var s *story
	e.change(func() {
		i := slices.IndexFunc(e.periodic, func(p periodicRun) bool { return p.PeriodicRun == run })
		s = e.periodic[i].story
		e.periodic = slices.Delete(e.periodic, i, i+1)
		if s != nil {
			run.Spec.Conclude(s.lockedTurn(run.Spec.Name))
			s.emit(event.Entry{Kind: event.Ended, Handler: run.Spec.Name, Outcome: &outcome})
			e.owe(s, sameBootAttempts)
		}
	})
	if s != nil {
		e.await(ctx, func() bool {
			resumed = s.report.Handlers[0].Resume
			return s.report.Settled
		})
	}
	return resumed
}
