package tree

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path"
	"slices"
	"sort"
	"time"

	"golang.org/x/sys/unix"

	"spot-agent/internal/checkpoint/format/index"
	"spot-agent/internal/fsutil/confine"
	"spot-agent/internal/fsutil/filetime"
)

// ErrReplaced means that the top has gone or is another folder now, so it takes a new scan.
var ErrReplaced = errors.New("was replaced")

// Paths is a set of paths in a tree.
type Paths map[string]bool

// refresher is a walker that takes over what has not changed.
type refresher struct {
	walker
	old *Tree
	// only is nil for the whole tree. onTheWay has the folders above its paths.
	only, onTheWay Paths
	// keptFrom and keptTo are the last run of old entries that was taken over.
	keptFrom, keptTo int
}

// Refresh looks at the tree again: at the paths in only, or at all of it if that is nil. It
// returns the tree as it is now, and the paths that came, went or changed. For a folder in only,
// that covers which names it has. t stays as it was, and closing it closes both.
func (t *Tree) Refresh(ctx context.Context, parent *confine.Path, only Paths) (_ *Tree, changed []string, err error) {
	next := *t
	next.Skipped, next.Mounts, next.HoldExcluded = slices.Clip(t.Skipped), slices.Clip(t.Mounts), slices.Clip(t.HoldExcluded)
	r := &refresher{walker: walker{Tree: &next, exclude: t.exclude, isSteered: t.Top.Users() != nil, changed: &changed}, old: t, only: only, onTheWay: Paths{}}
	for name := range only {
		for ; name != index.RootPath && !r.onTheWay[path.Dir(name)]; name = path.Dir(name) {
			r.onTheWay[path.Dir(name)] = true
		}
	}
	if only == nil {
		next.Taken = time.Now()
	}
	in := &folder{fd: parent.Fd(), pinned: parent.Pinned(), device: t.Entries[0].Device}
	if t.Top.IsDir() {
		err = r.revisit(ctx, in, t.Name, 0)
	} else {
		err = r.revisitFile(ctx, parent, in)
	}
	if err != nil {
		return nil, nil, err
	}
	if r.keptFrom != 0 || r.keptTo != len(t.Entries) || r.count != len(t.Entries) {
		next.Entries = slices.Concat(r.batches...)
		next.tidy()
	}
	return &next, changed, nil
}

// revisitFile is for a tree of one file and its companions.
func (r *refresher) revisitFile(ctx context.Context, parent *confine.Path, in *folder) error {
	for _, ending := range append([]string{""}, index.Companions...) {
		name := path.Clean(ending)
		at, wasThere := r.old.Find(name)
		var stat unix.Statx_t
		isThere := lstatAt(in.fd, r.Name+ending, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFREG
		if wasThere && isThere && isStill(&r.old.Entries[at], &stat) {
			r.keep(at, at+1)
			continue
		} else if wasThere {
			r.drop(at, at+1)
		}
		before := r.count
		if err := r.addCompanion(ctx, parent, in, ending); err != nil {
			return err
		} else if ending == "" && r.count == before {
			return ErrReplaced
		} else if wasThere && r.count > before {
			*r.changed = (*r.changed)[:len(*r.changed)-1]
		}
	}
	return nil
}

// revisit looks at an old entry and at what lies below it.
func (r *refresher) revisit(ctx context.Context, in *folder, name string, at int) error {
	old, end := &r.old.Entries[at], r.old.end(at)
	isWanted := r.only == nil || r.only[old.Path]
	if !isWanted && !r.onTheWay[old.Path] {
		r.keep(at, end)
		return nil
	}
	var stat unix.Statx_t
	err := lstatAt(in.fd, name, &stat)
	switch {
	case err == nil && old.Kind != index.Folder && isStill(old, &stat):
		r.keep(at, end)
		return nil
	case err == nil && old.Kind == index.Folder && stat.Mode&unix.S_IFMT == unix.S_IFDIR && stat.Ino == old.Inode && deviceOf(&stat) == old.Device:
		if dir, err := r.openFolder(in, name, old); err == nil {
			defer dir.Close()
			return r.revisitFolder(ctx, in, name, dir, at, isWanted, &stat)
		} else if !isGone(err) {
			return err
		}
	}
	if at == 0 {
		return ErrReplaced
	}
	r.drop(at, end)
	noted := len(*r.changed)
	err = r.visit(ctx, in, name, &stat)
	if len(*r.changed) > noted && end == at+1 { // it has changed, which is one change and not two
		*r.changed = slices.Delete(*r.changed, noted, noted+1)
	}
	return err
}

func (r *refresher) revisitFolder(ctx context.Context, in *folder, name string, dir *folder, at int, isWanted bool, stat *unix.Statx_t) (err error) {
	old, end := &r.old.Entries[at], r.old.end(at)
	isSame := isStill(old, stat)
	if isSame || !isWanted {
		r.keep(at, at+1)
	} else {
		e := describe(old.Path, stat)
		e.Kind, e.Mode = index.Folder, uint32(stat.Mode)&index.Folder.ModeBits()
		if e.ACL, err = r.readACL(in, name, true); err != nil && !isGone(err) {
			return err
		}
		r.append(e)
	}
	// A name that came within a tick of the last look may have left the folder's times as they were.
	isListed := isWanted && (!isSame || old.Changed > r.old.Taken.Add(-filetime.Lag).UnixNano())
	var names []string
	if isListed {
		if names, err = dir.list(); err != nil {
			return err
		}
	}
	for child := at + 1; (child < end || len(names) > 0) && err == nil; {
		oldName := ""
		if child < end {
			oldName = path.Base(r.old.Entries[child].Path)
		}
		switch isNamed := len(names) > 0 && names[0] == oldName; {
		case len(names) > 0 && (oldName == "" || names[0] < oldName):
			err, names = r.visit(ctx, dir, names[0], stat), names[1:]
			continue
		case isNamed:
			names = names[1:]
			fallthrough
		case !isListed:
			err = r.revisit(ctx, dir, oldName, child)
		default:
			r.drop(child, r.old.end(child))
		}
		if child = r.old.end(child); err == nil && child%256 == 0 {
			err = ctx.Err()
		}
	}
	return err
}

func (r *refresher) keep(from, to int) {
	if r.isAppending || len(r.batches) == 0 || from != r.keptTo {
		r.keptFrom, r.batches = from, append(r.batches, nil)
	}
	r.keptTo, r.count, r.isAppending = to, r.count+to-from, false
	r.batches[len(r.batches)-1] = r.old.Entries[r.keptFrom:to]
}

func (r *refresher) drop(from, to int) {
	for i := from; i < to; i++ {
		e := &r.old.Entries[i]
		if *r.changed = append(*r.changed, e.Path); !e.Sparse && !e.IsHardLink() {
			r.DataSize -= e.Size
		}
	}
}

// end returns the place of the first entry that does not lie below the one at this place.
func (t *Tree) end(at int) int {
	e := &t.Entries[at]
	if at == 0 {
		return len(t.Entries)
	} else if e.Kind != index.Folder {
		return at + 1
	}
	return at + sort.Search(len(t.Entries)-at, func(i int) bool { return !index.IsWithin(t.Entries[at+i].Path, e.Path) })
}

// With returns a tree that has other entries, and is closed with t.
func (t *Tree) With(entries []index.Entry) *Tree {
	next := *t
	next.Entries = entries
	next.tidy()
	return &next
}

// tidy mends what follows from the entries, after some have come and gone.
func (t *Tree) tidy() {
	t.Skipped, t.HoldExcluded = slices.Compact(slices.Sorted(slices.Values(t.Skipped))), slices.Compact(slices.Sorted(slices.Values(t.HoldExcluded)))
	t.Mounts = slices.DeleteFunc(slices.Compact(slices.SortedFunc(slices.Values(t.Mounts), index.ComparePaths)), func(mount string) bool {
		_, exists := t.Find(mount)
		return !exists
	})
	if !t.hasLinks {
		return
	}
	firsts := map[inode]*index.Entry{}
	for i := range t.Entries {
		if e := &t.Entries[i]; e.Kind == index.File && e.Stamp != 0 {
			file := inode{e.Device, e.Inode}
			if first := firsts[file]; first != nil && first.Size == e.Size {
				e.Target = first.Path
			} else {
				e.Target, firsts[file] = "", e
			}
		}
	}
}

// isGone reports whether an error only says that a name went, or became something else, under the walk.
func isGone(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, ErrChanged) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) || errors.Is(err, unix.ESTALE)
}

// openFolder opens the very folder that e describes.
func (w *walker) openFolder(in *folder, name string, e *index.Entry) (*folder, error) {
	fd, err := unix.Openat(in.fd, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	for errors.Is(err, unix.EINTR) {
		fd, err = unix.Openat(in.fd, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	}
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: w.NameOf(e), Err: err}
	}
	dir := &folder{File: os.NewFile(uintptr(fd), e.Path), fd: fd, pinned: pinnedName(fd), path: e.Path, device: e.Device}
	var stat unix.Statx_t
	if lstatAt(fd, "", &stat) != nil || stat.Ino != e.Inode || deviceOf(&stat) != e.Device {
		dir.Close()
		return nil, w.Changed(e)
	}
	return dir, nil
}

// list returns a folder's names in order. One that was removed has none.
func (f *folder) list() ([]string, error) {
	names, err := f.Readdirnames(-1)
	if slices.Sort(names); isGone(err) {
		return nil, nil
	}
	return names, err
}
