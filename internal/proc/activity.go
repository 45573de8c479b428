package proc

import (
	"cmp"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// tick is the unit of the times in /proc, on every architecture that Go supports.
const tick = 10 * time.Millisecond

func ticksSinceBoot() uint64 {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now)
	return uint64(now.Nano() / int64(tick))
}

func byAge(a, b Process) int { return cmp.Or(cmp.Compare(a.Start, b.Start), cmp.Compare(a.PID, b.PID)) }

// list names what is in one of the process's folders in /proc.
func (p Process) list(folder string) []string {
	dir, err := os.Open(p.path(folder))
	if err != nil {
		return nil
	}
	defer dir.Close()
	names, _ := dir.Readdirnames(-1)
	return names
}

// Args returns the command line.
func (p Process) Args() []string {
	if line := strings.TrimRight(string(p.read("cmdline")), "\x00"); line != "" {
		return strings.Split(line, "\x00")
	}
	return nil
}

// IsLauncher reports whether the process is a shell, or another program that only runs a job.
func (p Process) IsLauncher() bool {
	stat, err := readStat(p.PID)
	return err == nil && candidate{stat, p.Args()}.isLauncher()
}

// Activity is what a process has done since it started.
type Activity struct {
	// Name is the present one, which an exec changes.
	Name string
	CPU  time.Duration
	// Sleeps counts the times that its first thread has gone to sleep, and Running says
	// that it is not asleep now.
	Sleeps  uint64
	Running bool
	Session int
}

// Activity is zero once the process has gone.
func (p Process) Activity() Activity {
	stat, err := readStat(p.PID)
	if err != nil || stat.Starttime != p.Start {
		return Activity{}
	}
	sleeps, _ := strconv.ParseUint(fieldIn(p.read("status"), "voluntary_ctxt_switches"), 10, 64)
	return Activity{
		Name: stat.Comm, CPU: time.Duration(stat.UTime+stat.STime) * tick, Sleeps: sleeps,
		Running: stat.State == "R" || stat.State == "D", Session: stat.Session,
	}
}

// BytesWritten counts what the process, and the children that it has reaped, passed to
// write calls. It is 0 if the kernel does not say.
func (p Process) BytesWritten() int64 {
	written, _ := strconv.ParseInt(fieldIn(p.read("io"), "wchar"), 10, 64)
	return written
}

// OpenPaths lists what the process has open, among its first descriptors. It touches no filesystem.
func (p Process) OpenPaths(most int) []string {
	return slices.DeleteFunc(p.links(most), func(link string) bool { return !strings.HasPrefix(link, "/") })
}

// links reads those of its first descriptors.
func (p Process) links(most int) []string {
	dir, err := os.Open(p.path("fd"))
	if err != nil {
		return nil
	}
	defer dir.Close()
	links, _ := dir.Readdirnames(most)
	var target [unix.PathMax]byte
	for i, fd := range links {
		n, _ := unix.Readlinkat(int(dir.Fd()), fd, target[:])
		links[i] = string(target[:max(n, 0)])
	}
	return links
}

// WrittenFile is a regular file that a process has open for writing.
type WrittenFile struct {
	Path     string
	Modified time.Time
}

// WrittenFiles leaves out those that are opened to append, deleted, or only in memory.
func (p Process) WrittenFiles() (files []WrittenFile) {
	for _, fd := range p.list("fd") {
		path, _ := os.Readlink(p.path("fd/" + fd))
		if !strings.HasPrefix(path, "/") || strings.HasSuffix(path, " (deleted)") || strings.HasPrefix(path, "/proc/") || strings.HasPrefix(path, "/sys/") {
			continue
		}
		flags, _ := strconv.ParseUint(fieldIn(p.read("fdinfo/"+fd), "flags"), 8, 64)
		if flags&unix.O_ACCMODE == unix.O_RDONLY || flags&unix.O_APPEND != 0 {
			continue
		}
		if info, err := os.Stat(p.path("fd/" + fd)); err == nil && info.Mode().IsRegular() {
			files = append(files, WrittenFile{path, info.ModTime()})
		}
	}
	return files
}

// IsBareFork reports whether the process may be on its way from a fork to another program. One that has
// written anything, has computed for a while or waits for something has work of its own.
func (p Process) IsBareFork() bool {
	const forkedNoExec, mostTicks = 0x40, 3 // PF_FORKNOEXEC, and hundredths of a second
	stat, err := readStat(p.PID)
	return err == nil && stat.Flags&forkedNoExec != 0 && stat.State != "S" && stat.UTime <= mostTicks && p.BytesWritten() == 0
}
