package proc

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// Hearing is what a process's masks say about a signal. It is only a hint: runtimes
// catch signals just to die of them, and a lone thread inside sigwait shows in no mask.
type Hearing string

// The kinds of Hearing.
const (
	Deaf Hearing = "deaf"
	// MayHear is a signal that is blocked along with SIGCHLD. Programs that wait for
	// signals do that. So do shells and C libraries for the moment of a fork, and
	// then they die of it after all.
	MayHear Hearing = "maybe"
	Hears   Hearing = "hears"
)

// Hearing costs one small read, so it may come before a signal.
func (p Process) Hearing(sig syscall.Signal) Hearing {
	status := p.read("status")
	switch blocked := maskIn(status, "SigBlk"); {
	case maskIn(status, "SigCgt").has(sig):
		return Hears
	case !blocked.has(sig):
		return Deaf
	case blocked.has(syscall.SIGCHLD):
		return MayHear
	default:
		return Hears
	}
}

// Catches decides MayHear by looking for what reads the signal. That is slow with
// many descriptors, and misses a reader that is busy, so it suits only warnings.
func (p Process) Catches(sig syscall.Signal) bool {
	if hearing := p.Hearing(sig); hearing != MayHear {
		return hearing == Hears
	}
	return !p.isTraceable() || p.hasThreadInSigwait() || p.hasSignalfdFor(sig)
}

// HasPending reports whether sig was sent to the process, and waits to be taken.
func (p Process) HasPending(sig syscall.Signal) bool {
	return maskIn(p.read("status"), "ShdPnd").has(sig) && !p.Exited()
}

// signalMask is a set of signals as the kernel prints it.
type signalMask uint64

func (m signalMask) has(sig syscall.Signal) bool { return m>>(sig-1)&1 == 1 }

// maskIn reads one field of a file in /proc. An absent field holds no signal.
func maskIn(file []byte, field string) signalMask {
	mask, _ := strconv.ParseUint(fieldIn(file, field), 16, 64)
	return signalMask(mask)
}

func fieldIn(file []byte, field string) string {
	for line := range strings.Lines(string(file)) {
		if value, found := strings.CutPrefix(line, field+":"); found {
			return strings.TrimSpace(value)
		}
	}
	return ""
}

func (p Process) hasThreadInSigwait() bool {
	return p.anyFile("task/*/wchan", func(function []byte) bool { return bytes.Contains(function, []byte("sigtimedwait")) })
}

func (p Process) hasSignalfdFor(sig syscall.Signal) bool {
	return p.anyFile("fdinfo/*", func(info []byte) bool { return maskIn(info, "sigmask").has(sig) })
}

// anyFile tests the contents of the process's files in /proc that match pattern.
func (p Process) anyFile(pattern string, test func([]byte) bool) bool {
	paths, _ := filepath.Glob(p.path(pattern))
	return slices.ContainsFunc(paths, func(path string) bool {
		contents, _ := os.ReadFile(path)
		return test(contents)
	})
}

// meantAsTheyAre do not kill, or are sent for what the kernel does on them.
var meantAsTheyAre = maskOf(unix.SIGKILL, unix.SIGSTOP, unix.SIGTSTP, unix.SIGTTIN, unix.SIGTTOU, unix.SIGCONT, unix.SIGCHLD, unix.SIGURG, unix.SIGWINCH)

// WouldDieOf reports whether sig is sure to kill the process for want of a handler.
// It answers no when in doubt, and at giveUp.
//
// Deaf is not enough: a thread has its signals unblocked while it is in sigwait,
// and from when it is woken there until it gets a CPU.
func (p Process) WouldDieOf(sig syscall.Signal, giveUp time.Time) bool {
	const sleeps, busyTicks = "voluntary_ctxt_switches", 2
	var lastSleep string
	var ticksThen uint
	for !meantAsTheyAre.has(sig) {
		before := p.read("status")
		call, err := os.ReadFile(p.path("syscall"))
		ticks, inSigwait := p.mainThreadTicks(), p.hasThreadInSigwait()
		after := p.read("status")
		number := -1
		_, _ = fmt.Sscan(string(call), &number) // it may say "running"
		if err != nil || inSigwait || number == unix.SYS_RT_SIGTIMEDWAIT || !isExposed(before, sig) || !isExposed(after, sig) {
			return false
		}
		switch sleep := fieldIn(after, sleeps); {
		case number >= 0 && sleep == fieldIn(before, sleeps): // it slept in another call all along
			return true
		case sleep != lastSleep:
			lastSleep, ticksThen = sleep, ticks
		case ticks >= ticksThen+busyTicks: // it has computed, and has not slept
			return true
		}
		if time.Now().After(giveUp) {
			return false
		}
		time.Sleep(2 * time.Millisecond)
	}
	return false
}

// isExposed reports whether sig would take its default action in the main thread.
func isExposed(status []byte, sig syscall.Signal) bool {
	kept := maskIn(status, "SigCgt") | maskIn(status, "SigBlk") | maskIn(status, "SigIgn")
	return !kept.has(sig) && fieldIn(status, "TracerPid") == "0" && fieldIn(status, "State") != "Z (zombie)"
}

func (p Process) mainThreadTicks() uint {
	process, err := procfs.NewProc(p.PID)
	if err == nil {
		process, err = process.Thread(p.PID)
	}
	if err != nil {
		return 0
	}
	stat, _ := process.Stat()
	return stat.UTime + stat.STime
}
