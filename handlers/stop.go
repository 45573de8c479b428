package handlers

import (
	"context"
	"errors"
	"strings"
	"syscall"

	"spot-agent/handlers/finding"
	"spot-agent/internal/config/strictyaml"
	"spot-agent/internal/proc"
)

// stoppedMemo says what a stop set out to stop, in a form that its subject chooses.
const stoppedMemo = "stopped"

// errInside, wrapped by Run's error, gives the result skipped.
var errInside = errors.New("the agent itself runs in it")

// stop is the ask that stops something and waits. Exactly one key is given.
type stop struct {
	Unit      unit        `yaml:"unit"`
	Container *containers `yaml:"container"`

	subject  stoppable
	optional bool
}

// stoppable is what a key of stop names. Where it is not running, errors wrap
// proc.ErrNotRunning.
type stoppable interface {
	describe() string
	// processes are those whose end shows whether it has saved.
	processes(ctx context.Context) ([]proc.Process, error)
	// running returns nil if there is something to stop.
	running(ctx context.Context) error
	// list notes all that has to be stopped, for stop and start.
	list(ctx context.Context) (listed string, err error)
	// stop returns when all is down. It may be repeated.
	stop(ctx context.Context, turn *Turn, listed string) error
	start(ctx context.Context, turn *Turn, listed string) error
}

func (s *stop) prepare(d *strictyaml.Decoder, at any, a *action) {
	s.subject, s.optional = s.Unit, a.optional
	if s.Container != nil {
		s.subject = containerStop{s.Container, a}
	}
	if given, all := givenKeys(d, s); len(given) != 1 && !d.Faulty() {
		d.Errorf(at, "stop needs exactly one of: %s", strings.Join(all, ", "))
	}
}

func (s *stop) describe() string { return "stop " + s.subject.describe() }

func (s *stop) send(ctx context.Context, turn *Turn) (err error) {
	listed := turn.recall(stoppedMemo)
	if listed == "" {
		turn.Note("still looking for %s", s.subject.describe())
		if listed, err = s.subject.list(ctx); err != nil {
			return err
		}
		turn.remember(stoppedMemo, listed)
	}
	var reached []string
	if s.Unit != "" {
		reached = s.Unit.services(listed)
	}
	noteDisturbed(turn, reached)
	return s.subject.stop(ctx, turn, listed)
}

func (s *stop) diagnose(ctx context.Context) []finding.Finding {
	var findings []finding.Finding
	if err := s.subject.running(ctx); err != nil {
		findings = append(findings, missing("stop", err, s.optional, "start it, correct `stop`, or set `optional: true`"))
	}
	if subject, ok := s.subject.(containerStop); ok {
		return append(findings, subject.risks(ctx)...)
	} else if findings != nil {
		return findings
	}
	return []finding.Finding{finding.Passed("stop", "%s is running", s.subject.describe())}
}

// sends returns the signal that the ask's targets get, as far as the agent can know.
func (a *action) sends() signal {
	if a.Stop != nil {
		return signal(syscall.SIGTERM)
	}
	return a.Signal
}

// The memo is gone after a reboot, when what was stopped has had its own start.
// But Docker remembers a stop, so containers are looked at then too.
func (a *action) resumes(turn *Turn) bool {
	return a.Stop != nil && (turn.recall(stoppedMemo) != "" || a.Stop.Container != nil)
}

func (a *action) resume(ctx context.Context, turn *Turn) error {
	return a.Stop.subject.start(ctx, turn, turn.recall(stoppedMemo))
}

func (a *action) stoppedUnit() unit {
	if a.Stop == nil {
		return ""
	}
	return a.Stop.Unit
}

// StopsUnit returns the systemd unit that the handler stops, or "".
func (s *Spec) StopsUnit() string {
	if h, ok := s.Handler.(interface{ stoppedUnit() unit }); ok {
		return string(h.stoppedUnit())
	}
	return ""
}
