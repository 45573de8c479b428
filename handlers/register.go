package handlers

import (
	"context"
	"errors"
	"fmt"
	"reflect"

	"gopkg.in/yaml.v3"

	"spot-agent/event"
	"spot-agent/handlers/finding"
	"spot-agent/internal/action"
	"spot-agent/internal/config/strictyaml"
	"spot-agent/internal/plugin"
	"spot-agent/internal/turns"
)

// Register adds a value of `type`. Call it before cli.Main. create returns a new handler
// with its defaults, into which the keys are then read.
//
// It panics if the name is taken or is not a lower-case word, or if one of the type's
// keys is one that every handler has, such as `name`, `timeout`, `user` or `dir`.
func Register(name string, create func() Runner) {
	err := checkShape(create())
	if err == nil {
		err = plugin.Register(name, func() *plugin.Handler { return adapt(create()) })
	}
	if err != nil {
		panic(fmt.Sprintf("handlers.Register(%q): %v", name, err))
	}
}

// checkShape refuses a type whose keys would go unread.
func checkShape(runner Runner) error {
	value := reflect.ValueOf(runner)
	_, readsItself := runner.(yaml.Unmarshaler)
	_, callsBack := runner.(interface{ UnmarshalYAML(func(any) error) error })
	switch {
	case runner == nil || value.Kind() == reflect.Pointer && value.IsNil():
		return errors.New("the function returns nil")
	case readsItself || callsBack:
		return errors.New("UnmarshalYAML would not be called: set defaults in the function, and check keys in Check")
	case value.Kind() == reflect.Struct && len(strictyaml.Fields(reflect.New(value.Type()).Interface())) > 0:
		return fmt.Errorf("return a pointer, or the keys of %T cannot be set", runner)
	}
	return nil
}

// adapt is the one place that asks which of the optional interfaces a type has.
func adapt(runner Runner) *plugin.Handler {
	h := &plugin.Handler{Keys: runner}
	h.Run = func(ctx context.Context, turn *turns.Turn) error { return runner.Run(ctx, newTurn(turn)) }
	strictyaml.Fields(runner) // fills in embedded pointers, such as an *Action
	if r, ok := runner.(interface{ embedded() *action.Action }); ok {
		h.Action = r.embedded()
	}
	if r, ok := runner.(Checker); ok {
		h.Check = func(d *strictyaml.Decoder, spec *plugin.Spec, l *plugin.Loader) {
			r.Check(&Config{Name: spec.Name, Optional: spec.Optional, StateDir: l.StateDir, decoder: d, loader: l})
		}
	}
	if r, ok := runner.(Declarer); ok {
		h.Traits = func() plugin.Traits { return plugin.Traits(r.Traits()) }
	}
	if r, ok := runner.(Describer); ok {
		h.Describe = r.Describe
	}
	if r, ok := runner.(Diagnoser); ok {
		h.Diagnose = func(ctx context.Context, host plugin.Host) []finding.Finding { return r.Diagnose(ctx, Host(host)) }
	}
	if r, ok := runner.(Resumer); ok {
		h.Resume = func(ctx context.Context, turn *turns.Turn) error { return r.Resume(ctx, newTurn(turn)) }
	}
	if r, ok := runner.(Server); ok {
		h.Serve = func(ctx context.Context, host plugin.Host) { r.Serve(ctx, Host(host)) }
	}
	if r, ok := runner.(Anticipator); ok {
		h.Anticipate = r.Anticipate
	}
	if r, ok := runner.(PeriodicObserver); ok {
		h.ObservePeriodic = func(host plugin.Host, run event.PeriodicRun) { r.ObservePeriodic(Host(host), run) }
	}
	return h
}
