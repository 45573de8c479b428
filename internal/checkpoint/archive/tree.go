package archive

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/cespare/xxhash/v2"

	"spot-agent/internal/fsutil/confine"
)

// keptModeBits leaves out setuid and setgid.
const keptModeBits = 0o777 | syscall.S_ISVTX

// ErrChanged means that a file was written or removed while it was in use.
var ErrChanged = errors.New("changed during the upload")

// stamp sums up a file's path, inode, size and times. No program can set a
// change time, so while the stamp holds the bytes are the same.
type stamp uint64

func stampOf(path string, info fs.FileInfo) stamp {
	stat := info.Sys().(*syscall.Stat_t)
	var fields [40]byte
	for i, v := range [...]uint64{xxhash.Sum64String(path), stat.Ino, uint64(stat.Size), uint64(stat.Mtim.Nano()), uint64(stat.Ctim.Nano())} {
		binary.LittleEndian.PutUint64(fields[8*i:], v)
	}
	return stamp(xxhash.Sum64(fields[:]))
}

// tree is a local file or folder as it was at one moment.
type tree struct {
	top *confine.Path
	// root is the folder itself or, for a single file, its parent. Nothing
	// opened through it can lie outside it.
	root    *os.Root
	name    string // the file or folder's own name
	entries []entry
	taken   time.Time

	lastChange time.Time
	skipped    []string // sockets, pipes and devices
	halfSwap   bool     // a restore was cut while it moved files into place
}

func resolveParent(path string) (*confine.Path, error) {
	return confine.Resolve(filepath.Dir(path)+"/", confine.Enter)
}

// scan lists path without following any symlink in it. The caller closes the tree.
func scan(ctx context.Context, path string) (*tree, error) {
	parent, err := resolveParent(path)
	if err != nil {
		return nil, err
	}
	defer parent.Close()
	return scanIn(ctx, parent, filepath.Base(path))
}

// resolveTop returns the file or folder that is to be archived.
func resolveTop(parent *confine.Path, name string) (*confine.Path, fs.FileInfo, error) {
	path := filepath.Join(parent.Real, name)
	info, err := os.Lstat(parent.Pinned() + "/" + name)
	switch {
	case err != nil:
		return nil, nil, &fs.PathError{Op: "lstat", Path: path, Err: errors.Unwrap(err)}
	case info.Mode()&fs.ModeSymlink != 0:
		return nil, nil, fmt.Errorf("%s is a symlink, and symlinks are never followed: set path to its target", path)
	case !info.IsDir() && !info.Mode().IsRegular():
		return nil, nil, fmt.Errorf("%s is neither a file nor a folder", path)
	}
	top, err := reach(parent, name, info)
	return top, info, err
}

// reach applies the rule for paths to reading the very file or folder that info describes.
func reach(from *confine.Path, name string, info fs.FileInfo) (*confine.Path, error) {
	need := confine.Read
	if info.IsDir() {
		need |= confine.Enter
	}
	found, err := from.Below(name, need)
	if stat := info.Sys().(*syscall.Stat_t); err == nil && (found.Stat.Ino != stat.Ino || found.Stat.Dev != stat.Dev) {
		_ = found.Close()
		return nil, fmt.Errorf("%q %w", name, ErrChanged)
	}
	return found, err
}

func scanIn(ctx context.Context, parent *confine.Path, name string) (*tree, error) {
	t := &tree{name: name, taken: time.Now()}
	top, info, err := resolveTop(parent, name)
	if err != nil {
		return nil, err
	}
	rootDir := parent
	if t.top = top; info.IsDir() {
		rootDir = top
	}
	if t.root, err = os.OpenRoot(rootDir.Pinned()); err != nil {
		_ = top.Close()
		return nil, &fs.PathError{Op: "open", Path: rootDir.Real, Err: errors.Unwrap(err)}
	}
	t.add(rootPath, kindFile, info)
	if info.IsDir() {
		t.entries[0].Kind, t.entries[0].Size = kindFolder, 0
		err = t.walk(ctx, t.root, rootPath, info)
	}
	if errors.Is(err, fs.ErrNotExist) {
		err = fmt.Errorf("%s %w: %s", top.Real, ErrChanged, err.Error())
	}
	if err != nil {
		t.close()
		return nil, err
	}
	return t, nil
}

func (t *tree) close() {
	_ = t.root.Close()
	_ = t.top.Close()
}

func (t *tree) walk(ctx context.Context, dir *os.Root, dirPath string, dirInfo fs.FileInfo) error {
	names, err := namesIn(dir, dirPath, dirInfo)
	if err != nil {
		return err
	}
	for _, name := range names {
		if err := ctx.Err(); err != nil {
			return err
		}
		if below := path.Join(dirPath, name); isForeign(below) {
			t.halfSwap = t.halfSwap || below == swapMarker
		} else if err := t.visit(ctx, dir, name, below); err != nil {
			return err
		}
	}
	return nil
}

// isForeign reports whether a path below the folder is no part of the work. A restore's
// folders can lie at any depth, since a path may hold the path of another handler or config.
func isForeign(below string) bool {
	name := path.Base(below)
	return below == "lost+found" || strings.HasPrefix(name, stagingName) || strings.HasPrefix(name, asideName)
}

// namesIn lists dir in order, provided that it is the folder that was expected
// and not a symlink that has taken its place.
func namesIn(dir *os.Root, dirPath string, expected fs.FileInfo) ([]string, error) {
	f, err := dir.Open(".")
	if err != nil {
		return nil, err
	}
	defer f.Close()
	if info, err := f.Stat(); err != nil {
		return nil, err
	} else if !os.SameFile(info, expected) {
		return nil, fmt.Errorf("%q %w", dirPath, ErrChanged)
	}
	names, err := f.Readdirnames(-1)
	slices.Sort(names)
	return names, err
}

func (t *tree) visit(ctx context.Context, dir *os.Root, name, path string) error {
	info, err := dir.Lstat(name)
	if err == nil {
		err = t.checkReach(path, info)
	}
	switch {
	case err != nil:
		return err
	case len(t.entries) == maxEntries:
		return fmt.Errorf("more than %d files and folders", maxEntries)
	case len(path) > maxPath:
		return fmt.Errorf("%.200q: the path is longer than %d bytes", path, maxPath)
	case info.Size() > maxFileSize:
		return fmt.Errorf("%q is larger than the 5 TiB that an object can hold", path)
	case info.Mode().IsRegular():
		t.add(path, kindFile, info)
	case info.Mode()&fs.ModeSymlink != 0:
		t.add(path, kindSymlink, info).Target, err = dir.Readlink(name)
	case info.IsDir():
		t.add(path, kindFolder, info)
		sub, err := dir.OpenRoot(name)
		if err != nil {
			return err
		}
		defer sub.Close()
		return t.walk(ctx, sub, path, info)
	default:
		t.skipped = append(t.skipped, path)
	}
	return err
}

// checkReach spares the rule's calls where it cannot refuse: no user has steered the
// top, no symlink below it is followed, and this is no hard link.
func (t *tree) checkReach(path string, info fs.FileInfo) error {
	isRead := info.IsDir() || info.Mode().IsRegular()
	isHardLink := !info.IsDir() && info.Sys().(*syscall.Stat_t).Nlink > 1
	if !isRead || !isHardLink && t.top.Users() == nil {
		return nil
	}
	found, err := reach(t.top, path, info)
	if err != nil {
		return err
	}
	return found.Close()
}

func (t *tree) add(path string, k kind, info fs.FileInfo) *entry {
	stat := info.Sys().(*syscall.Stat_t)
	e := entry{
		Path: path, Kind: k, Mode: stat.Mode & keptModeBits, UID: stat.Uid, GID: stat.Gid,
		Modified: info.ModTime().UTC(), stamp: stampOf(path, info), device: stat.Dev, inode: stat.Ino,
	}
	if k == kindFile {
		e.Size = info.Size()
	}
	if changed := time.Unix(stat.Ctim.Unix()); changed.After(t.lastChange) {
		t.lastChange = changed
	}
	t.entries = append(t.entries, e)
	return &t.entries[len(t.entries)-1]
}

// awaitTick waits until a write could no longer get the same change time as the
// newest that the scan saw: the kernel's file clock moves only every few
// milliseconds. From then on, every write changes a stamp.
func (t *tree) awaitTick() {
	const fileClockTick = 20 * time.Millisecond
	time.Sleep(min(fileClockTick, time.Until(t.lastChange.Add(fileClockTick))))
}

// nameOf returns e's name in t.root.
func (t *tree) nameOf(e *entry) string {
	if e.Path == rootPath {
		return t.name
	}
	return e.Path
}

// open opens a file, provided that it is still what the scan saw.
func (t *tree) open(e *entry) (*os.File, error) {
	// O_NONBLOCK, or a pipe that has taken its place would block for good.
	f, err := t.root.OpenFile(t.nameOf(e), os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, t.blame(e, err)
	}
	info, err := f.Stat()
	if err == nil && stampOf(e.Path, info) != e.stamp {
		err = t.changed(e)
	}
	if err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

func (t *tree) check(e *entry) error {
	info, err := t.root.Lstat(t.nameOf(e))
	if errors.Is(err, fs.ErrNotExist) || err == nil && stampOf(e.Path, info) != e.stamp {
		return t.changed(e)
	}
	return err
}

func (t *tree) changed(e *entry) error { return fmt.Errorf("%q %w", t.nameOf(e), ErrChanged) }

// blame names the file in err, and puts it down to a change if there was one.
func (t *tree) blame(e *entry, err error) error {
	if changed := t.check(e); errors.Is(changed, ErrChanged) {
		return changed
	}
	return fmt.Errorf("%q: %w", t.nameOf(e), err)
}

// checkAll reports the first file or symlink that is no longer what the scan saw.
func (t *tree) checkAll(ctx context.Context) error {
	return forEach(ctx, diskWorkers, len(t.entries), func(_ context.Context, i int) error {
		if e := &t.entries[i]; e.Kind != kindFolder {
			return t.check(e)
		}
		return nil
	})
}
