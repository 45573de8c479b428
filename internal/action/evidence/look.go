package evidence

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"time"

	"spot-agent/internal/fsutil/confine"
	"spot-agent/internal/fsutil/sqlitefile"
	"spot-agent/internal/proc"
)

// history is what the looks so far have shown of a file.
type history struct {
	last node
	// standing is for good: a log does not become a save when the job closes it.
	standing bool
	// wasClosed and hasRested are about last.
	wasClosed, hasRested bool
	// writtenAgain says that a write of it has ended, or was dropped, and another has begun.
	writtenAgain bool
	wasDraft     bool
}

// sighting is the outcome of one look.
type sighting struct {
	// fresh holds the closed files that count, and loglike those that would if they were not like logs.
	fresh, loglike []*entry
	// state changes with any file that has to come to rest.
	state     uint64
	quietTime time.Duration
	// obstacle says why no file counts now, and marker is one that keeps some from counting.
	obstacle, marker string
	// busy is a file that is being written. Without an obstacle it is like a log, and does not disturb the others' rest.
	busy                 *entry
	anyMatch, writerDied bool
	unreadable           error
	walk                 *walker
	missing              string
}

// look sorts the files that have changed since the ask.
func (w *Files) look(writerDied bool) sighting {
	if w.history == nil {
		w.start()
	}
	changed, walk, anyMatch := w.changed()
	seen := sighting{quietTime: fileQuietTime, anyMatch: anyMatch, unreadable: walk.err, walk: walk, writerDied: writerDied}
	standing := map[string]bool{}
	for _, f := range changed { // by name, so a database comes before its journal
		path := f.path()
		busy, err := proc.OpenForWriting(path)
		if _, refused := errors.AsType[*confine.Refusal](err); refused {
			seen.unreadable = cmp.Or(seen.unreadable, err)
			continue
		}
		busy = busy || err != nil
		name := judgeName(f, w.past.hadInPlaceOf, func(folder *entry) bool { return !w.isNewFolder(folder) })
		standing[path] = w.isStanding(f, busy) || f.isIncidental() && standing[sqlitefile.DatabaseOf(path)]
		w.remember(f, busy, name == neverCounts)
		if !busy && w.Baseline.had(f) || standing[path] && (busy || w.Baseline.wasBusy(f)) {
			continue
		}
		// The job opens these now and then, so one of them may yet be its answer to the ask.
		if standing[path] || f.isIncidental() && w.logs.hasOnlyGrown(f) {
			if busy {
				seen.busy = cmp.Or(seen.busy, f)
			} else if name == counts {
				seen.loglike = append(seen.loglike, f)
			}
			continue
		}
		if busy {
			seen.busy, seen.obstacle = f, cmp.Or(seen.obstacle, path+" is still being written")
			continue
		}
		if f.isIncidental() && len(w.logs) < 2*logCandidates && w.Baseline.bornBefore(f) {
			w.logs.note(f)
		}
		seen.state += f.version()
		w.pace.offer(f)
		if name == neverCounts || name == countsIfItStays && writerDied && w.isNewFolder(f.parent) {
			continue
		}
		if marker := walk.markerOver(f, w.Baseline.moment()); marker != "" {
			seen.marker = marker
			continue
		}
		if writerDied && w.Baseline.mayHaveBeenBusy(f) && !w.history[f.id()].writtenAgain {
			seen.obstacle = cmp.Or(seen.obstacle, path+" was being written when its writer died")
		}
		seen.fresh, seen.state = append(seen.fresh, f), seen.state+mix(f.id())
		seen.quietTime = max(seen.quietTime, quietTimeOf(f, name, w.Count))
	}
	if len(seen.fresh) == 0 {
		seen.quietTime = folderQuietTime
	}
	return seen
}

func quietTimeOf(f *entry, name nameVerdict, count int) time.Duration {
	switch {
	case name == countsIfItStays:
		return oddQuietTime
	case f.inNamedFolder() && count == 0:
		return folderQuietTime
	}
	return fileQuietTime
}

func (w *Files) start() {
	w.firstLook, w.history, w.logs, w.unproven = time.Now(), map[uint64]history{}, logs{}, map[uint64]bool{}
	if l := w.Baseline.Listing; l != nil {
		w.past, w.UsualCount = &l.past, l.UsualCount
		maps.Copy(w.logs, l.Endings)
	} else if !w.Baseline.Local || w.Baseline.Rewound { // its times may prove nothing
		_, _, _ = w.changed() // at once, since what is saved before the next look may be in doubt
	}
}

// changed lists, by name, the files that the baseline did not have, or that had a writer then.
func (w *Files) changed() (files []*entry, walk *walker, anyMatch bool) {
	b := w.Baseline
	early, recalls := b.Listing == nil && w.wholeLooks < firstLooks, w.past == nil
	old, folders := newestOf{limit: maxLocalNames}, []*entry(nil)
	walk = &walker{visit: func(e *entry) {
		if e.isFolder() {
			if w.pace.offer(e); recalls && b.bornBefore(e) {
				folders = append(folders, e)
			}
			return
		}
		// What appears after the first looks is new whatever clock has dated it.
		if early && !b.Since.IsZero() && max(e.modified, e.changed) > b.moment() && !b.provesNew(e) {
			w.unproven[e.version()] = true
		}
		anyMatch = true
		had := b.had(e)
		if !had || b.wasBusy(e) {
			files = append(files, new(*e))
		} else if w.pace.offer(e); recalls {
			old.offer(e)
		}
	}}
	if walk.walk(w.Pattern); walk.err == nil {
		w.wholeLooks++
	}
	if recalls {
		w.recallLate(walk, old.list(), folders)
	}
	paths := make(map[*entry]string, len(files))
	files = slices.DeleteFunc(files, func(f *entry) bool {
		paths[f] = f.path()
		return w.Ignore != nil && w.Ignore(paths[f])
	})
	slices.SortFunc(files, func(a, b *entry) int { return cmp.Compare(paths[a], paths[b]) })
	return oneNameEach(files), walk, anyMatch
}

// recallLate learns of the earlier saves from what is left of them, where there is no listing.
func (w *Files) recallLate(walk *walker, old, folders []*entry) {
	isUnfinished := walk.unfinishedAmong(newest(folders, remembered), w.Baseline.moment())
	old = slices.DeleteFunc(old, func(f *entry) bool { return f.draftiness() == draft || isUnfinished(f.parent) })
	for _, f := range old[:min(len(old), logCandidates)] {
		if f.local && f.isIncidental() {
			w.logs.note(f)
		}
	}
	w.past = new(recall(old, folders, isUnfinished))
	w.UsualCount = w.past.UsualCount
}

// isStanding reports whether the file is the job's standing state, and no part of a save.
func (w *Files) isStanding(f *entry, busy bool) bool {
	h, seenBefore := w.history[f.id()]
	b := w.Baseline
	untouched := b.had(f) || b.hadDraft(f)
	switch {
	case h.standing && f.isIncidental():
		return true
	case f.isSpelled() || !f.isIncidental() && !untouched:
		return false
	case !seenBefore && w.IsStanding != nil && (b.wasBusy(f) || b.bornBefore(f)) && w.IsStanding(f.path()):
		h.standing = true
		w.history[f.id()] = h
		return true
	case !busy || w.IsStanding == nil && !b.wasBusy(f) && (b.AllBusy || !b.bornBefore(f)):
		return false // what was opened after the ask is the answer to it, however long that takes
	}
	var idle time.Duration
	if untouched && b.sharesClock(f) {
		idle = time.Duration(max(0, b.moment()-f.changed))
	}
	return isLongHeld(f, w.IsStanding, time.Since(w.firstLook), idle)
}

func (w *Files) remember(f *entry, busy, isDraft bool) {
	h := w.history[f.id()]
	if h.last.kind != 0 && h.last.version() != f.version() {
		h.writtenAgain = h.writtenAgain || h.hasRested || f.size < h.last.size || h.wasClosed && f.size == h.last.size
		h.hasRested = false
	}
	h.last, h.wasClosed, h.wasDraft = f.node, !busy, h.wasDraft || isDraft
	w.history[f.id()] = h
}
