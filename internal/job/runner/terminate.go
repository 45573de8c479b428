package runner

import (
	"os"
	"syscall"
	"time"

	"spot-agent/internal/proc"
)

const (
	endPoll = 20 * time.Millisecond
	// What the command leaves behind gets leftoverTime to end by itself, and leftoverGrace after SIGTERM.
	leftoverTime, leftoverGrace = 2 * time.Second, 10 * time.Second
)

func remaining() []proc.Process { return proc.ListChildren().Below(os.Getpid()) }

// terminateAll sends SIGTERM from the top down: to the command, and to each process once its parent has gone.
// So make or GNU parallel ends its own tasks, and does not take them for failures. A shell puts its trap off
// until its child has ended, so all get the signal after half of the time.
func terminateAll(grace time.Duration) (wasKilled bool) {
	told := map[proc.Process]bool{}
	for began := time.Now(); time.Since(began) < grace; time.Sleep(endPoll) {
		children := proc.ListChildren()
		targets := children[os.Getpid()]
		if len(targets) == 0 {
			return false
		} else if time.Since(began) > grace/2 {
			targets = children.Below(os.Getpid())
		}
		for _, p := range targets {
			if id := (proc.Process{PID: p.PID, Start: p.Start}); !told[id] {
				told[id], _, _ = true, p.Signal(syscall.SIGTERM), p.Signal(syscall.SIGCONT)
			}
		}
	}
	return killAll()
}

// killAll goes on until there is none, since one may fork meanwhile.
func killAll() (foundAny bool) {
	for left := remaining(); len(left) > 0; left = remaining() {
		for _, p := range left {
			foundAny, _ = true, p.Signal(syscall.SIGKILL)
		}
		time.Sleep(endPoll)
	}
	return foundAny
}

func (in *initProcess) endLeftovers() {
	left := remaining()
	for giveUp := time.Now().Add(leftoverTime); len(left) > 0 && time.Now().Before(giveUp); left = remaining() {
		time.Sleep(endPoll)
	}
	if len(left) > 0 {
		in.note("the command has ended and left %s running, which is ended too; a script that starts work in the background must `wait` for it", left[0].Name)
		terminateAll(leftoverGrace)
	}
}
