package tree

import (
	"errors"
	"fmt"
	"os"
	"path"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"spot-agent/internal/checkpoint/format/index"
	"spot-agent/internal/proc/openfiles"
)

// ErrInUse means that a process is using something that a restore would have to move.
var ErrInUse = errors.New("in use")

// CheckNotInUse looks for a process that has one of t's entries open or mapped, or
// works in it, leaving out those that stay. Only root sees all processes.
func (t *Tree) CheckNotInUse(stays map[string]bool) error {
	moving := map[uint64][]*index.Entry{}
	for _, e := range index.Select(t.Entries, func(e *index.Entry) bool { return !stays[e.Path] }) {
		moving[e.Inode] = append(moving[e.Inode], e)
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
			return fmt.Errorf("%q is %w by process %d (%s)", t.NameOf(e), ErrInUse, p.PID, program)
		}
	}
	return nil
}

func (t *Tree) usedBy(p procfs.Proc, byInode map[uint64][]*index.Entry) *index.Entry {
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
			if e.Device == unix.Mkdev(stat.Dev_major, stat.Dev_minor) && (e.Path != index.RootPath || p.PID != os.Getpid()) {
				return e
			}
		}
	}
	mappings, _ := p.ProcMaps()
	for _, m := range mappings {
		for _, e := range byInode[m.Inode] {
			id, isSure := openfiles.MappedFile(p.PID, uint64(m.StartAddr), uint64(m.EndAddr))
			if e.Device == m.Dev || isSure && e.Device == id.Device || !isSure && path.Base(m.Pathname) == path.Base(t.NameOf(e)) {
				return e
			}
		}
	}
	return nil
}
