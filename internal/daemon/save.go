package daemon

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"time"

	"spot-agent/event"
	"spot-agent/handlers"
	"spot-agent/internal/async"
	"spot-agent/internal/daemon/control"
	"spot-agent/shutdown"
	"spot-agent/watcher"
)

const (
	saveInterrupted = "the save was interrupted"
	// daemonPoll is how often a save with no daemon looks for one that has an event.
	daemonPoll = 100 * time.Millisecond
	// pruneTimeout bounds the pruning that follows such a save.
	pruneTimeout = time.Minute
)

func (d *Daemon) serveSave(ctx context.Context, request control.SaveRequest, send func(any)) error {
	save, err := d.engine.Save(request.SaveOptions)
	if err != nil {
		send(control.SaveAnswer{Refusal: err.Error()})
		return nil
	}
	d.saves.Store(request.Token, save)
	defer d.saves.Delete(request.Token)
	if !d.followSave(ctx, save, func(report *event.SaveReport) { send(control.SaveAnswer{Report: report}) }) {
		save.Stop("its caller has gone", false)
	}
	return nil
}

func (d *Daemon) serveStopSave(_ context.Context, request control.StopSaveRequest, _ func(any)) error {
	if save, found := d.saves.Load(request.Token); found {
		save.(*shutdown.Save).Stop(saveInterrupted, request.Kill)
	}
	return nil
}

// followSave shows each change until the save is over. It returns false if ctx ends first.
func (d *Daemon) followSave(ctx context.Context, save *shutdown.Save, show func(*event.SaveReport)) bool {
	var shown *event.SaveReport
	return d.engine.Await(ctx, func(shutdown.State) bool {
		if report := save.Report(); !reflect.DeepEqual(report, shown) {
			shown = report
			show(report)
		}
		return shown.Over
	})
}

// Save is control.Save with no daemon. Like Rehearse, it lets a daemon start beside it,
// armed. If one is there by the time that its turn comes, that does the work.
func (d *Daemon) Save(ctx, kill context.Context, options shutdown.SaveOptions, show func(*event.SaveReport)) error {
	cfg := d.config.current()
	if err := cfg.Plan.CheckSave(options); err != nil {
		return control.Refusal{Reason: err.Error()}
	}
	dir, waiting, deadline := string(cfg.RuntimeDir), ctx, d.started.Add(options.Timeout)
	withTimeLeft := func() shutdown.SaveOptions { return options }
	if options.Timeout > 0 {
		var cancel context.CancelFunc
		waiting, cancel = context.WithDeadline(ctx, deadline)
		defer cancel()
		withTimeLeft = func() shutdown.SaveOptions {
			options.Timeout = max(time.Until(deadline), time.Nanosecond)
			return options
		}
	}
	unlock, err := d.awaitSoloLock(waiting)
	if err != nil {
		return fmt.Errorf("nothing was saved: %w", err)
	}
	defer unlock()
	if _, err := control.AskStatus(ctx, dir); !errors.Is(err, control.ErrNoDaemon) {
		unlock()
		return control.Save(ctx, kill, dir, withTimeLeft(), show)
	}

	// There is no listener: nothing here is what /ready speaks of.
	life, end := context.WithCancel(context.WithoutCancel(ctx))
	defer d.stop(end)
	calm, endCalm := context.WithCancel(life)
	defer endCalm()
	d.watcher.MakeOptional()
	d.tasks.Go(func() {
		d.watcher.Run(life, func() watcher.Timing { return cfg.Timing }, func(notice event.Notice) {
			if notice.Reason == event.Preemption || notice.Reason == event.Shutdown {
				// With no daemon this save is all that keeps the work, so it goes on.
				d.engine.WithholdResumes()
				endCalm()
			}
		})
	})
	d.watcher.AwaitFirstLook(waiting)
	save, err := d.engine.Save(withTimeLeft())
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { save.Stop(saveInterrupted, false) })()
	defer context.AfterFunc(kill, func() { save.Stop(saveInterrupted, true) })()
	d.tasks.Go(func() {
		if awaitDaemonsEvent(life, dir) {
			d.engine.WithholdResumes()
			save.Stop("a real notice came, and the daemon took over", true)
			endCalm()
		}
	})
	if ctx.Err() == nil {
		d.engine.StartSaves()
	}
	d.followSave(life, save, show)
	defer context.AfterFunc(ctx, endCalm)()
	d.pruneAfter(calm, save.Report())
	return nil
}

// awaitDaemonsEvent returns true once a daemon or a trigger in dir has begun the handlers
// of a real event, or false if ctx ends first.
func awaitDaemonsEvent(ctx context.Context, dir string) bool {
	for async.Sleep(ctx, daemonPoll) == nil {
		if status, _ := control.AskStatus(ctx, dir); (shutdown.State{Phase: status.Phase, Report: status.LastEvent}).Going() {
			return true
		}
	}
	return false
}

// pruneAfter does what a daemon would, or saves from cron would fill the store.
func (d *Daemon) pruneAfter(ctx context.Context, report *event.SaveReport) {
	ctx, cancel := context.WithTimeout(ctx, pruneTimeout)
	defer cancel()
	cfg := d.config.current()
	for _, saver := range cfg.Savers {
		for _, h := range report.Handlers {
			if h.Name == saver.Name() && h.Result == event.OK && ctx.Err() == nil {
				host := handlers.Host{Log: d.log.WithField("handler", h.Name), StateDir: string(cfg.StateDir), Instance: d.watcher.Instance}
				async.Within(pruneTimeout, func() { saver.PruneOnce(ctx, host) })
			}
		}
	}
}
