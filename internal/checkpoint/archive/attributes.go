package archive

import (
	"errors"
	"fmt"
	"os"
	"path"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"spot-agent/internal/checkpoint/format/index"
	"spot-agent/internal/fsutil/acl"
)

// isRoot says whether files can be given away. Anyone else owns what they restore.
var isRoot = sync.OnceValue(func() bool { return os.Geteuid() == 0 })

func (s *stage) makeSymlink(e *index.Entry) error {
	name := s.nameOf(e)
	if err := s.root.Symlink(e.Target, name); err != nil {
		return err
	}
	if isRoot() {
		if err := s.root.Lchown(name, int(e.UID), int(e.GID)); err != nil {
			return err
		}
	}
	dir, err := s.root.Open(path.Dir(name))
	if err != nil {
		return err
	}
	defer dir.Close()
	times := timesOf(e)
	return os.NewSyscallError("utimensat", unix.UtimesNanoAt(int(dir.Fd()), path.Base(name), times[:], unix.AT_SYMLINK_NOFOLLOW))
}

// writable returns a folder with a mode under which this process can rename it and its entries.
func writable(folder *index.Entry) *index.Entry {
	if isRoot() {
		return folder
	}
	opened := *folder
	opened.Mode |= 0o700
	return &opened
}

func setAttributesOf(root *os.Root, name string, e *index.Entry) error {
	f, err := root.OpenFile(name, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	return errors.Join(setAttributes(f, e), f.Close())
}

func setAttributes(f *os.File, e *index.Entry) error {
	// A look costs a fifth of a change.
	var now unix.Stat_t
	if err := unix.Fstat(int(f.Fd()), &now); err != nil {
		return os.NewSyscallError("fstat", err)
	}
	if isRoot() && (now.Uid != e.UID || now.Gid != e.GID) {
		if err := f.Chown(int(e.UID), int(e.GID)); err != nil {
			return err
		}
	} else if now.Gid != e.GID {
		_ = f.Chown(-1, int(e.GID)) // it works for a group of this user's
	}
	if e.ACL != "" {
		list, _ := acl.Parse(e.ACL) // the index's reader has checked it
		if err := list.Set(int(f.Fd()), e.Kind == index.Folder); err != nil {
			return fmt.Errorf("%q: %w", e.Path, err)
		}
	}
	if mode := e.Mode & e.Kind.ModeBits(); e.ACL != "" || now.Mode&^unix.S_IFMT != mode {
		if err := unix.Fchmod(int(f.Fd()), mode); err != nil {
			return os.NewSyscallError("fchmod", err)
		}
	}
	// futimens, which x/sys offers only to the microsecond.
	times := timesOf(e)
	if _, _, errno := unix.Syscall6(unix.SYS_UTIMENSAT, f.Fd(), 0, uintptr(unsafe.Pointer(&times)), 0, 0, 0); errno != 0 {
		return os.NewSyscallError("futimens", errno)
	}
	return nil
}

func timesOf(e *index.Entry) [2]unix.Timespec {
	modified, _ := unix.TimeToTimespec(e.Modified) // out of range only on 32-bit systems
	return [2]unix.Timespec{{Nsec: unix.UTIME_OMIT}, modified}
}
