package handlers

import (
	"context"
	"strings"
	"syscall"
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
	return a.action.Run(ctx, turn.turn)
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

// ExpectFile makes pattern the `until.file` of an ask to which the config gave no `until`.
// A type calls it from its Check, and checks the pattern itself.
func (a *Action) ExpectFile(pattern string) { a.action.ExpectFile(pattern) }

// ExpectProcess has find stand for `process`, if the config gave an ask or `until.exit` and no
// `process`. A type calls it from its Check. If there is none, find's error wraps ErrNotRunning.
func (a *Action) ExpectProcess(find func(context.Context) (pid int, err error)) {
	a.action.ExpectProcess(find)
}

// ActionKeys is what the config gave an Action.
type ActionKeys struct {
	// Signal and Until say that it has those keys. UntilFile is `until.file`.
	Signal, Until bool
	UntilFile     string
	// Sends is the signal, or 0.
	Sends syscall.Signal
	// Count and ExitCodes are those of `until`.
	Count     int
	ExitCodes []int
}

// Keys is for a type's own checks.
func (a *Action) Keys() ActionKeys {
	keys := ActionKeys{Signal: a.action.Signal != 0, Until: a.action.Until != nil, Sends: syscall.Signal(a.action.Signal)}
	if keys.Until {
		keys.UntilFile, keys.Count, keys.ExitCodes = string(a.action.Until.File), a.action.Until.Count, a.action.Until.ExitCodes
	}
	return keys
}

// SaveOptions tell Save what the type knows of the job. All may be left out.
type SaveOptions struct {
	// Usual is how long the ask's command took when it last succeeded. From that, an event
	// that comes in a periodic run tells a command that is slow from one that hangs.
	Usual time.Duration
	// Folder is the file or folder in which the job keeps its work.
	Folder string
	// BeforeAsk is called once, just before the ask goes out, or the wait begins if there is
	// none. After a restart of the agent, asked is when the first ask went out.
	BeforeAsk func(asked time.Time)
	// OnSent is called once the signal has gone out, or the command or request has succeeded,
	// with what Evidence.Requests will be.
	OnSent func(requests []string)
	// IsStanding reports whether the job has long held this file open, as a log or a database.
	IsStanding func(path string) bool
}

// Evidence is what came of an ask. Close it after use.
type Evidence struct {
	// Files are those that `until.file` found written.
	Files []string
	// Detail is the turn's progress at the end of the wait.
	Detail string
	// Whole goes with ErrUnconfirmed. It says that the save in Files is whole, and that
	// the only doubt is whether it is the one that was asked for.
	Whole bool
	// Failed goes with an error. It says that the save itself is known or likely to have gone
	// wrong, so that what it wrote cannot be trusted. It is false if the save only did not happen.
	Failed bool
	// Requests are the files that the ask wrote to tell the job something, such as STOP.
	Requests []string

	answer *action.Answer
}

// Verdict reads all the evidence again, after a Save that found it. It may wait to see how
// the job goes on, but not beyond by. It returns Files as they are then, and nil only if
// the save still stands. It can be called more than once. An error that is not
// ErrUnconfirmed is as one with Failed. After a Save that fell short, it returns that error
// again, or a failure if the job has failed since.
func (e Evidence) Verdict(ctx context.Context, by time.Time) (files []string, err error) {
	if e.answer == nil {
		return e.Files, nil
	}
	return e.answer.Verdict(ctx, by)
}

// HasFailed is Failed as things stand now. Until Close, it also learns of a job that fails after the cut.
func (e Evidence) HasFailed() bool { return e.answer != nil && e.answer.HasFailed() }

// Close stops watching the job.
func (e Evidence) Close() {
	if e.answer != nil {
		e.answer.Close()
	}
}

// Save is Run for a type that goes on to use what was saved. It returns as soon as the
// evidence is there, so the type calls Verdict before it relies on that.
func (a *Action) Save(ctx context.Context, turn *Turn, options SaveOptions) (Evidence, error) {
	turn.turn.Command(func(c *turns.CommandTimes) { c.Usual = options.Usual })
	answer, err := a.action.Ask(ctx, turn.turn, action.Options{
		Folder: options.Folder, BeforeAsk: options.BeforeAsk, OnSent: options.OnSent, IsStanding: options.IsStanding,
	})
	return Evidence{
		Files: answer.Files, Detail: turn.turn.LastProgress(), Whole: answer.Whole, Failed: answer.Failed, Requests: answer.Requests, answer: answer,
	}, err
}
