package evidence

import (
	"maps"
	"slices"
	"time"

	"spot-agent/internal/fsutil/sqlitefile"
)

// A look at very many files recurs after idleFactor times as long as it takes, or
// after busyFactor times if there is a sign of a save.
const idleFactor, busyFactor = 500, 20

// Watcher follows the saves that a job makes of its own accord. It is not safe for concurrent use.
type Watcher struct {
	Pattern string
	// IsStanding, unless nil, says that the job has long held a file open, as a log or a database.
	IsStanding func(path string) bool

	// reported has the versions that need no further look, and pending, by id, the files that do.
	reported map[uint64]bool
	pending  map[uint64]pendingFile
	// logs follows the newest of the former, and growing the latter.
	logs, growing logs
	// places has the folders and series of the reported files, and newest the latest of their dates.
	places map[uint64]bool
	newest int64
	// folders has the ids of those at the last look, and true for those that were there from the first.
	folders map[uint64]bool

	pace pace
	// unsettled says that a file may become whole with time alone.
	unsettled bool
}

type pendingFile struct {
	version               uint64
	quietSince, heldSince time.Time
}

// Next returns the matching files that have become whole since the last call that returned
// any. The first call returns those that are whole now. A save under way hides only its own files.
func (w *Watcher) Next() (files []string) {
	if !w.pace.isDue(busyFactor, idleFactor, w.unsettled) {
		return nil
	}
	w.pace.begin()
	first := w.reported == nil
	if first {
		w.growing, w.places = logs{}, map[uint64]bool{}
	}
	unreported, walk := w.look(first)
	for i, f := range newestFirst(w.wholeAmong(unreported, walk, first)) {
		w.pace.offer(f)
		files, w.reported[f.version()] = append(files, f.path()), true
		if w.newest = max(w.newest, min(f.modified, kernelNow())); f.draftiness() != final {
			w.places[sizeKeys(f)[1]] = true
		}
		if i < logCandidates && f.isIncidental() {
			delete(w.logs, f.id())
			w.logs.note(f)
		}
	}
	w.pace.end(walk)
	slices.Sort(files)
	return files
}

// look also forgets the files that are gone.
func (w *Watcher) look(first bool) (unreported []*entry, walk *walker) {
	reported, folders, noted := make(map[uint64]bool, len(w.reported)), map[uint64]bool{}, logs{}
	walk = &walker{visit: func(e *entry) {
		if e.isFolder() {
			folders[e.id()] = first || w.folders[e.id()]
			w.pace.offer(e)
			return
		}
		if ending, known := w.logs[e.id()]; known {
			noted[e.id()] = ending
		}
		if !w.reported[e.version()] {
			unreported = append(unreported, new(*e))
			return
		}
		reported[e.version()] = true
		w.pace.offer(e)
	}}
	if walk.walk(w.Pattern); walk.err != nil { // what could not be read may still be there
		maps.Copy(reported, w.reported)
	}
	w.reported, w.folders, w.logs = reported, folders, noted
	return oneNameEach(unreported), walk
}

// wholeAmong returns the files that are whole, and keeps track of the rest.
func (w *Watcher) wholeAmong(files []*entry, walk *walker, first bool) (whole []*entry) {
	now, before := time.Now(), w.pending
	w.pending, w.unsettled = map[uint64]pendingFile{}, false
	underWay, standing := map[string][]*entry{}, map[string]bool{}
	slices.SortFunc(files, func(a, b *entry) int { return len(a.name) - len(b.name) }) // a database before its journal
	isBusy := busyAmong(files)
	for _, f := range files {
		age := time.Duration(kernelNow() - f.changed)
		if !first && f.isLinked() && f.modified < w.newest && (f.hardLinks > 1 || f.changed < w.newest) && before[f.id()].version == 0 {
			w.reported[f.version()] = true // a link was pointed at an old file
			continue
		}
		p, busy := before[f.id()], isBusy(f)
		if p.version != f.version() || busy || !p.heldSince.IsZero() {
			p.quietSince = now
			if (f.local || first) && p.heldSince.IsZero() && age > 0 {
				p.quietSince = now.Add(-age)
			}
		}
		if p.version = f.version(); !busy {
			p.heldSince = time.Time{}
		} else if p.heldSince.IsZero() {
			p.heldSince = now
		}
		w.pending[f.id()] = p
		path := f.path()
		if f.isIncidental() {
			standing[path] = standing[sqlitefile.DatabaseOf(path)] || busy && isLongHeld(f, w.IsStanding, now.Sub(p.heldSince), max(0, age))
			if standing[path] || !busy && w.logs.hasOnlyGrown(f) {
				continue
			}
		}
		name := judgeName(f, func(f *entry) bool { return w.places[sizeKeys(f)[1]] }, func(folder *entry) bool { return w.folders[folder.id()] })
		switch {
		case busy || now.Sub(p.quietSince) < quietTimeOf(f, name, 0):
			w.unsettled = true
			// One that is closed and keeps growing is a new log, or a save in several goes: it hides
			// nothing, and is reported if it comes to rest.
			if !f.isIncidental() || !w.growing.hasOnlyGrown(f) {
				underWay[f.saveKey()] = append(underWay[f.saveKey()], f)
			}
			if !busy && f.isIncidental() && len(w.growing) < maxLocalNames {
				w.growing.note(f)
			}
		case name != neverCounts && walk.markerOver(f, kernelNow()) == "":
			whole = append(whole, f)
		}
	}
	maps.DeleteFunc(w.growing, func(id uint64, _ ending) bool { return w.pending[id].version == 0 })
	return slices.DeleteFunc(whole, func(f *entry) bool {
		return len(underWay) > 0 && slices.ContainsFunc(underWay[f.saveKey()], func(other *entry) bool { return !other.isDraftOf(f) })
	})
}
