package tree

import (
	"context"
	"io/fs"
	"os"
	"path"

	"golang.org/x/sys/unix"

	"spot-agent/internal/async"
)

// Cursor reaches files below a root, for one goroutine. An os.Root opens every folder on the way
// each time, which costs more than a small file does. A Cursor keeps the last folder open.
type Cursor struct {
	root   *os.Root
	folder *os.File
	// folderName is that of folder, below root.
	folderName string
}

// NewCursor opens nothing yet.
func NewCursor(root *os.Root) *Cursor { return &Cursor{root: root} }

// at calls do with a name's folder and last part.
func (c *Cursor) at(op, name string, do func(folder int, base string) error) (err error) {
	dir, base := path.Split(name)
	if c.folder == nil || dir != c.folderName {
		c.Close()
		if c.folder, err = c.root.OpenFile(path.Clean(dir), unix.O_PATH|unix.O_DIRECTORY, 0); err != nil {
			return err
		}
		c.folderName = dir
	}
	for {
		if err = do(int(c.folder.Fd()), base); err == nil {
			return nil
		} else if err != unix.EINTR { //nolint:errorlint // a bare errno
			return &fs.PathError{Op: op, Path: name, Err: err}
		}
	}
}

// Open follows no symlink at the end of name.
func (c *Cursor) Open(name string, flags int, mode uint32) (f *os.File, err error) {
	err = c.at("open", name, func(folder int, base string) error {
		fd, err := unix.Openat(folder, base, flags|unix.O_NOFOLLOW|unix.O_CLOEXEC, mode)
		if err == nil {
			f = os.NewFile(uintptr(fd), name)
		}
		return err
	})
	return f, err
}

func (c *Cursor) lstat(name string, stat *unix.Statx_t) error {
	return c.at("lstat", name, func(folder int, base string) error { return lstatAt(folder, base, stat) })
}

// Close leaves the files that it opened open.
func (c *Cursor) Close() {
	if c.folder != nil {
		_ = c.folder.Close()
	}
	c.folder = nil
}

// ForEach calls do for the numbers below n, from several goroutines. Neighbours share a Cursor.
func ForEach(ctx context.Context, root *os.Root, n int, do func(c *Cursor, i int) error) error {
	size := min(max(n/(4*Workers), 1), 256)
	return async.ForEach(ctx, Workers, (n+size-1)/size, func(_ context.Context, batch int) (err error) {
		c := NewCursor(root)
		defer c.Close()
		for i := batch * size; i < min((batch+1)*size, n) && err == nil; i++ {
			err = do(c, i)
		}
		return err
	})
}
