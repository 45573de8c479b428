package freeze

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"spot-agent/internal/checkpoint/format/index"
	"spot-agent/internal/checkpoint/tree"
)

// file is an entry of the job's folder, as it stood in the dump.
type file struct {
	Path text       `json:"path"`
	Kind index.Kind `json:"type"`
	Mode uint32     `json:"mode"`
	UID  uint32     `json:"uid"`
	GID  uint32     `json:"gid"`
	ACL  string     `json:"acl,omitempty"`
	Size int64      `json:"size,omitempty"`
	// Modified and Changed are in nanoseconds.
	Modified int64 `json:"mtime"`
	Changed  int64 `json:"ctime"`
	// Target is what a symlink says, or the first name of a hard link.
	Target text `json:"target,omitempty"`
	// IsWritten says that the job had it open for writing. A write through a mapping may leave its times as they are.
	IsWritten bool `json:"written,omitempty"`
	// Hash is set if it has a copy.
	Hash string `json:"xxh64,omitempty"`
}

func describe(e *index.Entry) file {
	return file{
		Path: text(e.Path), Kind: e.Kind, Mode: e.Mode, UID: e.UID, GID: e.GID, ACL: e.ACL, Size: e.Size,
		Modified: e.Modified.UnixNano(), Changed: e.Changed, Target: text(e.Target),
	}
}

// isUntouched goes by the times, where they can be trusted.
func (was file) isUntouched(now file) bool {
	return !was.IsWritten && !now.IsWritten && was.Size == now.Size && was.Modified == now.Modified && was.Changed == now.Changed
}

func (f *Freezer) excludes(name string, isFolder bool) bool {
	return name == tree.JobFolder || f.Exclude.Match(name, isFolder)
}

func (f *Freezer) scan(ctx context.Context) (*tree.Tree, error) {
	t, err := tree.Scan(ctx, f.Folder, f.excludes)
	if err == nil {
		t.AwaitTick() // or a later write could get the same times
	}
	return t, err
}

// copying says which files list makes a copy of, beside those that have one.
type copying int

const (
	copyNone copying = iota
	copyAll
	// copyAhead is for a job that is running, so that less is left for when it stands still. It passes over what it cannot have.
	copyAhead
)

// list describes the folder in im. written has the paths in it that the job is writing.
func (f *Freezer) list(ctx context.Context, im *image, written map[string]bool, how copying) (mounts []string, err error) {
	t, err := f.scan(ctx)
	if err != nil {
		return nil, err
	}
	defer t.Close()
	im.Files, im.Pipes = make([]file, len(t.Entries)), nil
	for i := range t.Entries {
		e, now := &t.Entries[i], &im.Files[i]
		if *now = describe(e); e.Kind != index.File || e.Size == 0 {
			continue
		}
		now.IsWritten = written[e.Path]
		if was, found := f.copied[now.Path]; found && was.isUntouched(*now) {
			now.Hash = was.Hash
		} else if how == copyAll || how == copyAhead && !now.IsWritten {
			if now.Hash, err = f.copyFile(t, e); err == nil {
				f.copied[now.Path] = *now
			} else if how == copyAll || errors.Is(err, errNoRoom) {
				return nil, fmt.Errorf("keeping a copy of %s: %w", filepath.Join(f.Folder, e.Path), err)
			}
		}
		if err := ctx.Err(); err != nil {
			return nil, err
		}
	}
	for _, name := range t.Skipped {
		if info, err := os.Lstat(filepath.Join(f.Folder, name)); err == nil && info.Mode().Type() == fs.ModeNamedPipe {
			stat := info.Sys().(*syscall.Stat_t)
			im.Pipes = append(im.Pipes, file{Path: text(name), Kind: index.File, Mode: uint32(info.Mode().Perm()), UID: stat.Uid, GID: stat.Gid})
		}
	}
	for _, mount := range t.Mounts {
		mounts = append(mounts, filepath.Join(f.Folder, mount))
	}
	return mounts, nil
}

func (f *Freezer) copyFile(t *tree.Tree, e *index.Entry) (hash string, err error) {
	from, err := t.Open(e)
	if err != nil {
		return "", err
	}
	defer from.Close()
	if hash, err = f.keep(from, ""); err != nil {
		return "", err
	}
	return hash, (&tree.Version{Entry: e, Tree: t}).Check(from)
}
