package daemon

import (
	"context"
	"errors"
	"net/http"
	"os"
	"slices"
	"sync"
	"time"

	"spot-agent/event"
	"spot-agent/internal/async"
	"spot-agent/internal/config"
	"spot-agent/internal/daemon/control"
	"spot-agent/internal/systemd/manager"
	"spot-agent/shutdown"
	"spot-agent/watcher/gce"
)

const (
	// keyPatience bounds the look at the preempted key when it decides whether
	// handlers run. keyGrace is how long it may hold up those that run either way.
	keyPatience, keyGrace = 3 * time.Second, 200 * time.Millisecond
	// handOverPatience is how long a trigger tries to find whoever has runtime_dir.
	handOverPatience = 10 * time.Second
)

// ErrNotGoingDown says that a trigger came on a healthy VM.
var ErrNotGoingDown = errors.New("this VM is not going down")

// TriggerOptions configures Trigger.
type TriggerOptions struct {
	// Options is used only without a daemon, and its Config comes from Load.
	Options
	Load       func() (*config.Config, error)
	RuntimeDir string
	// Force starts the event on a healthy VM too.
	Force bool
	// IfRunning leaves the plan alone if the daemon was not running.
	IfRunning bool
}

type triggerRequest struct {
	Force bool `json:"force"`
	// Units are those that the caller runs in.
	Units []string `json:"units"`
	// InHandler says that the caller is part of a handler's command.
	InHandler bool `json:"in_handler"`
}

// Trigger starts the event or joins it, and returns its report when the handlers
// have ended. If a handler is waiting for the caller, it returns the report as it
// is. The error may wrap ErrNotGoingDown, or with IfRunning control.ErrNoDaemon.
func Trigger(ctx context.Context, options TriggerOptions) (*event.Report, error) {
	request := triggerRequest{options.Force, manager.Own(), os.Getenv("SPOT_EVENT_ID") != ""}
	var report *event.Report
	for contact := time.Now(); ; time.Sleep(20 * time.Millisecond) {
		err := control.Call(ctx, options.RuntimeDir, control.TriggerRoute, request, func(r *event.Report) { report = r })
		switch {
		case errors.Is(err, control.ErrBrokeOff):
			// The daemon has crashed. Its successor carries on, or else this process.
			options.IfRunning = false
			if report != nil {
				report, contact = nil, time.Now()
			}
		case errors.Is(err, control.ErrNoDaemon) && !options.IfRunning:
			if options.Config, err = options.Load(); err == nil {
				report, err = New(options.Options).triggerAlone(ctx, request)
			}
			if !errors.Is(err, ErrAlreadyRunning) {
				return report, err
			}
		case err == nil && report == nil:
			return nil, ErrNotGoingDown
		default:
			return report, err
		}
		if ctx.Err() != nil || time.Since(contact) > handOverPatience {
			return nil, err
		}
	}
}

// serveTrigger sends nothing on a healthy VM, and otherwise the report as it is
// now and when the handlers have ended.
func (a *Agent) serveTrigger(ctx context.Context, request triggerRequest, send func(any)) error {
	isGuard := slices.Contains(request.Units, manager.Guard)
	if isGuard && a.system.present && a.config.Load().Plan.HoldsOS() {
		a.system.postpone()
	}
	switch state, _ := a.engine.State(); {
	case a.hold.Begun():
	case a.system.goingDown(ctx):
		a.hold.Begin(event.FromTrigger)
	case isGoing(state) && (request.InHandler || a.system.notStopping(ctx)):
		// This is no sign of the button, so a long notice keeps its deadline.
	case request.Force || isGoing(state):
		a.engine.Notify(triggerNotice(false))
	case isPreempted(ctx, keyPatience):
		a.engine.Notify(triggerNotice(true))
	default:
		return nil
	}
	state, _ := a.engine.State()
	if !isGoing(state) {
		panic(http.ErrAbortHandler) // the agent is exiting: have the caller find its successor
	}
	send(state.Report)
	if request.InHandler || a.waitsFor(ctx, state.Report, request.Units) {
		return nil
	}
	if released := a.hold.Released(); released != nil {
		select {
		case <-released:
		case <-ctx.Done():
		}
	}
	if isGuard {
		a.hold.AwaitHolders(ctx) // every unit's stop waits for this answer, so a flush goes on alone
		send(a.engine.Report(state.Report.ID))
		return nil
	}
	send(a.awaitHandlers(ctx, state.Report.ID))
	return nil
}

// triggerNotice gives one budget either way: a shutdown script starts at the button.
func triggerNotice(preempted bool) event.Notice {
	if preempted {
		return event.Notice{Source: event.FromTrigger, Reason: event.Preemption, AtStart: true}
	}
	return event.Notice{Source: event.FromTrigger, Reason: event.Shutdown}
}

// isGoing reports whether the handlers of a real event that ends the VM are due.
func isGoing(state shutdown.State) bool {
	return (state.Phase == shutdown.Running || state.Phase == shutdown.Ended) && !state.Report.Rehearsal && state.Report.Reason != event.Migration
}

func isPreempted(ctx context.Context, patience time.Duration) bool {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	client := gce.NewClient(nil)
	defer client.Reconnect()
	reply, err := client.Get(ctx, gce.Preempted)
	return err == nil && reply.Value == "TRUE"
}

func (a *Agent) awaitHandlers(ctx context.Context, id string) *event.Report {
	a.await(ctx, func(state shutdown.State) bool { return state.Phase != shutdown.Running || state.Report.ID != id })
	return a.engine.Report(id)
}

// waitsFor reports whether a handler that has not ended stops any of the units, or
// may queue behind them.
func (a *Agent) waitsFor(ctx context.Context, report *event.Report, names []string) (waits bool) {
	// Every stop waits for the guard's, and is taken out of that queue only in a shutdown.
	if !report.Ended && slices.Contains(names, manager.Guard) && a.system.notStopping(ctx) {
		return true
	}
	for _, spec := range a.config.Load().Plan.Specs() {
		unit, h := spec.StopsUnit(), report.Handler(spec.Name)
		if waits || unit == "" || len(names) == 0 || h == nil || h.Result != "" {
			continue
		}
		if waits = slices.Contains(names, unit); !waits && a.system.present {
			// Without an answer, the deadline ends the wait on both sides.
			_ = a.system.do(ctx, func(ctx context.Context, m *manager.Manager) error {
				group, err := m.Group(ctx, unit)
				waits = group.Includes(names)
				return err
			})
		}
	}
	return waits
}

// triggerAlone runs the plan in this process. It keeps the daemon's journal and
// socket, so another trigger joins it, and a later daemon does not repeat it.
func (a *Agent) triggerAlone(ctx context.Context, request triggerRequest) (*event.Report, error) {
	readKey := sync.OnceValue(func() bool { return isPreempted(ctx, keyPatience) })
	go readKey()
	var preempted bool
	awaitKey := func() bool { preempted = readKey(); return preempted }
	osDown := a.system.goingDown(ctx)
	if osDown || request.Force {
		answered := async.Within(keyGrace, func() { readKey() })
		preempted = answered && readKey()
	} else if !awaitKey() {
		return nil, ErrNotGoingDown
	}

	unlock, lockErr := lockRuntimeDir(string(a.config.Load().RuntimeDir))
	if errors.Is(lockErr, ErrAlreadyRunning) {
		return nil, lockErr
	}
	life, end := context.WithCancel(context.WithoutCancel(ctx))
	close(a.inherited)
	if lockErr != nil {
		a.log.WithError(lockErr).Warn("cannot use runtime_dir: a second trigger would run the handlers again")
	} else {
		defer unlock()
		if recovered := a.claimJournal(); a.isCurrent(ctx, recovered, awaitKey) {
			a.takeUp(recovered)
		}
	}
	defer a.stop(end)
	a.tasks.Go(func() { a.watcher.Run(life, a.engine.Notify) })
	a.tasks.Go(func() { a.listener.serve(life, a) })
	// Commands get the VM's name if the server is quick with it.
	grace, cancel := context.WithDeadline(life, a.started.Add(keyGrace))
	defer cancel()
	a.awaitFirstLook(grace)
	a.engine.Notify(triggerNotice(preempted))
	if osDown {
		a.hold.Begin(event.FromTrigger)
	}
	state, _ := a.engine.State()
	if lockErr == nil {
		a.serveControl(life)
		a.markShutdown(life)
	}
	report := a.awaitHandlers(life, state.Report.ID)
	// Quick handlers can end before a slow server has said that others are due.
	if a.config.Load().Plan.PreemptionAdds(report.Reason) && awaitKey() {
		a.engine.Notify(triggerNotice(true))
		report = a.awaitHandlers(life, report.ID)
	}
	return report, nil
}
