package keeper

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"spot-agent/event"
	"spot-agent/internal/checkpoint"
	"spot-agent/internal/checkpoint/archive"
	"spot-agent/internal/checkpoint/restore"
	"spot-agent/internal/checkpoint/tree"
	"spot-agent/internal/fsutil/confine"
	"spot-agent/internal/job"
	"spot-agent/internal/job/jobdir"
	"spot-agent/internal/proc"
	"spot-agent/internal/proc/spawn"
	"spot-agent/internal/ui/humanize"
	"spot-agent/watcher/gce"
)

// leftStopped is why a job left off that a person has stopped. The other reasons are an event's.
const leftStopped = "stopped"

// arrive brings the job's folder to this VM, and reads its record.
func (k *keeper) arrive(ctx context.Context) error {
	latest, err := k.restore(ctx)
	if err != nil {
		return err
	}
	if err := k.makeFolders(); err != nil {
		return err
	}
	dir, err := jobdir.Create(k.Job.Folder(), k.Job.Name())
	if err != nil {
		return err
	}
	record, err := dir.Record()
	if k.Orders.Again {
		record, err = jobdir.Record{}, dir.RemoveAll(jobdir.Frozen)
		dir.ClearLeft()
	} else if k.Orders.Retry && record.Finished != nil && record.Finished.Status != 0 {
		record.Finished, record.Failures, k.Orders.TakeOver = nil, 0, true
		_ = dir.NoteLeft(leftStopped) // without it, the pause counts as a preemption
	}
	if err != nil {
		return err
	}
	k.mu.Lock()
	k.dir, k.record = dir, record
	k.mu.Unlock()
	k.change(false, func(s *job.State) {
		s.Preemptions, s.Restarts, s.ExitStatus = record.Preemptions, max(record.Starts-1, 0), nil
		if record.Starts == 0 {
			s.LastSave = time.Time{}
		} else if record.Holder != s.Holder {
			s.LastSave = latest.Created
		}
	})
	if k.isCarriedOn(latest) {
		return k.replaced(fmt.Sprintf("VM %q has taken over, and saved %s ago", record.VM, humanize.Duration(time.Since(latest.Created))))
	}
	return nil
}

func (k *keeper) restore(ctx context.Context) (archive.Checkpoint, error) {
	if !k.Job.Saver.Restore {
		return archive.Checkpoint{}, nil
	}
	host := restore.Host{StateDir: k.stateDir, Identify: gce.Identify}
	sources, err := host.Select(checkpoint.Savers{&k.Job.Saver}, nil)
	if err != nil {
		return archive.Checkpoint{}, err
	}
	result := restore.Run(ctx, k.Log, sources[0], archive.RestoreOptions{})
	// The store's work is the job's. What is newer here is a startup script's copy of the program,
	// or work that another VM has done again since. It is moved aside, and named.
	if result.HasNewerWork {
		result = restore.Run(ctx, k.Log, sources[0], archive.RestoreOptions{Force: true})
	}
	switch {
	case ctx.Err() != nil:
		return result.Checkpoint, ctx.Err()
	case result.Outcome == restore.Failed:
		return result.Checkpoint, &ending{job.Refused, ExitTryAgain, "not started, since its restore failed: " + result.Error}
	}
	result.Handler = ""
	for _, line := range result.Lines() {
		k.Log.Info(line)
	}
	return result.Checkpoint, nil
}

func (k *keeper) makeFolders() error {
	var uid, gid uint32
	if name := k.Job.User(); name != "" {
		user, err := spawn.LookupUser(name)
		if err != nil {
			return err
		} else if ids := user.Credential(); ids != nil {
			uid, gid = ids.Uid, ids.Gid
		}
	}
	for _, folder := range []string{k.Job.Dir(), k.Job.Folder()} {
		made, err := confine.MkdirAllFor(folder, 0o755, uid, gid)
		if err != nil {
			return fmt.Errorf("a job needs a folder: %w", err)
		}
		_ = made.Close()
	}
	return nil
}

// isCarriedOn reports whether this VM has come back to a job that another is running: that one has
// saved lately, and not because it was leaving.
func (k *keeper) isCarriedOn(latest archive.Checkpoint) bool {
	const slack = time.Minute
	isAnothers := k.state.Holder != "" && k.record.Holder != "" && k.record.Holder != k.state.Holder
	return isAnothers && k.record.Finished == nil && !k.Orders.TakeOver && len(k.dir.Left()) == 0 && time.Since(latest.Created) < 2*k.Job.Saver.Every+slack
}

func (k *keeper) replaced(cause string) error {
	k.change(false, func(s *job.State) { s.IsUnsaved, s.OwesEnd = false, false })
	return &ending{job.Replaced, ExitRefused, fmt.Sprintf("this VM has been replaced: %s. To run the job here instead, use `spot-agent job start %s`", cause, k.Job.Name())}
}

// noteStart comes before each start, so that the record has it even if the power goes at once.
func (k *keeper) noteStart() error {
	record, holder := k.record, cmp.Or(k.state.Holder, rand.Text())
	// With no word of why it left off, a job that comes to another boot has lost its VM with no notice.
	if left := k.dir.Left(); hasPreemption(left) || len(left) == 0 && record.Starts > 0 && (record.Holder != holder || record.Boot != proc.BootID()) {
		record.Preemptions++
	}
	record.Starts++
	record.Holder, record.VM, record.Boot = holder, k.vm.Name, proc.BootID()
	requests := k.state.Requests
	k.change(true, func(s *job.State) {
		s.Holder, s.IsUnsaved, s.OwesEnd, s.Requests, s.Restarts = holder, true, false, nil, record.Starts-1
	})
	for _, file := range requests {
		moveRequestAside(file)
	}
	if origin := k.Orders.Origin; origin != nil {
		if err := k.dir.SetOrigin(*origin); err != nil {
			return err
		}
	}
	if err := k.setRecord(record); err != nil {
		return err
	}
	k.dir.ClearLeft()
	k.changeOrders(func(o *job.Orders) { *o = job.Orders{IsStopped: o.IsStopped} })
	return nil
}

func hasPreemption(left []string) bool {
	return slices.Contains(left, string(event.Preemption)) || slices.Contains(left, string(event.Maintenance))
}

// moveRequestAside is for a file such as STOP. The job would find it, and exit at once as if it had finished.
func moveRequestAside(file string) {
	if folder, err := confine.Resolve(filepath.Dir(file)+"/", confine.Write|confine.Enter); err == nil {
		defer folder.Close()
		name := filepath.Base(file)
		_ = os.Rename(filepath.Join(folder.Pinned(), name), filepath.Join(folder.Pinned(), tree.AsideName+"."+name)) // a `resume` may have removed it
	}
}

func (k *keeper) setRecord(record jobdir.Record) error {
	if err := k.dir.SetRecord(record); err != nil {
		return err
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.record, k.state.Preemptions = record, record.Preemptions
	return nil
}
