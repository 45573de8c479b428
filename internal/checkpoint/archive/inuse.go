package archive

import (
	"errors"
	"fmt"
	"os"
	"path"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// ErrInUse means that a process is using something that a restore would have to move.
var ErrInUse = errors.New("in use")

// checkNotInUse looks for a process that has one of t's entries open or mapped, or
// works in it, leaving out those that stay. Only root sees all processes.
func checkNotInUse(t *tree, stays map[string]bool) error {
	moving := map[uint64][]*entry{}
	for _, e := range selectEntries(t.entries, func(e *entry) bool { return !stays[e.Path] }) {
		moving[e.inode] = append(moving[e.inode], e)
	}
	if len(moving) == 0 {
		return nil
	}
	processes, err := procfs.AllProcs()
	if err != nil {
		return err
	}
	for _, p := range processes {
		if e := t.usedBy(p, moving); e != nil {
			program, _ := p.Comm()
			return fmt.Errorf("%q is %w by process %d (%s)", t.nameOf(e), ErrInUse, p.PID, program)
		}
	}
	return nil
}

func (t *tree) usedBy(p procfs.Proc, byInode map[uint64][]*entry) *entry {
	links := []string{"cwd", "root"}
	descriptors, _ := p.FileDescriptors()
	for _, fd := range descriptors {
		links = append(links, fmt.Sprint("fd/", fd))
	}
	for _, link := range links {
		var stat unix.Statx_t
		// DONT_SYNC, or a file on a dead mount would hold the restore up for good.
		if unix.Statx(unix.AT_FDCWD, fmt.Sprintf("/proc/%d/%s", p.PID, link), unix.AT_STATX_DONT_SYNC, unix.STATX_INO, &stat) != nil {
			continue
		}
		for _, e := range byInode[stat.Ino] {
			// The tree itself holds its top open.
			if e.device == unix.Mkdev(stat.Dev_major, stat.Dev_minor) && (e.Path != rootPath || p.PID != os.Getpid()) {
				return e
			}
		}
	}
	mappings, _ := p.ProcMaps()
	for _, m := range mappings {
		for _, e := range byInode[m.Inode] {
			// On btrfs and overlayfs a mapping's device is not the one that stat gives.
			if e.device == m.Dev || path.Base(m.Pathname) == path.Base(t.nameOf(e)) {
				return e
			}
		}
	}
	return nil
}
