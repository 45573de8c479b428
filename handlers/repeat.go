package handlers

import (
	"context"
	"errors"
	"time"

	"spot-agent/internal/event"
	"spot-agent/internal/proc"
)

const (
	// savedMemo is how long after its start a checkpoint had its evidence.
	savedMemo = "saved"
	// repeatMemo marks a turn that is not the handler's first in its event.
	repeatMemo = "repeat"
)

// Repetition says when a handler that has ended runs again in the same event.
type Repetition int

// The kinds of Repetition.
const (
	Never Repetition = iota
	// WhenStale is a checkpoint whose job may have worked on since.
	WhenStale
	// AfterNeeds follows a handler that it needs, such as the checkpoint that it copies.
	AfterNeeds
	// AfterAny follows whatever it waits for.
	AfterAny
)

// Repeats says when the handler runs again, given its turn so far.
func (s *Spec) Repeats(turn *Turn) Repetition {
	if h, ok := s.Handler.(asker); ok {
		a := h.asking()
		// To a job that is on its way out, a second signal often means "quit at once".
		ends := a.Stop != nil || a.Until != nil && a.Until.Exit || a.Signal.ends() && a.Until == nil
		// With no ask, nothing would bring new evidence about.
		if ends && turn.recall(disturbedMemo) != no || a.ask == nil && a.Signal == 0 && a.Until != nil {
			return Never
		}
	}
	switch {
	case s.Flushes:
		return AfterAny
	case s.Type == "checkpoint":
		return WhenStale
	case s.Type == "hook":
		return AfterNeeds
	}
	return Never
}

// SavedAfter returns how long a turn took to get its checkpoint saved, before any upload.
func SavedAfter(turn *Turn) (took time.Duration, saved bool) {
	took, err := time.ParseDuration(turn.recall(savedMemo))
	return took, err == nil
}

// RunAgain is Run for a later turn in the same event. If the job has gone since the
// last, nothing is asked, and gone is true.
func (s *Spec) RunAgain(ctx context.Context, turn *Turn, periodic ...*PeriodicRun) (outcome event.Outcome, gone bool) {
	turn.remember(repeatMemo, yes)
	outcome = s.attempt(turn, func() error {
		err := s.run(ctx, turn, periodic)
		gone = errors.Is(err, proc.ErrNotRunning) && turn.recall(askedMemo) == ""
		return err
	})
	return outcome, gone
}

func (t *Turn) isRepeat() bool { return t.recall(repeatMemo) != "" }
