package shutdown

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"spot-agent/event"
	"spot-agent/internal/action"
	"spot-agent/internal/async"
	"spot-agent/internal/plugin"
	"spot-agent/internal/turns"
	"spot-agent/internal/ui/humanize"
)

const (
	// A resume gets more attempts after a boot, when what it needs may still be
	// starting. The pauses between them grow from firstPause to longestPause.
	sameBootAttempts, nextBootAttempts = 3, 6
	firstPause, longestPause           = 500 * time.Millisecond, 15 * time.Second
	resumeTimeout                      = time.Minute
)

// pendingResume is a resume that has not had its turn.
type pendingResume struct {
	*eventLog
	spec     *plugin.Spec
	attempts int
	// event is that same log, or for a periodic run the event that took over from it,
	// if one did.
	event *eventLog
}

// key is equal for the turns that one resume undoes together: those of one config that
// have noted the same things to undo.
func (p *pendingResume) key() string {
	noted := map[string]string{}
	for k, value := range p.memos {
		if k == keyOf(p.spec.Name, k.key) && (strings.HasPrefix(k.key, turns.OwnPrefix) || k.key == turns.StoppedMemo && p.spec.Undo == nil) {
			noted[k.key] = value
		}
	}
	return fmt.Sprintf("%s %q", p.spec.Definition().ID, noted)
}

// rank puts periodic runs before events, even those that a warning opened earlier.
// A resume that undoes both is then told of the event.
func (p *pendingResume) rank() int {
	if p.isPeriodic() {
		return 0
	}
	return 1
}

// resumeRun is the goroutine that runs them.
type resumeRun struct {
	cancel context.CancelFunc
	turn   *turns.Turn
	// pending are undone together: one resume undoes a handler, however many events it ran in.
	pending []*pendingResume
}

// specOf returns the handler as it was configured when it started, or failing that
// the one that has its name now. It is nil if there is nothing to resume it with.
func (e *Engine) specOf(s *eventLog, h event.Handler) *plugin.Spec {
	if h.Definition == event.NoResume {
		return nil
	}
	if spec := cmp.Or(s.specs[h.Definition], e.earlier[h.Definition]); spec != nil {
		return spec
	}
	if i := slices.IndexFunc(e.plan.steps, func(s step) bool { return strings.EqualFold(s.Name, h.Name) }); i >= 0 {
		return e.plan.steps[i].Spec
	}
	if h.Result != event.Skipped {
		e.options.Log.WithField("handler", h.Name).Warn("a handler that had started is no longer in the config, so nothing resumes it")
		if h.Definition != "" && s.memosOf(h.Name).Recall(turns.DisturbedMemo) != turns.No {
			lost := event.Outcome{Result: event.Failed, Error: "this agent cannot read the config that it had, or lacks its type"}
			s.emit(event.Entry{Kind: event.Undone, Handler: h.Name, Resumed: &event.Resumed{Outcome: lost}})
		}
	}
	return nil
}

// queueResumes notes the resumes that a closed event, or a periodic run, calls for.
func (e *Engine) queueResumes(s *eventLog, attempts int) {
	var owner *eventLog
	if !s.isPeriodic() {
		owner = s
	}
	for _, p := range e.pendingResumes {
		if p.event == nil && s.report.Reason != event.Migration {
			p.event = owner
		}
	}
	for _, name := range s.report.Starts {
		h := s.report.Handler(name)
		if h.Resume != nil {
			continue
		}
		if spec, memos := e.specOf(s, *h), s.memosOf(name); spec != nil && spec.Disturbed(memos, h.Result) && spec.Resumes(memos) {
			e.pendingResumes = append(e.pendingResumes, &pendingResume{s, spec, attempts, owner})
		}
	}
	slices.SortStableFunc(e.pendingResumes, func(a, b *pendingResume) int { return cmp.Or(a.rank()-b.rank(), cmp.Compare(a.report.ID, b.report.ID)) })
	e.settleIfResumed(s)
}

func (e *Engine) settleIfResumed(s *eventLog) {
	if !s.report.Settled && !slices.ContainsFunc(e.pendingResumes, func(p *pendingResume) bool { return p.eventLog == s || p.event == s }) {
		s.emit(event.Entry{Kind: event.Settled})
	}
}

func (e *Engine) mayResume(p *pendingResume) bool {
	saving := slices.ContainsFunc(e.periodic.runs, func(run *periodicRun) bool { return run.spec.Overlaps(p.spec, false) })
	return !e.withheld && !saving && (e.current == nil || !e.current.isDue || p.event == nil && !e.keepsPaused(p.spec.Name))
}

func (e *Engine) startResuming() {
	for _, next := range slices.Backward(e.pendingResumes) {
		if e.resuming == nil && e.mayResume(next) {
			ctx, cancel := context.WithCancel(context.Background())
			key := next.key()
			e.resuming = &resumeRun{cancel: cancel, pending: slices.DeleteFunc(slices.Clone(e.pendingResumes), func(p *pendingResume) bool { return p.key() != key })}
			go e.runResume(ctx, e.resuming, next)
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

func (e *Engine) runResume(ctx context.Context, run *resumeRun, next *pendingResume) {
	defer run.cancel()
	resumed := &event.Resumed{}
	pauses := async.NewBackoff(firstPause, longestPause)
	for pauses.Multiplier = 3; ; {
		resumed.Attempts++
		if resumed.Outcome = e.attempt(ctx, run, next, resumed.Attempts == next.attempts); !resumed.Result.FellShort() || resumed.Attempts == next.attempts {
			break
		}
		if pauses.Sleep(ctx) != nil {
			return
		}
	}
	e.editAndAdvance(func() {
		if e.resuming != run {
			return
		}
		e.resuming = nil
		e.pendingResumes = slices.DeleteFunc(e.pendingResumes, func(p *pendingResume) bool { return slices.Contains(run.pending, p) })
		for _, p := range run.pending {
			p.emit(event.Entry{Kind: event.Undone, Handler: p.spec.Name, Resumed: resumed})
			e.periodicResumed(p.eventLog, resumed)
		}
		for _, p := range run.pending {
			if p.event != nil && p.event != p.eventLog {
				e.showInEvent(p, resumed)
				e.settleIfResumed(p.event)
			}
			e.settleIfResumed(p.eventLog)
		}
	})
}

// showInEvent reports a periodic run's resume in the event that took over from it,
// unless that has a resume of its own for the handler.
func (e *Engine) showInEvent(done *pendingResume, resumed *event.Resumed) {
	h := done.event.report.Handler(done.spec.Name)
	if h != nil && h.Resume == nil && !slices.ContainsFunc(e.pendingResumes, func(p *pendingResume) bool { return p.eventLog == done.event && strings.EqualFold(p.spec.Name, h.Name) }) {
		done.event.emit(event.Entry{Kind: event.Undone, Handler: h.Name, Resumed: resumed})
	}
}

func (e *Engine) attempt(ctx context.Context, run *resumeRun, next *pendingResume, last bool) event.Outcome {
	limit := max(resumeTimeout, next.spec.Timeout)
	deadline := time.Now().Add(limit)
	e.mu.Lock()
	turn := next.newTurn(next.spec.Name, func() time.Time { return deadline })
	var undone []turns.Memory
	for _, p := range run.pending {
		undone = append(undone, p.memosOf(p.spec.Name))
	}
	ctx = turn.Begin(ctx)
	defer turn.End()
	turn.Variables, run.turn = action.UnitsVariable(undone...), turn
	e.mu.Unlock()
	e.options.FlushJournal()
	done := make(chan event.Outcome, 1)
	go func() { done <- next.spec.Resume(ctx, turn, last) }()
	if outcome, ended := async.Await(ctx, done, time.Now().Add(limit)); ended {
		return outcome
	}
	return turn.Cut(event.Timeout, "cut after "+humanize.Duration(limit))
}
