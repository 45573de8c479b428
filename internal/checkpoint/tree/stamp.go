package tree

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/cespare/xxhash/v2"
	"golang.org/x/sys/unix"

	"spot-agent/internal/checkpoint/format/index"
	"spot-agent/internal/fsutil/filetime"
)

// stampOf sums up a file's path, inode, size and times. No program can set a
// change time, so while the stamp holds the bytes are the same.
func stampOf(path string, inode uint64, size, modified, changed int64) uint64 {
	var fields [40]byte
	for i, v := range [...]uint64{xxhash.Sum64String(path), inode, uint64(size), uint64(modified), uint64(changed)} {
		binary.LittleEndian.PutUint64(fields[8*i:], v)
	}
	return xxhash.Sum64(fields[:])
}

func isStill(e *index.Entry, stat *unix.Statx_t) bool {
	return e.Inode == stat.Ino && (e.Kind != index.File || e.Size == int64(stat.Size)) &&
		e.Changed == timeOf(stat.Ctime).UnixNano() && e.Modified.Equal(timeOf(stat.Mtime))
}

// HidesWrites reports whether e can change under the same stamp. A write through a mapping sets
// the times only if the page has gone to the disk since the last, and some filesystems have none.
func (t *Tree) HidesWrites(e *index.Entry) bool { return slices.Contains(t.inMemory, e.Device) }

// IsInMemory reports whether HidesWrites can be true.
func (t *Tree) IsInMemory() bool { return len(t.inMemory) > 0 }

func (t *Tree) noteFilesystem(fd int, device uint64) {
	var stat unix.Statfs_t
	if unix.Fstatfs(fd, &stat) == nil && slices.Contains([]uint32{unix.TMPFS_MAGIC, unix.RAMFS_MAGIC, unix.HUGETLBFS_MAGIC}, uint32(stat.Type)) {
		t.inMemory = append(t.inMemory, device)
	}
}

// Stamps are those of some files and symlinks, eight bytes each.
type Stamps []byte

// With adds e's stamp.
func (s Stamps) With(e *index.Entry) Stamps { return binary.BigEndian.AppendUint64(s, e.Stamp) }

// Set is for looking them up.
func (s Stamps) Set() map[uint64]bool {
	set := make(map[uint64]bool, len(s)/8)
	for ; len(s) >= 8; s = s[8:] {
		set[binary.BigEndian.Uint64(s)] = true
	}
	return set
}

// Stamps leaves out folders, whose times move with every file that comes and goes.
func (t *Tree) Stamps() Stamps {
	stamps := make(Stamps, 0, 8*len(t.Entries))
	for i := range t.Entries {
		if e := &t.Entries[i]; e.Kind != index.Folder {
			stamps = stamps.With(e)
		}
	}
	return stamps
}

// Attributes sums up the owners, modes, ACLs and times.
func (t *Tree) Attributes() uint64 {
	sum := xxhash.New()
	var fields []byte
	for i := range t.Entries {
		e := &t.Entries[i]
		fields = append(fields[:0], e.ACL...)
		for _, v := range [...]uint64{uint64(e.UID), uint64(e.GID), uint64(e.Mode), uint64(e.Modified.UnixNano())} {
			fields = binary.LittleEndian.AppendUint64(fields, v)
		}
		_, _ = sum.Write(fields) // never fails
	}
	return sum.Sum64()
}

// AwaitTick waits until a write could no longer get the same change time as the
// newest that the scan saw: the kernel's file clock moves only every few
// milliseconds. From then on, every write changes a stamp.
func (t *Tree) AwaitTick() { time.Sleep(TickLeft(t.LastChange)) }

// TickLeft is how long a write could still get this change time.
func TickLeft(changed int64) time.Duration {
	return min(filetime.Lag, time.Until(time.Unix(0, changed).Add(filetime.Lag)))
}

// NewCursor is for OpenWith.
func (t *Tree) NewCursor() *Cursor { return NewCursor(t.root) }

// Open opens a file, provided that it is still what the scan saw.
func (t *Tree) Open(e *index.Entry) (*os.File, error) {
	c := t.NewCursor()
	defer c.Close()
	return t.OpenWith(c, e)
}

// OpenAsItIs opens e's file whatever has been written to it since, provided that it is the same file.
func (t *Tree) OpenAsItIs(c *Cursor, e *index.Entry) (*os.File, error) {
	f, err := c.Open(t.NameOf(e), os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, t.Blame(e, err)
	}
	var stat unix.Statx_t
	if statOpen(f, &stat) != nil || stat.Ino != e.Inode || stat.Mode&unix.S_IFMT != unix.S_IFREG || stat.Uid != e.UID {
		f.Close()
		return nil, t.Changed(e)
	}
	return f, nil
}

// OpenWith is Open for one of many.
func (t *Tree) OpenWith(c *Cursor, e *index.Entry) (*os.File, error) {
	// O_NONBLOCK, or a pipe that has taken its place would block for good.
	f, err := c.Open(t.NameOf(e), os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, t.Blame(e, err)
	}
	var stat unix.Statx_t
	if err = lstatAt(int(f.Fd()), "", &stat); err != nil {
		err = t.Blame(e, err)
	} else if !isStill(e, &stat) {
		err = t.Changed(e)
	}
	if err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

// Check returns an ErrChanged unless a file or symlink is still what the scan saw.
func (t *Tree) Check(e *index.Entry) error {
	c := t.NewCursor()
	defer c.Close()
	return t.check(c, e)
}

func (t *Tree) check(c *Cursor, e *index.Entry) error {
	var stat unix.Statx_t
	err := c.lstat(t.NameOf(e), &stat)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) || err == nil && !isStill(e, &stat) {
		return t.Changed(e)
	}
	return err
}

// Changed returns an ErrChanged that names e.
func (t *Tree) Changed(e *index.Entry) error { return fmt.Errorf("%q %w", t.NameOf(e), ErrChanged) }

// Blame names the file in err, and puts it down to a change if there was one.
func (t *Tree) Blame(e *index.Entry, err error) error {
	if changed := t.Check(e); errors.Is(changed, ErrChanged) {
		return changed
	}
	return fmt.Errorf("%q: %w", t.NameOf(e), err)
}

// CheckAll reports the first file or symlink that is no longer what the scan saw.
func (t *Tree) CheckAll(ctx context.Context) error {
	return ForEach(ctx, t.root, len(t.Entries), func(c *Cursor, i int) error {
		if e := &t.Entries[i]; e.Kind != index.Folder {
			return t.check(c, e)
		}
		return nil
	})
}
