// Package handlers holds the handler interface and its types. It knows no
// metadata key and nothing of logind. A new type is one file and one line in
// registry.go.
package handlers

import (
	"context"
	"errors"
	"time"

	"github.com/sirupsen/logrus"

	"spot-agent/event"
	"spot-agent/handlers/finding"
	"spot-agent/internal/config/strictyaml"
)

// Handler is one entry of the config. Its `yaml` fields are its type's keys.
type Handler interface {
	// Prepare checks the keys, reporting mistakes to d, and does ahead of time
	// whatever it can. It needs no network, and none of the things that the keys
	// name has to exist yet. spec holds the keys that all types share.
	Prepare(d *strictyaml.Decoder, spec *Spec)
	// Describe says in one line what Run does, with no secret in it.
	Describe() string
	// Run does the work. ctx ends at the cut, and nobody waits for Run after
	// that. It is called once per turn, and again if the agent restarts.
	Run(ctx context.Context, turn *Turn) error
	// Diagnose says whether Run would work now. It leaves nothing changed.
	Diagnose(ctx context.Context, host Host) []finding.Finding
}

// errUnconfirmed, wrapped by Run's error, gives the result unconfirmed.
var errUnconfirmed = errors.New("unconfirmed")

type unconfirmed string

func (u unconfirmed) Error() string { return string(u) }
func (unconfirmed) Unwrap() error   { return errUnconfirmed }

// The interfaces below are optional.

// resumer undoes Run when the config gives no `resume` command.
type resumer interface {
	// resumes reports whether there is anything to undo. turn.Recall works
	// unless the machine has rebooted since Run.
	resumes(turn *Turn) bool
	resume(ctx context.Context, turn *Turn) error
}

// steadyResumer resumes even if the config gives a `resume` command, and before it.
type steadyResumer interface {
	resumer
	resumesBesideCommand()
}

// anticipator starts work at the notice, ahead of its turn.
type anticipator interface{ anticipate() }

// server works in the daemon between events. ctx ends when handlers become due
// and on a reload; serve is called again once the agent is armed, and may still be
// finishing its work then.
type server interface {
	serve(ctx context.Context, host Host)
}

// cautioner has something to say before a rehearsal.
type cautioner interface{ caution() string }

// needsTime is a handler that is certain to take at least this long.
type needsTime interface{ leastTime() time.Duration }

// Host is what a handler may know of the agent outside an event.
type Host struct {
	Log                  logrus.FieldLogger
	StateDir, RuntimeDir string
	Instance             func() event.Instance
	// Allowance is the time that the handler has in a preemption.
	Allowance time.Duration
	// Started is when the daemon did.
	Started time.Time
	// Scheduler is nil outside the daemon.
	Scheduler Scheduler
}
