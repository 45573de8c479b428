package tree

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"syscall"
	"time"

	"github.com/cespare/xxhash/v2"

	"spot-agent/internal/async"
	"spot-agent/internal/checkpoint/format/index"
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

func isStill(e *index.Entry, info fs.FileInfo) bool {
	stat := info.Sys().(*syscall.Stat_t)
	return e.Stamp == stampOf(e.Path, stat.Ino, stat.Size, stat.Mtim.Nano(), stat.Ctim.Nano())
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
func (t *Tree) AwaitTick() {
	const fileClockTick = 20 * time.Millisecond
	time.Sleep(min(fileClockTick, time.Until(time.Unix(0, t.LastChange).Add(fileClockTick))))
}

// Open opens a file, provided that it is still what the scan saw.
func (t *Tree) Open(e *index.Entry) (*os.File, error) {
	// O_NONBLOCK, or a pipe that has taken its place would block for good.
	f, err := t.root.OpenFile(t.NameOf(e), os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, t.Blame(e, err)
	}
	info, err := f.Stat()
	if err == nil && !isStill(e, info) {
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
	info, err := t.root.Lstat(t.NameOf(e))
	if errors.Is(err, fs.ErrNotExist) || err == nil && !isStill(e, info) {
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
	return async.ForEach(ctx, Workers, len(t.Entries), func(_ context.Context, i int) error {
		if e := &t.Entries[i]; e.Kind != index.Folder {
			return t.Check(e)
		}
		return nil
	})
}
