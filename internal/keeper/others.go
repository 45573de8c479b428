package keeper

import (
	"context"
	"path/filepath"
	"slices"
	"time"

	"spot-agent/internal/checkpoint/archive"
	"spot-agent/internal/checkpoint/restore"
	"spot-agent/internal/fsutil/confine"
	"spot-agent/internal/fsutil/ignore"
	"spot-agent/internal/job/jobdir"
	"spot-agent/internal/proc/openfiles"
)

// excludeOthersLogs leaves alone what is being written in the folder before the job starts, as by
// `job exec >run.log` or `| tee`. It would be in a restore's way, and change after each image.
func (k *keeper) excludeOthersLogs() (logs ignore.Patterns) {
	folder := confine.RealPath(k.Job.Folder())
	for _, file := range openfiles.Look(time.Now()).Below(folder) {
		if name, err := filepath.Rel(folder, file); err == nil && name != "." {
			logs = append(logs, ignore.Exactly(name))
		}
	}
	k.Job.Saver.Exclude = slices.Concat(k.Job.Saver.Exclude, logs)
	return logs
}

// fetchEarlierLogs keeps what another VM wrote to those files, since this VM's take their place in the store.
func (k *keeper) fetchEarlierLogs(ctx context.Context, logs ignore.Patterns, checkpoint string) {
	name := "earlier." + checkpoint
	folder := filepath.Join(k.Job.Folder(), jobdir.Below(k.Job.Name()), name)
	options := archive.RestoreOptions{Checkpoint: checkpoint, IntoFolder: true, Only: logs}
	source, err := restore.FromURL(string(k.Job.Saver.Upload), folder, options)
	if err == nil && restore.Run(ctx, k.Log, source, options).Outcome == archive.Restored {
		k.Log.WithField("folder", folder).Warn("another process is writing a file that the checkpoint has too, so that is restored beside the job's files")
	}
	_ = k.dir.Remove(name) // only if it is empty
}
