// Package scratch makes files that have no name, and so leave nothing behind however the agent ends.
package scratch

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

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

// MemoryRoom is how many bytes may be kept in memory without taking it from the job, or passing the agent's own limit.
func MemoryRoom() int64 {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return 0
	}
	memory, err := proc.Meminfo()
	if err != nil || memory.MemAvailableBytes == nil {
		return 0
	}
	room := int64(*memory.MemAvailableBytes)
	self, _ := proc.Self()
	groups, _ := self.Cgroups()
	for _, group := range groups {
		for folder := group.Path; group.HierarchyID == 0; folder = filepath.Dir(folder) {
			text, _ := os.ReadFile(filepath.Join("/sys/fs/cgroup", folder, "memory.max"))
			if limit, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64); err == nil {
				room = min(room, limit)
			}
			if folder == filepath.Dir(folder) {
				break
			}
		}
	}
	return room / share
}

// Room counts down the bytes that some files may take. It is safe for concurrent use.
type Room struct{ left atomic.Int64 }

// Take returns ErrNoRoom if there are too few.
func (r *Room) Take(size int64) error {
	if r.left.Add(-size) < 0 {
		r.left.Add(size)
		return ErrNoRoom
	}
	return nil
}

// Budget is the room for some files together. It is safe for concurrent use.
type Budget struct {
	// Folder is on the disk for those that do not fit in memory.
	Folder string

	measuring    sync.Once
	memory, disk Room
}

// NewFile returns a file for about size bytes, and the Room that they are to be taken from.
func (b *Budget) NewFile(size int64) (*os.File, *Room, error) {
	b.measuring.Do(func() {
		var disk unix.Statfs_t
		if b.memory.left.Store(MemoryRoom()); unix.Statfs(b.Folder, &disk) == nil {
			b.disk.left.Store(int64(disk.Bavail) * disk.Bsize / share)
		}
	})
	if inMemory := b.memory.left.Load(); size > inMemory/2 && b.disk.left.Load() > inMemory {
		if f, err := os.OpenFile(b.Folder, os.O_RDWR|unix.O_TMPFILE, 0o600); err == nil {
			return f, &b.disk, nil
		}
	}
	f, err := InMemory()
	return f, &b.memory, err
}
