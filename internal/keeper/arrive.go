package keeper

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/sirupsen/logrus"

	"spot-agent/internal/checkpoint"
	"spot-agent/internal/checkpoint/archive"
	"spot-agent/internal/checkpoint/format"
	"spot-agent/internal/checkpoint/restore"
	"spot-agent/internal/checkpoint/tree"
	"spot-agent/internal/fsutil/confine"
	"spot-agent/internal/job"
	"spot-agent/internal/job/freeze"
	"spot-agent/internal/job/jobdir"
	"spot-agent/internal/proc/spawn"
	"spot-agent/internal/ui/humanize"
	"spot-agent/watcher/gce"
)

// leftStopped is why a job left off that a person has stopped. The other reasons are an event's.
const leftStopped = "stopped"

// arrive brings the job's folder to this VM, and reads its record.
func (k *keeper) arrive(ctx context.Context) error {
	logs := k.excludeOthersLogs()
	restored, err := k.restore(ctx)
	if err != nil {
		return err
	}
	k.wasRestored = restored.Outcome == archive.Restored
	if err := k.makeFolders(); err != nil {
		return err
	}
	dir, err := jobdir.Create(k.Job.Folder(), k.Job.Name())
	if err != nil {
		return err
	}
	record, err := dir.Record()
	if k.Orders.Again || k.isOthersWork(record) && k.Job.IsEmpty() && !freeze.HasImage(dir) {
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
	if err := cmp.Or(k.checkFallback(restored.Damage), k.checkWhoseWork(restored.Outcome)); err != nil {
		return err
	}
	if k.wasRestored && len(logs) > 0 {
		k.fetchEarlierLogs(ctx, logs, restored.Checkpoint.ID)
	}
	latest, saved := restored.Checkpoint, restored.Checkpoint.Created
	if k.Job.Saver.HasEvidence() {
		saved = k.Job.OwnSaveDate()
	} else if k.Job.Freeze && record.Finished == nil {
		saved = time.Time{} // a thaw says
	}
	k.change(false, func(s *job.State) {
		s.Preemptions, s.Restarts, s.ExitStatus = record.Preemptions, max(record.Starts-1, 0), nil
		if record.Starts == 0 {
			s.LastSave = time.Time{}
		} else if record.Holder != s.Holder {
			s.LastSave = saved
		}
	})
	if k.isCarriedOn(latest) {
		return k.replaced(fmt.Sprintf("VM %q has taken over, and saved %s ago", record.VM, humanize.Duration(time.Since(latest.Created))))
	}
	return nil
}

// chooseRestore keeps the folder where it is ahead of the store, though this VM has not made it.
func (k *keeper) chooseRestore(ctx context.Context, source restore.Source) archive.RestoreOptions {
	if k.Orders.Again { // the person means the program that is here
		files, _ := os.ReadDir(k.Job.Folder())
		return archive.RestoreOptions{KeepLocal: slices.ContainsFunc(files, func(f os.DirEntry) bool { return !tree.IsForeign(f.Name()) })}
	}
	dir, err := jobdir.Open(k.Job.Folder(), k.Job.Name())
	if err != nil {
		return archive.RestoreOptions{}
	}
	defer dir.Close()
	record, _ := dir.Record()
	if record.Holder == k.state.Holder || record.VM == "" || k.isOthersWork(record) {
		return archive.RestoreOptions{IsFinished: record.Finished != nil && record.Finished.Status == 0}
	}
	// The disk has come from the VM that made the latest checkpoint, and that wrote to it afterwards.
	listing, _ := restore.List(ctx, source)
	latest := slices.IndexFunc(listing.Checkpoints, func(c archive.Checkpoint) bool { return !c.Aside })
	if latest < 0 || listing.Checkpoints[latest].Instance != record.VM || !dir.LastNote().After(listing.Checkpoints[latest].Created) {
		return archive.RestoreOptions{}
	}
	if record.Finished != nil {
		k.change(true, func(s *job.State) { s.Holder, s.OwesEnd = record.Holder, true })
	}
	return archive.RestoreOptions{KeepLocal: true}
}

func (k *keeper) restore(ctx context.Context) (result restore.Result, _ error) {
	if !k.Job.Saver.Restore {
		return result, nil
	}
	sources, err := restore.Host{StateDir: k.stateDir, Identify: gce.Identify}.Select(checkpoint.Savers{&k.Job.Saver}, nil)
	if err != nil {
		return result, err
	}
	result = restore.Run(ctx, k.Log, sources[0], k.chooseRestore(ctx, sources[0]))
	// The store's work is the job's. What is newer here is a startup script's copy of the program,
	// or work that another VM has done again since. It is moved aside, and named.
	if result.HasNewerWork {
		result = restore.Run(ctx, k.Log, sources[0], archive.RestoreOptions{Force: true})
	}
	switch {
	case ctx.Err() != nil:
		return result, ctx.Err()
	case result.Outcome == restore.Failed:
		return result, &ending{job.Refused, ExitTryAgain, "not started, since its restore failed: " + k.readvise(result.Error)}
	}
	level := logrus.InfoLevel
	if result.Handler = ""; len(result.Damage) > 0 {
		level = logrus.WarnLevel
	}
	for _, line := range result.Lines() {
		k.Log.WithFields(nil).Log(level, k.readvise(line))
	}
	return result, nil
}

// readvise names the command whose flags a restore's words are about.
func (k *keeper) readvise(text string) string {
	command := "`spot-agent restore " + k.Job.Name()
	return strings.NewReplacer("with --force", "with "+command+" --force`", "; --force", "; "+command+" --force`", "with --keep-local", "with "+command+" --keep-local`").Replace(text)
}

// checkFallback refuses to start from nothing because all that held the job's work is damaged.
func (k *keeper) checkFallback(damage []string) error {
	i := slices.IndexFunc(damage, func(text string) bool { return !strings.HasPrefix(text, format.ManifestName) })
	if i < 0 || k.Orders.Again || k.record.Finished != nil {
		return nil
	} else if k.Job.Freeze && !freeze.HasImage(k.dir) || k.Job.Saver.HasEvidence() && k.Job.Saver.NewestSave() == "" {
		return fmt.Errorf("not started, since the checkpoint that is left has no save of the job's: %s. To start from nothing, add --again to `job start` or `job exec`", damage[i])
	}
	return nil
}

func (k *keeper) isOthersWork(record jobdir.Record) bool {
	return record.Upload != "" && k.Job.Saver.Upload != "" && record.Upload != string(k.Job.Saver.Upload)
}

// checkWhoseWork refuses a folder that holds the work of another upload, as when an attribute has given
// the VM its next shard. To go on from it, or to take it for finished, would put a wrong result in the store.
func (k *keeper) checkWhoseWork(restored archive.Outcome) error {
	// With `job run`, a person has changed the line in that very folder.
	if !k.isOthersWork(k.record) || restored == archive.Restored || restored == archive.UpToDate || k.Orders.Origin != nil {
		return nil
	}
	const remedy = "Give the job another `dir`, or empty that one. With `job start` or `job exec`, --again runs it anew beside those files"
	switch folder, other := k.Job.Folder(), k.record.Upload; {
	case k.record.Finished != nil:
		return fmt.Errorf("not started, since %s holds the finished work of %s. %s", folder, other, remedy)
	case !k.Orders.Force:
		return fmt.Errorf("not started, since %s holds the unfinished work of %s, which goes on if the job gets that upload back. %s, and --force goes on from them", folder, other, remedy)
	}
	return nil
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
	return &ending{job.Replaced, ExitRefused, fmt.Sprintf("this VM has been replaced: %s. To run the job here instead, use %s", cause, k.Job.StartCommand("", "--take-over"))}
}
