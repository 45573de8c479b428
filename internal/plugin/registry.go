// Package plugin is the agent's side of the API in package handlers. It reads a
// handler's keys into a Spec, and calls its type's methods so that no panic gets out.
package plugin

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/sirupsen/logrus"

	"spot-agent/event"
	"spot-agent/handlers/finding"
	"spot-agent/internal/action"
	"spot-agent/internal/config/strictyaml"
	"spot-agent/internal/turns"
)

// Handler is one value of a registered type. Package handlers explains its methods,
// of which all but Run may be nil.
type Handler struct {
	// Keys is what the type's own keys are read into.
	Keys any
	// Action is nil unless the type embeds one.
	Action *action.Action
	// Unfit says why the type cannot be registered.
	Unfit error

	Run, Resume     func(context.Context, *turns.Turn) error
	Check           func(*Checking)
	Traits          func() Traits
	Describe        func() string
	Diagnose        func(context.Context, Host) []finding.Finding
	Serve           func(context.Context, Host)
	Anticipate      func()
	ObservePeriodic func(Host, event.PeriodicRun)
}

// Targets lists the structs that the keys are read into.
func (h *Handler) Targets() []any { return []any{h.Action, h.Keys} }

// Traits is handlers.Traits, which explains it.
type Traits struct {
	Saves                                   bool
	Every, Delay, DefaultReserve            time.Duration
	Last, Once, OnlyAsks, CleanSkip, NoHold bool
	Units, Files                            []string
	Servers                                 bool
	Caution                                 string
}

// Host is handlers.Host, which explains it.
type Host struct {
	Log        logrus.FieldLogger
	StateDir   string
	Instance   func() event.Instance
	Allowance  time.Duration
	RunUnasked func(context.Context) event.Outcome
}

// Type is the value of a handler's `type`.
type Type string

type registration struct {
	create func() *Handler
	keys   []string
}

// types is written only before the first config is read.
var types = map[Type]registration{}

var validType = regexp.MustCompile(`^[a-z][a-z0-9_-]{0,31}$`)

// Register adds a type, unless a config could not name it or reach all of its keys.
func Register(name string, create func() *Handler) error {
	if !validType.MatchString(name) {
		return errors.New("a type's name is a letter from a to z, and up to 31 more letters, digits, _ or -")
	} else if _, taken := types[Type(name)]; taken {
		return errors.New("the name is taken")
	}
	r := registration{create: create}
	sample, err := guardLoad("its constructor", create)
	if err != nil {
		sample = &Handler{} // only the handlers of this type fail for that
	} else if sample.Unfit != nil {
		return sample.Unfit
	}
	for _, field := range strictyaml.Fields(sample.Targets()...) {
		key := strings.ToLower(field.Key)
		if strictyaml.HasKey(&Spec{}, key) {
			return fmt.Errorf("every handler has the key %q already: give the field another", key)
		} else if slices.Contains(r.keys, key) {
			return fmt.Errorf("two fields have the key %q, counting those of handlers.Action", key)
		}
		r.keys = append(r.keys, key)
	}
	types[Type(name)] = r
	return nil
}

// Unregister is for a test that has registered a type of its own.
func Unregister(name string) { delete(types, Type(name)) }

// Choices lists the types.
func (Type) Choices() (names []string) {
	for _, name := range slices.Sorted(maps.Keys(types)) {
		names = append(names, string(name))
	}
	return names
}

// New returns a handler of the type with its defaults.
func (t Type) New() *Handler { return types[t].create() }

func (t Type) create() (*Handler, error) { return guardLoad("its constructor", t.New) }

// Takes reports whether the type has a key, beside those of every handler.
func (t Type) Takes(key string) bool { return slices.Contains(types[t].keys, key) }
