package shutdown

import (
	"context"
	"slices"

	"spot-agent/event"
	"spot-agent/internal/plugin"
)

var calledOff = event.Outcome{Result: event.Interrupted, Error: "it was called off"}

// RunUnasked runs a handler with the reason event.Watch as soon as nothing else is running
// it, and waits for the outcome. Once ctx has ended no run begins, but one that has goes on.
func (e *Engine) RunUnasked(ctx context.Context, spec *plugin.Spec) event.Outcome {
	turn := &saveTurn{spec: spec}
	save := &Save{engine: e, turns: []*saveTurn{turn}, reason: event.Watch, asks: noAsk, withdrawn: ctx.Err}
	e.mu.Lock()
	if save.plan = e.plan; !slices.Contains(e.plan.Specs(), spec) {
		turn.notRun = reloaded
	}
	e.queueSave(save)
	e.mu.Unlock()
	if e.Await(ctx, func(State) bool { return save.Report().Over }) {
		return save.Report().Handlers[0].Outcome
	}
	e.wake()
	return calledOff
}
