package action

import (
	"cmp"
	"fmt"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"spot-agent/internal/proc"
	"spot-agent/internal/turns"
)

const (
	// statusTimeout is how long after an exit its status may still turn up.
	statusTimeout = 50 * time.Millisecond
	// fileTimeout is how long the file of a process that has ended may take to come to rest.
	fileTimeout = 1500 * time.Millisecond
	// forkTimeout is how long a fork may keep signals blocked on a busy machine.
	forkTimeout = time.Second
	// shellSignalBase plus a signal's number is how shells and runtimes exit for it.
	shellSignalBase = 128
)

// target is a process as it was before the ask.
type target struct {
	proc.Process
	Hearing proc.Hearing `json:"hearing,omitempty"`
	// Written is how many bytes it had written, and is noted only for one of several.
	Written   int64      `json:"written,omitempty"`
	Relatives []relative `json:"relatives,omitempty"`
}

func processesOf(targets []target) []proc.Process {
	processes := make([]proc.Process, len(targets))
	for i, t := range targets {
		processes[i] = t.Process
	}
	return processes
}

// exitWatcher judges how the processes that were asked to save have ended, and those that
// they left behind. It is nil where that does not matter.
type exitWatcher struct {
	targets []target
	signal  signal
	until   until
	options Options
	family  *proc.Family
	// own has, by PID, what a target gets in place of signal.
	own       map[int]syscall.Signal
	firstSeen map[int]time.Time

	orphans map[proc.Process]*orphan
	// held has the files that the job had open before the ask.
	held map[string]bool
	// commands has the PIDs of the ask's commands that have left something running.
	commands map[int]bool
	// longIdle is the constant, or less for a handler with little time.
	longIdle time.Duration

	// filesHold says that `until.file` held at the last look, and confirmed is when all evidence did.
	filesHold bool
	confirmed time.Time
}

// exitSummary sums up the processes that have ended so far.
type exitSummary struct {
	// failure is set once one has clearly not saved.
	failure error
	// terminated is a target that was told to quit after its save was confirmed.
	terminated error
	// doubt describes an end that only a file can vouch for. died adds that it
	// was caused by a signal, and hopeless that no file will come now.
	doubt          string
	died, hopeless bool
	// untold describes an end that may have been a crash in the middle of a file.
	untold string
	// pending says that a status is still awaited.
	pending bool
	// alive counts the targets that may still be saving, and orphans the processes left behind
	// that could still fail. ended counts all that have exited.
	alive, orphans, ended int
	// outlived describes an orphan that is waited for, and writing one that has a file open.
	outlived, writing string
	// over says that there were targets, and that nothing is left of them to wait for.
	over bool
}

func (s exitSummary) untoldError() error {
	return turns.Unconfirmed(s.untold + ", so it may have died before it was done")
}

// watchExits fills in the targets' Relatives, unless an earlier agent has.
func (w *wait) watchExits(recalled bool) *exitWatcher {
	targets := w.before.Targets
	x := &exitWatcher{
		targets: targets, signal: w.sends(), until: *cmp.Or(w.Until, &until{}), options: w.options, family: proc.WatchFamily(processesOf(targets)),
		own: w.before.StopSignals, firstSeen: map[int]time.Time{}, orphans: map[proc.Process]*orphan{}, commands: map[int]bool{},
		longIdle: min(longIdle, time.Until(w.turn.Deadline())/3),
	}
	if !recalled {
		x.held = meetRelatives(x.family, targets, x.signal)
		return x
	}
	for _, t := range targets {
		for _, r := range t.Relatives {
			x.family.Adopt(t.Process, []proc.Process{r.Process})
		}
	}
	return x
}

// adoptLeftovers follows what the ask's command has left running.
func (w *exitWatcher) adoptLeftovers(turn *turns.Turn) {
	if w == nil {
		return
	}
	command := turn.Command(nil).Process
	for range 2 { // what forks during the first search is found by the second
		if left := proc.LeftBy(command, marksOf(turn)); len(left) > 0 {
			w.commands[command.PID] = true
			w.family.Adopt(command, left)
		}
	}
}

func (w *exitWatcher) close() {
	if w != nil {
		w.family.Close()
	}
}

func (t target) mayBeDeaf() bool { return t.Hearing != proc.Hears }

func (w *exitWatcher) anyMayBeDeaf() bool {
	return w != nil && slices.ContainsFunc(w.targets, target.mayBeDeaf)
}

// signalPending reports whether a target has yet to take a signal that may kill it.
// One that keeps it blocked for longer than a fork may poll for it, and never take it.
func (w *exitWatcher) signalPending(sentFor time.Duration) bool {
	sent := syscall.Signal(w.signal)
	return slices.ContainsFunc(w.targets, func(t target) bool {
		return t.mayBeDeaf() && t.HasPending(sent) && (sentFor < forkTimeout || t.Process.Hearing(sent) == proc.Deaf)
	})
}

func (w *exitWatcher) read() (sum exitSummary) {
	if w == nil {
		return sum
	}
	for _, t := range w.targets {
		switch dying := t.Dying(); {
		case t.Exited():
			sum.ended++
			w.judge(t, &sum)
		case dying:
			sum.pending = true
			sum.alive++
		default:
			sum.alive++
		}
	}
	w.readOrphans(&sum)
	sum.over = len(w.targets) > 0 && sum.alive == 0 && sum.outlived == "" && !sum.pending
	return sum
}

// statusOf also says how long ago the process was first seen to have exited.
func (w *exitWatcher) statusOf(p proc.Process) (status unix.WaitStatus, known bool, since time.Duration) {
	if w.firstSeen[p.PID].IsZero() {
		w.firstSeen[p.PID] = time.Now()
	}
	status, known = w.family.Status(p)
	return status, known, time.Since(w.firstSeen[p.PID])
}

// causeOf returns the signal that a process died of, or that its status stands for, or -1.
func causeOf(status unix.WaitStatus) syscall.Signal {
	if status.Exited() && status.ExitStatus() > shellSignalBase {
		return syscall.Signal(status.ExitStatus() - shellSignalBase)
	}
	return status.Signal()
}

func (w *exitWatcher) judge(t target, sum *exitSummary) {
	sent := cmp.Or(signal(w.own[t.PID]), w.signal)
	status, known, since := w.statusOf(t.Process)
	switch killer := signal(status.Signal()); {
	case !known && since < statusTimeout:
		sum.pending = true
	case !known && t.Hearing == proc.Deaf && w.until.File == "":
		sum.failure = spoil("%s ended, and did not seem to catch %s", t, sent)
	case !known:
		sum.untold = fmt.Sprintf("%s ended with a status that the kernel did not tell", t)
	case status.Exited() && (status.ExitStatus() == 0 || slices.Contains(w.until.ExitCodes, status.ExitStatus())):
	case !w.confirmed.IsZero() && w.firstSeen[t.PID].After(w.confirmed) && causeOf(status) == unix.SIGTERM:
		// The OS, or a later handler, may stop a job whose save is still being uploaded.
		sum.terminated = spoil("%s was ended by SIGTERM while it wrote on", t)
	case status.Signaled() && killer == sent && t.Hearing != proc.Deaf && w.until.File != "":
		// Some programs save, and then raise the signal again.
		sum.doubt, sum.died = fmt.Sprintf("%s died of %s", t, killer), true
		sum.hopeless = since > fileTimeout
	case status.Signaled():
		sum.failure = spoil("%s died of %s instead of saving", t, killer)
	case sent != 0 && status.ExitStatus() == shellSignalBase+int(sent):
		sum.doubt, sum.died = fmt.Sprintf("%s exited with status %d, as if killed by %s", t, status.ExitStatus(), sent), true
	default:
		sum.failure = spoil("%s exited with status %d; if that means saved, list it in `exit_codes`", t, status.ExitStatus())
	}
}
