package handlers

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"spot-agent/event"
	"spot-agent/internal/checkpoint/archive"
	"spot-agent/internal/checkpoint/history"
	"spot-agent/internal/config/strictyaml"
	"spot-agent/internal/ui/humanize"
)

// leastPeriodicLimit lets a run on a short timer send a large first checkpoint.
const leastPeriodicLimit = 5 * time.Minute

// periodic is the part of a checkpoint that runs on a timer.
type periodic struct {
	Every time.Duration `yaml:"every"`

	// unanswered says that the last ask was cut before its evidence came.
	unanswered atomic.Bool
}

// ends is true of the signals that tell most programs to exit.
func (s signal) ends() bool {
	return slices.Contains([]syscall.Signal{syscall.SIGTERM, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGKILL}, syscall.Signal(s))
}

func (h *checkpoint) preparePeriodic(d *strictyaml.Decoder) {
	switch {
	case !d.Has(&h.Every):
	case h.Every == 0:
		d.Errorf(&h.Every, "every 0s is no interval: leave `every` out to save only in events")
	case h.Stop != nil:
		d.Errorf(&h.Every, "`every` would end the workload each time, because of `stop`: use an ask that leaves it running")
	case h.Until != nil && h.Until.Exit:
		d.Errorf(&h.Every, "`every` would end the workload each time, because of `until: {exit: true}`: use `until: {file: PATH}`")
	case h.Signal != 0 && h.Until == nil:
		d.Errorf(&h.Every, "`every` needs evidence that a checkpoint is complete: add `until: {file: PATH}`")
	case h.Signal.ends():
		d.Warnf(&h.Every, "%s ends most programs, and `every` sends it every %s", h.Signal, humanize.Duration(h.Every))
	}
}

// serve saves on the timer, and prunes at the start and after each save. The two
// do not wait for each other.
func (h *checkpoint) serve(ctx context.Context, host Host) {
	saved := make(chan struct{}, 1)
	var pruner sync.WaitGroup
	defer pruner.Wait()
	if h.Upload != "" {
		pruner.Go(func() {
			for ctx.Err() == nil {
				select {
				case <-time.After(h.prune(ctx, host)):
				case <-saved:
				case <-ctx.Done():
				}
			}
		})
	}
	if h.Every == 0 {
		return
	}
	// The ledger keeps the beat across reloads and rehearsals.
	if host.Scheduler != nil {
		host.Scheduler.AwaitPeriodic(ctx, h.spec)
	}
	last := host.Started
	if runs := h.ledger.Read(host.StateDir).Periodic; len(runs) > 0 && runs[0].Began.After(last) && time.Since(runs[0].Began) > 0 {
		last = runs[0].Began
	}
	for wait := h.Every - time.Since(last); pause(ctx, wait) == nil; {
		began := time.Now()
		h.runPeriodically(ctx, host)
		select {
		case saved <- struct{}{}:
		default:
		}
		wait = h.Every - time.Since(began)%h.Every // a beat that fell during the run is dropped
	}
}

// runPeriodically returns only when the run has, so that no two overlap. Once the
// run has begun, the end of serving does not cut it.
func (h *checkpoint) runPeriodically(serving context.Context, host Host) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(serving))
	defer cancel()
	turn := &Turn{Reason: event.Periodic, Handler: h.spec.Name, Identify: host.Instance, StateDir: host.StateDir, Log: host.Log}
	run := &PeriodicRun{Spec: h.spec, h: h, turn: turn, cancel: cancel, done: make(chan struct{})}
	for _, past := range h.ledger.Read(host.StateDir).Periodic {
		run.usual = cmp.Or(run.usual, past.CommandMS.Duration())
	}
	if host.Scheduler != nil {
		var ok bool
		if turn.EventID, turn.Memory, ok = host.Scheduler.BeginPeriodic(serving, run); !ok {
			return
		}
	}
	began, limit := time.Now(), cmp.Or(h.spec.Timeout, max(h.Every, leastPeriodicLimit))
	turn.Instance, turn.Noticed, turn.Started = host.Instance(), began, began
	turn.Deadline = func() time.Time { return began.Add(limit) }

	var saving sync.WaitGroup
	defer saving.Wait()
	ended := make(chan event.Outcome, 1)
	saving.Go(func() { ended <- h.spec.attempt(turn, func() error { return h.save(ctx, turn, run.timeCommand) }) })
	select {
	case run.outcome = <-ended:
	case <-ctx.Done():
	case <-time.After(limit):
		run.outcome = turn.Cut(event.Timeout, "cut after "+humanize.Duration(limit))
	}
	gaveWay := ctx.Err() != nil && run.outcome.Result != event.OK
	if cancel(); gaveWay {
		run.outcome = event.Outcome{Result: event.Interrupted, Error: "it gave way to an event"}
		host.Log.Info("the periodic checkpoint gave way")
	} else {
		h.notePeriodic(host, began, run)
	}
	close(run.done)
	if host.Scheduler == nil {
		return
	}
	if resumed := host.Scheduler.EndPeriodic(serving, run, run.outcome); resumed != nil && resumed.Result.FellShort() {
		h.ledger.Update(host.StateDir, host.Log, func(page *history.Page) {
			if len(page.Periodic) > 0 && page.Periodic[0].Began.Equal(began) && !page.Periodic[0].Result.FellShort() {
				page.Periodic[0].Result, page.Periodic[0].Error = event.Failed, "its resume: "+resumed.Error
			}
		})
	}
}

// uploadEitherAnswer follows an ask that overtook another. The workload may answer
// both, and then its second save begins under the upload of its first.
func (h *checkpoint) uploadEitherAnswer(ctx context.Context, turn *Turn, saved []string) error {
	afterFirst, err := h.survey(ctx, turn)
	if err != nil {
		return h.syncAndUpload(ctx, turn, saved) // it has gone, so it saves no more
	}
	second := h.newWait(afterFirst)
	defer second.close()
	if err := h.syncAndUpload(ctx, turn, saved); !errors.Is(err, archive.ErrChanged) {
		return err
	}
	if saved, err = second.run(ctx, turn); err != nil {
		return notUploaded(err)
	}
	return h.syncAndUpload(ctx, turn, saved)
}

func (h *checkpoint) notePeriodic(host Host, began time.Time, run *PeriodicRun) {
	took, outcome := time.Since(began), run.outcome
	_, command := run.command()
	h.ledger.Update(host.StateDir, host.Log, func(page *history.Page) {
		page.Add(history.Run{Began: began.UTC(), TookMS: event.MillisOf(took), Result: outcome.Result, Error: outcome.Error, CommandMS: event.MillisOf(command)})
	})
	log := host.Log.WithField("result", outcome.Result).WithField("took", humanize.Duration(took))
	switch outcome.Result {
	case event.OK:
		log.WithField("detail", outcome.Detail).Info("periodic checkpoint saved")
	case event.Skipped:
		log.WithField("error", outcome.Error).Info("periodic checkpoint skipped")
	default:
		log.WithField("error", outcome.Error).Error("periodic checkpoint fell short")
	}
}
