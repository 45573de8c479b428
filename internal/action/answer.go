package action

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"spot-agent/internal/async"
	"spot-agent/internal/fsutil/confine"
	"spot-agent/internal/turns"
)

const (
	// crashWatch is how long a job is watched after its last write to a file in place. A
	// save that raises an error closes its file too, and the program exits soon after.
	crashWatch = time.Second
	// shortestSave is the least that a command or a request takes if it waits for a save.
	// A quicker one may only have set it off.
	shortestSave = 50 * time.Millisecond
)

// Options tell Ask what the handler's type knows of the job. handlers.SaveOptions explains them.
type Options struct {
	Folder     string
	BeforeAsk  func(asked time.Time)
	OnSent     func(requests []string)
	IsStanding func(path string) bool
}

// Answer is what came of an ask. handlers.Evidence explains its fields. Close it after use.
type Answer struct {
	Files, Requests []string
	Whole, Failed   bool

	// err is what Ask returned.
	err error
	// judging is held by a verdict, and wait is nil where nothing was asked.
	judging sync.Mutex
	closing sync.Once
	wait    *wait
}

// spoiled is the error of a save that went wrong, as opposed to one that did not happen.
type spoiled struct{ error }

func (s spoiled) Unwrap() error { return s.error }

func spoil(format string, args ...any) error { return spoiled{fmt.Errorf(format, args...)} }

func isSpoiled(err error) bool {
	_, is := errors.AsType[spoiled](err)
	return is
}

// Close stops watching the job.
func (a *Answer) Close() {
	a.closing.Do(func() {
		if a.wait != nil {
			a.wait.exits.close()
		}
	})
}

// HasFailed is Failed as things stand now.
func (a *Answer) HasFailed() bool {
	a.judging.Lock()
	defer a.judging.Unlock()
	return a.Failed || a.wait != nil && (a.wait.exits.read().failure != nil || a.wait.wentWrong(nil, true) && a.err == nil)
}

// Verdict reads the evidence again, and waits out what doubt is left, but not beyond by.
// An ask that fell short stays so, unless the job has since failed as well.
func (a *Answer) Verdict(ctx context.Context, by time.Time) (files []string, err error) {
	a.judging.Lock()
	defer a.judging.Unlock()
	w := a.wait
	if w == nil || a.err != nil && !errors.Is(a.err, turns.ErrUnconfirmed) {
		return a.Files, a.err
	}
	var doubt string
	for {
		began := time.Now()
		exits := w.exits.read()
		if exits.failure != nil {
			return a.Files, exits.failure
		}
		if doubt = w.lateDoubt(exits, began); doubt == "" || !began.Before(by) {
			break
		}
		if err := async.Sleep(ctx, min(cheapPoll, time.Until(by))); err != nil {
			return a.Files, turns.Unconfirmed(doubt)
		}
	}
	files, unchanged := w.filesNow(a.Files)
	switch exits := w.exits.read(); {
	case exits.failure != nil:
		return files, exits.failure
	case exits.terminated != nil && !unchanged:
		return files, exits.terminated
	case a.err != nil:
		return files, a.err
	case doubt != "":
		return files, turns.Unconfirmed(doubt)
	case exits.untold != "" && !w.saved.whole:
		return files, exits.untoldError()
	}
	return files, nil
}

// lateDoubt says what could still show that the confirmed save went wrong, or returns "".
func (w *wait) lateDoubt(exits exitSummary, now time.Time) string {
	switch {
	case exits.pending:
		return "the job was exiting, and there was no time to see how"
	case len(w.saved.files) == 0:
		return ""
	case exits.outlived != "":
		return exits.outlived
	case !w.saved.whole && exits.alive+exits.orphans > 0 && now.Sub(w.saved.rested) < crashWatch:
		return w.saved.files[0] + " was written in place, and there was no time to see whether the job survived that"
	}
	return ""
}

// filesNow returns the whole new files. While a later save is under way, those are what is
// left of the confirmed ones.
func (w *wait) filesNow(confirmed []string) (files []string, unchanged bool) {
	if w.files.Pattern == "" {
		return nil, true
	}
	if w.files.Check(false) == "" && w.files.Doubt == "" {
		files = slices.Clone(w.files.Fresh)
		return files, slices.Equal(files, confirmed) && describeFiles(files).written.Equal(w.saved.written)
	}
	return slices.DeleteFunc(slices.Clone(confirmed), func(file string) bool { return confine.IsAbsent(confine.LookUp(file)) }), false
}

// savedFiles are the files of a save, as they were when the evidence held.
type savedFiles struct {
	files []string
	// written is their latest time of change, and smallest the least of their sizes.
	written  time.Time
	smallest int64
	// rested is when the job was last known to work on them.
	rested time.Time
	// vouched says that the ask's command or request lasted until they were written, and whole
	// that this or their look shows that the save went through.
	vouched, whole bool
}

func describeFiles(files []string) savedFiles {
	saved := savedFiles{files: slices.Clone(files), smallest: -1}
	for _, file := range files {
		if info, err := confine.Stat(file); err == nil {
			if saved.written = latest(saved.written, info.ModTime()); saved.smallest < 0 || info.Size() < saved.smallest {
				saved.smallest = info.Size()
			}
		}
	}
	return saved
}

// freshFiles describes the files that the last look was satisfied with.
func (w *wait) freshFiles() savedFiles {
	saved := describeFiles(w.files.Fresh)
	// A file's time may come from another clock, and does not show when it was closed.
	if saved.rested = latest(w.freshSince, w.before.Asked); saved.written.Before(time.Now()) {
		saved.rested = latest(saved.rested, saved.written)
	}
	saved.vouched = !w.answered.IsZero() && !saved.rested.After(w.answered) && w.answered.Sub(w.sent) >= shortestSave
	saved.whole = saved.vouched || w.files.LooksWhole
	return saved
}

func latest(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
