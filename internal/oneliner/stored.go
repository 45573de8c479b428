package oneliner

import (
	"context"
	"errors"
	"os"
	"path"

	"spot-agent/internal/checkpoint/archive"
	"spot-agent/internal/fsutil/ignore"
	"spot-agent/internal/job/jobdir"
)

// storedOrigin returns that of the job in the store. It is nil if the store has no such job.
func storedOrigin(ctx context.Context, remote *archive.Archive, name string) (*jobdir.Origin, error) {
	if checkpoints, err := remote.Checkpoints(ctx); err != nil || len(checkpoints) == 0 {
		return nil, err
	}
	folder, err := os.MkdirTemp("", "spot-agent-origin-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(folder)
	only, err := ignore.Parse("/" + path.Join(jobdir.Below(name), jobdir.OriginName))
	if err != nil {
		return nil, err
	}
	copied := archive.New(archive.Config{Location: remote.Location, Path: folder + "/job"})
	if _, err := copied.Restore(ctx, archive.RestoreOptions{IntoFolder: true, Only: ignore.Patterns{only}}); errors.Is(err, archive.ErrNoMatch) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	// The restore has kept the owners, so this refuses a file that the job's user has made.
	dir, err := jobdir.Open(copied.Path, name)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	origin, err := dir.Origin()
	return &origin, err
}
