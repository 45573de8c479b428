// Package evidence looks for signs that a workload has done what it was asked.
package evidence

import (
	"fmt"
	"slices"
	"time"
)

const (
	// A closed file must stay as it is for this long, because some writers close
	// and reopen, or close on their way to a crash. A folder gets longer, since
	// nothing says how many files belong in it.
	fileQuietTime   = 100 * time.Millisecond
	folderQuietTime = time.Second
	// oddQuietTime is how long a name that might be a draft's must stay to show that it is none.
	oddQuietTime = 2 * time.Second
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
	// Doubt is set if Check is satisfied only by files that may be older than the ask, or may be logs.
	Doubt string
	// Moving says that what Check missed may be on its way: a file is being written, or is coming to rest.
	Moving bool
	// LooksWhole says that every fresh file was evidently finished on purpose: it was renamed
	// into place, or is no smaller than the version before it, or than the shards beside it.
	LooksWhole bool
	// BegunBefore says that the fresh files belong to a save that was under way at the ask,
	// and that no later save is whole yet.
	BegunBefore bool
	// UsualCount is how many matching files the job's previous save had, or 0 if that is unknown.
	UsualCount int
	// PacedTime is how long the last Check spent on a look that it spaces out by itself, as it does
	// those at very many files. The caller need not pause for that part.
	PacedTime time.Duration

	pace    pace
	last    sighting
	past    *past
	history map[uint64]history
	logs    logs
	// unproven has the versions that were there at the first looks, with times that
	// are later than the ask but do not prove it.
	unproven              map[uint64]bool
	wholeLooks            int
	quietState            uint64
	firstLook, quietSince time.Time
}

// Check returns what is still missing, or "" when the evidence is there. With
// writerDied, a file that was being written before the ask counts as cut short.
func (w *Files) Check(writerDied bool) (missing string) {
	if w.PacedTime = 0; w.isLookDue(writerDied) {
		w.pace.begin()
		w.last = w.look(writerDied)
		if w.pace.end(w.last.walk); w.pace.sentinels != nil {
			w.PacedTime = w.pace.ended.Sub(w.pace.began)
		}
		w.last.missing = w.judge(w.last)
	}
	return w.last.missing
}

// isLookDue leaves the job most of the processor, unless there is a sign that the next look will differ.
func (w *Files) isLookDue(writerDied bool) bool {
	const latest = 4
	switch last := w.last; {
	case last.missing == "" || last.writerDied != writerDied:
		return true
	case last.busy != nil && isBusy(last.busy):
		return w.pace.isDue(latest, latest, false)
	case last.busy != nil, w.pace.began.Sub(w.quietSince) < last.quietTime && time.Since(w.quietSince) >= last.quietTime:
		return true
	}
	return w.pace.isDue(0, latest, false)
}

func (w *Files) judge(seen sighting) (missing string) {
	w.Fresh, w.Doubt, w.LooksWhole, w.BegunBefore = nil, "", false, false
	if w.Moving = seen.obstacle != "" && seen.busy != nil; seen.obstacle != "" {
		w.quietState = 0
		return seen.obstacle
	}
	fresh, onlyLoglike := seen.fresh, len(seen.fresh) == 0
	if onlyLoglike {
		fresh = seen.loglike
		for _, f := range fresh {
			seen.state += f.version()
		}
	}
	if seen.state != w.quietState {
		w.quietState, w.quietSince = seen.state, time.Now()
	}
	counted := fresh
	if w.Count > 1 {
		counted = largestSave(fresh, w.isNewFolder)
	}
	var doubtful []string
	for _, f := range counted {
		if w.Fresh = append(w.Fresh, f.path()); w.unproven[f.version()] {
			doubtful = append(doubtful, f.path())
		}
	}
	slices.Sort(w.Fresh)
	switch {
	case len(fresh) == 0 && seen.unreadable != nil:
		return fmt.Sprintf("no new file matches %s: %v", w.Pattern, seen.unreadable)
	case !seen.anyMatch:
		return "no file matches " + w.Pattern
	case len(counted) < max(w.Count, 1) && seen.marker != "":
		return seen.marker + " says that the save is unfinished"
	case len(fresh) == 0:
		return "only old or temporary files match " + w.Pattern
	case len(counted) < w.Count:
		return fmt.Sprintf("only %d of %d new files match %s", len(counted), w.Count, w.Pattern)
	case seen.busy != nil:
		w.Moving = true
		return seen.busy.path() + " is still being written"
	case w.pace.began.Sub(w.quietSince) < seen.quietTime: // a long look does not vouch for its own time
		w.Moving = true
		return w.Fresh[0] + " has only just changed"
	case onlyLoglike:
		w.Doubt = w.Fresh[0] + " changes only as a log or a database does: if that is the save, name it in `until.file`"
	case len(counted)-len(doubtful) < max(w.Count, 1):
		w.Doubt = slices.Min(doubtful) + " may be older than the ask: the old files could not be listed first, and its times are no proof"
	}
	w.LooksWhole, w.BegunBefore = w.looksWhole(counted), w.begunBefore(fresh)
	for _, f := range fresh {
		h := w.history[f.id()]
		h.hasRested = true
		w.history[f.id()] = h
	}
	return ""
}
