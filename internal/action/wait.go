package action

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"spot-agent/internal/action/evidence"
	"spot-agent/internal/async"
	"spot-agent/internal/fsutil/confine"
	"spot-agent/internal/proc/spawn"
	"spot-agent/internal/turns"
	"spot-agent/internal/ui/humanize"
)

const (
	// Evidence is looked for this often; less often where a look costs a process
	// or a request, and never for more than a fifth of the time.
	cheapPoll  = 10 * time.Millisecond
	costlyPoll = 100 * time.Millisecond
	probeLimit = 3 * time.Second
	// deathWatch is how long a signalled process is watched where its evidence
	// could hold although it dies.
	deathWatch = 250 * time.Millisecond
	// lastCall is how long before its cut a wait makes do with a file that may be old.
	lastCall = time.Second
)

// wait is one action's wait for its evidence.
type wait struct {
	*Action
	before baseline
	files  evidence.Files
	// exits is nil where it does not matter how a process ends.
	exits *exitWatcher
	// signalMayBeLost says that an earlier agent died at about the moment of sending.
	signalMayBeLost bool
}

func (a *Action) newWait(before baseline) *wait {
	w := &wait{Action: a, before: before}
	if a.Until != nil {
		w.files = evidence.Files{Pattern: string(a.Until.File), Count: a.Until.Count, Baseline: before.Files}
	}
	if len(before.Targets) > 0 && a.endMatters() {
		w.exits = watchExits(before.Targets, a.sends(), a.Until)
		w.exits.own = before.StopSignals
	}
	return w
}

func (w *wait) close() {
	if w.exits != nil {
		w.exits.statuses.Close()
	}
}

func (w *wait) run(ctx context.Context, turn *turns.Turn) (files []string, err error) {
	turn.Note(w.before.leftAlone())
	woken := w.Signal.wake(turn, w.before.Targets)
	if w.Until == nil {
		return nil, w.withoutEvidence(ctx)
	}
	if files, err = w.awaitEvidence(ctx, turn); err != nil || w.Until.Exit {
		return files, err
	}
	w.Signal.noteSurvivors(w.before.Targets)
	if turn.Rehearsal {
		stopAgain(woken)
	}
	return files, nil
}

func (w *wait) awaitEvidence(ctx context.Context, turn *turns.Turn) (files []string, err error) {
	interval := cheapPoll
	if w.Until.HTTP != nil || w.Until.Command != nil {
		interval = costlyPoll
	}
	asked := time.Now()
	watchedUntil, untaken := asked, false
	watched := w.exits != nil && w.Signal != 0 && !w.Until.Exit && w.Until.File == ""
	if watched {
		watchedUntil = watchedUntil.Add(deathWatch)
	}
	for {
		began := time.Now()
		wasUntaken := untaken
		if untaken = watched && w.exits.signalPending(began.Sub(asked)); untaken || wasUntaken {
			watchedUntil = began.Add(deathWatch)
		}
		// Exits are read on both sides of the evidence: a writer's death closes its
		// file, and that must not pass for finishing it.
		earlier := w.exits.read()
		missing := w.missing(ctx, turn, earlier.doubt+earlier.untold != "")
		now := w.exits.read()
		// A file that may be old must not end the wait while the real one can still come.
		ended := w.exits != nil && now.alive == 0
		if missing == "" && !ended && time.Until(turn.Deadline()) > lastCall+5*time.Since(began) {
			missing = w.files.Doubt
		}
		switch {
		case ctx.Err() != nil:
			return nil, ctx.Err()
		case now.failure != nil && (missing == "" || now.alive == 0):
			return w.files.Fresh, now.failure
		case now.failure != nil:
			// The other targets keep their time, and the OS stays held for them.
			turn.Progress("%v, and %s", now.failure, missing)
		case missing == "" && !now.pending && now == earlier && !began.Before(watchedUntil):
			turn.Progress("%s", w.detail())
			return w.files.Fresh, w.verdict(now)
		case missing != "" && now.hopeless && now.alive == 0:
			return nil, fmt.Errorf("%s, and %s", now.doubt, missing)
		case missing != "":
			turn.Progress("%s", missing)
		case untaken:
			turn.Progress("the target has not taken %s yet", w.Signal)
		}
		if err := async.Sleep(ctx, max(interval, min(4*time.Since(began), time.Second))); err != nil {
			return nil, err
		}
	}
}

// missing names the first condition that does not hold.
func (w *wait) missing(ctx context.Context, turn *turns.Turn, writerDied bool) string {
	u := w.Until
	pathMissing := w.missingPath(turn, writerDied) // first, so that a file comes to rest meanwhile
	for _, t := range w.before.Targets {
		if u.Exit && !t.Exited() {
			return t.String() + " has not exited"
		}
	}
	if pathMissing != "" {
		return pathMissing
	}
	if u.Connections != 0 {
		if count, err := evidence.Connections(u.Connections); err != nil {
			return err.Error()
		} else if count > 0 {
			return fmt.Sprintf("port %d still has %s", u.Connections, humanize.Count(count, "connection"))
		}
	}
	if u.HTTP != nil {
		probe, cancel := context.WithTimeout(ctx, probeLimit)
		defer cancel()
		if err := u.HTTP.attempt(probe, turn); err != nil {
			return err.Error()
		}
	}
	if u.Command != nil {
		if turn.LastProgress() == "" {
			turn.Progress("the until command was still running")
		}
		output := &spawn.Output{}
		if err := u.Command.run(ctx, turn, output); err != nil {
			return "the until command: " + err.Error()
		} else if u.Output != nil && !output.Matches(u.Output) {
			return fmt.Sprintf("the until command printed %q, which does not match /%s/", output.LastLine(), u.Output)
		}
	}
	return ""
}

// missingPath is missing for `file` and `gone`. On a dead mount it never returns.
func (w *wait) missingPath(turn *turns.Turn, writerDied bool) string {
	u := w.Until
	if path := cmp.Or(u.File, u.Gone); path != "" && turn.LastProgress() == "" {
		turn.Progress("still reading %s", path)
		defer turn.Progress("")
	}
	if u.File != "" {
		if missing := w.files.Check(writerDied); missing != "" {
			return missing
		}
	}
	if u.Gone == "" {
		return ""
	}
	if err := confine.LookUp(string(u.Gone)); err == nil {
		return string(u.Gone) + " is still there"
	} else if !confine.IsAbsent(err) {
		return err.Error()
	}
	return ""
}

func (w *wait) detail() string {
	if fresh := w.files.Fresh; len(fresh) == 1 {
		return fresh[0] + " was written"
	} else if len(fresh) > 1 {
		return humanize.Count(len(fresh), "file") + " were written"
	}
	return ""
}

// verdict weighs evidence that holds. A new file speaks for itself; anything
// else might have come about without the workload's doing.
func (w *wait) verdict(exits exitSummary) error {
	switch {
	case exits.untold != "":
		return turns.Unconfirmed(exits.untold + ", so it may have died before it was done")
	case w.files.Doubt != "":
		return turns.Unconfirmed(w.files.Doubt)
	case w.Until.File != "":
		return nil
	case len(w.before.LookAlikes) > 0:
		return turns.Unconfirmed("only a new file would show that the right process saved: narrow `process`, or add `until: {file: …}`")
	case w.signalMayBeLost:
		return turns.Unconfirmed(fmt.Sprintf("the agent restarted while it sent %s, which may not have arrived", w.Signal))
	case exits.died:
		return turns.Unconfirmed(exits.doubt + ", which does not show that it saved: add `until: {file: …}`")
	case w.Signal != 0 && len(w.Until.conditions()) == 1 && w.before.mayHaveBeenGone():
		return turns.Unconfirmed(fmt.Sprintf("%s was gone before %s was sent, or could not be read then", w.Until.Gone, w.Signal))
	}
	return nil
}

func (w *wait) withoutEvidence(ctx context.Context) error {
	if w.Signal == 0 {
		return nil
	}
	if w.signalMayBeLost {
		return turns.Unconfirmed(fmt.Sprintf("the agent restarted while it sent %s, which may not have arrived", w.Signal))
	}
	for until := time.Now().Add(deathWatch); w.exits.anyMayBeDeaf() && time.Now().Before(until) && async.Sleep(ctx, cheapPoll) == nil; {
		if failure := w.exits.read().failure; failure != nil {
			return failure
		}
	}
	return turns.Unconfirmed(fmt.Sprintf("sent %s to %s; no `until` says what came of it", w.Signal, listProcesses(processesOf(w.before.Targets))))
}
