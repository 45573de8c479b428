package live

import (
	"path"
	"slices"
	"time"

	"spot-agent/internal/action/evidence"
	"spot-agent/internal/checkpoint/format/index"
	"spot-agent/internal/checkpoint/tree"
	"spot-agent/internal/checkpoint/unfinished"
	"spot-agent/internal/proc/openfiles"
)

// halfSave is a save in place that is between two of its files, with nothing open to show it.
type halfSave struct {
	// files are those that it has written, newest first. It is unfinished for as long as sign stays as it is.
	files []*index.Entry
	sign  *index.Entry
}

// halfSave has no files if there is none.
func (s *save) halfSave(t *tree.Tree, committed func() []index.Entry) (h halfSave) {
	changed := index.Select(t.Entries, func(e *index.Entry) bool { return e.Kind == index.File && !s.store.IsCommitted(t, e) })
	if h.files, h.sign = s.sinceMarker(t, changed, committed); h.files == nil {
		h.files, h.sign = s.sinceLastFile(t, changed, committed)
	}
	slices.SortFunc(h.files, func(a, b *index.Entry) int { return b.Modified.Compare(a.Modified) })
	return h
}

// sinceMarker is for a folder that all saves share, and so cannot be held back as a whole. It returns the newest
// marker, and the files of a save beside it. A marker that is committed, or that the job has long outlived, is about the whole run.
func (s *save) sinceMarker(t *tree.Tree, changed []*index.Entry, committed func() []index.Entry) (files []*index.Entry, marker *index.Entry) {
	const longestSave = time.Minute
	for _, e := range changed {
		if evidence.MarksUnfinished(path.Base(e.Path)) && t.Top.IsDir() && (marker == nil || e.Modified.After(marker.Modified)) {
			marker = e
		}
	}
	if marker == nil || unfinished.Find(committed(), marker.Path) != nil {
		return nil, nil
	}
	folder := path.Dir(marker.Path)
	isWatched := path.Dir(s.Watch) == path.Join(s.folder.Path, folder)
	for _, e := range changed {
		switch {
		case e == marker || path.Dir(e.Path) != folder || e.Modified.Before(marker.Modified) || s.folder.IsHabitual(e.Path) || s.folder.HasOnlyGrown(e.Path) || openfiles.HasLogName(e.Path):
		case e.Modified.Sub(marker.Modified) > longestSave:
			return nil, nil
		case isWatched || unfinished.Find(committed(), e.Path) != nil:
			files = append(files, e)
		}
	}
	if files == nil && (!isWatched || time.Since(marker.Modified) > longestSave) {
		return nil, nil
	}
	return append(files, marker), marker
}

// sinceLastFile returns the files beside the one of `watch` that the next save has overwritten
// already. A status or a log may also be newer than that file, so it goes by what the last save had.
func (s *save) sinceLastFile(t *tree.Tree, changed []*index.Entry, committed func() []index.Entry) (files []*index.Entry, last *index.Entry) {
	const leastSize = 64 << 10
	if s.Watch == "" {
		return nil, nil
	}
	watched := unfinished.Job{Top: s.folder.Path, Evidence: s.Watch}
	for i := 0; i < len(t.Entries) && len(changed) > 0; i++ {
		if e := &t.Entries[i]; (last == nil || e.Modified.After(last.Modified)) && watched.IsEvidence(e) {
			last = e
		}
	}
	for _, e := range changed {
		if last == nil || path.Dir(e.Path) != path.Dir(last.Path) || !e.Modified.After(last.Modified) || s.folder.IsStanding(e.Path) || s.folder.HasOnlyGrown(e.Path) {
			continue
		}
		old, oldLast := s.first.Entry(e.Path), s.first.Entry(last.Path)
		if old == nil || oldLast == nil || old.Modified.After(oldLast.Modified) {
			old, oldLast = unfinished.Find(committed(), e.Path), unfinished.Find(committed(), last.Path)
		}
		if old != nil && oldLast != nil && !old.Modified.After(oldLast.Modified) &&
			(unfinished.Family(path.Base(e.Path)) != path.Base(e.Path) || old.Size >= leastSize && e.Size <= old.Size) {
			files = append(files, e)
		}
	}
	return files, last
}
