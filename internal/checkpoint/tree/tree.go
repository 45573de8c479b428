// Package tree is a local file or folder as one look found it. It reads a file only while
// that is still what it saw.
package tree

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"sort"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"spot-agent/internal/checkpoint/format/index"
	"spot-agent/internal/fsutil/confine"
)

// The names of what a restore keeps in or beside a tree.
const (
	// StagingName starts the name of everything that it needs while it works.
	StagingName = ".spot-agent-restore"
	// SwapMarker exists in a folder while its contents are being exchanged.
	SwapMarker = StagingName + ".swapping"
	// AsideName starts the name of each folder that holds what it moved out of its way.
	AsideName = ".spot-agent-aside"
)

// JobFolder, at the top of a job's tree, holds what the agent knows of the job. It travels with the work.
const JobFolder = ".spot-job"

// Workers is how many files are worth reading at once.
const Workers = 4

// ErrChanged means that a file was written or removed while it was in use.
var ErrChanged = errors.New("changed during the upload")

// Excluder reports whether a path below the top is to be left out, with all below it. It may be nil.
type Excluder func(path string, isFolder bool) bool

// Tree is safe for concurrent reading. Close it after use.
type Tree struct {
	Top *confine.Path
	// Name is the file or folder's own.
	Name string
	// Entries are in the order of index.ComparePaths.
	Entries []index.Entry
	Taken   time.Time
	// LastChange is the newest change time in it, in nanoseconds.
	LastChange int64
	// DataSize is the size of its files, less their holes.
	DataSize int64

	// Skipped lists sockets, pipes and devices, and Mounts what is mounted below the top.
	Skipped, Mounts []string
	// HoldExcluded lists the folders in which something was excluded.
	HoldExcluded []string
	// HalfSwap says that a restore was cut while it moved files into place.
	HalfSwap bool

	exclude  Excluder
	hasLinks bool
	// inMemory has the devices in it that are tmpfs or the like.
	inMemory []uint64
	// root is the folder itself or, for a single file, its parent. Nothing
	// opened through it can lie outside it.
	root *os.Root
}

// IsForeign reports whether a path below the folder is no part of the work. A restore's
// folders can lie at any depth, since a path may hold the path of another handler or config.
func IsForeign(below string) bool {
	name := path.Base(below)
	return below == "lost+found" || strings.HasPrefix(name, StagingName) || strings.HasPrefix(name, AsideName)
}

// ResolveParent returns the folder that holds path.
func ResolveParent(path string) (*confine.Path, error) {
	return confine.Resolve(filepath.Dir(path)+"/", confine.Enter)
}

// Scan lists path without following any symlink in it.
func Scan(ctx context.Context, path string, exclude Excluder) (*Tree, error) {
	parent, err := ResolveParent(path)
	if err != nil {
		return nil, err
	}
	defer parent.Close()
	return ScanIn(ctx, parent, filepath.Base(path), exclude)
}

// ResolveTop returns the file or folder that is to be archived.
func ResolveTop(parent *confine.Path, name string) (*confine.Path, error) {
	path := filepath.Join(parent.Real, name)
	var stat unix.Statx_t
	err := lstatAt(parent.Fd(), name, &stat)
	switch kind := stat.Mode & unix.S_IFMT; {
	case err != nil:
		return nil, &fs.PathError{Op: "lstat", Path: path, Err: err}
	case kind == unix.S_IFLNK:
		return nil, fmt.Errorf("%s is a symlink, and symlinks are never followed: set path to its target", path)
	case kind != unix.S_IFDIR && kind != unix.S_IFREG:
		return nil, fmt.Errorf("%s is neither a file nor a folder", path)
	}
	return reach(parent, name, &stat)
}

// reach applies the rule for paths to reading the very file or folder that stat describes.
func reach(from *confine.Path, name string, stat *unix.Statx_t) (*confine.Path, error) {
	need := confine.Read
	if stat.Mode&unix.S_IFMT == unix.S_IFDIR {
		need |= confine.Enter
	}
	found, err := from.Below(name, need)
	if err == nil && (found.Stat.Ino != stat.Ino || found.Stat.Dev != deviceOf(stat)) {
		_ = found.Close()
		return nil, fmt.Errorf("%q %w", name, ErrChanged)
	}
	return found, err
}

// ScanIn is Scan for a name in a folder.
func ScanIn(ctx context.Context, parent *confine.Path, name string, exclude Excluder) (*Tree, error) {
	return scan(ctx, parent, name, &walker{exclude: exclude})
}

// ScanButACLs takes less than half the time, for a caller that knows them.
func ScanButACLs(ctx context.Context, parent *confine.Path, name string, exclude Excluder) (*Tree, error) {
	return scan(ctx, parent, name, &walker{exclude: exclude, skipsACLs: true})
}

func scan(ctx context.Context, parent *confine.Path, name string, w *walker) (_ *Tree, err error) {
	t := &Tree{Name: name, Taken: time.Now()}
	if t.Top, err = ResolveTop(parent, name); err != nil {
		return nil, err
	}
	rootDir := parent
	if t.Top.IsDir() {
		rootDir = t.Top
	}
	if t.root, err = os.OpenRoot(rootDir.Pinned()); err != nil {
		_ = t.Top.Close()
		return nil, &fs.PathError{Op: "open", Path: rootDir.Real, Err: errors.Unwrap(err)}
	}
	if err = w.walk(ctx, parent, t); errors.Is(err, fs.ErrNotExist) {
		err = fmt.Errorf("%s %w: %s", t.Top.Real, ErrChanged, err.Error())
	}
	if err != nil {
		t.Close()
		return nil, err
	}
	return t, nil
}

// Close leaves the entries usable.
func (t *Tree) Close() {
	_ = t.root.Close()
	_ = t.Top.Close()
}

// HasFiles is false for a nil Tree, and for one of nothing but folders.
func (t *Tree) HasFiles() bool {
	if t == nil {
		return false
	}
	files, _ := index.Measure(t.Entries)
	return files > 0
}

// NameOf is e's path or, if the tree is a file and its companions, e's name.
func (t *Tree) NameOf(e *index.Entry) string {
	if e.Path == index.RootPath {
		return t.Name
	} else if !t.Top.IsDir() {
		return t.Name + e.Path
	}
	return e.Path
}

// Find returns the place in Entries of a path.
func (t *Tree) Find(path string) (int, bool) {
	return sort.Find(len(t.Entries), func(i int) int { return index.ComparePaths(path, t.Entries[i].Path) })
}

// Entry returns the one at a path, or nil. It takes a nil Tree too.
func (t *Tree) Entry(path string) *index.Entry {
	if t != nil {
		if at, exists := t.Find(path); exists {
			return &t.Entries[at]
		}
	}
	return nil
}

// Folder returns the entry at a path, or nil if that is no folder.
func (t *Tree) Folder(path string) *index.Entry {
	if at, exists := t.Find(path); exists && t.Entries[at].Kind == index.Folder {
		return &t.Entries[at]
	}
	return nil
}
