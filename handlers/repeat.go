package handlers

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"syscall"
	"time"

	"spot-agent/event"
	"spot-agent/internal/proc"
)

const (
	// savedMemo is how long after its start a checkpoint had its evidence.
	savedMemo = "saved"
	// repeatMemo is the result of the turn before, and unset in the first.
	repeatMemo = "repeat"
	// lastSceneMemo is the sceneMemo of the latest earlier turn that had one.
	lastSceneMemo = "last-scene"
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

// ends is true of an action that tells its job to exit.
func (a *action) ends() bool {
	return a.Stop != nil || a.Until != nil && a.Until.Exit || a.Signal.ends() && a.Until == nil
}

// Repeats says when the handler runs again, given its turn so far.
func (s *Spec) Repeats(turn *Turn) Repetition {
	if h, ok := s.Handler.(asker); ok {
		a := h.asking()
		// A job that has exited may have been restarted, and have more to save.
		final := a.ends() && turn.recall(disturbedMemo) != no && (a.Stop != nil || !a.saves)
		// With no ask, nothing would bring new evidence about.
		if final || a.ask == nil && a.Signal == 0 && a.Until != nil {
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

// KeptAs returns the key under which a later turn finds a memo, or "" if it does not.
func KeptAs(key string, reason event.Reason) string {
	switch {
	case key == sceneMemo || key == lastSceneMemo:
		return lastSceneMemo
	case Lasts(key, reason):
		return key
	}
	return ""
}

// Past is what a later turn in the same event follows.
type Past struct {
	Result event.Result
	// Followers waited for the handler, and have acted since.
	Followers []*Spec
}

// RunAgain is Run for a later turn. If the job has gone since the last, or cannot
// take the ask, nothing is asked, and kept says that the last result stands.
func (s *Spec) RunAgain(ctx context.Context, turn *Turn, past Past, periodic ...*PeriodicRun) (outcome event.Outcome, kept bool) {
	turn.remember(repeatMemo, string(past.Result))
	outcome = s.attempt(turn, func() error {
		if h, ok := s.Handler.(*checkpoint); ok && turn.recall(sceneMemo) == "" {
			if harm := cmp.Or(h.harmToJob(ctx, turn), h.harmToCheckpoint(ctx, past.Followers)); harm != "" {
				kept = true
				return errors.New(harm)
			}
		}
		err := s.run(ctx, turn, periodic)
		kept = errors.Is(err, proc.ErrNotRunning) && turn.recall(askedMemo) == ""
		return err
	})
	return outcome, kept
}

// harmToJob says why a second ask would only hurt the job, or returns "".
func (a *action) harmToJob(ctx context.Context, turn *Turn) string {
	var last scene
	if json.Unmarshal([]byte(turn.recall(lastSceneMemo)), &last) != nil || turn.recall(disturbedMemo) == no {
		return ""
	}
	left := slices.IndexFunc(last.Targets, func(t target) bool { return !t.Exited() })
	if left >= 0 && a.ends() {
		// To a job that is on its way out, a second signal often means "quit at once".
		return fmt.Sprintf("%s was asked to exit, and has not yet", last.Targets[left])
	}
	if left >= 0 || a.Signal == 0 || slices.ContainsFunc(last.Targets, func(t target) bool { return t.Hearing == proc.Deaf }) {
		return ""
	}
	found, err := a.Process.find(ctx)
	if err != nil || slices.ContainsFunc(found, func(p proc.Process) bool { return p.Catches(syscall.Signal(a.Signal)) }) {
		return ""
	}
	return fmt.Sprintf("the job has exited, and %s does not catch %s yet", listProcesses(found), a.Signal)
}

// harmToCheckpoint finds out for a command, which cannot look for its job, whether a
// follower has ended that. `dump >file` would then replace a good checkpoint with nothing.
func (a *action) harmToCheckpoint(ctx context.Context, followers []*Spec) string {
	if a.Command == nil || a.Process != nil {
		return ""
	}
	for _, follower := range followers {
		if h, ok := follower.Handler.(asker); ok && h.asking().ends() && h.asking().jobIsGone(ctx) {
			return follower.Name + ", which comes after it, has ended the job"
		}
	}
	return ""
}

// jobIsGone is for an action that ends its job, and so has a stop or a process.
func (a *action) jobIsGone(ctx context.Context) bool {
	if a.Stop != nil {
		return errors.Is(a.Stop.subject.running(ctx), proc.ErrNotRunning)
	}
	_, err := a.Process.find(ctx)
	return errors.Is(err, proc.ErrNotRunning)
}

func (t *Turn) isRepeat() bool { return t.recall(repeatMemo) != "" }

// followsSuccess is true of a later turn whose last one did not fall short.
func (t *Turn) followsSuccess() bool {
	last := event.Result(t.recall(repeatMemo))
	return last == event.OK || last == event.Unconfirmed
}
