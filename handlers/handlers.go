// Package handlers is the API for handler types. The built-in ones use it, and so
// can a program in another module:
//
//	func main() {
//		handlers.Register("note", func() handlers.Runner { return &note{} })
//		cli.Main()
//	}
//
// Only Runner is required. The other interfaces are optional. A panic in any method
// stops nothing else, and the agent holds no lock while it calls one.
package handlers

import (
	"context"
	"fmt"
	"time"

	"github.com/sirupsen/logrus"

	"spot-agent/event"
	"spot-agent/handlers/finding"
	"spot-agent/internal/proc"
	"spot-agent/internal/turns"
)

// Runner is a handler: one entry of the config. If it points to a struct, that
// struct's exported fields are its keys, with tags as in yaml.v3.
type Runner interface {
	// Run does the work. nil gives the result ok, ErrUnconfirmed and ErrNotRunning
	// give theirs, and any other error gives failed.
	//
	// ctx ends at the cut, and nobody waits for Run after that. It is called again
	// if the agent restarts before it has returned, so it must be safe to repeat.
	Run(ctx context.Context, turn *Turn) error
}

// Wrapped by Run's error, these change its result, unless errors.Join has put any
// other error beside them.
var (
	// ErrUnconfirmed gives unconfirmed: the work was asked for, but nothing shows
	// that it was done. Unconfirmed makes one that says why.
	ErrUnconfirmed = turns.ErrUnconfirmed
	// ErrNotRunning says that the handler's target is absent. It gives skipped if
	// the config has `optional: true`, and failed otherwise.
	ErrNotRunning = proc.ErrNotRunning
)

// Unconfirmed returns an error that gives the result unconfirmed.
func Unconfirmed(format string, args ...any) error {
	return turns.Unconfirmed(fmt.Sprintf(format, args...))
}

// Skipped returns an error that gives the result skipped: there was nothing to do.
func Skipped(format string, args ...any) error {
	return turns.Skipped(fmt.Sprintf(format, args...))
}

// Checker checks its keys when the config is read.
type Checker interface {
	// Check reports mistakes to c, and does ahead of the notice whatever it can. It
	// has 5 s, as Traits and Describe do. It must not need the network, and what the
	// keys name may not exist yet.
	Check(c *Config)
}

// Describer has a line of its own in `check` and `status`.
type Describer interface {
	// Describe says what Run does, with no secret in it. It is called once, after Check.
	Describe() string
}

// Diagnoser adds findings to `doctor`.
type Diagnoser interface {
	// Diagnose says whether Run would work now. It leaves nothing changed.
	Diagnose(ctx context.Context, host Host) []finding.Finding
}

// Resumer undoes Run: after a rehearsal, when the VM is spared, and at the next boot.
type Resumer interface {
	// Resume follows a Run however that ended, and comes before the config's `resume`
	// command. It waits up to 30 s for a Run that was cut, and is tried again after an
	// error. After a restart it is called on a new value, with the keys that Run had.
	//
	// If one event takes over from another, each Run that remembered something else has
	// a Resume of its own, the latest first. The others share one.
	Resume(ctx context.Context, turn *Turn) error
}

// Server works in the daemon between events.
type Server interface {
	// Serve is called whenever the daemon is armed. ctx ends when handlers become
	// due, on a reload, and when the daemon stops. Run does not wait for it to return.
	Serve(ctx context.Context, host Host)
}

// Anticipator starts work ahead of its turn.
type Anticipator interface {
	// Anticipate is called when handlers become due, if this one has to wait for
	// another. Run does not wait for it to return.
	Anticipate()
}

// PeriodicObserver learns how the runs went that Traits.Every, Host.RunUnasked and
// `spot-agent save` ask for.
type PeriodicObserver interface {
	// ObservePeriodic is called after each, and once more if its resume falls short.
	// A run that gave way to an event has the result interrupted.
	ObservePeriodic(host Host, run event.PeriodicRun)
}

// Host is what a handler knows of the agent outside its turn.
type Host struct {
	Log      logrus.FieldLogger
	StateDir string
	// Instance names the VM, as far as the metadata server has.
	Instance func() event.Instance
	// Allowance is the most time that the handler has in a preemption. Only Diagnose
	// and Serve are told.
	Allowance time.Duration
	// RunUnasked has the daemon call Run with the reason event.Watch, as soon as nothing else
	// is running the handler, and waits for the outcome. It is a periodic run in all but its
	// start. If ctx ends first the result is interrupted, and a run that has begun goes on.
	// Only Serve is given it.
	RunUnasked func(ctx context.Context) event.Outcome
}
