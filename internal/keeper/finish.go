package keeper

import (
	"cmp"
	"context"
	"fmt"
	"os/exec"
	"strconv"
	"sync"
	"syscall"
	"time"

	"spot-agent/internal/async"
	"spot-agent/internal/fsutil/durable"
	"spot-agent/internal/job"
	"spot-agent/internal/job/jobdir"
	"spot-agent/internal/ui/humanize"
	"spot-agent/shutdown"
)

const (
	// resultTime bounds one try at the last upload.
	resultTime = 24 * time.Hour
	// reportTime is how long `on_exit`, which may delete the VM, waits for the job's end to be reported.
	reportTime = 10 * time.Second
	// dryRunPoll is how soon the end of a long dry run is seen.
	dryRunPoll = time.Minute
)

// finish records the job's end, has its result saved, and runs `on_exit`. If it is cut, the next keeper on this VM goes on with it.
func (k *keeper) finish(ctx context.Context, status int) error {
	k.Log.WithField("status", status).Info("the job has ended")
	k.change(true, func(s *job.State) {
		s.Phase, s.Detail, s.Since, s.ExitStatus, s.OwesEnd = job.Finishing, "saving its result", time.Now().UTC(), &status, true
	})
	afterTry := sync.OnceFunc(func() { close(k.recordTried) })
	for pauses := async.NewBackoff(firstRetry, longestRetry); ; {
		err := k.saveResult(ctx, status, afterTry)
		if replacedBy := k.whoHasTakenOver(); replacedBy != "" {
			return k.replaced(replacedBy)
		} else if err == nil {
			break
		} else if ctx.Err() != nil {
			return &ending{job.Stopped, ExitStopped, "it has finished, and its result is not saved yet"}
		}
		if k.awaitEndOfDryRun(ctx) {
			continue
		}
		k.Log.WithError(err).Error("the job's result is not saved; trying again")
		k.enter(job.Finishing, "its result is not saved: "+err.Error())
		// An event's save may do it meanwhile.
		for retry := time.Now().Add(pauses.NextBackOff()); time.Now().Before(retry) && ctx.Err() == nil && !k.hasKeptResult(); {
			async.Await(ctx, k.news, retry)
		}
	}
	// `on_exit` often ends the VM, so this cannot wait for it.
	doubt := k.doubtResult()
	k.conclude(status, doubt)
	if k.Job.OnExit != nil && doubt == "" {
		if err := k.runOnExit(status); err != nil {
			k.Log.WithError(err).Error("`on_exit` has failed, and is not run again")
			k.change(false, func(s *job.State) { s.Detail = humanize.Join("; ", s.Detail, "`on_exit` failed: "+err.Error()) })
		}
	}
	return nil
}

// doubtResult says why the upload may lack the job's result, which then exists on this VM alone.
func (k *keeper) doubtResult() string {
	k.mu.Lock()
	since := k.state.StartedAt
	k.mu.Unlock()
	stray := k.Job.StrayResult(since)
	if stray == "" {
		k.Log.Info("the job's result is saved")
		return ""
	}
	doubt := fmt.Sprintf("the job has written nothing in %s, and %s is not uploaded", k.Job.Folder(), stray)
	if k.Job.OnExit != nil {
		doubt += ", so `on_exit` is not run"
	}
	k.Log.Error(humanize.Line(doubt))
	return doubt
}

// awaitEndOfDryRun returns at once if there is none. In one, every save is refused.
func (k *keeper) awaitEndOfDryRun(ctx context.Context) (waited bool) {
	const detail = "its result is saved once the dry run is over"
	for pauses := async.NewBackoff(firstRetry, dryRunPoll); ; waited = true {
		if status, err := k.askDaemon(ctx); err != nil || !status.DryRun {
			return waited
		} else if !waited {
			k.Log.WithField("because_of", status.DryRunCause).Warn("the job has ended, and " + detail)
			k.enter(job.Finishing, detail)
		}
		if pauses.Sleep(ctx) != nil {
			return true
		}
	}
}

func (k *keeper) hasKeptResult() bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.isResultKept
}

// saveResult has the folder saved even if the job's end cannot be recorded, as on a full disk.
func (k *keeper) saveResult(ctx context.Context, status int, afterTry func()) error {
	recordErr := k.recordEnd(ctx, status)
	if afterTry(); k.hasKeptResult() {
		return nil
	}
	// A stop does not cut it: it is what a stop would do.
	outcome := k.save(k.Kill, shutdown.SaveOptions{Unasked: true, Timeout: resultTime})
	if !k.hasKeptResult() {
		k.awaitEvent()
	}
	if !k.hasKeptResult() {
		return cmp.Or(recordErr, fmt.Errorf("%s: %s", outcome.Result, outcome.Error))
	}
	return nil
}

// recordEnd says that the job has finished only where its whole result is: not on a disk that
// lacks some of it, and not in an upload that began while the job ran.
func (k *keeper) recordEnd(ctx context.Context, status int) error {
	if k.isRecorded {
		return nil
	}
	if err := k.awaitTurns(context.WithoutCancel(ctx)); err != nil {
		return err
	}
	if record := k.record; record.Finished == nil {
		record.Finished = &jobdir.Finish{Status: status, At: time.Now().UTC()}
		if err := durable.Trees(k.Job.Folder()); err != nil {
			return err
		} else if err := k.setRecord(record); err != nil {
			return err
		}
	}
	// After a failure, the image may be the only copy of days of work.
	if status == 0 {
		if err := k.ownDir().RemoveAll(jobdir.Frozen); err != nil {
			k.Log.WithError(err).Warn("cannot remove the job's last image")
		}
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.isRecorded = true
	return nil
}

func (k *keeper) conclude(status int, doubt string) {
	k.change(true, func(s *job.State) {
		s.Phase, s.Detail, s.ExitStatus, s.OwesEnd, s.IsUnsaved = job.Finished, "", &status, false, false
		if s.Since = k.record.Finished.At; status != 0 {
			s.Phase, s.Detail = job.Failed, fmt.Sprint("status ", status)
		}
		s.Detail = humanize.Join(", ", s.Detail, doubt)
		if k.record.BeganAnew {
			s.Detail = humanize.Join(", ", s.Detail, beganAnew)
		}
		if k.record.Holder != s.Holder {
			s.Detail = humanize.Join(", ", s.Detail, fmt.Sprintf("on VM %q", k.record.VM))
		}
	})
	k.tellFleet(reportTime)
}

func (k *keeper) runOnExit(status int) error {
	values := map[string]string{job.StatusVariable: strconv.Itoa(status), job.RestartsVariable: strconv.Itoa(k.record.Starts - 1)}
	command, err := k.Job.Prepare(*k.Job.OnExit, k.vm, values)
	if err != nil {
		return err
	}
	program, err := command.Program()
	if err != nil {
		return err
	}
	cmd := exec.CommandContext(k.Kill, program.Path)
	cmd.Args, cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = command.Args, command.Dir, command.Environment(), k.Stdout, k.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: command.User.Credential()}
	return cmd.Run()
}
