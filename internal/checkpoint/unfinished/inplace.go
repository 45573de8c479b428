package unfinished

import (
	"path"
	"slices"
	"time"

	"spot-agent/internal/checkpoint/format/index"
)

// LastFile returns the newest file that the pattern matches, or nil.
func (w Watched) LastFile(entries []index.Entry) (last *index.Entry) {
	job := Job{Top: w.Top, Evidence: w.Pattern}
	for i := range entries {
		if e := &entries[i]; (last == nil || e.Modified.After(last.Modified)) && job.IsEvidence(e) {
			last = e
		}
	}
	return last
}

// Overwritten returns the files of SavedWith that are newer than the last file, and the others.
func (w Watched) Overwritten(entries []index.Entry) (overwritten, untouched []*index.Entry) {
	if len(w.SavedWith) == 0 {
		return nil, nil
	}
	last := w.LastFile(entries)
	for i := 0; i < len(w.SavedWith) && last != nil; i++ {
		switch e := Find(entries, path.Join(path.Dir(last.Path), w.SavedWith[i])); {
		case e == nil || e == last || e.Kind != index.File:
		case e.Modified.After(last.Modified):
			overwritten = append(overwritten, e)
		default:
			untouched = append(untouched, e)
		}
	}
	return overwritten, untouched
}

// BrokenOff returns the overwritten files if they are the first that a save writes. A later one
// that is written alone, as metrics are at a job's end, is no part of a save.
func (w Watched) BrokenOff(entries []index.Entry) []*index.Entry {
	overwritten, untouched := w.Overwritten(entries)
	if overwritten == nil {
		return nil
	}
	// The committed save shows the order in which the job writes.
	committed := w.Committed()
	last := w.LastFile(committed)
	written := func(e *index.Entry) (at time.Time) {
		if old := Find(committed, e.Path); old != nil && last != nil && !old.Modified.After(last.Modified) {
			return old.Modified
		}
		return at
	}
	return slices.DeleteFunc(overwritten, func(e *index.Entry) bool {
		at := written(e)
		return at.IsZero() || slices.ContainsFunc(untouched, func(other *index.Entry) bool { return !written(other).IsZero() && written(other).Before(at) })
	})
}
