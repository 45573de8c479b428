package plugin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sirupsen/logrus"

	"spot-agent/event"
	"spot-agent/handlers/finding"
	"spot-agent/internal/async"
	"spot-agent/internal/proc"
	"spot-agent/internal/turns"
	"spot-agent/internal/ui/humanize"
)

// guard turns a panic into an error.
func guard(method string, call func()) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic in %s: %v", method, cause)
		}
	}()
	call()
	return nil
}

// TakeOver ends the periodic runs that a turn overtakes. If one stands in for the turn
// instead, err is its verdict.
type TakeOver func(ctx context.Context) (stoodIn bool, err error)

// Run gives the handler its turn, and turns the way it ended into an outcome.
func (s *Spec) Run(ctx context.Context, turn *turns.Turn, takeOver TakeOver) event.Outcome {
	return s.judge(turn, func() error { return s.run(ctx, turn, takeOver) })
}

func (s *Spec) run(ctx context.Context, turn *turns.Turn, takeOver TakeOver) error {
	if s.broken != nil {
		return s.broken
	}
	if takeOver != nil {
		if stoodIn, err := takeOver(ctx); stoodIn {
			return err
		}
	}
	if s.Traits.Delay > 0 {
		turn.Progress("still in its delay of %s", s.Traits.Delay)
		s.action.NoteUndisturbed(turn, turn.Restarted)
		if err := async.Sleep(ctx, s.Traits.Delay-time.Since(turn.Started)); err != nil {
			return err
		}
		turn.Progress("")
	}
	return s.Handler.Run(ctx, turn)
}

// Past is what a later turn in the same event follows.
type Past struct {
	Result event.Result
	// Followers waited for the handler, and have acted since.
	Followers []*Spec
}

// RunAgain is Run for a later turn. If the job has gone since the last, or cannot
// take the ask, nothing is asked, and kept says that the last result stands.
func (s *Spec) RunAgain(ctx context.Context, turn *turns.Turn, takeOver TakeOver, past Past) (outcome event.Outcome, kept bool) {
	turn.Remember(turns.RepeatMemo, string(past.Result))
	outcome = s.judge(turn, func() error {
		if s.Traits.Saves && turn.Recall(turns.BaselineMemo) == "" {
			if harm := cmp.Or(s.action.HarmToJob(ctx, turn), s.harmToCheckpoint(ctx, past.Followers)); harm != "" {
				kept = true
				return errors.New(harm)
			}
		}
		err := s.run(ctx, turn, takeOver)
		kept = errors.Is(err, proc.ErrNotRunning) && turn.Recall(turns.AskedMemo) == ""
		return err
	})
	return outcome, kept
}

// harmToCheckpoint finds out for a command, which cannot look for its job, whether a
// follower has ended that. `dump >file` would then replace a good checkpoint with nothing.
func (s *Spec) harmToCheckpoint(ctx context.Context, followers []*Spec) string {
	for _, follower := range followers {
		if s.action.Command != nil && s.action.Process == nil && follower.action.HasEndedJob(ctx) {
			return follower.Name + ", which comes after it, has ended the job"
		}
	}
	return ""
}

// Resume undoes Run: first the type's own work, and then the ask.
func (s *Spec) Resume(ctx context.Context, turn *turns.Turn) event.Outcome {
	return s.judge(turn, func() error {
		if s.Handler.Resume != nil && s.broken == nil {
			if err := s.Handler.Resume(ctx, turn); err != nil {
				return err
			}
		}
		if err := s.action.Resume(ctx, turn, &s.Shell); err != nil || s.Handler.Resume == nil {
			return err
		}
		return s.broken
	})
}

func (s *Spec) judge(turn *turns.Turn, work func() error) (outcome event.Outcome) {
	defer func() {
		if cause := recover(); cause != nil {
			outcome = turn.Outcome(event.Failed, fmt.Sprintf("panic: %v", cause))
		}
	}()
	switch err := work(); {
	case err == nil:
		return turn.Outcome(event.OK, turn.LastProgress())
	case errors.Is(err, turns.ErrUnconfirmed):
		return turn.Outcome(event.Unconfirmed, err.Error())
	case s.Optional && errors.Is(err, proc.ErrNotRunning), errors.Is(err, turns.ErrInside):
		return turn.Outcome(event.Skipped, err.Error())
	default:
		return turn.Outcome(event.Failed, err.Error())
	}
}

// call makes a call that has no result of its own, if the type has that method.
func (s *Spec) call(log logrus.FieldLogger, method string, has bool, call func()) {
	if !has || s.broken != nil {
		return
	}
	if err := guard(method, call); err != nil {
		log.WithField("handler", s.Name).WithField("result", event.Failed).WithError(err).Error("a handler's work outside its turn has stopped")
	}
}

// Anticipate does what the handler does ahead of its turn.
func (s *Spec) Anticipate(log logrus.FieldLogger) {
	s.call(log, "Anticipate", s.Handler.Anticipate != nil, s.Handler.Anticipate)
}

// Serve does the handler's work between events until ctx ends.
func (s *Spec) Serve(ctx context.Context, host Host) {
	s.call(host.Log, "Serve", s.Handler.Serve != nil, func() { s.Handler.Serve(ctx, host) })
}

// ObservePeriodic tells the handler how a run on its timer went.
func (s *Spec) ObservePeriodic(host Host, run event.PeriodicRun) {
	s.call(host.Log, "ObservePeriodic", s.Handler.ObservePeriodic != nil, func() { s.Handler.ObservePeriodic(host, run) })
}

// Diagnose says whether the handler and its resume would work now.
func (s *Spec) Diagnose(ctx context.Context, host Host) []finding.Finding {
	findings, fault := s.action.Diagnose(ctx), s.Fault
	if s.Handler.Diagnose != nil && s.broken == nil {
		fault = errors.Join(fault, guard("Diagnose", func() { findings = append(findings, s.Handler.Diagnose(ctx, host)...) }))
	}
	if fault != nil {
		findings = append(findings, finding.Failed("type", humanize.Line(fault.Error()), "mend the code of the type "+string(s.Type)))
	}
	return append(findings, s.Shell.Diagnose(ctx)...)
}
