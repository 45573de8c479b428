package daemon

import (
	"context"
	"errors"

	"spot-agent/event"
	"spot-agent/internal/config"
	"spot-agent/internal/daemon/control"
	"spot-agent/shutdown"
)

// Rehearse is control.Rehearse with no daemon. It takes neither the daemon's lock nor the
// journal, so a daemon can start beside it, armed.
func (d *Daemon) Rehearse(ctx context.Context, reason event.Reason, show func(*event.Report)) error {
	close(d.recovery.done)
	// A rehearsal needs no runtime_dir, and where there is none there is no save either.
	if unlock, err := d.awaitSoloLock(ctx); err == nil {
		defer unlock()
	}
	dir, noticed := string(d.config.current().RuntimeDir), newNoticeWait(event.Preemption, event.Shutdown)
	life, end := newLife(ctx)
	d.start(life, noticed.notify)
	defer d.stop(end)
	calm, endCalm := context.WithCancel(life)
	defer endCalm()
	d.tasks.Go(func() {
		if noticed.await(life, dir) != "" {
			d.engine.WithholdResumes() // they would undo what the real event needs
			endCalm()
		}
	})
	d.watcher.AwaitFirstLook(ctx)
	id, err := d.startRehearsal(ctx, d.config.current(), reason)
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { d.abortRehearsal(id) })()
	d.follow(calm, id, show)
	// With no daemon, these handlers are all that saves the work.
	if _, err := control.AskStatus(life, dir); err == nil {
		d.engine.Abort(id, "a real notice came, and the daemon took over")
	}
	d.engine.Await(life, func(state shutdown.State) bool {
		show(state.Report)
		return state.AtRest()
	})
	return nil
}

func (d *Daemon) serveRehearsal(ctx context.Context, request control.RehearsalRequest, send func(any)) error {
	cfg, err := config.Load(request.Config)
	if err != nil {
		return err
	}
	if own := d.config.current(); cfg.Path == own.Path && cfg.Digest == own.Digest {
		cfg = own
	}
	waiting, callOff := context.WithCancel(ctx)
	defer callOff()
	d.rehearsals.Store(request.Token, callOff)
	defer d.rehearsals.Delete(request.Token)
	d.recovery.await(ctx)
	d.awaitSoloRuns(waiting)
	id, err := d.startRehearsal(waiting, cfg, request.Reason)
	if err == nil {
		d.follow(ctx, id, func(report *event.Report) { send(report) })
	}
	return err
}

func (d *Daemon) startRehearsal(ctx context.Context, cfg *config.Config, reason event.Reason) (id string, err error) {
	// A rehearsal is in no hurry, and must not cut a save that is real.
	defer d.engine.PausePeriodic()()
	if state, _ := d.engine.State(); state.Periodic {
		d.log.Info("the rehearsal waits for a periodic checkpoint to end")
	}
	if d.engine.Await(ctx, func(state shutdown.State) bool { return !state.Periodic }); ctx.Err() != nil {
		return "", errors.New("interrupted before the rehearsal began")
	}
	return d.engine.Rehearse(cfg.Plan, cfg.Schedule(d.watcher.Rehearsal(reason)))
}

// abortRehearsal takes a request's token, or an event's ID.
func (d *Daemon) abortRehearsal(name string) {
	if callOff, waiting := d.rehearsals.Load(name); waiting {
		callOff.(context.CancelFunc)()
	}
	d.engine.Abort(name, "the rehearsal was interrupted")
}

// follow shows an event until nothing more will come of it soon.
func (d *Daemon) follow(ctx context.Context, id string, show func(*event.Report)) {
	d.engine.Await(ctx, func(state shutdown.State) bool {
		report := d.engine.Report(id)
		if report == nil {
			return true
		}
		show(report)
		// A real event puts the resumes off until it is over.
		overtaken := state.Report.ID != id && (state.Phase == shutdown.Running || state.Phase == shutdown.Ended)
		return report.Settled || overtaken
	})
}
