package proc

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"spot-agent/internal/fsutil/confine"
)

// OpenForWriting reports whether any process on this machine has the file open,
// or mapped, for writing.
func OpenForWriting(path string) (bool, error) {
	found, err := confine.Resolve(path, confine.Read)
	if err != nil {
		return false, err
	}
	defer found.Close()
	if !found.IsRegular() {
		return false, fmt.Errorf("%s is not a regular file", path)
	}
	fd, err := unix.Open(found.Pinned(), unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if errors.Is(err, unix.EACCES) {
		return hasWritingDescriptor("[0-9]*", found), nil
	} else if err != nil {
		return false, err
	}
	defer unix.Close(fd)
	// The kernel refuses a read lease exactly while there is a writer. Network
	// filesystems refuse it for reasons of their own.
	if _, err = unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_RDLCK); err == nil {
		_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_UNLCK)
		return false, nil
	}
	var fs unix.Statfs_t
	if errors.Is(err, unix.EAGAIN) && unix.Fstatfs(fd, &fs) == nil {
		switch uint32(fs.Type) {
		case unix.NFS_SUPER_MAGIC, unix.CIFS_SUPER_MAGIC, unix.SMB2_SUPER_MAGIC:
		default:
			return true, nil
		}
	}
	return hasWritingDescriptor("[0-9]*", found), nil
}

// hasWritingDescriptor looks through the descriptors of the processes whose PID matches pids.
func hasWritingDescriptor(pids string, file *confine.Path) bool {
	links, _ := filepath.Glob("/proc/" + pids + "/fd/*")
	return slices.ContainsFunc(links, func(link string) bool {
		// Only a file of the same name is stat'ed: another may be on a dead mount.
		if target, _ := os.Readlink(link); filepath.Base(target) != filepath.Base(file.Real) {
			return false
		}
		var descriptor, opened unix.Stat_t
		return unix.Lstat(link, &descriptor) == nil && descriptor.Mode&0o200 != 0 &&
			unix.Stat(link, &opened) == nil && opened.Dev == file.Stat.Dev && opened.Ino == file.Stat.Ino
	})
}

// Writing lists the files in a folder that the process has open for writing.
func (p Process) Writing(folder string) (files []string) {
	links, _ := filepath.Glob(p.path("fd/*"))
	for _, link := range links {
		if target, _ := os.Readlink(link); filepath.IsAbs(target) && confine.IsWithin(target, folder) {
			flags, _ := strconv.ParseInt(fieldIn(p.read("fdinfo/"+filepath.Base(link)), "flags"), 8, 64)
			if flags&unix.O_ACCMODE != unix.O_RDONLY {
				files = append(files, target)
			}
		}
	}
	return files
}
