package daemon

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"sync"
	"time"

	"spot-agent/event"
	"spot-agent/internal/async"
	"spot-agent/internal/daemon/control"
	"spot-agent/internal/plugin"
	"spot-agent/internal/record"
	"spot-agent/internal/systemd/manager"
	"spot-agent/shutdown"
	"spot-agent/watcher"
)

// keyTimeout bounds the look at the preempted key when it decides whether handlers run.
// keyGrace is how long it may hold up those that run either way.
const keyTimeout, keyGrace = 3 * time.Second, 200 * time.Millisecond

// serveTrigger sends nothing on a healthy VM, and otherwise the report as it is
// now and when the handlers have ended.
func (d *Daemon) serveTrigger(ctx context.Context, request control.TriggerRequest, send func(any)) error {
	isGuard := slices.Contains(request.Units, manager.Guard)
	if isGuard && d.config.current().Plan.HoldsOS() {
		d.system.Postpone()
	}
	switch state, _ := d.engine.State(); {
	case d.hold.Begun():
	case d.system.GoingDown(ctx):
		d.hold.Begin(event.FromTrigger)
	case state.Going() && (request.InHandler || d.system.NotStopping(ctx)):
		// This is no sign of the button, so a long notice keeps its deadline.
	case request.Force || state.Going():
		d.engine.Notify(triggerNotice(false))
	case watcher.IsPreempted(ctx, keyTimeout):
		d.engine.Notify(triggerNotice(true))
	default:
		return nil
	}
	state, _ := d.engine.State()
	if !state.Going() {
		panic(http.ErrAbortHandler) // the agent is exiting: have the caller find its successor
	}
	send(state.Report)
	if request.InHandler || d.waitsFor(ctx, state.Report, request.Units) {
		return nil
	}
	if released := d.hold.Released(); released != nil {
		async.Receive(ctx, released)
	}
	if isGuard {
		d.hold.AwaitHolders(ctx) // every unit's stop waits for this answer, so a flush goes on alone
		send(d.engine.Report(state.Report.ID))
		return nil
	}
	send(d.awaitHandlers(ctx, state.Report.ID))
	return nil
}

// triggerNotice gives one budget either way: a shutdown script starts at the button.
func triggerNotice(preempted bool) event.Notice {
	if preempted {
		return event.Notice{Source: event.FromTrigger, Reason: event.Preemption, AtStart: true}
	}
	return event.Notice{Source: event.FromTrigger, Reason: event.Shutdown}
}

func (d *Daemon) awaitHandlers(ctx context.Context, id string) *event.Report {
	d.engine.Await(ctx, func(state shutdown.State) bool { return state.Phase != shutdown.Running || state.Report.ID != id })
	return d.engine.Report(id)
}

// waitsFor reports whether a handler that has not ended stops any of the units, or
// may queue behind them.
func (d *Daemon) waitsFor(ctx context.Context, report *event.Report, names []string) bool {
	// Every stop waits for the guard's, and is taken out of that queue only in a shutdown.
	if !report.Ended && slices.Contains(names, manager.Guard) && d.system.NotStopping(ctx) {
		return true
	}
	return len(names) > 0 && slices.ContainsFunc(d.config.current().Plan.Specs(), func(spec *plugin.Spec) bool {
		h := report.Handler(spec.Name)
		return spec.StopsUnit() != "" && h != nil && h.Result == "" && d.system.StopIncludes(ctx, spec.StopsUnit(), names)
	})
}

// Trigger runs the plan in this process. It keeps the daemon's journal and
// socket, so another trigger joins it, and a later daemon does not repeat it.
func (d *Daemon) Trigger(ctx context.Context, force bool) (*event.Report, error) {
	readKey := sync.OnceValue(func() bool { return watcher.IsPreempted(ctx, keyTimeout) })
	go readKey()
	var preempted bool
	awaitKey := func() bool { preempted = readKey(); return preempted }
	osDown := d.system.GoingDown(ctx)
	if osDown || force {
		answered := async.Within(keyGrace, func() { readKey() })
		preempted = answered && readKey()
	} else if !awaitKey() {
		return nil, control.ErrNotGoingDown
	}

	unlock, lockErr := lockRuntimeDir(string(d.config.current().RuntimeDir))
	if errors.Is(lockErr, control.ErrAlreadyRunning) {
		return nil, lockErr
	}
	close(d.recovery.done)
	if lockErr != nil {
		d.log.WithError(lockErr).Warn("cannot use runtime_dir: a second trigger would run the handlers again")
	} else {
		defer unlock()
		if recovered := d.recovery.claimJournal(); d.isCurrent(ctx, recovered, awaitKey) {
			d.recovery.carryOn(recovered)
		}
	}
	life, end := newLife(ctx)
	d.start(life, d.engine.Notify)
	defer d.stop(end)
	// Commands get the VM's name if the server is quick with it.
	grace, cancel := context.WithDeadline(life, d.started.Add(keyGrace))
	defer cancel()
	d.watcher.AwaitFirstLook(grace)
	d.engine.Notify(triggerNotice(preempted))
	if osDown {
		d.hold.Begin(event.FromTrigger)
	}
	state, _ := d.engine.State()
	if lockErr == nil {
		d.serveControl(life)
		if d.hold.Begun() && state.Going() {
			d.system.MarkShutdown(life, state.Report.ID)
		}
	}
	report := d.awaitHandlers(life, state.Report.ID)
	// Quick handlers can end before a slow server has said that others are due.
	if d.config.current().Plan.PreemptionAdds(report.Reason) && awaitKey() {
		d.engine.Notify(triggerNotice(true))
		report = d.awaitHandlers(life, report.ID)
	}
	return report, nil
}

// isCurrent reports whether the journal's event is still the one for a trigger to
// join. With no daemon, nothing has closed an event that the VM outlived. Its age
// alone does not tell, since a reboot has no power cut and may take any time.
func (d *Daemon) isCurrent(ctx context.Context, recovered *record.Recovered, preempted func() bool) bool {
	if recovered == nil {
		return false
	}
	report := event.Replay(recovered.Entries)
	if report.Closed != "" {
		return false
	}
	if !d.config.current().Plan.Timing.Lapsed(recovered.Noticed.Add(report.Deadline.Sub(report.NoticedAt))) {
		return true
	}
	// Past its deadline an event starts nothing, so what is still owed needs a new one.
	return report.Ended && d.system.IsMarked(ctx, report.ID) && (report.Reason == event.Preemption || !preempted())
}
