package daemon

import (
	"context"
	"errors"
	"sync"

	"spot-agent/event"
	"spot-agent/internal/config"
	"spot-agent/internal/daemon/control"
	"spot-agent/shutdown"
)

var errNotBegun = errors.New("interrupted before the rehearsal began")

type rehearsalRequest struct {
	Config string       `json:"config"`
	Reason event.Reason `json:"reason"`
}

// Rehearse runs the config's handlers and then their resumes, and calls show with
// the report whenever it changes. Ending ctx cuts the handlers, not the resumes.
//
// A daemon on the same runtime_dir does the work itself. That tests its real
// environment, turns its /ready, and lets a real notice take over at once.
func Rehearse(ctx context.Context, options Options, reason event.Reason, show func(*event.Report)) error {
	dir, life := string(options.Config.RuntimeDir), context.WithoutCancel(ctx)
	var armAbort sync.Once
	// Until the rehearsal has begun, it is enough to hang up.
	call, hangUp := context.WithCancel(life)
	defer hangUp()
	keepCall := context.AfterFunc(ctx, hangUp)
	err := control.Call(call, dir, control.RehearseRoute, rehearsalRequest{options.Config.Path, reason}, func(report *event.Report) {
		armAbort.Do(func() {
			keepCall()
			context.AfterFunc(ctx, func() { _ = control.Call(life, dir, control.AbortRoute, report.ID, func(struct{}) {}) })
		})
		show(report)
	})
	if call.Err() != nil {
		return errNotBegun
	} else if errors.Is(err, control.ErrNoDaemon) {
		return New(options).rehearseAlone(ctx, reason, show)
	}
	return err
}

// rehearseAlone takes neither the lock nor the journal, so a daemon can start
// beside it, armed.
func (a *Agent) rehearseAlone(ctx context.Context, reason event.Reason, show func(*event.Report)) error {
	life, end := context.WithCancel(context.WithoutCancel(ctx))
	defer a.stop(end)
	close(a.inherited)
	dir := string(a.config.Load().RuntimeDir)
	calm, noticed := context.WithCancel(life)
	defer noticed()
	a.tasks.Go(func() {
		if awaitNotice(life, a.watcher, dir, []event.Reason{event.Preemption, event.Shutdown}) != "" {
			a.engine.WithholdResumes() // they would undo what the real event needs
			noticed()
		}
	})
	a.tasks.Go(func() { a.listener.serve(life, a) })
	a.awaitFirstLook(ctx)
	id, err := a.startRehearsal(ctx, a.config.Load().Plan, reason)
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { a.abortRehearsal(id) })()
	a.follow(calm, id, show)
	// With no daemon, these handlers are all that saves the work.
	if _, err := control.AskStatus(life, dir); err == nil {
		a.engine.Abort(id, "a real notice came, and the daemon took over")
	}
	a.await(life, func(state shutdown.State) bool {
		show(state.Report)
		return state.Phase != shutdown.Running
	})
	return nil
}

func (a *Agent) serveRehearsal(ctx context.Context, request rehearsalRequest, send func(any)) error {
	cfg, err := config.Load(request.Config)
	if err != nil {
		return err
	}
	if own := a.config.Load(); cfg.Path == own.Path && cfg.Digest == own.Digest {
		cfg = own
	}
	a.awaitInheritance(ctx)
	id, err := a.startRehearsal(ctx, cfg.Plan, request.Reason)
	if err == nil {
		a.follow(ctx, id, func(report *event.Report) { send(report) })
	}
	return err
}

func (a *Agent) startRehearsal(ctx context.Context, plan *shutdown.Plan, reason event.Reason) (id string, err error) {
	// A rehearsal is in no hurry, and must not cut a save that is real.
	defer a.engine.PausePeriodic()()
	if state, _ := a.engine.State(); state.Periodic {
		a.log.Info("the rehearsal waits for a periodic checkpoint to end")
	}
	if a.await(ctx, func(state shutdown.State) bool { return !state.Periodic }); ctx.Err() != nil {
		return "", errNotBegun
	}
	return a.engine.Rehearse(plan, a.watcher.Rehearsal(reason))
}

func (a *Agent) abortRehearsal(id string) { a.engine.Abort(id, "the rehearsal was interrupted") }

// follow shows an event until nothing more will come of it soon.
func (a *Agent) follow(ctx context.Context, id string, show func(*event.Report)) {
	a.await(ctx, func(state shutdown.State) bool {
		report := a.engine.Report(id)
		if report == nil {
			return true
		}
		show(report)
		// A real event puts the resumes off until it is over.
		overtaken := state.Report.ID != id && (state.Phase == shutdown.Running || state.Phase == shutdown.Ended)
		return report.Settled || overtaken
	})
}
