package tree

import (
	"math/rand/v2"
	"os"

	"golang.org/x/sys/unix"

	"spot-agent/internal/checkpoint/format"
	"spot-agent/internal/checkpoint/format/index"
)

// Version is a file's content at one time, and where its bytes are to be had.
type Version struct {
	*index.Entry
	Tree *Tree
	// Held, if set, is read in place of the file at Path, so the job may rename or delete that.
	Held *os.File
	// IsCopy says that Held is the agent's own, and cannot change.
	IsCopy bool
	// IsDraft says that the file is being written. It is sent only so that less is left for later.
	IsDraft bool
	// Parts, in order, are runs of the file that were sent before. With MayDiffer, each is read to see
	// whether it still holds. Sending a draft puts all of its parts here.
	Parts     []Part
	MayDiffer bool
}

// Part is a run of a file that was sent as one block.
type Part struct {
	Range
	Hash format.Hash
	// Check is the run's XXH64, which is several times as quick to work out.
	Check uint64
}

// Open returns the version's bytes, and what ends their use. The error is an ErrChanged if they are gone.
// It takes a Cursor of any tree, or a zero one.
func (v *Version) Open(c *Cursor) (f *os.File, done func(), err error) {
	if v.Held != nil {
		return v.Held, func() {}, v.Check(v.Held)
	}
	if c.root != v.Tree.root {
		c.Close()
		c.root = v.Tree.root
	}
	if f, err = v.Tree.OpenWith(c, v.Entry); err != nil {
		return nil, nil, err
	}
	return f, func() { f.Close() }, nil
}

// Check returns an ErrChanged unless what was read from f so far is of this version.
func (v *Version) Check(f *os.File) error {
	if v.IsCopy || v.IsDraft {
		return nil
	}
	// A rename or a deletion moves the change time too, so that says nothing here.
	var stat unix.Statx_t
	if statOpen(f, &stat) != nil || int64(stat.Size) != v.Size || !timeOf(stat.Mtime).Equal(v.Modified) {
		return v.Tree.Changed(v.Entry)
	}
	return nil
}

// IsGone reports whether the version's bytes are no longer to be had.
func (v *Version) IsGone() bool {
	var cursor Cursor
	defer cursor.Close()
	_, done, err := v.Open(&cursor)
	if err == nil {
		done()
	}
	return err != nil
}

// ReadAt fills p with some of the version's bytes, and reports whether it could.
func (v *Version) ReadAt(p []byte, offset int64) bool {
	var cursor Cursor
	defer cursor.Close()
	f, done, err := v.Open(&cursor)
	if err != nil {
		return false
	}
	defer done()
	_, err = f.ReadAt(p, offset)
	return err == nil
}

// HasBlock reports whether the version has a stored block at this offset.
func (v *Version) HasBlock(table *index.Table, ref index.Ref, offset int64) bool {
	if ref < 0 {
		return false
	}
	data, hasher := make([]byte, table.SizeOf(ref)), table.NewHasher()
	if !v.ReadAt(data, offset) {
		return false
	}
	hasher.Write(data)
	return hasher.Finish() == table.Blocks[ref].Hash
}

// statOpen is safe against f being closed meanwhile.
func statOpen(f *os.File, stat *unix.Statx_t) error {
	raw, err := f.SyscallConn()
	if err != nil {
		return err
	}
	if closed := raw.Control(func(fd uintptr) { err = lstatAt(int(fd), "", stat) }); closed != nil {
		return closed
	}
	return err
}

// Restat gives e the size and times that its open file has now.
func Restat(f *os.File, e *index.Entry) error {
	var stat unix.Statx_t
	if err := statOpen(f, &stat); err != nil {
		return err
	}
	now := describe(e.Path, &stat)
	e.Size, e.Modified, e.Changed, e.Stamp = int64(stat.Size), now.Modified, now.Changed, now.Stamp
	return nil
}

// Distrust is for a file whose times do not vouch for its bytes. It gets a stamp that nothing will ever match.
func Distrust(e *index.Entry) { e.Stamp = rand.Uint64() | 1 }

// Trusted undoes Distrust, in a copy.
func Trusted(e *index.Entry) *index.Entry {
	trusted := *e
	trusted.Stamp = stampOf(e.Path, e.Inode, e.Size, e.Modified.UnixNano(), e.Changed)
	return &trusted
}

// IsTrusted is false after Distrust, and for an entry that is not of a local file.
func IsTrusted(e *index.Entry) bool {
	return e.Stamp == stampOf(e.Path, e.Inode, e.Size, e.Modified.UnixNano(), e.Changed)
}

// VersionKey is the same for all names of one version, so it survives the renaming of a folder above.
func VersionKey(e *index.Entry) uint64 {
	if !IsTrusted(e) {
		return e.Stamp
	}
	return stampOf("", e.Inode, e.Size, e.Modified.UnixNano(), e.Changed) + e.Device
}
