package folder

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"spot-agent/internal/fsutil/confine"
)

// entry is a name in an open folder. It need not exist.
type entry struct {
	in   *confine.Path
	name string
}

func (e entry) String() string { return filepath.Join(e.in.Real, e.name) }

// disk has the calls on whose order the store's promises rest. Tests stall and repeat them.
type disk interface {
	link(from, to entry) error
	rename(from, to entry, flags uint) error
	unlink(e entry, flags int) error
	sync(file *os.File) error
}

type kernel struct{}

func (kernel) link(from, to entry) error {
	return to.do("link", func() error { return unix.Linkat(from.in.Fd(), from.name, to.in.Fd(), to.name, 0) })
}

func (kernel) rename(from, to entry, flags uint) error {
	return to.do("rename", func() error {
		if flags == 0 {
			return unix.Renameat(from.in.Fd(), from.name, to.in.Fd(), to.name)
		}
		return unix.Renameat2(from.in.Fd(), from.name, to.in.Fd(), to.name, flags)
	})
}

func (kernel) unlink(e entry, flags int) error {
	return e.do("remove", func() error { return unix.Unlinkat(e.in.Fd(), e.name, flags) })
}

func (kernel) sync(file *os.File) error { return file.Sync() }

// do makes a system call about e. On a network filesystem the runtime's signals interrupt it.
func (e entry) do(op string, syscall func() error) error {
	err := syscall()
	for errors.Is(err, unix.EINTR) {
		err = syscall()
	}
	if err != nil {
		return &fs.PathError{Op: op, Path: e.String(), Err: err}
	}
	return nil
}

func (e entry) stat() (stat unix.Stat_t, err error) {
	err = e.do("stat", func() error { return unix.Fstatat(e.in.Fd(), e.name, &stat, unix.AT_SYMLINK_NOFOLLOW) })
	return stat, err
}

// refresh makes an NFS client forget what it has cached of the name. Opening the
// folder fetches its attributes, which ends a cached absence. A cached presence
// ends when the name is the target of a link, whatever the folder's times say.
// This link always fails, since its source is a folder.
func (e entry) refresh() {
	if folder, err := e.in.Open(os.O_RDONLY); err == nil {
		_ = folder.Close()
	}
	_ = kernel{}.link(entry{e.in, "."}, e)
}

// isGone reports whether a file or folder is absent, or was removed while it was open.
func isGone(err error) bool { return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ESTALE) }

// isOccupied reports whether a name is taken, or a folder not empty.
func isOccupied(err error) bool { return errors.Is(err, fs.ErrExist) }

func (c *call) syncFolder(folder *confine.Path) error {
	file, err := folder.Open(os.O_RDONLY)
	if err != nil {
		return err
	}
	defer file.Close()
	// EINVAL is how a filesystem says that it has nothing to sync.
	if err := c.disk.sync(file); !errors.Is(err, unix.EINVAL) {
		return err
	}
	return nil
}

// namesIn returns at most limit names of a folder.
func namesIn(folder *confine.Path, limit int) []string {
	file, err := folder.Open(os.O_RDONLY)
	if err != nil {
		return nil
	}
	defer file.Close()
	names, _ := file.Readdirnames(limit)
	return names
}
