package proc

import (
	"fmt"
	"os"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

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
