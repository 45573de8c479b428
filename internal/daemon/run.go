package daemon

import (
	"context"
	"errors"
	"sync"
	"time"

	"spot-agent/event"
	"spot-agent/internal/async"
	"spot-agent/internal/daemon/control"
	"spot-agent/internal/plugin"
	"spot-agent/internal/proc"
	"spot-agent/internal/systemd/manager"
	"spot-agent/shutdown"
)

// Run is the daemon. When ctx ends it lets running handlers and periodic runs finish,
// and returns. Its only error is control.ErrAlreadyRunning.
func (d *Daemon) Run(ctx context.Context) error {
	return d.run(ctx, func() { <-ctx.Done() })
}

// RunOnce is Run until the first event's handlers have ended. It returns that
// event, or nil if ctx ended with none.
func (d *Daemon) RunOnce(ctx context.Context) (report *event.Report, err error) {
	err = d.run(ctx, func() {
		// An event from before a restart counts only if its notice still stands.
		d.watcher.AwaitFirstLook(ctx)
		isNew := func(state shutdown.State) bool {
			r := state.Report
			return r != nil && !r.Rehearsal && (state.Phase == shutdown.Running || state.Phase == shutdown.Ended ||
				r.Closed == event.Spared && d.dueID.Load() == r.ID)
		}
		d.engine.Await(ctx, isNew)
		if !d.engine.Await(ctx, shutdown.State.AtRest) {
			capDeadlineInPod(d.engine, d.config.current().Budget, d.log)
		}
		d.engine.Await(context.Background(), func(state shutdown.State) bool {
			if state.AtRest() && isNew(state) {
				report = state.Report
			}
			return state.AtRest()
		})
	})
	return report, err
}

// run keeps the daemon up while stay runs.
func (d *Daemon) run(ctx context.Context, stay func()) error {
	unlock, err := d.takeRuntimeDir(ctx)
	if errors.Is(err, control.ErrAlreadyRunning) {
		return err
	}
	d.system.InheritLock()
	carriedOn := ""
	if err != nil {
		d.log.WithError(err).Warn("cannot use runtime_dir: no notice.json, no status, and no carrying on after a crash")
	} else {
		defer unlock()
		carriedOn = d.recovery.carryOn(d.recovery.claimJournal())
	}
	d.recovery.armRecorder()
	d.config.logPlan("started")
	d.config.logDryRun(nil)
	life, end := newLife(ctx)
	// The socket comes first: once the log says that the daemon watches, commands must find it.
	if err == nil {
		d.serveControl(life)
	}
	d.start(life, d.engine.Notify)
	for _, task := range []func(context.Context){proc.WatchClock, d.recovery.claimState, d.serveHandlers, d.config.keepCurrent} {
		d.tasks.Go(func() { task(life) })
	}
	d.tasks.Go(func() { d.recovery.inherit(life, carriedOn) })
	d.tasks.Go(func() { d.reporter.KeepNoting(life, func() []*event.Report { return d.recovery.readPast(life) }) })
	d.tasks.Go(func() { d.supervisor.keepInformed(life, d.started.Add(startTimeout)) })
	d.tasks.Go(func() {
		d.system.KeepLock(life, d.hold, func() time.Duration { return d.config.current().Plan.Timing.Window(event.Shutdown) })
	})
	stay()
	d.engine.EndPeriodic()
	d.seeShutdownThrough(life)
	if d.finishPeriodic(life) {
		d.seeShutdownThrough(life) // a notice may have come meanwhile
	}
	state, _ := d.engine.State()
	d.reporter.NoteExit(state.Going())
	d.stop(func() {
		// The disks stay mounted for a unit whose stop has outlived its handler, and the
		// control socket open for a late trigger.
		budget, cancel := context.WithTimeout(life, d.config.current().Budget)
		defer cancel()
		manager.AwaitHurried(budget)
		end()
	})
	return nil
}

// serveHandlers lets handlers do their work between events: from when the agent
// is armed until the VM starts draining or the config is reloaded.
func (d *Daemon) serveHandlers(ctx context.Context) {
	d.watcher.AwaitFirstLook(ctx)
	d.recovery.await(ctx)
	d.awaitSoloRuns(ctx)
	d.engine.StartPeriodic()
	isBusy := func(state shutdown.State) bool { return state.Draining || state.Phase == shutdown.Running }
	for d.engine.Await(ctx, func(state shutdown.State) bool { return !isBusy(state) }) && ctx.Err() == nil {
		armed, end := context.WithCancel(ctx)
		var servers sync.WaitGroup
		cfg := d.config.current()
		if !cfg.Plan.DryRun {
			servers.Go(func() { d.startJobs(armed, cfg) })
			for _, slot := range cfg.Plan.Schedule(event.Preemption) {
				host := plugin.Host{Log: d.log.WithField("handler", slot.Name), StateDir: string(cfg.StateDir), Instance: d.watcher.Instance, Allowance: slot.Most}
				host.RunUnasked = func(ctx context.Context) event.Outcome { return d.engine.RunUnasked(ctx, slot.Spec) }
				servers.Go(func() { slot.Serve(armed, host) })
			}
		}
		go func() {
			if _, reloaded := async.Receive(armed, d.config.reloaded); reloaded {
				d.recovery.armRecorder()
				end()
			}
		}()
		d.engine.Await(armed, isBusy)
		end()
		async.Within(exitTimeout, servers.Wait)
	}
}

// seeShutdownThrough comes before the daemon's stop. If that stop is part of a
// shutdown which passed both lock and guard, this is the plan's last chance.
func (d *Daemon) seeShutdownThrough(ctx context.Context) {
	capDeadlineInPod(d.engine, d.config.current().Budget, d.log)
	if !d.hold.Begun() && d.system.Stopping(ctx) {
		d.hold.Begin(event.FromTrigger)
	}
	d.supervisor.askForEventTime()
	// The mark costs the shutdown a question to systemd, and a second flush does no harm.
	if state, _ := d.engine.State(); d.config.current().Plan.HoldsOS() && d.hold.Begun() && state.Going() {
		d.system.MarkShutdown(ctx, state.Report.ID)
	}
}

// finishPeriodic lets the periodic runs that are under way end, and resume, before
// the agent stops. It stays armed meanwhile, and waits no longer than the VM lasts.
func (d *Daemon) finishPeriodic(ctx context.Context) (waited bool) {
	isOver := func(state shutdown.State) bool {
		return !state.Periodic || state.Going() && time.Now().After(state.Deadline)
	}
	for state, _ := d.engine.State(); !isOver(state); state, _ = d.engine.State() {
		if !waited {
			d.log.Info("asked to stop; a periodic checkpoint finishes first")
		}
		waited = true
		d.supervisor.askForTime(time.Minute)
		round, cancel := context.WithTimeout(ctx, time.Second)
		d.engine.Await(round, isOver)
		cancel()
	}
	return waited
}
