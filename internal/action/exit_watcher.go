package action

import (
	"cmp"
	"fmt"
	"slices"
	"syscall"
	"time"

	"spot-agent/internal/proc"
)

const (
	// statusTimeout is how long after an exit its status may still turn up.
	statusTimeout = 50 * time.Millisecond
	// fileTimeout is how long the file of a process that died may take to come to rest.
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
}

func processesOf(targets []target) []proc.Process {
	processes := make([]proc.Process, len(targets))
	for i, t := range targets {
		processes[i] = t.Process
	}
	return processes
}

// exitWatcher judges how the processes that were asked to save have ended.
type exitWatcher struct {
	targets   []target
	signal    signal
	until     until
	statuses  *proc.Exits
	firstSeen map[int]time.Time
	// own has, by PID, what a target gets in place of signal.
	own map[int]syscall.Signal
}

// exitSummary sums up the targets that have ended so far.
type exitSummary struct {
	// failure is set once a target has clearly not saved.
	failure error
	// doubt describes an end that only a file can vouch for. died adds that it
	// was caused by a signal, and hopeless that no file will come now.
	doubt          string
	died, hopeless bool
	// untold describes an end that may have been a crash in the middle of a file.
	untold string
	// pending says that a status is still awaited.
	pending bool
	// alive counts the targets that may still be saving.
	alive int
}

func watchExits(targets []target, sent signal, evidence *until) *exitWatcher {
	w := &exitWatcher{targets: targets, signal: sent, statuses: proc.WatchExits(processesOf(targets)), firstSeen: map[int]time.Time{}}
	if evidence != nil {
		w.until = *evidence
	}
	return w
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
			w.judge(t, &sum)
		case dying:
			sum.pending = true
			sum.alive++
		default:
			sum.alive++
		}
	}
	return sum
}

func (w *exitWatcher) judge(t target, sum *exitSummary) {
	if w.firstSeen[t.PID].IsZero() {
		w.firstSeen[t.PID] = time.Now()
	}
	since := time.Since(w.firstSeen[t.PID])
	sent := cmp.Or(signal(w.own[t.PID]), w.signal)
	status, known := w.statuses.Status(t.Process)
	switch killer := signal(status.Signal()); {
	case !known && since < statusTimeout:
		sum.pending = true
	case !known && t.Hearing == proc.Deaf && w.until.File == "":
		sum.failure = fmt.Errorf("%s ended, and did not seem to catch %s", t, sent)
	case !known:
		sum.untold = fmt.Sprintf("%s ended with a status that the kernel did not tell", t)
	case status.Signaled() && killer == sent && t.Hearing != proc.Deaf && w.until.File != "":
		// Some programs save, and then raise the signal again.
		sum.doubt, sum.died = fmt.Sprintf("%s died of %s", t, killer), true
		sum.hopeless = since > fileTimeout
	case status.Signaled():
		sum.failure = fmt.Errorf("%s died of %s instead of saving", t, killer)
	case status.ExitStatus() == 0 || slices.Contains(w.until.ExitCodes, status.ExitStatus()):
	case sent != 0 && status.ExitStatus() == shellSignalBase+int(sent):
		sum.doubt, sum.died = fmt.Sprintf("%s exited with status %d, as if killed by %s", t, status.ExitStatus(), sent), true
	default:
		sum.failure = fmt.Errorf("%s exited with status %d; if that means saved, list it in `exit_codes`", t, status.ExitStatus())
	}
}
