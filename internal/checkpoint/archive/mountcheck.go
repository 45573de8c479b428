package archive

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"spot-agent/internal/checkpoint/format/index"
	"spot-agent/internal/fsutil/mounts"
)

// ErrMountPoint means that something is mounted below Path in a way that no restore can work with.
var ErrMountPoint = errors.New("a mount point")

// checkMounts refuses what no rename can do.
func (r *restore) checkMounts(stays map[string]bool) error {
	all := r.allMounts()
	if len(all) == 0 {
		return nil
	}
	// changed has the folders with something below them that moves, and written the mounts in which it does.
	moves, changed, written := map[string]bool{}, map[string]bool{}, map[string]bool{}
	for _, entries := range [][]index.Entry{r.local.Entries, r.index.Entries} {
		for _, e := range index.Select(entries, func(e *index.Entry) bool { return !stays[e.Path] }) {
			moves[e.Path], written[mountOf(r.place.mounts, e.Path)] = true, true
			markWithFolders(changed, e.Path)
		}
	}
	for _, mount := range all {
		p, moved := r.place.mounts[mount], mountOf(moves, mount)
		var why string
		switch twin := r.twinOf(mount); {
		case p == nil && moves[mount]:
			why = "the checkpoint has something else there, or nothing"
		case moves[moved]:
			why = fmt.Sprintf("the checkpoint has no folder at %s", path.Join(r.Path, moved))
		case written[mount] && p.isReadOnly():
			why = "it is read-only and differs from the checkpoint"
		case twin != "" && (changed[mount] || changed[twin]):
			why = fmt.Sprintf("it is the same folder as %q, so each file would be replaced twice", twin)
		default:
			continue
		}
		return fmt.Errorf("%q in %s is %w, and %s", mount, r.Path, ErrMountPoint, why)
	}
	return nil
}

func (r *restore) allMounts() []string { return slices.Concat(r.local.Mounts, r.excludedMounts()) }

// excludedMounts asks the kernel's table, since a look at a dead mount would never end.
func (r *restore) excludedMounts() (excluded []string) {
	if len(r.local.HoldExcluded) == 0 {
		return nil
	}
	table, _ := mounts.All()
	for _, m := range table {
		if name, isBelow := strings.CutPrefix(m.MountPoint, r.local.Top.Real+"/"); isBelow {
			if _, isScanned := r.local.Find(name); !isScanned {
				excluded = append(excluded, name)
			}
		}
	}
	return excluded
}

// twinOf returns another name in Path of a folder that is bind-mounted, or "".
func (r *restore) twinOf(mount string) string {
	bound := r.local.Folder(mount)
	if bound == nil {
		return ""
	}
	for i := range r.local.Entries {
		if e := &r.local.Entries[i]; e != bound && e.Inode == bound.Inode && e.Device == bound.Device {
			return e.Path
		}
	}
	return ""
}

// checkMountsRelated refuses to clear out a disk that has never held this job's work, such as a dataset's.
func (r *restore) checkMountsRelated(ctx context.Context) error {
	local := r.local
	for _, mount := range local.Mounts {
		if r.state.Mounts[mount] != "" || holdsFilesBelow(r.index.Entries, mount) {
			continue
		}
		prefix := mount + "/"
		unrelated, err := r.unheld(ctx, local, index.Select(local.Entries, func(e *index.Entry) bool {
			return (e.Size > 0 || e.Kind == index.Symlink) && strings.HasPrefix(e.Path, prefix)
		}))
		if err != nil {
			return err
		} else if len(unrelated) > 0 {
			return fmt.Errorf("%w: no checkpoint holds %q, and checkpoint %s has no file on the disk at %s, which `exclude` would leave alone",
				ErrUnrelated, unrelated[0].Path, r.checkpoint.ID, path.Join(r.Path, mount))
		}
	}
	return nil
}
