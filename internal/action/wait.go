package action

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"spot-agent/internal/action/evidence"
	"spot-agent/internal/async"
	"spot-agent/internal/fsutil/confine"
	"spot-agent/internal/proc"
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
	// uploadTime is how long before the cut a wait stops hoping to settle a doubt, so that what
	// is there can still be uploaded. A handler with little time gives a fifth of that time.
	uploadTime = 5 * time.Second
	// longestDoubt bounds that wait for a handler with much time.
	longestDoubt = time.Minute
)

// wait is one ask, and the wait for its evidence.
type wait struct {
	*Action
	turn     *turns.Turn
	options  Options
	before   baseline
	exits    *exitWatcher
	requests *requestWatch

	// sent is when the ask went out, and answered when its command or request succeeded.
	sent, answered time.Time
	// signalMayBeLost says that an earlier agent died at about the moment of sending.
	signalMayBeLost bool
	// accepted says that a request got 202, and failed that it got an error status.
	accepted, failed bool
	lost             *lostAnswer
	// server is the process that took the request, if the config names none.
	server proc.Process
	// asking is nil until the ask goes out. staysOpen says that its answer may yet come.
	asking    *openAsk
	staysOpen bool

	// sawConnection says that `until.connections` has had something to wait for.
	sawConnection bool

	files evidence.Files
	// looked says that files has been checked since the answer. freshSince is when a later
	// look last found other new files.
	looked     bool
	freshSince time.Time
	earlier    *earlierSave

	// saved is what the wait ended with. whole says that a doubt is only about which save that is.
	saved savedFiles
	whole bool
	// survivorsHadWritten says that an earlier look found bytes written by every target that lives.
	survivorsHadWritten bool
}

// newWait takes the baseline, or recalls that of an earlier agent.
func (a *Action) newWait(ctx context.Context, turn *turns.Turn, options Options) (w *wait, recalled bool, err error) {
	w = &wait{Action: a, turn: turn, options: options}
	recalled = turn.Restarted && json.Unmarshal([]byte(turn.Recall(turns.BaselineMemo)), &w.before) == nil
	if !recalled {
		if w.before, err = a.findTargets(ctx, turn); err != nil {
			return nil, false, err
		}
	}
	// A command's leftovers matter only if there is something that they could be writing.
	leaves := a.Command != nil && (options.Folder != "" || a.Until != nil && a.Until.File != "")
	if a.endMatters() && (len(w.before.Targets) > 0 || leaves || a.HTTP != nil) {
		w.exits = w.watchExits(recalled)
	}
	w.requests = watchRequests(a.Command, a.Until, options.Folder)
	w.requests.recall(turn, w.before.Asked)
	if a.Until != nil && !recalled {
		w.lookAtFiles()
	}
	if a.Until != nil {
		w.expectFiles(w.before.Files)
	}
	if w.before.Asked.IsZero() {
		w.before.Asked = time.Now()
	}
	if !recalled && (a.Process != nil || a.Until != nil || options.BeforeAsk != nil) {
		note, _ := json.Marshal(w.before)
		turn.Remember(turns.BaselineMemo, string(note))
	}
	turn.Progress("")
	return w, recalled, nil
}

// expectFiles starts the wait for files that are newer than old.
func (w *wait) expectFiles(old evidence.Baseline) {
	w.files = evidence.Files{Pattern: string(w.Until.File), Count: w.Until.Count, Baseline: old, Ignore: w.requests.isRequest, IsStanding: w.options.IsStanding}
}

func (w *wait) run(ctx context.Context) error {
	w.turn.Note(w.before.leftAlone())
	woken := w.Signal.wake(w.turn, w.before.Targets)
	if w.Until == nil {
		return w.withoutEvidence(ctx)
	}
	err := w.awaitEvidence(ctx)
	if err != nil && !w.whole || w.Until.Exit {
		return err
	}
	w.Signal.noteSurvivors(w.before.Targets)
	if w.turn.Rehearsal {
		stopAgain(woken)
	}
	return err
}

// timeForDoubts is how long the wait may still hope for better evidence than it has.
func (w *wait) timeForDoubts(ctx context.Context) time.Duration {
	cut := cutOf(ctx, w.turn)
	return time.Until(cut) - min(uploadTime, cut.Sub(w.before.Asked)/5)
}

// look is one reading of all the evidence.
type look struct {
	began time.Time
	exits exitSummary
	// missing names the first condition that does not hold.
	missing string
	// steady says that no process ended meanwhile, or is about to.
	steady bool
	// late says that it is time to make do with what there is.
	late bool
}

func (w *wait) look(ctx context.Context) look {
	began := time.Now()
	// Exits are read on both sides of the evidence: a writer's death closes its
	// file, and that must not pass for finishing it.
	earlier := w.exits.read()
	missing := w.missing(ctx, earlier.doubt+earlier.untold != "")
	now := w.exits.read()
	if missing == "" && w.Until.Exit {
		missing = now.writing
	}
	late := w.timeForDoubts(ctx) <= 5*time.Since(began)
	// A file that may be old, or a log, must not end the wait while the real one can still come.
	if missing == "" && (!late && !now.over || w.earlier != nil) {
		missing = w.files.Doubt
	}
	return look{began: began, exits: now, missing: missing, steady: !earlier.pending && !now.pending && now.ended == earlier.ended, late: late}
}

func (w *wait) awaitEvidence(ctx context.Context) error {
	interval := cheapPoll
	if w.Until.HTTP != nil || w.Until.Command != nil {
		interval = costlyPoll
	}
	// quietSince is when the job last did anything towards its evidence, as far as that shows.
	asked, quietSince, ended := time.Now(), time.Now(), 0
	watchedUntil, untaken := asked, false
	watched := w.exits != nil && w.Signal != 0 && !w.Until.Exit && w.Until.File == ""
	if watched {
		watchedUntil = watchedUntil.Add(deathWatch)
	}
	for {
		wasUntaken := untaken
		if untaken = watched && w.exits.signalPending(time.Since(asked)); untaken || wasUntaken {
			watchedUntil = time.Now().Add(deathWatch)
		}
		now := w.look(ctx)
		pause := max(interval, min(4*(time.Since(now.began)-w.files.PacedTime), time.Second))
		if w.files.Moving || now.exits.ended != ended || now.exits.writing != "" {
			quietSince, ended = now.began, now.exits.ended
		}
		quiet := now.began.Sub(quietSince)
		var done bool
		var err error
		switch exits := now.exits; {
		case ctx.Err() != nil:
			return ctx.Err()
		case exits.failure != nil && (now.missing == "" || exits.alive == 0):
			w.saved.files = w.files.Fresh
			return exits.failure
		case exits.failure != nil:
			// The other targets keep their time, and the OS stays held for them.
			w.turn.Progress("%v, and %s", exits.failure, now.missing)
		case now.missing != "":
			done, err = w.weighMissing(ctx, now, quiet)
		case untaken:
			w.turn.Progress("the target has not taken %s yet", w.Signal)
		case now.steady && !now.began.Before(watchedUntil):
			first := w.earlier == nil
			if done, err = w.weighEvidence(ctx, now, quiet); first && w.earlier != nil {
				watchedUntil = time.Now().Add(deathWatch)
			}
		}
		if done || err != nil {
			return err
		}
		if err := async.Sleep(ctx, pause); err != nil {
			return err
		}
	}
}

// weighMissing ends the wait if the evidence cannot come any more, and asks again where that may bring it.
func (w *wait) weighMissing(ctx context.Context, now look, quiet time.Duration) (done bool, err error) {
	exits, untouched := now.exits, !w.files.Moving && (len(w.files.Fresh) == 0 || w.files.Doubt != "")
	w.turn.Progress("%s", now.missing)
	switch e := w.earlier; {
	case e == nil:
	case now.steady && untouched && w.endedWell(exits) && w.files.Pattern != "":
		w.saved, w.files.Doubt = e.savedFiles, ""
		return true, w.confirm(exits)
	case now.steady && untouched && exits.over:
		return true, w.settleForEarlier("the job ended without another")
	case now.late, quiet > max(longestDoubt, 2*e.took):
		return true, w.settleForEarlier("no later one was whole in time")
	case untouched && time.Since(e.seen) >= askAgainAfter:
		w.turn.Progress("%s, so the next is awaited", e.doubt)
		if err := w.askAgain(ctx); err != nil && !errors.Is(err, errAccepted) {
			// What a failed ask has written is not trusted.
			if w.missingPath(false); ctx.Err() != nil || w.files.Moving || len(w.files.Fresh) > 0 {
				return true, err
			}
			return true, w.settleForEarlier("a second ask failed: " + err.Error())
		}
	}
	if exits.over && w.files.Pattern != "" && (exits.hopeless || !w.exits.filesHold && quiet > fileTimeout) {
		return true, w.endedWithoutFile(exits, now.missing)
	}
	return false, w.retryLost(ctx, exits, w.files.Moving)
}

func (w *wait) endedWithoutFile(exits exitSummary, missing string) error {
	end := cmp.Or(exits.doubt, exits.untold)
	err := fmt.Errorf("%s, and %s", cmp.Or(end, listProcesses(processesOf(w.exits.targets))+" has exited"), missing)
	if end != "" || len(w.files.Fresh) > 0 {
		return spoiled{err}
	}
	return err
}

// weighEvidence ends the wait if evidence that holds is the answer to the ask, or if there is
// no time left to learn whether it is.
func (w *wait) weighEvidence(ctx context.Context, now look, quiet time.Duration) (done bool, err error) {
	exits, saved := now.exits, w.freshFiles()
	doubt, whole := w.rankDoubt(exits, saved), true
	if lost := w.lostDoubt(exits, saved); lost != "" {
		w.turn.Progress("%s", lost)
		if !now.late {
			return false, w.retryLost(ctx, exits, time.Since(w.lost.at) < crashWatch)
		}
		return true, spoil("%s, so %s may be cut short", lost, saved.files[0])
	}
	if exits.outlived != "" && (w.Until.Exit || w.Until.File == "") {
		doubt, whole = exits.outlived, false
	}
	if doubt != "" && !now.late && quiet < longestDoubt {
		w.turn.Progress("%s", doubt)
		return false, nil
	}
	if earlier := w.earlierDoubt(exits, saved); doubt+w.files.Doubt == "" && earlier != "" {
		if w.awaitNextSave(saved, earlier); w.files.Pattern != "" {
			return false, nil
		} else if _ = w.askAgain(ctx); w.earlier.askedAgain { // only a signal comes here, and that has no error
			return false, nil
		}
		return true, w.settleForEarlier("it could not be asked again")
	}
	if w.saved = saved; doubt != "" {
		w.whole = whole && exits.untold+w.files.Doubt == ""
		return true, turns.Unconfirmed(doubt)
	}
	return true, w.confirm(exits)
}

// missing names the first condition that does not hold.
func (w *wait) missing(ctx context.Context, writerDied bool) string {
	u, turn := w.Until, w.turn
	pathMissing := w.missingPath(writerDied) // first, so that a file comes to rest meanwhile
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
			w.sawConnection = true
			return fmt.Sprintf("port %d still has %s", u.Connections, humanize.Count(count, "connection"))
		}
	}
	if u.HTTP != nil {
		if err := u.HTTP.probe(ctx, turn); err != nil {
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
			return fmt.Sprintf("the until command printed %q, which does not match /%s/", output.LastLine(), u.Output) // see quotedOutput
		}
	}
	return ""
}

// missingPath is missing for `file` and `gone`. On a dead mount it never returns.
func (w *wait) missingPath(writerDied bool) string {
	u, turn := w.Until, w.turn
	if path := cmp.Or(u.File, u.Gone); path != "" && turn.LastProgress() == "" {
		turn.Progress("still reading %s", path)
		defer turn.Progress("")
	}
	if u.File != "" {
		if missing := w.checkFiles(writerDied); missing != "" {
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

func (w *wait) checkFiles(writerDied bool) (missing string) {
	last := w.files.Fresh
	missing = w.files.Check(writerDied)
	if w.looked && !slices.Equal(last, w.files.Fresh) {
		w.freshSince = time.Now()
	}
	if w.looked = true; w.exits != nil {
		w.exits.filesHold = missing+w.files.Doubt == ""
	}
	return missing
}

// confirm ends a wait whose evidence holds. A new file speaks for itself; anything
// else might have come about without the workload's doing.
func (w *wait) confirm(exits exitSummary) error {
	switch files := w.saved.files; len(files) {
	case 0:
		w.turn.Progress("")
	case 1:
		w.turn.Progress("%s was written", files[0])
	default:
		w.turn.Progress("%s were written", humanize.Count(len(files), "file"))
	}
	if w.exits != nil {
		w.exits.confirmed, w.exits.filesHold = time.Now(), true
	}
	switch {
	case exits.untold != "":
		return exits.untoldError()
	case w.files.Doubt != "":
		return turns.Unconfirmed(w.files.Doubt)
	case w.Until.File != "":
		return nil
	case w.hidesFailure() && w.Until.Exit && len(w.Until.conditions()) == 1:
		return errScriptUntold
	case len(w.before.LookAlikes) > 0:
		return turns.Unconfirmed("only a new file would show that the right process saved: narrow `process`, or add `until: {file: …}`")
	case w.signalMayBeLost:
		return turns.Unconfirmed(fmt.Sprintf("the agent restarted while it sent %s, which may not have arrived", w.Signal))
	case exits.died:
		return turns.Unconfirmed(exits.doubt + ", which does not show that it saved: add `until: {file: …}`")
	case !w.sawConnection && w.hadNoServer():
		return turns.Unconfirmed(fmt.Sprintf("nothing that the agent can see listened on port %d before the ask, so its lack of connections shows nothing", w.Until.Connections))
	case w.Signal != 0 && len(w.Until.conditions()) == 1 && w.before.mayHaveBeenGone():
		return turns.Unconfirmed(fmt.Sprintf("%s was gone before %s was sent, or could not be read then", w.Until.Gone, w.Signal))
	}
	return nil
}

func (w *wait) withoutEvidence(ctx context.Context) error {
	if err := w.awaitLostAnswer(ctx); err != nil {
		return err
	} else if w.accepted {
		return turns.Unconfirmed(fmt.Sprintf("%s %v; no `until` says what came of it", w.HTTP.describe(), errAccepted))
	} else if w.hidesFailure() {
		return errScriptUntold
	} else if w.Signal == 0 {
		return w.awaitLeftovers(ctx)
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

// awaitLeftovers waits for what a command has left running, while that may be saving.
func (w *wait) awaitLeftovers(ctx context.Context) error {
	for shown := w.turn.LastProgress(); ; {
		switch exits := w.exits.read(); {
		case exits.failure != nil:
			return exits.failure
		case exits.outlived == "" && !exits.pending:
			w.turn.Progress("%s", shown)
			return nil
		case exits.outlived != "" && w.timeForDoubts(ctx) <= 0:
			return turns.Unconfirmed(exits.outlived)
		default:
			w.turn.Progress("%s", exits.outlived)
		}
		if err := async.Sleep(ctx, cheapPoll); err != nil {
			return err
		}
	}
}
