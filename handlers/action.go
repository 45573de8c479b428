package handlers

import (
	"context"
	"strings"
	"time"

	"spot-agent/internal/action"
	"spot-agent/internal/turns"
)

// Action, embedded in a type, gives it the keys `command`, `signal`, `http`, `stop`,
// `process` and `until`. The agent checks them, has `doctor` look at them, and undoes a
// `stop`. A type with a Run or a Describe of its own calls the Action's from there.
// A Run that succeeds without doing so is only unconfirmed.
type Action struct{ action action.Action }

func (a *Action) embedded() *action.Action { return &a.action }

// Run makes the ask, if there is one, and waits for the evidence that `until` names.
func (a *Action) Run(ctx context.Context, turn *Turn) error {
	_, err := a.action.Run(ctx, turn.turn)
	return err
}

// Describe lists those steps. It is "" if there are none.
func (a *Action) Describe() string { return a.action.Describe() }

// Idle reports whether the config gave neither an ask nor `until`.
func (a *Action) Idle() bool { return a.action.Idle() }

// Require reports a mistake if the action is Idle. others name the type's own keys
// that would give the handler something to do, as in "a `path`".
func (a *Action) Require(c *Config, others ...string) {
	if a.Idle() && !c.Faulty() {
		ask := "an ask (such as `command`, `signal`, `http` or `stop`)"
		c.Errorf(nil, "it does nothing: give it %s or an `until`", strings.Join(append([]string{ask}, others...), ", "))
	}
}

// ActionKeys is what the config gave an Action.
type ActionKeys struct {
	// Signal and Until say that it has those keys. UntilFile is `until.file`.
	Signal, Until bool
	UntilFile     string
}

// Keys is for a type's own checks.
func (a *Action) Keys() ActionKeys {
	keys := ActionKeys{Signal: a.action.Signal != 0, Until: a.action.Until != nil}
	if keys.Until {
		keys.UntilFile = string(a.action.Until.File)
	}
	return keys
}

// Evidence is what came of an ask.
type Evidence struct {
	// Files are those that `until.file` found written.
	Files []string
	// Detail is the turn's progress at the end of the wait.
	Detail string
	// AskedTwice says that the ask overtook one that had no answer yet, so the job
	// may answer once more.
	AskedTwice bool
}

// Save is Run for a type that goes on to use what was saved. usual is how long the
// ask's command took when it last succeeded, or 0. From that, an event that comes in
// a periodic run tells a command that is slow from one that hangs.
func (a *Action) Save(ctx context.Context, turn *Turn, usual time.Duration) (Evidence, error) {
	turn.turn.Command(func(c *turns.CommandTimes) { c.Usual = usual })
	found, err := a.action.Run(ctx, turn.turn)
	return Evidence{Files: found.Files, Detail: turn.turn.LastProgress(), AskedTwice: found.AskedTwice}, err
}

// Watch looks at things as they are now. await then waits for new evidence, with no
// ask, and returns its files. Call stop in the end.
func (a *Action) Watch(ctx context.Context, turn *Turn) (await func() (files []string, err error), stop func(), err error) {
	return a.action.Watch(ctx, turn.turn)
}
