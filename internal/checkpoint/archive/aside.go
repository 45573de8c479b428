package archive

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"spot-agent/internal/checkpoint/format"
	"spot-agent/internal/checkpoint/format/index"
	"spot-agent/internal/checkpoint/tree"
	"spot-agent/internal/fsutil/confine"
)

// MovedAside is what a restore took out of Path and no checkpoint holds.
type MovedAside struct {
	Folder string `json:"folder"`
	// Names are below Folder. They are missing if it could not be listed.
	Names []string `json:"names,omitempty"`
	// Others are further folders, since each filesystem below Path keeps its own files.
	Others []MovedAside `json:"others,omitempty"`
}

func (p *place) asidePrefix() string { return tree.AsideName + "." + p.tag()[:8] + "." }

func newAsideName(prefix string) string { return prefix + format.NewID(time.Now()) }

// asideFolders lists those that restores of this path have left.
func (p *place) asideFolders() []string { return p.foldersNamed(p.asidePrefix()) }

func (p *place) foldersNamed(prefix string) (folders []string) {
	found, _ := os.ReadDir(p.dir.Pinned())
	for _, d := range found {
		if strings.HasPrefix(d.Name(), prefix) {
			folders = append(folders, filepath.Join(p.dir.Real, d.Name()))
		}
	}
	return folders
}

// asideFolder has each entry under its own path, starting with the name of Path. Unless it is
// for leftovers, only the restore that makes one deletes anything in it.
type asideFolder struct {
	*place
	prefix string
	local  map[string]*index.Entry
	folder *confine.Path   // nil until something is moved
	copied map[string]bool // the folders that stay in Path, and have a twin here
}

// asideFolders has one for the top, and one in each mount.
type asideFolders map[string]*asideFolder

func (p *place) planAside(local map[string]*index.Entry, prefix func(*place) string) asideFolders {
	all := asideFolders{index.RootPath: {place: p, prefix: prefix(p), local: local}}
	for mount, inner := range p.mounts {
		all[mount] = &asideFolder{place: inner, prefix: prefix(inner), local: local}
	}
	return all
}

func (all asideFolders) areUsed() bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(all)), func(a *asideFolder) bool { return a.folder != nil })
}

// makeRoom returns where the local entry with this path goes.
func (a *asideFolder) makeRoom(name string) (to pathRef, err error) {
	if a.folder == nil {
		if a.folder, err = a.dir.MkdirPrivate(newAsideName(a.prefix)); err != nil {
			return to, err
		}
		a.copied = map[string]bool{}
	}
	if dir := path.Dir(name); name != index.RootPath && !a.copied[dir] {
		err = a.copyFolder(dir)
	}
	return a.at(name), err
}

func (a *asideFolder) at(name string) pathRef { return pathRef{a.folder, path.Join(a.name, name)} }

// copyFolder makes an empty twin that is as hard to enter as the original.
func (a *asideFolder) copyFolder(name string) error {
	twin, err := a.makeRoom(name)
	if err != nil {
		return err
	}
	parent, err := twin.folder()
	if err != nil {
		return err
	}
	defer parent.Close()
	if err := unix.Mkdirat(parent.Fd(), path.Base(twin.name), 0o700); err != nil {
		return &fs.PathError{Op: "mkdir", Path: path.Join(a.folder.Real, twin.name), Err: err}
	}
	a.copied[name] = true
	// A folder above a mount may have an ACL that the mount cannot hold. Its twin then stays private.
	if err := twin.setAttributes(writable(a.local[name]), 0); !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	return nil
}

// closeAllAside returns what is left in any of the folders, or nil.
func (r *restore) closeAllAside(ctx context.Context, all asideFolders) (first *MovedAside) {
	for _, mount := range slices.SortedFunc(maps.Keys(all), index.ComparePaths) {
		if left := r.closeAside(ctx, all[mount]); first == nil {
			first = left
		} else if left != nil {
			first.Others = append(first.Others, *left)
			r.warn("also moved aside to %s what no checkpoint holds of %s", left.Folder, path.Join(r.Path, mount))
		}
	}
	return first
}

// closeAside deletes from the folder what a checkpoint holds, and returns the rest.
// It judges the files where they now lie, out of every writer's way.
func (r *restore) closeAside(ctx context.Context, a *asideFolder) *MovedAside {
	if a.folder == nil {
		return nil
	}
	defer a.folder.Close()
	left := &MovedAside{Folder: a.folder.Real}
	if t, err := tree.ScanIn(ctx, a.folder, a.name, nil); err == nil {
		left.Names = r.deleteHeld(ctx, a, t)
		t.Close()
	}
	left.Names = a.withStrays(left.Names)
	if unix.Unlinkat(a.dir.Fd(), filepath.Base(left.Folder), unix.AT_REMOVEDIR) == nil {
		return nil
	}
	if top := a.local[index.RootPath]; top != nil && isRoot() {
		_ = os.Chown(a.folder.Pinned(), int(top.UID), int(top.GID)) // else only root can fetch the files
	}
	return left
}

// deleteHeld returns the names that are left. When in doubt, it deletes nothing.
func (r *restore) deleteHeld(ctx context.Context, a *asideFolder, t *tree.Tree) (left []string) {
	top := index.TopOf(a.name, t.Entries)
	hasChildren := map[string]bool{}
	for _, name := range t.Skipped {
		hasChildren[path.Dir(name)], left = true, append(left, top.Join(name))
	}
	for _, e := range t.Entries[1:] {
		hasChildren[path.Dir(e.Path)] = true
	}
	isContainer := func(e *index.Entry) bool { return !top.IsFile && (hasChildren[e.Path] || a.copied[e.Path]) }
	unheld := index.Select(t.Entries, func(e *index.Entry) bool { return !isContainer(e) })
	if t.CheckNotInUse(nil) == nil {
		if rest, err := r.unheld(ctx, t, unheld); errors.Join(err, t.CheckAll(ctx)) == nil {
			unheld = rest
		}
	}
	keep := map[*index.Entry]bool{}
	for _, e := range unheld {
		keep[e] = true
	}
	for i := range slices.Backward(t.Entries) {
		e := &t.Entries[i]
		if at := (pathRef{a.folder, top.Join(e.Path)}); keep[e] && !isSharedMemory(at) || at.remove(e.Kind) != nil && !isContainer(e) {
			left = append(left, at.name)
		}
	}
	slices.Sort(left)
	return left
}
