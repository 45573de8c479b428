// Package scratch makes files that have no name, and so leave nothing behind however the agent ends.
package scratch

import (
	"errors"
	"os"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// share is the part of the free memory, or of a disk's free space, that the agent helps itself to.
const share = 4

// ErrNoRoom means that a file would take more than its share.
var ErrNoRoom = errors.New("there is no room for a copy, in memory or in state_dir")

// InMemory returns a file that is kept in memory.
func InMemory() (*os.File, error) {
	fd, err := unix.MemfdCreate("spot-agent", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	return os.NewFile(uintptr(fd), "a copy in memory"), nil
}

// MemoryRoom is how many bytes may be kept in memory without taking it from the job.
func MemoryRoom() int64 {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return 0
	}
	memory, err := proc.Meminfo()
	if err != nil || memory.MemAvailableBytes == nil {
		return 0
	}
	return int64(*memory.MemAvailableBytes) / share
}

// For returns a file for up to size bytes, and how many it may take in fact. That is in memory if they fit
// there, and else wherever there is more room: in memory, or on the disk of folder.
func For(size int64, folder string) (_ *os.File, room int64, err error) {
	var disk unix.Statfs_t
	if room = MemoryRoom(); size > room && unix.Statfs(folder, &disk) == nil && int64(disk.Bavail)*disk.Bsize/share > room {
		if f, err := os.OpenFile(folder, os.O_RDWR|unix.O_TMPFILE, 0o600); err == nil {
			return f, int64(disk.Bavail) * disk.Bsize / share, nil
		}
	}
	f, err := InMemory()
	return f, room, err
}
