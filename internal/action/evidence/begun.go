package evidence

import (
	"cmp"
	"path/filepath"
	"slices"
)

// begunBefore reports whether some of the files belong to a save that was
// under way at the ask, and the others do not make up a whole save of their own.
func (w *Files) begunBefore(fresh []*entry) bool {
	unfinished := w.unfinishedFolders(fresh)
	var early, late []*entry
	for _, f := range fresh {
		inUnfinished := false
		for folder := f.parent; folder != nil && !inUnfinished; folder = folder.parent {
			inUnfinished = unfinished[folder]
		}
		if !w.history[f.id()].writtenAgain && (inUnfinished || w.wasUnderWay(f)) {
			early = append(early, f)
		} else {
			late = append(late, f)
		}
	}
	if len(early) == 0 {
		return false
	}
	if len(largestSave(late, w.isNewFolder)) < max(w.Count, 1) {
		return true
	}
	// A later save has its own version of each early file. One of another type may be a log that was closed.
	series, types := map[string]bool{}, map[string]bool{}
	for _, f := range late {
		series[seriesOf(f.tail())], types[typeOf(f)] = true, true
	}
	return slices.ContainsFunc(early, func(f *entry) bool { return types[typeOf(f)] && !series[seriesOf(f.tail())] })
}

func typeOf(f *entry) string { return cmp.Or(filepath.Ext(kindOf(f.name)), kindOf(f.name)) }

// wasUnderWay reports whether the file was being written at the ask, under whatever name.
func (w *Files) wasUnderWay(f *entry) bool {
	b := w.Baseline
	if b.wasBusy(f) {
		return true
	}
	// Where the open files are not all known, one that is older than the ask and was not in place then will do.
	return !b.AllBusy && b.Listing != nil && b.bornBefore(f) && f.modified > b.moment() && f.showsRename()
}

// unfinishedFolders finds the folders above the files that held a part of a save at the ask.
func (w *Files) unfinishedFolders(files []*entry) map[*entry]bool {
	unfinished, short := map[*entry]bool{}, map[string][]*entry{}
	for _, f := range files {
		if _, judged := unfinished[f.parent]; judged {
			continue
		}
		for folder := f.parent; folder.parent != nil; folder = folder.parent {
			held, seen := w.past.Folders[folder.id()]
			movedIn := !seen && w.Baseline.bornBefore(folder) &&
				(folder.symlinks > folder.parent.symlinks || folder.showsRename() && folder.changed > w.Baseline.moment())
			unfinished[folder] = held == unfinishedFolder || movedIn
		}
		save, whole := f.numberedFolder(), 1
		// A bare number may as well be a job's, until there has been a save.
		if save == nil || w.isNewFolder(save) || isNumber(save.name) && w.UsualCount == 0 {
			continue
		}
		if f.mayHaveCompanyIn(save) {
			whole = max(whole, w.Count, w.UsualCount)
		}
		if w.past.Folders[save.id()] < whole && !slices.Contains(short[save.family()], save) {
			short[save.family()] = append(short[save.family()], save)
		}
	}
	for _, folders := range short {
		if len(folders) == 1 { // several that fill up together are those of ranks
			unfinished[folders[0]] = true
		}
	}
	return unfinished
}

func (w *Files) isNewFolder(folder *entry) bool {
	_, seen := w.past.Folders[folder.id()]
	return !seen && !w.Baseline.bornBefore(folder)
}
