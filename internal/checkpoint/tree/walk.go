package tree

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"spot-agent/internal/checkpoint/format/index"
	"spot-agent/internal/fsutil/acl"
	"spot-agent/internal/fsutil/confine"
)

// pageSize is the least that a file must lack to count as sparse. Less may be data kept in the inode.
const pageSize = 4 << 10

type inode struct{ device, number uint64 }

// walker fills a Tree.
type walker struct {
	*Tree
	exclude   Excluder
	skipsACLs bool
	isSteered bool
	// counted has the files with several names that DataSize holds already.
	counted map[inode]bool
	// batches become Entries. One slice that grows would leave five times its size as garbage.
	batches [][]index.Entry
	count   int
	// spare is the room for further entries. isAppending says that it follows the last batch.
	spare       []index.Entry
	isAppending bool
	// changed, if set, gets the path of each entry that is added.
	changed *[]string
}

// folder is open for the calls that end in "at".
type folder struct {
	*os.File
	fd     int
	pinned string // a name for it, for the calls that do not
	path   string
	device uint64
}

func lstatAt(dir int, name string, stat *unix.Statx_t) error {
	for {
		// The Go runtime's own signals interrupt a network filesystem.
		if err := unix.Statx(dir, name, unix.AT_SYMLINK_NOFOLLOW|unix.AT_EMPTY_PATH, unix.STATX_BASIC_STATS, stat); err != unix.EINTR { //nolint:errorlint // a bare errno
			return err
		}
	}
}

func pinnedName(fd int) string { return fmt.Sprint("/proc/self/fd/", fd) }

func deviceOf(stat *unix.Statx_t) uint64 { return unix.Mkdev(stat.Dev_major, stat.Dev_minor) }

func timeOf(at unix.StatxTimestamp) time.Time { return time.Unix(at.Sec, int64(at.Nsec)).UTC() }

func (w *walker) walk(ctx context.Context, parent *confine.Path, t *Tree) error {
	w.Tree, w.isSteered, t.exclude = t, t.Top.Users() != nil, w.exclude
	var stat unix.Statx_t
	if err := lstatAt(t.Top.Fd(), "", &stat); err != nil {
		return &fs.PathError{Op: "lstat", Path: t.Top.Real, Err: err}
	}
	t.noteFilesystem(t.Top.Fd(), deviceOf(&stat))
	in := &folder{fd: parent.Fd(), pinned: parent.Pinned(), device: deviceOf(&stat)}
	err := w.add(ctx, in, t.Name, index.RootPath, &stat)
	for i := 0; i < len(index.Companions) && err == nil && !t.Top.IsDir(); i++ {
		err = w.addCompanion(ctx, parent, in, index.Companions[i])
	}
	t.Entries = slices.Concat(w.batches...)
	t.tidy()
	return err
}

func (w *walker) addCompanion(ctx context.Context, parent *confine.Path, in *folder, ending string) error {
	var stat unix.Statx_t
	if lstatAt(in.fd, w.Name+ending, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG {
		return nil
	}
	found, err := reach(parent, w.Name+ending, &stat)
	if err == nil {
		_ = found.Close()
		err = w.add(ctx, in, w.Name+ending, path.Clean(ending), &stat)
	}
	return unlessGone(err)
}

func unlessGone(err error) error {
	if isGone(err) {
		return nil
	}
	return err
}

func describe(path string, stat *unix.Statx_t) index.Entry {
	modified, changed := timeOf(stat.Mtime), timeOf(stat.Ctime).UnixNano()
	return index.Entry{
		Path: path, UID: stat.Uid, GID: stat.Gid, Modified: modified, Device: deviceOf(stat), Inode: stat.Ino, Changed: changed,
		Stamp: stampOf(path, stat.Ino, int64(stat.Size), modified.UnixNano(), changed),
	}
}

// add notes a file or symlink, or a folder and what is in it.
func (w *walker) add(ctx context.Context, in *folder, name, path string, stat *unix.Statx_t) (err error) {
	e := describe(path, stat)
	switch stat.Mode & unix.S_IFMT {
	case unix.S_IFREG:
		w.describeFile(&e, stat)
		e.ACL, err = w.readACL(in, name, false)
	case unix.S_IFDIR:
		e.Kind = index.Folder
		e.ACL, err = w.readACL(in, name, true)
	case unix.S_IFLNK:
		e.Kind = index.Symlink
		if e.Target, err = os.Readlink(in.pinned + "/" + name); errors.Is(err, unix.EINVAL) {
			err = ErrChanged
		}
	default:
		w.Skipped = append(w.Skipped, path)
		return nil
	}
	e.Mode = uint32(stat.Mode) & e.Kind.ModeBits()
	switch {
	case err != nil:
		return fmt.Errorf("%q: %w", path, err)
	case w.count >= index.MaxEntries:
		return fmt.Errorf("more than %d files and folders", index.MaxEntries)
	case len(path) > index.MaxPath:
		return fmt.Errorf("%.200q: the path is longer than %d bytes", path, index.MaxPath)
	case e.Size > index.MaxFileSize:
		return fmt.Errorf("%q is larger than %d TiB", path, index.MaxFileSize>>40)
	}
	if w.changed != nil {
		*w.changed = append(*w.changed, path)
	}
	if w.append(e); e.Kind == index.Folder {
		return w.enter(ctx, in, name, &e)
	}
	return nil
}

func (w *walker) append(e index.Entry) {
	const batchSize = 512
	if len(w.spare) == 0 {
		w.spare, w.isAppending = make([]index.Entry, min(batchSize, 8<<min(len(w.batches), 6))), false
	}
	if !w.isAppending {
		w.batches = append(w.batches, w.spare[:0])
	}
	last := &w.batches[len(w.batches)-1]
	*last, w.spare, w.isAppending = append(*last, e), w.spare[1:], true
	w.count, w.LastChange = w.count+1, max(w.LastChange, e.Changed)
}

func (w *walker) describeFile(e *index.Entry, stat *unix.Statx_t) {
	allocated := int64(stat.Blocks) * 512
	e.Kind, e.Size, e.Sparse = index.File, int64(stat.Size), int64(stat.Size)-allocated >= pageSize
	if file := (inode{e.Device, e.Inode}); stat.Nlink > 1 {
		if w.counted[file] {
			return
		} else if w.counted == nil {
			w.counted = map[inode]bool{}
		}
		w.counted[file], w.hasLinks = true, true
	}
	if !e.Sparse {
		w.DataSize += e.Size
	} else if w.changed == nil { // a refresh cannot tell what it counted before
		w.DataSize += allocated
	}
}

func (w *walker) readACL(in *folder, name string, isFolder bool) (string, error) {
	if w.skipsACLs {
		return "", nil
	}
	list, err := acl.Read(in.pinned+"/"+name, isFolder)
	return list.String(), err
}

// enter lists a folder in order, provided that it is the one that was expected.
func (w *walker) enter(ctx context.Context, in *folder, name string, e *index.Entry) error {
	dir, err := w.openFolder(in, name, e)
	if err != nil {
		return err
	}
	defer dir.Close()
	if dir.device != in.device {
		w.noteFilesystem(dir.fd, dir.device)
	}
	names, err := dir.list()
	var stat unix.Statx_t
	for i := 0; i < len(names) && err == nil; i++ {
		if err = ctx.Err(); err == nil {
			err = w.visit(ctx, dir, names[i], &stat)
		}
	}
	return err
}

// visit passes over what goes while it looks. The next look finds out what became of it.
func (w *walker) visit(ctx context.Context, in *folder, name string, stat *unix.Statx_t) error {
	path := name
	if in.path != index.RootPath {
		path = in.path + "/" + name
	}
	if IsForeign(path) {
		w.HalfSwap = w.HalfSwap || path == SwapMarker
		return nil
	}
	// What is excluded may come and go, or be a dead mount, so its name decides if it can.
	isOutAsFile, isOutAsFolder := w.exclude != nil && w.exclude(path, false), w.exclude != nil && w.exclude(path, true)
	var err error
	if !isOutAsFile || !isOutAsFolder {
		err = lstatAt(in.fd, name, stat)
	}
	isFolder := stat.Mode&unix.S_IFMT == unix.S_IFDIR
	switch {
	case isOutAsFile && (err != nil || !isFolder), isOutAsFolder && (err != nil || isFolder):
		if n := len(w.HoldExcluded); n == 0 || w.HoldExcluded[n-1] != in.path {
			w.HoldExcluded = append(w.HoldExcluded, in.path)
		}
		return nil
	case err != nil:
		return unlessGone(&fs.PathError{Op: "lstat", Path: path, Err: err})
	case stat.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0 || isFolder && deviceOf(stat) != in.device:
		w.Mounts = append(w.Mounts, path)
	}
	if err = w.checkReach(path, stat); err == nil {
		err = w.add(ctx, in, name, path, stat)
	}
	return unlessGone(err)
}

// checkReach spares the rule's calls where it cannot refuse: no user has steered the
// top, no symlink below it is followed, and this is no hard link.
func (w *walker) checkReach(path string, stat *unix.Statx_t) error {
	kind := stat.Mode & unix.S_IFMT
	if kind != unix.S_IFDIR && kind != unix.S_IFREG || !w.isSteered && (kind == unix.S_IFDIR || stat.Nlink < 2) {
		return nil
	}
	found, err := reach(w.Top, path, stat)
	if err != nil {
		return err
	}
	return found.Close()
}
