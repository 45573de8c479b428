package action

import (
	"context"
	"strings"
	"syscall"

	"spot-agent/handlers/finding"
	"spot-agent/internal/config/strictyaml"
	"spot-agent/internal/proc"
	"spot-agent/internal/systemd/manager"
	"spot-agent/internal/turns"
)

// stop is the ask that stops something and waits. Exactly one key is given.
type stop struct {
	Unit      Unit        `yaml:"unit"`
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
	stop(ctx context.Context, turn *turns.Turn, listed string) error
	start(ctx context.Context, turn *turns.Turn, listed string) error
}

func (s *stop) prepare(d *strictyaml.Decoder, at any, a *Action) {
	s.subject, s.optional = s.Unit, a.optional
	if s.Container != nil {
		s.subject = containerStop{s.Container, a}
	}
	if given, all := givenKeys(d, s); len(given) != 1 && !d.Faulty() {
		d.Errorf(at, "stop needs exactly one of: %s", strings.Join(all, ", "))
	}
}

func (s *stop) describe() string { return "stop " + s.subject.describe() }

func (s *stop) send(ctx context.Context, turn *turns.Turn) (err error) {
	listed := turn.Recall(turns.StoppedMemo)
	if listed == "" {
		turn.Progress("still looking for %s", s.subject.describe())
		if listed, err = s.subject.list(ctx); err != nil {
			return err
		}
		turn.Remember(turns.StoppedMemo, listed)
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

// errScriptUntold is all that a clean stop of the shutdown script's unit shows.
const errScriptUntold = turns.Unconfirmed("the shutdown script has ended, but Google's runner stops cleanly even if the script fails: " +
	"add an `until` for something that the script leaves when it succeeds")

// hidesFailure reports whether the ask stops a unit whose result says nothing of its work.
func (a *Action) hidesFailure() bool { return a.StoppedUnit() == manager.ShutdownScripts }

// sends returns the signal that the ask's targets get, as far as the agent can know.
func (a *Action) sends() signal {
	if a.Stop != nil {
		return signal(syscall.SIGTERM)
	}
	return a.Signal
}

// StoppedUnit returns the systemd unit that the action stops, or "".
func (a *Action) StoppedUnit() string {
	if a.Stop == nil {
		return ""
	}
	return string(a.Stop.Unit)
}
