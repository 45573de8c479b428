package handlers

import (
	"context"
	"fmt"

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
// keys is one that every handler has, such as `name`, `timeout`, `user` or `dir`. So it
// does for a key or a method that the agent could not use, and says why.
func Register(name string, create func() Runner) {
	if err := plugin.Register(name, func() *plugin.Handler { return adapt(create()) }); err != nil {
		panic(fmt.Sprintf("handlers.Register(%q): %v", name, err))
	}
}

// adapt is the one place that asks which of the optional interfaces a type has.
func adapt(runner Runner) *plugin.Handler {
	h := &plugin.Handler{Keys: runner, Unfit: checkShape(runner)}
	if h.Unfit != nil {
		return h
	}
	h.Run = func(ctx context.Context, turn *turns.Turn) error { return runner.Run(ctx, newTurn(turn)) }
	strictyaml.Fields(runner) // fills in embedded pointers, such as an *Action
	if r, ok := runner.(interface{ embedded() *action.Action }); ok {
		h.Action = r.embedded()
	}
	if r, ok := runner.(Checker); ok {
		h.Check = func(c *plugin.Checking) {
			r.Check(&Config{Name: c.Name, Optional: c.Optional, StateDir: c.StateDir, checking: c})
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
