package action

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"spot-agent/internal/async"
	"spot-agent/internal/config/strictyaml"
	"spot-agent/internal/proc"
	"spot-agent/internal/turns"
)

// The range of real-time signals, as glibc numbers it.
const firstRealTime, lastSignal = 34, 64

// signal is the ask that sends one. Zero means none.
type signal syscall.Signal

// UnmarshalText reads SIGUSR1, usr1, 10 or RTMIN+3.
func (s *signal) UnmarshalText(text []byte) error {
	name := "SIG" + strings.TrimPrefix(strings.ToUpper(strings.TrimSpace(string(text))), "SIG")
	var names []string
	for candidate := signal(1); candidate <= lastSignal; candidate++ {
		if name == candidate.String() || name == "SIG"+strconv.Itoa(int(candidate)) {
			*s = candidate
			return nil
		}
		names = append(names, candidate.String())
	}
	return fmt.Errorf("unknown signal %q: %s", text, strictyaml.Hint(name, names[:firstRealTime-3]))
}

func (s signal) String() string {
	switch name := unix.SignalName(syscall.Signal(s)); {
	case name != "":
		return name
	case s == firstRealTime:
		return "SIGRTMIN"
	}
	return fmt.Sprintf("SIGRTMIN%+d", s-firstRealTime)
}

// sendTo signals every target that it can.
func (s signal) sendTo(targets []target) error {
	var gone, failures []error
	if s.stops() && s != signal(unix.SIGSTOP) && slices.ContainsFunc(processesOf(targets), proc.Process.Stopped) {
		continueJob(targets) // first, since SIGCONT discards such a signal
	}
	for _, t := range targets {
		if err := t.Signal(syscall.Signal(s)); errors.Is(err, proc.ErrNotRunning) {
			gone = append(gone, err)
		} else if err != nil {
			failures = append(failures, fmt.Errorf("send %s to %s: %w", s, t.Process, err))
		}
	}
	if len(gone) == len(targets) {
		return errors.Join(gone...)
	}
	return errors.Join(failures...)
}

// ends is true of the signals that tell most programs to exit.
func (s signal) ends() bool {
	return slices.Contains([]syscall.Signal{unix.SIGTERM, unix.SIGINT, unix.SIGQUIT, unix.SIGKILL}, syscall.Signal(s))
}

// stops is true of the signals whose default action stops a process.
func (s signal) stops() bool {
	return slices.Contains([]syscall.Signal{unix.SIGSTOP, unix.SIGTSTP, unix.SIGTTIN, unix.SIGTTOU}, syscall.Signal(s))
}

// checkSafe lets the signal go out between events only if every target handles it.
// It goes to all or none, because ranks that save together would wait for the rest.
func (s signal) checkSafe(ctx context.Context, targets []proc.Process) error {
	// A thread that waits for signals shows only while it waits, so look more than once.
	giveUp := time.Now().Add(forkTimeout)
	for _, p := range targets {
		for why := p.Unready(syscall.Signal(s)); why != "" && !p.Exited(); why = p.Unready(syscall.Signal(s)) {
			if time.Now().After(giveUp) {
				return fmt.Errorf("%s was not sent, because %s %s", s, p, why)
			}
			if err := async.Sleep(ctx, 5*cheapPoll); err != nil {
				return err
			}
		}
	}
	return nil
}

// noteSurvivors lets periodic runs trust the targets that have answered the signal and live on.
func (s signal) noteSurvivors(targets []target) {
	for _, t := range targets {
		if s != 0 {
			t.NoteSurvived(syscall.Signal(s))
		}
	}
}

// wake follows the signal with SIGCONT, as systemd does, for whatever of the job is
// stopped. Between events, what its owner has stopped stays so.
func (s signal) wake(turn *turns.Turn, targets []target) []proc.Process {
	if s == 0 || s.stops() || turn.Reason.BetweenEvents() {
		return nil
	}
	stopped := continueJob(targets)
	if len(stopped) > 0 {
		turn.Log.WithField("handler", turn.Handler).WithField("processes", listProcesses(stopped)).Info("continued what was stopped")
	}
	return stopped
}

func continueJob(targets []target) (woken []proc.Process) {
	woken = proc.StoppedAround(processesOf(targets))
	for _, p := range slices.Backward(woken) { // children first, or a parent may see them stopped
		_ = p.Signal(unix.SIGCONT)
	}
	return woken
}

func stopAgain(woken []proc.Process) {
	for _, p := range woken {
		_ = p.Signal(unix.SIGSTOP)
	}
}
