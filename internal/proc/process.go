// Package proc finds, signals and watches processes that the agent did not
// start, without ever mistaking one for another that reuses its PID.
package proc

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// ErrNotRunning is wrapped by every error that means "there is no such process".
var ErrNotRunning = errors.New("not running")

// Process identifies a process within one boot.
type Process struct {
	PID int `json:"pid"`
	// Start is its start time in clock ticks since boot.
	Start uint64 `json:"start"`
	Name  string `json:"name"`
}

func (p Process) String() string { return fmt.Sprintf("%s (pid %d)", p.Name, p.PID) }

// Find identifies the live process that has pid now.
func Find(pid int) (Process, error) {
	stat, err := readStat(pid)
	if err != nil || isDead(stat) {
		return Process{}, fmt.Errorf("pid %d is %w", pid, ErrNotRunning)
	}
	return identify(stat), nil
}

func identify(stat procfs.ProcStat) Process {
	return Process{PID: stat.PID, Start: stat.Starttime, Name: stat.Comm}
}

// isDead counts a zombie, unless only its first thread has left.
func isDead(stat procfs.ProcStat) bool {
	return (stat.State == "Z" || stat.State == "X") && stat.NumThreads <= 1
}

// Exited reports whether the process is known to have ended.
func (p Process) Exited() bool {
	stat, err := readStat(p.PID)
	if err != nil {
		return errors.Is(err, os.ErrNotExist) || errors.Is(err, syscall.ESRCH)
	}
	return stat.Starttime != p.Start || isDead(stat)
}

// Dying reports whether the process is on its way out. A large one takes long
// over that, and closes its files and sockets before it has exited.
func (p Process) Dying() bool {
	const exiting, signalled = 0x4, 0x400 // PF_EXITING and PF_SIGNALED
	stat, err := readStat(p.PID)
	// A zombie that is not dead is a first thread that has left the others working.
	return err == nil && stat.Starttime == p.Start && (stat.Flags&signalled != 0 || stat.Flags&exiting != 0 && stat.State != "Z")
}

// Signal sends sig to this very process.
func (p Process) Signal(sig syscall.Signal) error {
	// The handle pins the process, so the check below holds until the signal.
	handle, err := os.FindProcess(p.PID)
	if err != nil {
		return err
	}
	defer func() { _ = handle.Release() }()
	if now, findErr := Find(p.PID); findErr != nil || now.Start != p.Start {
		err = os.ErrProcessDone
	} else {
		err = handle.Signal(sig)
	}
	if errors.Is(err, os.ErrProcessDone) {
		return fmt.Errorf("%s is %w", p, ErrNotRunning)
	}
	return err
}

// path names one of the process's files in /proc.
func (p Process) path(name string) string { return fmt.Sprintf("/proc/%d/%s", p.PID, name) }

// read returns such a file, or nothing if it cannot be read.
func (p Process) read(name string) []byte {
	content, _ := os.ReadFile(p.path(name))
	return content
}

// isTraceable reports whether the kernel shows this process's private details.
func (p Process) isTraceable() bool {
	_, err := os.ReadFile(p.path("io"))
	return err == nil
}

// zombieStatus reads the exit status of a process that was not reaped yet.
func (p Process) zombieStatus() (unix.WaitStatus, bool) {
	const stateField, startField, exitField = 0, 19, 49 // counted after the name
	// The kernel shows a status of zero to those who may not trace the process.
	if !p.isTraceable() {
		return 0, false
	}
	stat := p.read("stat")
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	if len(fields) <= exitField || fields[stateField] != "Z" || fields[startField] != strconv.FormatUint(p.Start, 10) {
		return 0, false
	}
	status, err := strconv.ParseUint(fields[exitField], 10, 32)
	return unix.WaitStatus(status), err == nil
}
