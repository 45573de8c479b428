package proc

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"spot-agent/internal/fsutil/confine"
)

// FromPidfile returns the process that a pidfile names, unless that process is
// younger than the file, or whoever could have planted the file could not signal
// it themselves.
func FromPidfile(path string) (Process, error) {
	file, err := confine.Resolve(path, confine.Read)
	if errors.Is(err, os.ErrNotExist) {
		return Process{}, fmt.Errorf("%w: there is no pidfile %s", ErrNotRunning, path)
	} else if err != nil {
		return Process{}, fmt.Errorf("pidfile %s: %w", path, errors.Unwrap(err))
	}
	defer file.Close()
	pid, err := readPID(file)
	if err != nil {
		return Process{}, fmt.Errorf("pidfile %s: %w", path, err)
	}
	process, err := Find(pid)
	if err != nil {
		return Process{}, fmt.Errorf("pidfile %s: %w", path, err)
	}
	var status procfs.ProcStatus
	entry, err := procfs.NewProc(pid)
	if err == nil {
		status, err = entry.NewStatus()
	}
	if err != nil || status.TGID != pid || pid == os.Getpid() || !process.couldHaveWritten(file) {
		return Process{}, fmt.Errorf("%w: pidfile %s is stale, and its pid now belongs to %s", ErrNotRunning, path, process)
	}
	for _, owner := range append(file.Users(), file.Stat.Uid) {
		if owner != 0 && uint64(owner) != status.UIDs[0] && uint64(owner) != status.UIDs[2] {
			return Process{}, fmt.Errorf("pidfile %s belongs to user %d, but names %s of user %d", path, owner, process, status.UIDs[0])
		}
	}
	if isShared(file) && (status.UIDs[0] == 0 || !process.inGroup(file.Stat.Gid)) {
		return Process{}, fmt.Errorf("pidfile %s names %s of user %d, and other users can write to it: run chmod g-w on it", path, process, status.UIDs[0])
	}
	return process, nil
}

// couldHaveWritten is true of a process that is no younger than the file, or that holds it open.
func (p Process) couldHaveWritten(file *confine.Path) bool {
	const ticksPerSecond = 100 // USER_HZ, on every architecture that Compute Engine has
	started := time.Duration(p.Start) * (time.Second / ticksPerSecond)
	return wallClock.startedBy(started, time.Unix(file.Stat.Mtim.Unix())) || hasWritingDescriptor(strconv.Itoa(p.PID), file)
}

// isShared reports whether a group or an ACL lets users write to a file that root acts on.
func isShared(file *confine.Path) bool {
	if file.Stat.Mode&0o020 == 0 || os.Geteuid() != 0 {
		return false
	}
	acl, _ := unix.Getxattr(file.Pinned(), "system.posix_acl_access", nil)
	return file.Stat.Gid != 0 || acl > 0
}

func (p Process) inGroup(gid uint32) bool {
	status := p.read("status")
	return slices.Contains(strings.Fields(fieldIn(status, "Gid")+" "+fieldIn(status, "Groups")), strconv.FormatUint(uint64(gid), 10))
}

func readPID(path *confine.Path) (int, error) {
	if !path.IsRegular() {
		return 0, errors.New("not a regular file")
	}
	if path.Stat.Mode&0o002 != 0 && os.Geteuid() == 0 {
		return 0, errors.New("anyone can write to it: run chmod o-w on it")
	}
	head, err := path.Head(64)
	if err != nil {
		return 0, errors.Unwrap(err)
	}
	// PostgreSQL, for one, puts more on the lines that follow.
	line, _, _ := strings.Cut(strings.TrimSpace(string(head)), "\n")
	if line == "" {
		return 0, fmt.Errorf("%w: the file is empty", ErrNotRunning)
	}
	pid, err := strconv.Atoi(strings.TrimSpace(line))
	if err != nil || pid <= 1 {
		return 0, errors.New("its first line is not a pid above 1")
	}
	return pid, nil
}
