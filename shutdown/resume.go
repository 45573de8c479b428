package shutdown

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"spot-agent/event"
	"spot-agent/handlers"
	"spot-agent/internal/ui/humanize"
)

const (
	// A resume gets more attempts after a boot, when what it needs may still be
	// starting. The pauses between them grow from firstPause to longestPause.
	sameBootAttempts, nextBootAttempts = 3, 6
	firstPause, longestPause           = 500 * time.Millisecond, 15 * time.Second
	resumeTimeout                      = time.Minute
)

// debt is a resume that has not had its turn.
type debt struct {
	*story
	spec     *handlers.Spec
	attempts int
	// event is the story itself, or for a periodic run the event that took over from
	// it, if one did.
	event *story
}

func (d *debt) key() string { return d.spec.ResumeKey(d.lockedTurn(d.spec.Name)) }

// rank puts periodic runs before events, even those that a warning opened earlier.
// A resume that undoes both is then told of the event.
func (d *debt) rank() int {
	if d.isPeriodic() {
		return 0
	}
	return 1
}

// resumeRun is the goroutine that pays the debts.
type resumeRun struct {
	cancel context.CancelFunc
	turn   *handlers.Turn
	// debts are paid together: one resume undoes a handler, however many events it ran in.
	debts []*debt
}

// specOf returns the handler as it was configured when it started, or failing that
// the one that has its name now. It is nil if there is nothing to resume it with.
func (e *Engine) specOf(s *story, h event.Handler) *handlers.Spec {
	if h.Definition == event.NoResume {
		return nil
	}
	if spec := cmp.Or(s.specs[h.Definition], e.earlier[h.Definition]); spec != nil {
		return spec
	}
	for _, step := range e.plan.steps {
		if strings.EqualFold(step.Name, h.Name) {
			return step.Spec
		}
	}
	if h.Result != event.Skipped {
		e.options.Log.WithField("handler", h.Name).Warn("a handler that had started is no longer in the config, so nothing resumes it")
	}
	return nil
}

// owe notes the resumes that a closed event, or a periodic run, calls for.
func (e *Engine) owe(s *story, attempts int) {
	var owner *story
	if !s.isPeriodic() {
		owner = s
	}
	for _, d := range e.debts {
		if d.event == nil && s.report.Reason != event.Migration {
			d.event = owner
		}
	}
	for _, name := range s.report.Starts {
		h := s.report.Handler(name)
		if h.Resume != nil {
			continue
		}
		if spec, turn := e.specOf(s, *h), s.lockedTurn(name); spec != nil && spec.Disturbed(turn, h.Result) && spec.Resumes(turn) {
			e.debts = append(e.debts, &debt{s, spec, attempts, owner})
		}
	}
	slices.SortStableFunc(e.debts, func(a, b *debt) int { return cmp.Or(a.rank()-b.rank(), cmp.Compare(a.report.ID, b.report.ID)) })
	e.settleIfPaid(s)
}

func (e *Engine) settleIfPaid(s *story) {
	if !s.report.Settled && !slices.ContainsFunc(e.debts, func(d *debt) bool { return d.story == s || d.event == s }) {
		s.emit(event.Entry{Kind: event.Settled})
	}
}

func (e *Engine) mayResume(d *debt) bool {
	saving := slices.ContainsFunc(e.periodic, func(run periodicRun) bool { return run.Overlaps(d.spec, false) })
	return !e.withheld && !saving && (e.current == nil || !e.current.isDue || d.event == nil && !e.keepsPaused(d.spec.Name))
}

func (e *Engine) startResuming() {
	for _, owed := range slices.Backward(e.debts) {
		if e.resuming == nil && e.mayResume(owed) {
			ctx, cancel := context.WithCancel(context.Background())
			e.resuming = &resumeRun{cancel: cancel, debts: slices.DeleteFunc(slices.Clone(e.debts), func(d *debt) bool { return d.key() != owed.key() })}
			go e.pay(ctx, e.resuming, owed)
		}
	}
}

// pauseResuming cuts the resume that is under way. It stays owed.
func (e *Engine) pauseResuming() {
	if run := e.resuming; run != nil {
		e.resuming = nil
		run.cancel()
		if run.turn != nil {
			run.turn.Cut(event.Interrupted, "")
		}
	}
}

func (e *Engine) pay(ctx context.Context, run *resumeRun, owed *debt) {
	defer run.cancel()
	resumed := &event.Resumed{}
	for pause := firstPause; ; pause = min(3*pause, longestPause) {
		resumed.Attempts++
		if resumed.Outcome = e.attempt(ctx, run, owed); !resumed.Result.FellShort() || resumed.Attempts == owed.attempts {
			break
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return
		}
	}
	e.change(func() {
		if e.resuming != run {
			return
		}
		e.resuming = nil
		e.debts = slices.DeleteFunc(e.debts, func(d *debt) bool { return slices.Contains(run.debts, d) })
		for _, d := range run.debts {
			d.emit(event.Entry{Kind: event.Undone, Handler: d.spec.Name, Resumed: resumed})
		}
		for _, d := range run.debts {
			if d.event != nil && d.event != d.story {
				e.showInEvent(d, resumed)
				e.settleIfPaid(d.event)
			}
			e.settleIfPaid(d.story)
		}
	})
}

// showInEvent reports a periodic run's resume in the event that took over from it,
// unless that has a resume of its own for the handler.
func (e *Engine) showInEvent(paid *debt, resumed *event.Resumed) {
	h := paid.event.report.Handler(paid.spec.Name)
	if h != nil && h.Resume == nil && !slices.ContainsFunc(e.debts, func(d *debt) bool { return d.story == paid.event && strings.EqualFold(d.spec.Name, h.Name) }) {
		paid.event.emit(event.Entry{Kind: event.Undone, Handler: h.Name, Resumed: resumed})
	}
}

func (e *Engine) attempt(ctx context.Context, run *resumeRun, owed *debt) event.Outcome {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	limit := max(resumeTimeout, owed.spec.Timeout)
	deadline := time.Now().Add(limit)
	e.mu.Lock()
	turn := owed.newTurn(owed.spec.Name, func() time.Time { return deadline })
	var undone []*handlers.Turn
	for _, d := range run.debts {
		undone = append(undone, d.lockedTurn(d.spec.Name))
	}
	turn.Variables, run.turn = handlers.UnitsVariable(undone...), turn
	e.mu.Unlock()
	e.options.Settle()
	done := make(chan event.Outcome, 1)
	go func() { done <- owed.spec.Resume(ctx, turn) }()
	select {
	case outcome := <-done:
		return outcome
	case <-time.After(limit):
	case <-ctx.Done():
	}
	return turn.Cut(event.Timeout, "cut after "+humanize.Duration(limit))
}
