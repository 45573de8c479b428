package action

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"syscall"
	"time"

	"spot-agent/internal/action/evidence"
	"spot-agent/internal/async"
	"spot-agent/internal/fsutil/confine"
	"spot-agent/internal/proc"
	"spot-agent/internal/turns"
)

// lookLimit is the longest that a look holds up the ask, and serverLimit that for a
// file server which answers. A handler with little time gives a tenth of that time.
const lookLimit, serverLimit = 250 * time.Millisecond, 3 * time.Second

// baseline is the state of things before the ask.
type baseline struct {
	// Asked is when the ask first went out, and Overtaken when an earlier one did that had no answer by then.
	Asked     time.Time `json:"asked,omitzero"`
	Overtaken time.Time `json:"overtaken,omitzero"`
	Targets   []target  `json:"targets,omitempty"`
	// LookAlikes were found with the targets, and are left alone.
	LookAlikes  []proc.Process    `json:"look_alikes,omitempty"`
	Files       evidence.Baseline `json:"files"`
	AlreadyGone bool              `json:"already_gone,omitempty"`
	Absent      string            `json:"absent,omitempty"`
	// NoServer says that the port of `until.connections` was not in use, and that no exit or file will make up for it.
	NoServer bool `json:"no_server,omitempty"`
	// StopSignals has, by PID, the signal with which each container is stopped.
	StopSignals map[int]syscall.Signal `json:"stop_signals,omitempty"`

	// lateGone brings the true AlreadyGone if the ask could not wait for it.
	lateGone chan bool
	// lateNoServer does the same for NoServer.
	lateNoServer chan bool
}

// findTargets begins a baseline, and fails if the ask must not go out.
func (a *Action) findTargets(ctx context.Context, turn *turns.Turn) (before baseline, err error) {
	var found []proc.Process
	if a.Process != nil {
		turn.Progress("still looking for %s", a.Process.describe())
		found, err = a.Process.find(ctx)
		if absent, partly := errors.AsType[someAbsent](err); partly {
			before.Absent = string(absent)
		} else if err != nil {
			return before, err
		}
		found, before.LookAlikes = a.withoutLookAlikes(found)
	} else if a.Stop != nil && a.Until != nil {
		found, _ = a.Stop.subject.processes(ctx) // it may have none, and the ask reports the rest
		if subject, ok := a.Stop.subject.(containerStop); ok {
			before.StopSignals = subject.signals(ctx)
		}
	}
	if len(before.LookAlikes) > 0 {
		turn.Log.WithField("handler", turn.Handler).WithField("processes", listProcesses(before.LookAlikes)).
			Warn("left alone what only looks like the job, and would die of its signal")
	}
	if !turn.Reason.BetweenEvents() && a.wouldOnlyKill(found) {
		return before, fmt.Errorf("%s was not sent, because %s has no handler for it and would die instead of saving", a.Signal, listProcesses(found))
	}
	if turn.Reason.BetweenEvents() && a.Signal != 0 {
		if err := a.Signal.checkSafe(ctx, found); err != nil {
			return before, err
		}
	}
	for _, p := range found {
		t := target{Process: p}
		if sent := cmp.Or(before.StopSignals[p.PID], syscall.Signal(a.sends())); sent != 0 {
			t.Hearing = p.Hearing(sent)
		}
		if len(found) > 1 {
			t.Written = p.BytesWritten()
		}
		before.Targets = append(before.Targets, t)
	}
	if open := a.lastAsk.Load(); open.awaitsAnswer(before.Targets) {
		before.Overtaken = open.sent
	}
	return before, nil
}

// listFiles notes what `until.file` matches now.
func (w *wait) listFiles(limit time.Duration) evidence.Baseline {
	tenth := time.Until(w.turn.Deadline()) / 10
	return evidence.TakeBaseline(string(w.Until.File), min(limit, tenth), min(serverLimit, tenth))
}

func (w *wait) lookAtFiles() {
	before, limit := &w.before, min(lookLimit, time.Until(w.turn.Deadline())/10)
	if port := w.Until.Connections; port != 0 && !w.Until.Exit && w.Until.File == "" {
		none := make(chan bool, 1)
		go func() { none <- !evidence.SeesServer(port) }()
		var answered bool
		if before.NoServer, answered = async.Await(context.Background(), none, time.Now().Add(limit)); !answered {
			before.lateNoServer = none
		}
	}
	if w.Until.File != "" {
		w.turn.Progress("still reading %s, before the ask", w.Until.File)
		before.Files = w.listFiles(lookLimit)
	} else if w.Until.Gone != "" && w.Signal != 0 {
		gone := make(chan bool, 1)
		go func() { gone <- confine.LookUp(string(w.Until.Gone)) != nil }()
		var answered bool
		if before.AlreadyGone, answered = async.Await(context.Background(), gone, time.Now().Add(limit)); !answered {
			before.AlreadyGone, before.lateGone = true, gone
		}
	}
}

// mayHaveBeenGone is false if `gone` was seen to exist, even by a look that ended after the ask.
func (s baseline) mayHaveBeenGone() bool {
	select {
	case gone := <-s.lateGone:
		return gone
	default:
		return s.AlreadyGone
	}
}

func (w *wait) hadNoServer() bool {
	s := &w.before
	if s.lateNoServer != nil {
		s.NoServer, s.lateNoServer = <-s.lateNoServer, nil
	}
	return s.NoServer
}

// endMatters is true where the targets are asked to save.
func (a *Action) endMatters() bool {
	return a.saves || a.Until != nil && (a.Until.File != "" || len(a.Until.ExitCodes) > 0)
}

// withoutLookAlikes sets aside what a search found beside a job that catches the
// signal: other programs, which would only die of it. A rank that cannot hear stays
// a target, so that the job does not pass for saved without it.
func (a *Action) withoutLookAlikes(found []proc.Process) (job, lookAlikes []proc.Process) {
	if len(found) < 2 || a.Signal == 0 || !a.endMatters() || !a.Process.searches() {
		return found, nil
	}
	sig := syscall.Signal(a.Signal)
	programs := map[int]proc.Program{}
	// named is false of a process that matches only by what it was given, as a linter does.
	named := func(p proc.Process) bool {
		return a.Process.Match == nil || proc.Matches(a.Process.Match, programs[p.PID].Command)
	}
	var catchers []proc.Process
	for _, p := range found {
		if programs[p.PID] = p.Program(); p.Catches(sig) {
			catchers = append(catchers, p)
		}
	}
	sure := catchers
	if slices.ContainsFunc(catchers, named) {
		sure = slices.DeleteFunc(slices.Clone(catchers), func(p proc.Process) bool { return !named(p) })
	}
	for _, p := range found {
		sameJob := func(other proc.Process) bool { return programs[p.PID].SameJob(programs[other.PID]) }
		switch {
		case len(sure) == 0, slices.ContainsFunc(sure, sameJob):
			job = append(job, p)
		case named(p) && !named(sure[0]): // those that catch it are the look-alikes, and must not vouch for it
			job = append(job, p)
		case slices.Contains(catchers, p) && p.Unready(sig) == "":
			job = append(job, p)
		default:
			lookAlikes = append(lookAlikes, p)
		}
	}
	return job, lookAlikes
}

// wouldOnlyKill is true if all that a checkpoint's search found is sure to die of the
// signal. It may not even be the job, and the result is a failure either way.
func (a *Action) wouldOnlyKill(found []proc.Process) bool {
	if !a.saves || a.Signal == 0 || !a.Process.searches() {
		return false
	}
	// Where the end is what was asked for, a wrapper may be waiting to save after it.
	if a.Signal.ends() && (a.Until == nil || a.Until.Exit) {
		return false
	}
	giveUp := time.Now().Add(lookLimit)
	return !slices.ContainsFunc(found, func(p proc.Process) bool { return !p.WouldDieOf(syscall.Signal(a.Signal), giveUp) })
}

// leftAlone ends the explanation of a result.
func (s baseline) leftAlone() string {
	if len(s.LookAlikes) == 0 {
		return ""
	}
	return fmt.Sprintf("left alone as not the job: %s", listProcesses(s.LookAlikes))
}
