package handlers

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"gopkg.in/yaml.v3"

	"spot-agent/event"
	"spot-agent/handlers/finding"
	"spot-agent/internal/config/strictyaml"
	"spot-agent/internal/kube"
	"spot-agent/internal/proc"
)

// The length is checked apart: counted in the pattern, these classes take megabytes.
var validName = regexp.MustCompile(`^[\pL\pN_][\pL\pM\pN_.@:/+ -]*$`)

const maxName = 64

// Spec is a handler together with the keys that every type has.
type Spec struct {
	Name     string         `yaml:"name"`
	Type     Type           `yaml:"type"`
	After    []string       `yaml:"after"`
	Needs    []string       `yaml:"needs"`
	Timeout  time.Duration  `yaml:"timeout"`
	Reserve  time.Duration  `yaml:"reserve"`
	When     []event.Reason `yaml:"when"`
	Optional bool           `yaml:"optional"`
	Undo     *command       `yaml:"resume"`
	Uses     []unit         `yaml:"uses"`
	shell

	Handler Handler
	// Flushes marks a handler that, unless it has `after` or `needs`, goes last.
	Flushes bool
	// Scope points at the handler in the config.
	Scope strictyaml.Scope

	// source and sourceDir are kept until definition is made from them.
	source     *yaml.Node
	sourceDir  string
	defining   sync.Once
	definition event.Definition
}

// Decode reads one entry of `handlers`, and reports its mistakes to d.
func Decode(d *strictyaml.Decoder, node *yaml.Node) *Spec {
	spec := &Spec{Type: "hook", When: event.DefaultReasons, source: node, sourceDir: d.Dir}
	spec.Scope = strictyaml.Scope{Label: "handler", Position: d.PositionOf(node), Elsewhere: whereKeyBelongs}
	d.Enter(spec.Scope)
	pairs := d.Pairs(node, true)
	if node.Kind != yaml.MappingNode {
		return spec
	}
	kind := spec.Type
	for _, pair := range pairs {
		switch strings.ToLower(pair.Key.Value) {
		case "name":
			spec.Scope.Label = fmt.Sprintf("handler %.64q", pair.Value.Value)
		case "type":
			kind = Type(strings.ToLower(strings.TrimSpace(pair.Value.Value)))
		}
	}
	d.Enter(spec.Scope)
	if spec.Handler = kind.New(); spec.Handler == nil {
		// Filling in `type` reports it. Whatever any type has may be right.
		d.Fill(pairs, append([]any{spec}, everyType()...)...)
		return spec
	}
	d.Fill(pairs, spec, spec.Handler)
	spec.prepare(d)
	return spec
}

func everyType() (all []any) {
	for _, name := range Type("").Choices() {
		all = append(all, Type(name).New())
	}
	return all
}

// whereKeyBelongs explains a key that is valid, but not in this place.
func whereKeyBelongs(key string) string {
	has := func(target any) bool { return strictyaml.HasKey(target, key) }
	if has(&Spec{}) || has(&action{}) && !has(&until{}) {
		return "it belongs directly under the handler, if its type takes it"
	}
	for _, name := range Type("").Choices() {
		if has(Type(name).New()) && !has(&action{}) {
			return "it needs `type: " + name + "`"
		}
	}
	for parent, target := range map[string]any{"process": &process{}, "until": &until{}} {
		if has(target) {
			return "it belongs under `" + parent + "`"
		}
	}
	return ""
}

func (s *Spec) prepare(d *strictyaml.Decoder) {
	decoded := !d.Faulty()
	s.Name = strings.TrimSpace(s.Name)
	switch {
	case !d.Has(&s.Name):
		d.Errorf(nil, "it has no `name`")
	case (!validName.MatchString(s.Name) || utf8.RuneCountInString(s.Name) > maxName) && (decoded || s.Name != ""):
		d.Errorf(&s.Name, "a name has 1 to 64 letters, digits, spaces and _.@:/+-")
	}
	if decoded && len(s.When) == 0 {
		d.Errorf(&s.When, "`when` is empty, so it would never run")
	}
	if decoded && d.Has(&s.Timeout) && s.Timeout == 0 {
		d.Errorf(&s.Timeout, "timeout 0s leaves it no time: leave `timeout` out for no limit")
	}
	if s.Timeout > 0 && s.Reserve > s.Timeout {
		d.Errorf(&s.Reserve, "reserve %s is more than its timeout %s", s.Reserve, s.Timeout)
	}
	s.Undo.prepareAs("resume", &s.shell)
	s.Handler.Prepare(d, s)
	s.check(d)
}

// Run gives the handler its turn, and turns the way it ended into an outcome.
// It takes over from the periodic runs that save the same thing.
func (s *Spec) Run(ctx context.Context, turn *Turn, periodic ...*PeriodicRun) event.Outcome {
	return s.attempt(turn, func() error { return s.run(ctx, turn, periodic) })
}

func (s *Spec) run(ctx context.Context, turn *Turn, periodic []*PeriodicRun) error {
	for _, run := range periodic {
		unanswered := run.h.unanswered.Load()
		if stoodIn, err := run.handOver(ctx, turn); stoodIn {
			return err
		}
		if h, ok := s.Handler.(*checkpoint); ok && h != run.h && unanswered {
			h.unanswered.Store(true)
		}
	}
	return s.Handler.Run(ctx, turn)
}

// Resumes reports whether Resume has anything to do.
func (s *Spec) Resumes(turn *Turn) bool {
	own, ok := s.Handler.(resumer)
	return s.Undo != nil || ok && own.resumes(turn)
}

// Resume undoes Run. Call it only if Resumes.
func (s *Spec) Resume(ctx context.Context, turn *Turn) event.Outcome {
	return s.attempt(turn, func() error {
		if own, ok := s.Handler.(steadyResumer); ok {
			err := own.resume(ctx, turn)
			if s.Optional && errors.Is(err, kube.ErrNoCluster) {
				err = nil // only its ask ran
			}
			if err != nil || s.Undo == nil {
				return err
			}
		}
		if turn.Reason == event.Periodic {
			awaitOrphan(ctx, turn)
		}
		if s.Undo != nil {
			if err := endEarlierStep(ctx, turn, "resume"); err != nil {
				return err
			}
			return s.Undo.send(ctx, turn)
		}
		return s.Handler.(resumer).resume(ctx, turn)
	})
}

func (s *Spec) attempt(turn *Turn, work func() error) (outcome event.Outcome) {
	defer func() {
		if cause := recover(); cause != nil {
			outcome = turn.outcome(event.Failed, fmt.Sprintf("panic: %v", cause))
		}
	}()
	switch err := work(); {
	case err == nil:
		return event.Outcome{Result: event.OK, Detail: turn.detail()}
	case errors.Is(err, errUnconfirmed):
		return turn.outcome(event.Unconfirmed, err.Error())
	case s.Optional && errors.Is(err, proc.ErrNotRunning), errors.Is(err, errInside):
		return turn.outcome(event.Skipped, err.Error())
	default:
		return turn.outcome(event.Failed, err.Error())
	}
}

// Abandon ends, in the background, a command that an earlier agent left running
// and that will not be run again.
func (s *Spec) Abandon(turn *Turn) {
	go func() {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		if turn.recall(askedMemo) == "" {
			_ = endEarlierCopy(ctx, turn)
		}
		_ = endEarlierStep(ctx, turn, "until")
	}()
}

// Anticipate starts, in the background, what the handler does ahead of its turn.
func (s *Spec) Anticipate() {
	if h, ok := s.Handler.(anticipator); ok {
		go h.anticipate()
	}
}

// Serve does the handler's work between events, if it has any, until ctx ends.
func (s *Spec) Serve(ctx context.Context, host Host) {
	defer func() {
		if cause := recover(); cause != nil {
			host.Log.WithField("panic", cause).Error("background work stopped")
		}
	}()
	if h, ok := s.Handler.(server); ok {
		h.serve(ctx, host)
	}
}

// Caution returns what to tell the user before a rehearsal, or "".
func (s *Spec) Caution() string {
	if h, ok := s.Handler.(cautioner); ok {
		return h.caution()
	}
	return ""
}

// LeastTime is how long the handler takes at the very least.
func (s *Spec) LeastTime() time.Duration {
	if h, ok := s.Handler.(needsTime); ok {
		return h.leastTime()
	}
	return 0
}

// Diagnose says whether the handler and its resume would work now.
func (s *Spec) Diagnose(ctx context.Context, host Host) []finding.Finding {
	return slices.Concat(s.Handler.Diagnose(ctx, host), s.diagnose(), s.Undo.diagnose(ctx))
}
