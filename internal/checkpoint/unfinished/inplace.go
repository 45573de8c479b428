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

// BrokenOff returns the files of SavedWith and the last file, if a save has overwritten the first
// of them and has not got to its end. A later one that is written alone, as metrics are at a job's
// end, is no such save.
func (w Watched) BrokenOff(entries []index.Entry) (save []*index.Entry) {
	if len(w.SavedWith) == 0 {
		return nil
	}
	last, committed := w.LastFile(entries), w.Committed()
	if last == nil {
		return nil
	}
	// The committed save shows the order in which the job writes.
	oldLast := Find(committed, last.Path)
	var reached time.Time
	var untouched []time.Time
	for _, name := range w.SavedWith {
		name = path.Join(path.Dir(last.Path), name)
		e, old := Find(entries, name), Find(committed, name)
		if e == nil || e == last || e.Kind != index.File || old == nil || oldLast == nil || old.Modified.After(oldLast.Modified) {
			continue
		}
		if save = append(save, e); !e.Modified.After(last.Modified) {
			untouched = append(untouched, old.Modified)
		} else if old.Modified.After(reached) {
			reached = old.Modified
		}
	}
	if len(untouched) == len(save) || slices.ContainsFunc(untouched, reached.After) {
		return nil
	}
	return append(save, last)
}

// MayBeFinal lists the files of SavedWith among doubted that no save in entries has followed. A
// job that ends by writing one once more looks just like a job whose save broke off.
func (w Watched) MayBeFinal(doubted, entries []index.Entry) (files []string) {
	last := w.LastFile(entries)
	if last == nil {
		return nil
	}
	for _, name := range w.SavedWith {
		if e := Find(doubted, path.Join(path.Dir(last.Path), name)); e != nil && e.Modified.After(last.Modified) {
			files = append(files, e.Path)
		}
	}
	return files
}
