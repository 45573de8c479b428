// Package evidence looks for signs that a workload has done what it was asked.
package evidence

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"spot-agent/internal/fsutil/confine"
	"spot-agent/internal/proc"
)

const (
	// A closed file must stay as it is for this long, because some writers close
	// and reopen, or close on their way to a crash. A folder gets longer, since
	// nothing says how many files belong in it.
	fileQuietTime   = 100 * time.Millisecond
	folderQuietTime = time.Second
	// firstLooks is how many whole looks it takes to have seen every old file. One
	// can miss a file that is renamed meanwhile.
	firstLooks = 2
)

// Files waits for a finished file that is newer than a baseline.
type Files struct {
	Pattern string
	// Count is how many new files it takes. Zero means one.
	Count    int
	Baseline Baseline
	// Ignore, unless nil, names files that are neither evidence nor in its way, such as the ask's own.
	Ignore func(path string) bool
	// IsStanding, unless nil, says that the job has long held a file open, as a log or a database.
	IsStanding func(path string) bool

	// Fresh holds the new files once Check is satisfied.
	Fresh []string
	// Doubt is set if Check is satisfied only by files that may be older than the ask.
	Doubt string
	// LooksWhole says that every fresh file was evidently finished on purpose: it was renamed
	// into place, or is no smaller than the version before it, or than the shards beside it.
	LooksWhole bool
	// BegunBefore says that the fresh files belong to a save that was under way at the ask,
	// and that no later save is whole yet.
	BegunBefore bool
	// UsualCount is how many matching files the job's previous save had, or 0 if that is unknown.
	UsualCount int

	// unproven has the versions that were there at the first looks, with times that
	// are later than the ask but do not prove it.
	unproven   map[uint64]bool
	wholeLooks int
	quietState uint64
	quietSince time.Time
}

// Check returns what is still missing, or "" when the evidence is there. With
// writerDied, a file that was being written before the ask counts as cut short.
func (w *Files) Check(writerDied bool) (missing string) {
	began := time.Now()
	changed, anyMatch, unreadable := w.changed()
	w.Fresh, w.Doubt = nil, ""
	var doubtful []string
	state, quietTime := uint64(0), fileQuietTime
	for _, f := range changed {
		if w.Ignore != nil && w.Ignore(f.path) {
			continue
		}
		busy, err := proc.OpenForWriting(f.path)
		if _, refused := errors.AsType[*confine.Refusal](err); refused {
			unreadable = cmp.Or(unreadable, err)
			continue
		} else if busy || err != nil {
			w.quietState = 0
			return f.path + " is still being written"
		}
		if writerDied && !f.temporary && w.Baseline.mayHaveBeenBusy(f) {
			return f.path + " was being written when its writer died"
		}
		state += f.version
		if !f.temporary {
			if w.Fresh = append(w.Fresh, f.path); w.unproven[f.version] {
				doubtful = append(doubtful, f.path)
			}
		}
		if f.inFolder {
			quietTime = folderQuietTime
		}
	}
	if state != w.quietState {
		w.quietState, w.quietSince = state, time.Now()
	}
	switch {
	case len(w.Fresh) == 0 && unreadable != nil:
		return fmt.Sprintf("no new file matches %s: %v", w.Pattern, unreadable)
	case !anyMatch:
		return "no file matches " + w.Pattern
	case len(w.Fresh) == 0:
		return "only old or temporary files match " + w.Pattern
	case len(w.Fresh) < w.Count:
		return fmt.Sprintf("only %d of %d new files match %s", len(w.Fresh), w.Count, w.Pattern)
	case began.Sub(w.quietSince) < quietTime: // a long look does not vouch for its own time
		return w.Fresh[0] + " has only just changed"
	case len(w.Fresh)-len(doubtful) < max(w.Count, 1):
		w.Doubt = doubtful[0] + " may be older than the ask: the old files could not be listed first, and its times are no proof"
	}
	return ""
}

// changed lists, by name, the files that the baseline did not have.
func (w *Files) changed() (files []file, anyMatch bool, err error) {
	if w.unproven == nil && !w.Baseline.Since.IsZero() {
		w.unproven = map[uint64]bool{}
		_, _, _ = w.changed() // at once, since what is saved before the next look may be in doubt
	}
	early, local := w.unproven != nil && w.wholeLooks < firstLooks, localDevices{}
	err = walk(w.Pattern, func(f file) bool {
		// What appears after the first looks is new whatever clock has dated it.
		if since := w.Baseline.Since; early && (f.modified.After(since) || f.changed.After(since)) && !w.Baseline.provesNew(f, local) {
			w.unproven[f.version] = true
		}
		if anyMatch = true; !w.Baseline.had(f) {
			files = append(files, f)
		}
		return true
	})
	if err == nil {
		w.wholeLooks++
	}
	slices.SortFunc(files, func(a, b file) int { return cmp.Compare(a.path, b.path) })
	return files, anyMatch, err
}
