package live

import (
	"path"
	"path/filepath"
	"slices"
	"time"

	"spot-agent/internal/action/evidence"
	"spot-agent/internal/checkpoint/format/index"
	"spot-agent/internal/checkpoint/moment"
	"spot-agent/internal/checkpoint/tree"
	"spot-agent/internal/checkpoint/unfinished"
	"spot-agent/internal/fsutil/filetime"
	"spot-agent/internal/proc/openfiles"
)

// halfSave is a save in place that is between two of its files, with nothing open to show it.
type halfSave struct {
	// files are those that it has written, newest first. It is unfinished for as long as sign stays as it is.
	files []*index.Entry
	sign  *index.Entry
	// tied has shrunk within the same tick of the clock as the last file, and so may be of that save or of the next.
	tied *index.Entry
}

// halfSave has no files if there is none. isRecord spares the logs and databases that only their content shows to be such.
func (s *save) halfSave(t *tree.Tree, committed func() []index.Entry, isRecord func(*index.Entry) bool) (h halfSave) {
	changed := index.Select(t.Entries, func(e *index.Entry) bool {
		return e.Kind == index.File && !s.store.IsCommitted(t, e) && !isAgents(e.Path)
	})
	h = s.sinceLastFile(t, changed, committed)
	h.files = slices.DeleteFunc(h.files, isRecord)
	if files, marker := s.sinceMarker(t, changed, committed, isRecord); files != nil {
		h.files, h.sign = append(h.files, files...), marker
	}
	slices.SortFunc(h.files, func(a, b *index.Entry) int { return b.Modified.Compare(a.Modified) })
	return h
}

// sinceMarker is for a folder that all saves share, and so cannot be held back as a whole. It returns the newest
// marker, and the files in its folder that have been overwritten since. New files stay, since a log may name them as
// done. The marker then stays too, lest they pass for all that there is.
func (s *save) sinceMarker(t *tree.Tree, changed []*index.Entry, committed func() []index.Entry, isRecord func(*index.Entry) bool) (files []*index.Entry, marker *index.Entry) {
	const longestSave = time.Minute
	for i := 0; i < len(t.Entries) && len(changed) > 0 && t.Top.IsDir(); i++ {
		if e := &t.Entries[i]; e.Kind == index.File && evidence.MarksUnfinished(path.Base(e.Path)) && (marker == nil || e.Modified.After(marker.Modified)) {
			marker = e
		}
	}
	if marker == nil || isTouched(filepath.Join(t.Top.Real, marker.Path), marker) {
		return nil, nil
	}
	folder, hasOtherWork := path.Dir(marker.Path), false
	for _, e := range changed {
		switch {
		case e == marker || !index.IsWithin(e.Path, folder) || e.Modified.Before(marker.Modified):
		case e.Modified.Sub(marker.Modified) > longestSave: // so it is about the whole run
			return nil, nil
		case s.folder.IsHabitual(e.Path) || s.hasOnlyGrown(e.Path) || openfiles.HasLogName(e.Path):
		case unfinished.Find(committed(), e.Path) == nil:
			hasOtherWork = true
		case !isRecord(e):
			files = append(files, e)
		}
	}
	// The earlier version of a file may need one that the job has deleted.
	isGone := func(old index.Entry) bool {
		return old.Kind == index.File && index.IsWithin(old.Path, folder) && t.Entry(old.Path) == nil
	}
	if files == nil || slices.ContainsFunc(committed(), isGone) {
		return nil, nil
	} else if !hasOtherWork {
		files = append(files, marker)
	}
	return files, marker
}

// isTouched is true of a marker that was not made for one save: a heartbeat, or one that a restore has brought.
func isTouched(name string, marker *index.Entry) bool {
	born, isKnown := filetime.Born(name)
	return isKnown && marker.Modified.Sub(born).Abs() > time.Second
}

// sinceLastFile returns the files beside the one of `watch` that the next save has overwritten
// already. A status or a log may also be newer than that file, so it goes by what the last save had.
func (s *save) sinceLastFile(t *tree.Tree, changed []*index.Entry, committed func() []index.Entry) (h halfSave) {
	const leastSize = 64 << 10
	if s.Watch == "" || len(changed) == 0 {
		return h
	}
	last := s.watched().LastFile(t.Entries)
	for _, e := range changed {
		if last == nil || path.Dir(e.Path) != path.Dir(last.Path) || e == last || e.Modified.Before(last.Modified) || s.folder.IsStanding(e.Path) || s.hasOnlyGrown(e.Path) {
			continue
		}
		old, oldLast := s.first.Entry(e.Path), s.first.Entry(last.Path)
		if old == nil || oldLast == nil || old.Modified.After(oldLast.Modified) {
			old, oldLast = unfinished.Find(committed(), e.Path), unfinished.Find(committed(), last.Path)
		}
		if old == nil || oldLast == nil || old.Modified.After(oldLast.Modified) {
			continue
		}
		// Some saves end with a copy, as best.pt follows last.pt. That comes at once, and its last version is of an older save.
		isCopy := 10*e.Modified.Sub(last.Modified) < oldLast.Modified.Sub(old.Modified)
		// A file that comes with each save may also be a job's final work, so it is held back only for a while.
		isAwaitingSave := slices.Contains(s.SavedWith, path.Base(e.Path)) && time.Since(s.folder.LastChange(e)) < staleTime && !s.isVouchedFor(e)
		isOfSave := isAwaitingSave || unfinished.Family(path.Base(e.Path)) != path.Base(e.Path)
		if isTied := e.Modified.Equal(last.Modified); isTied && e.Size < old.Size {
			h.tied = e
		} else if !isTied && (isOfSave || old.Size >= leastSize && e.Size <= old.Size && !isCopy) {
			h.files, h.sign = append(h.files, e), last
		}
	}
	return h
}

// isVouchedFor reports whether the job has confirmed its save by something other than a file, after it wrote e.
func (s *save) isVouchedFor(e *index.Entry) bool {
	return s.isConfirmed() && s.answer.Files == nil && !s.folder.LastChange(e).After(s.waitBegan)
}

// brokenOff returns the learned files that are either half of a save or the job's final work. Nothing
// tells which, so they are uploaded, and the result is not ok until the file of `watch` has followed.
func (q *inquiry) brokenOff() []*index.Entry {
	watched := q.watched()
	watched.Committed = q.committed
	return slices.DeleteFunc(watched.BrokenOff(q.Entries), func(e *index.Entry) bool {
		old := unfinished.Find(q.committed(), e.Path)
		isSame := e.Size == old.Size && len(old.Blocks) == 1 && q.store.IsAppended(q.Version(e), old)
		return isSame || q.isVouchedFor(e) || q.isRecord(e)
	})
}

// mixedIn returns a file that the plan commits and that may be half of a save, or nil. Once such a file is
// committed, the order of writing is lost. So the checkpoint carries the doubt, to the next VM too.
func (s *save) mixedIn(p *plan) *index.Entry {
	for _, e := range p.brokenOff {
		if kept := p.whole.Entry(e.Path); kept != nil && kept.Stamp != 0 {
			return e
		}
	}
	if !s.goesByWatchedFile(p.Moment) || !s.store.CommittedMayMix() {
		return nil
	}
	watched := s.watched()
	now, then := watched.LastFile(p.whole.Entries), watched.LastFile(s.committed())
	if now == nil || then == nil || now.Modified.After(then.Modified) {
		return nil
	}
	overwritten, _ := watched.Overwritten(p.whole.Entries)
	if i := slices.IndexFunc(overwritten, func(e *index.Entry) bool { return !s.isVouchedFor(e) }); i >= 0 {
		return overwritten[i]
	}
	return nil
}

// goesByWatchedFile is false after other evidence, which does not promise that the job writes that file last.
func (s *save) goesByWatchedFile(m *moment.Moment) bool {
	return !s.IsExact && (!s.isConfirmedBy(m) || s.answer.Files == nil || s.Evidence == s.Watch)
}
