package daemon

import (
	"context"
	"sync"
	"time"

	"spot-agent/event"
	"spot-agent/handlers"
	"spot-agent/internal/async"
	"spot-agent/internal/systemd/notify"
	"spot-agent/shutdown"
)

// lingerTime is how far ahead a stopping agent keeps systemd's timeout.
const lingerTime = time.Minute

// serveHandlers lets handlers do their work between events: from when the agent
// is armed until the VM starts draining or the config is reloaded.
func (a *Agent) serveHandlers(ctx context.Context) {
	a.awaitFirstLook(ctx)
	a.awaitInheritance(ctx)
	isBusy := func(state shutdown.State) bool { return state.Draining || state.Phase == shutdown.Running }
	for a.await(ctx, func(state shutdown.State) bool { return !isBusy(state) }) && ctx.Err() == nil {
		spell, end := context.WithCancel(ctx)
		var servers sync.WaitGroup
		cfg := a.config.Load()
		for _, slot := range cfg.Plan.Schedule(event.Preemption) {
			host := handlers.Host{
				Log: a.log.WithField("handler", slot.Name), Instance: a.watcher.Instance, Allowance: slot.Most,
				StateDir: string(cfg.StateDir), RuntimeDir: string(cfg.RuntimeDir), Started: a.started, Scheduler: a.engine,
			}
			servers.Go(func() { slot.Serve(spell, host) })
		}
		go func() {
			select {
			case <-a.reloaded:
				a.armRecorder(a.config.Load())
				end()
			case <-spell.Done():
			}
		}()
		a.await(spell, isBusy)
		end()
		async.Within(exitPatience, servers.Wait)
	}
}

// finishPeriodic lets the periodic runs that are under way end, and resume, before
// the agent stops. It stays armed meanwhile, and waits no longer than the VM lasts.
func (a *Agent) finishPeriodic(ctx context.Context) (waited bool) {
	isOver := func(state shutdown.State) bool {
		return !state.Periodic || isGoing(state) && time.Now().After(state.Deadline)
	}
	for state, _ := a.engine.State(); !isOver(state); state, _ = a.engine.State() {
		if !waited {
			a.log.Info("asked to stop; a periodic checkpoint finishes first")
		}
		if waited = true; a.supervised() {
			notify.Linger(lingerTime)
		}
		round, cancel := context.WithTimeout(ctx, time.Second)
		a.await(round, isOver)
		cancel()
	}
	return waited
}
