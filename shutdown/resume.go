package shutdown

import (
	"cmp"
	"context"
	"slices"
	"time"

	"spot-agent/handlers"
	"spot-agent/internal/event"
	"spot-agent/internal/plain"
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
}

// resumeRun is the goroutine that pays the debts.
type resumeRun struct {
	cancel context.CancelFunc
	turn   *handlers.Turn
}

// owe notes the resumes that a closed event calls for.
func (e *Engine) owe(plan *Plan, s *story, attempts int) {
	for _, h := range s.report.Handlers {
		if h.Started && h.Result != event.Skipped && !plan.has(h.Name) {
			e.options.Log.WithField("handler", h.Name).Warn("a handler that had started is no longer in the config, so nothing resumes it")
		}
	}
	var debts []*debt
	for _, i := range plan.order {
		spec := plan.steps[i].Spec
		h := s.report.Handler(spec.Name)
		if h == nil || !h.Started || h.Resume != nil {
			continue
		}
		if turn := s.lockedTurn(h.Name); spec.Disturbed(turn, h.Result) && spec.Resumes(turn) {
			debts = append(debts, &debt{s, spec, attempts})
		}
	}
	e.debts = append(e.debts, debts...)
	slices.SortStableFunc(e.debts, func(a, b *debt) int {
		return cmp.Or(cmp.Compare(a.report.ID, b.report.ID), cmp.Compare(a.report.Handler(a.spec.Name).StartMS, b.report.Handler(b.spec.Name).StartMS))
	})
	e.settleIfPaid(s)
}

func (e *Engine) settleIfPaid(s *story) {
	if !slices.ContainsFunc(e.debts, func(d *debt) bool { return d.story == s }) {
		s.emit(event.Entry{Kind: event.Settled})
	}
}

func (e *Engine) startResuming() {
	if e.resuming != nil || e.withheld || len(e.debts) == 0 {
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	run := &resumeRun{cancel: cancel}
	e.resuming = run
	go e.pay(ctx, run, e.debts[len(e.debts)-1])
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
		// One resume undoes the handler, however many events it ran in.
		for _, d := range slices.Clone(e.debts) {
			if d.spec.Name == owed.spec.Name {
				e.debts = slices.DeleteFunc(e.debts, func(other *debt) bool { return other == d })
				d.emit(event.Entry{Kind: event.Undone, Handler: d.spec.Name, Resumed: resumed})
				e.settleIfPaid(d.story)
			}
		}
	})
}

func (e *Engine) attempt(ctx context.Context, run *resumeRun, owed *debt) event.Outcome {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	limit := max(resumeTimeout, owed.spec.Timeout)
	deadline := time.Now().Add(limit)
	e.mu.Lock()
	turn := owed.newTurn(owed.spec.Name, func() time.Time { return deadline })
	var undone []*handlers.Turn
	for _, d := range e.debts {
		if d.spec.Name == owed.spec.Name {
			undone = append(undone, d.lockedTurn(d.report.Handler(d.spec.Name).Name))
		}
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
	return turn.Cut(event.Timeout, "cut after "+plain.Duration(limit))
}
