package keeper

import (
	"context"
	"errors"
	"fmt"
	"time"

	"spot-agent/event"
	"spot-agent/internal/async"
	"spot-agent/internal/job"
	"spot-agent/internal/job/freeze"
	"spot-agent/internal/job/runner"
	"spot-agent/internal/ui/humanize"
	"spot-agent/shutdown"
)

const (
	// The pause before a retry doubles from firstRetry to longestRetry.
	firstRetry, longestRetry = time.Second, 5 * time.Minute
	// stopTime bounds the save of a job that is stopped, and stopGrace the wait for its end. The unit allows both.
	stopTime, stopGrace = 10 * time.Minute, 30 * time.Second
)

const beganAnew = "it had no image, so it began again from its start beside the files that it had written"

// runToEnd starts the job as often as it takes, and returns the status with which it has finished.
func (k *keeper) runToEnd(ctx context.Context) (status int, err error) {
	for isFirst := true; ; isFirst = false {
		if isFirst {
			k.change(false, func(s *job.State) { s.StartedAt = time.Now().UTC() })
		}
		if err := k.start(ctx); err != nil {
			return 0, err
		}
		if isFirst && k.Job.Saver.Upload != "" {
			go k.takeLine(ctx)
		}
		if err := k.follow(ctx); err != nil {
			return 0, err
		}
		k.glancing.Wait()
		switch status = k.run.Exit.Status; {
		case k.wasInterrupted(ctx):
			k.enter(job.Waiting, "it goes on when the VM is known to stay")
			k.Log.WithField("status", status).Info("the job has ended for the agent's sake, and has not finished")
		case k.run.Exit.IsLost:
			k.enter(job.Retrying, "the agent's process above it has died")
			k.Log.Error("the agent's process above the job has died, so the job is started again")
			err = async.Sleep(ctx, firstRetry)
		case status == 0 || k.record.Failures >= k.Job.Retries:
			return status, nil
		default:
			err = k.pauseAfterFailure(ctx, status)
		}
		if err == nil {
			err = k.awaitCalm(ctx)
		}
		if replacedBy := k.whoHasTakenOver(); replacedBy != "" {
			return 0, k.replaced(replacedBy)
		} else if ctx.Err() != nil {
			return 0, k.saveAndStop()
		} else if err != nil {
			return 0, err
		}
	}
}

func (k *keeper) start(ctx context.Context) error {
	k.enter(job.Starting, "")
	if err := k.awaitTurns(ctx); err != nil {
		return err
	}
	unfinished, err := k.outdateTorn()
	if err != nil {
		return fmt.Errorf("not started, since make could take a half-written file for finished: %w", err)
	}
	spec, err := k.Job.Spec(k.stateDir, k.vm, k.record.Starts)
	if err != nil {
		return fmt.Errorf("not started: %w", err)
	}
	if err := k.Job.PrepareForMake(k.ownDir(), spec, unfinished); err != nil {
		k.Log.WithError(err).Warn("if the job runs make, that may take a half-written target for finished")
	}
	if spec.Freeze != nil {
		spec.Freeze.Force = k.Orders.Force
		for _, warning := range k.Job.Warnings(spec) {
			k.Log.Warn(warning)
		}
	} else if freeze.HasImage(k.ownDir()) {
		return errors.New("not started, since it has an image and no `freeze`. To give that up, and start from nothing, add --again to `job start` or `job exec`")
	}
	if err := k.noteStart(); err != nil {
		return fmt.Errorf("not started: %w", err)
	}
	k.Orders = job.Orders{}
	began := time.Now()
	run, err := runner.Start(ctx, spec, k.Stdout, k.Stderr, func(note string) { k.Log.Warn(humanize.Line(note)) })
	if failure, _ := errors.AsType[*runner.Failure](err); failure != nil && failure.IsRefusal {
		return fmt.Errorf("not thawed: %w. The image is kept. To give it up, and start from nothing, add --again to `job start` or `job exec`", err)
	} else if err != nil {
		return fmt.Errorf("not started: %w", err)
	}
	if k.Job.EndsWithSIGTERM() {
		k.cutShort.Store(nil)
		k.glancing.Go(func() { k.followMake(run, began) })
	}
	k.mu.Lock()
	k.run, k.asks = run, askHistory{}
	k.mu.Unlock()
	log, how := k.Log.WithField("restarts", k.record.Starts-1), "started"
	if !run.Image.IsZero() {
		log, how = log.WithField("image", run.Image.Format(time.RFC3339)), "thawed"
		k.change(false, func(s *job.State) { s.LastSave = run.Image })
	}
	detail := ""
	if k.record.BeganAnew {
		detail = beganAnew
		log.Warn(detail)
	}
	k.enter(job.Running, detail)
	log.Info("the job is " + how)
	return nil
}

// takeLine commits at once, so that a VM which still runs the job finds out at its next save. A job's
// first commit also puts its program in the store.
func (k *keeper) takeLine(ctx context.Context) {
	k.isTakingOver.Store(true)
	defer k.isTakingOver.Store(false)
	outcome := k.save(ctx, shutdown.SaveOptions{Unasked: true})
	if outcome.Result == event.Failed && ctx.Err() == nil {
		k.Log.WithField("error", outcome.Error).Warn("the job's folder could not be uploaded; run `spot-agent doctor`")
	}
}

// follow returns nil once the job has ended.
func (k *keeper) follow(ctx context.Context) error {
	for {
		var look <-chan time.Time
		if k.isInEvent() {
			look = time.After(calmPoll)
		}
		select {
		case <-k.run.Done:
			if ctx.Err() == nil {
				return nil
			}
			return k.saveAndStop() // what ended the job may have ended this process too
		case <-ctx.Done():
			return k.saveAndStop()
		case <-look:
			k.endEventIfOver(ctx)
		case <-k.news:
		}
		if replacedBy := k.whoHasTakenOver(); replacedBy != "" {
			k.Log.WithField("cause", replacedBy).Error("this VM has been replaced, so the job is ended")
			k.enter(job.Replaced, replacedBy)
			k.terminate()
			return k.replaced(replacedBy)
		}
	}
}

// endEventIfOver is for a job that has lived through an event.
func (k *keeper) endEventIfOver(ctx context.Context) {
	if isCalm, _ := k.isCalm(ctx); !isCalm {
		return
	}
	k.mu.Lock()
	k.asks.isInEvent, k.asks.isAskedInEvent = false, false
	k.mu.Unlock()
	if record := k.record; hasPreemption(k.ownDir().Left()) {
		record.Preemptions++
		_ = k.setRecord(record) // it is only a count
	}
	k.ownDir().ClearLeft()
}

// wasInterrupted reports whether the job's end may be the agent's or an event's doing. In doubt it says
// so: to run the last steps again costs little, and a false end loses the job.
func (k *keeper) wasInterrupted(ctx context.Context) bool {
	k.mu.Lock()
	// A dump is its excuse only once, or a job that always fails could be started for ever.
	isAsked := k.asks.explains(k.run.Exit.Status, time.Now()) && (!k.Job.Freeze || !k.diesOfAsks)
	k.diesOfAsks = k.diesOfAsks || isAsked && !k.asks.isAskedInEvent
	k.mu.Unlock()
	if isAsked || k.run.IsFrozen() {
		return true
	}
	// Another handler may have ended it before its turn, or it may watch for the notice itself.
	_ = async.Sleep(ctx, calmPoll)
	status, err := k.askDaemon(context.WithoutCancel(ctx))
	return ctx.Err() != nil || err == nil && (!status.Ready || shutdown.State{Phase: status.Phase, Report: status.LastEvent}.Going())
}

func (k *keeper) pauseAfterFailure(ctx context.Context, status int) error {
	record := k.record
	pause := retryPause(record.Failures)
	record.Failures++
	detail := fmt.Sprintf("it failed with status %d; retry %d of %d comes after %s", status, record.Failures, k.Job.Retries, humanize.Duration(pause))
	k.enter(job.Retrying, detail)
	k.Log.Warn(detail)
	if err := k.setRecord(record); err != nil { // the cause may be a full disk
		k.Log.WithError(err).Warn("cannot count the failure")
		k.mu.Lock()
		k.record = record
		k.mu.Unlock()
	}
	return async.Sleep(ctx, pause)
}

// retryPause is the one that follows so many earlier failures.
func retryPause(failures int) time.Duration { return min(firstRetry<<min(failures, 16), longestRetry) }

func (k *keeper) hasEnded() bool {
	select {
	case <-k.run.Done:
		return true
	default:
		return false
	}
}

func (k *keeper) terminate() {
	k.sendSIGTERM(k.run, stopGrace)
	if _, hasEnded := async.Receive(k.Kill, k.run.Done); !hasEnded {
		k.run.Kill()
		<-k.run.Done
	}
}

// saveAndStop saves the job as a notice would, unless one is doing so.
func (k *keeper) saveAndStop() error {
	k.mu.Lock()
	k.isStopping = true
	k.mu.Unlock()
	end := &ending{job.Stopped, ExitStopped, ""}
	save := func(unasked bool) {
		outcome := k.save(k.Kill, shutdown.SaveOptions{Unasked: unasked, Timeout: stopTime})
		if outcome.Result != event.OK && !k.awaitEvent() && end.cause == "" {
			end.cause = fmt.Sprintf("its last save ended %s: %s", outcome.Result, outcome.Error)
			k.Log.Error(end.cause)
		}
	}
	isEvent := k.awaitEvent()
	if !isEvent {
		k.Log.Info("saving the job, and stopping it")
		_ = k.ownDir().NoteLeft(leftStopped) // without it, the stop counts as a preemption
		save(k.hasEnded())
	}
	// Some save once more on SIGTERM.
	wasRunning := !k.run.IsFrozen() && !k.hasEnded()
	if k.terminate(); wasRunning && !isEvent && !k.Job.Freeze && end.cause == "" {
		save(true)
	}
	k.change(false, func(s *job.State) { s.IsUnsaved = s.IsUnsaved && (isEvent || end.cause != "") })
	return end
}
