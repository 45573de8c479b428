package action

import (
	"context"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"spot-agent/internal/proc"
	"spot-agent/internal/turns"
)

// The first save that ends after an ask need not be its answer. It may answer an earlier ask,
// or be one that the job had begun by itself. The wait then goes on to the next.

const (
	// askAgainAfter lets the job exit, or begin the next save, before it is asked again.
	askAgainAfter = 250 * time.Millisecond
	// saveMargin is how much longer than the last one a save is allowed to take.
	saveMargin = 1.25
)

// openAsk is an ask that went out, and that the job may still have to answer.
type openAsk struct {
	sent     time.Time
	targets  []proc.Process
	answered atomic.Bool
}

// Overtake says that this action's next ask comes on top of other's.
func (a *Action) Overtake(other *Action) {
	if open := other.lastAsk.Load(); open != nil && !open.answered.Load() {
		a.lastAsk.Store(open)
	}
}

// awaitsAnswer is false once the job has answered, or has been replaced by another.
func (o *openAsk) awaitsAnswer(targets []target) bool {
	return o != nil && !o.answered.Load() && (len(o.targets) == 0 || slices.ContainsFunc(targets, func(t target) bool {
		return slices.ContainsFunc(o.targets, func(p proc.Process) bool { return p.PID == t.PID && p.Start == t.Start })
	}))
}

// earlierSave is a whole save that is not known to be the one that was asked for.
type earlierSave struct {
	savedFiles
	doubt string
	// took is how long it may have taken, and seen when it was whole.
	took       time.Duration
	seen       time.Time
	askedAgain bool
}

// earlierDoubt says why evidence that holds may not be the answer to this ask, or returns "".
func (w *wait) earlierDoubt(exits exitSummary, saved savedFiles) string {
	switch {
	case w.earlier != nil, !w.Asks(), w.endedWell(exits):
	case !w.before.Overtaken.IsZero() && !saved.vouched && (w.files.Pattern != "" || w.Signal != 0):
		return "the job's save may be its answer to an earlier ask"
	case w.files.BegunBefore:
		return "the job's save was already under way at the ask"
	}
	return ""
}

// endedWell is true of a job that has done no work since its last save, whenever that began.
func (w *wait) endedWell(exits exitSummary) bool {
	return exits.over && exits.failure == nil && exits.doubt+exits.untold == "" || w.Stop != nil && !exits.died
}

// awaitNextSave makes the save that is there an old one.
func (w *wait) awaitNextSave(saved savedFiles, doubt string) {
	began := w.before.Asked
	if w.files.BegunBefore && !w.before.Overtaken.IsZero() {
		began = w.before.Overtaken
	}
	w.earlier = &earlierSave{savedFiles: saved, doubt: doubt, took: time.Since(began), seen: time.Now()}
	if w.files.Pattern != "" {
		// Nothing is waiting for this list, so it may take its time.
		w.expectFiles(w.listFiles(crashWatch))
	}
}

// askAgain makes up for two asks that the job took for one. An ask that could harm the job,
// or whose save would be cut half way, is not made.
func (w *wait) askAgain(ctx context.Context) error {
	e := w.earlier
	if e.askedAgain || !w.mayAskAgain() || saveMargin*e.took.Seconds() > w.timeForDoubts(ctx).Seconds() {
		return nil
	}
	e.askedAgain = true
	w.open()
	if w.Signal != 0 {
		_ = w.Signal.sendTo(w.before.Targets) // one that has just exited is judged by that
		return nil
	}
	w.sent, w.answered = time.Now(), time.Time{}
	var err error
	if w.HTTP != nil {
		err = w.HTTP.attempt(ctx, w.turn)
	} else {
		err = w.runCommand(ctx)
	}
	if err == nil {
		w.answered, w.looked = time.Now(), false
	}
	return err
}

func (w *wait) mayAskAgain() bool {
	// To most jobs a second SIGTERM means "quit at once", but not to one that a timer sends it.
	if w.ends() || w.Signal.ends() && w.before.Overtaken.IsZero() {
		return false
	}
	return !slices.ContainsFunc(w.before.Targets, func(t target) bool {
		return t.Exited() || t.Dying() || w.Signal != 0 && t.Unready(syscall.Signal(w.Signal)) != ""
	})
}

// settleForEarlier ends the wait with the save that there is.
func (w *wait) settleForEarlier(why string) error {
	w.saved, w.whole = w.earlier.savedFiles, true
	// An ask that is still open makes the next one ask twice, and no more.
	w.staysOpen = w.earlier.askedAgain
	return turns.Unconfirmed(w.earlier.doubt + ", and " + why)
}

// open notes that an ask is about to go out.
func (w *wait) open() {
	if w.asking == nil && w.Asks() && w.Until != nil {
		w.asking = &openAsk{sent: time.Now(), targets: processesOf(w.before.Targets)}
		w.lastAsk.Store(w.asking)
	}
}
