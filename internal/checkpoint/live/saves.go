package live

import (
	"path"
	"slices"
	"time"

	"spot-agent/internal/action/evidence"
	"spot-agent/internal/checkpoint/format/index"
	"spot-agent/internal/checkpoint/tree"
	"spot-agent/internal/checkpoint/unfinished"
)

// isInSaveFolder reports whether a path lies in one of the folders that the pattern gives each save.
func (s *save) isInSaveFolder(pattern, name string) bool {
	for ; name != index.RootPath && pattern != ""; name = path.Dir(name) {
		if evidence.IsSaveFolder(pattern, path.Join(s.folder.Path, name)) {
			return true
		}
	}
	return false
}

func (s *save) watched() unfinished.Watched {
	return unfinished.Watched{Top: s.folder.Path, Pattern: s.Watch, Committed: s.committed, Passed: s.Passed, SavedWith: s.SavedWith}
}

// mayBeWhole returns one of the unfinished folders that has come to rest, and only lacks the file of `watch`, or "".
func (s *save) mayBeWhole(p *plan, folders []string) string {
	isMoving := func(e index.Entry) bool {
		return time.Since(s.folder.LastChange(&e)) < staleTime || slices.Contains(p.Saving, e.Path)
	}
	isUnsaved := func(e index.Entry) bool { return e.Kind == index.File && !s.store.IsCommitted(p.Tree, &e) }
	if len(folders) == 0 {
		return ""
	}
	for _, folder := range s.watched().MayBeWhole(p.Entries, p.Entries) {
		at, _ := p.Find(folder)
		if inside := unfinished.Below(p.Entries, at); slices.Contains(folders, folder) && slices.ContainsFunc(inside, isUnsaved) && !slices.ContainsFunc(inside, isMoving) {
			return folder
		}
	}
	return ""
}

// unfinishedFolders lists those that lack their last file, or hold a marker. Unlike `watch`, `until.file` does not
// promise that every save writes its file, so that counts only for a folder that is new.
func (s *save) unfinishedFolders(t *tree.Tree) []string {
	var folders []string
	folders, s.overlooked = s.watched().Folders(t.Entries)
	// A marker beside a log or a database is about the whole run.
	folders = slices.DeleteFunc(folders, func(folder string) bool {
		at, _ := t.Find(folder)
		return !s.isInSaveFolder(s.Watch, folder) && slices.ContainsFunc(unfinished.Below(t.Entries, at), func(e index.Entry) bool { return s.folder.IsStanding(e.Path) })
	})
	for _, folder := range unfinished.Thinner(t.Entries) {
		if s.Evidence == "" && !s.isConfirmed() && s.isActive(t, folder, s.began) && !slices.Contains(folders, folder) {
			folders = append(folders, folder)
		}
	}
	if s.Evidence == "" || s.Evidence == s.Watch {
		return folders
	}
	for _, folder := range unfinished.Folders(s.folder.Path, t.Entries, s.Evidence) {
		at, _ := t.Find(folder)
		isOld := func(e index.Entry) bool {
			return s.folder.IsStanding(e.Path) || e.Kind == index.File && s.began.Sub(time.Unix(0, e.Changed)) > staleTime
		}
		if !slices.Contains(folders, folder) && !slices.ContainsFunc(unfinished.Below(t.Entries, at), isOld) && s.hasEarlierSave(t, folder) {
			folders = append(folders, folder)
		}
	}
	return folders
}

// hasEarlierSave reports whether a folder was made after the ask, or after the last save that is whole.
func (s *save) hasEarlierSave(t *tree.Tree, folder string) bool {
	if s.Ask != nil && s.first.Entry(folder) == nil {
		return true
	}
	at, _ := t.Find(folder)
	inside, rules := unfinished.Below(t.Entries, at), s.rules()
	return slices.ContainsFunc(t.Entries, func(e index.Entry) bool {
		return rules.IsEvidence(&e) && !slices.ContainsFunc(inside, func(in index.Entry) bool { return in.Changed < e.Changed })
	})
}

// isActive reports whether anything in a folder changed shortly before a time, or after it.
func (s *save) isActive(t *tree.Tree, folder string, at time.Time) bool {
	place, _ := t.Find(folder)
	return slices.ContainsFunc(t.Entries[place:place+1+len(unfinished.Below(t.Entries, place))], func(e index.Entry) bool {
		return at.Sub(s.folder.LastChange(&e)) < staleTime || s.first.Entry(e.Path) == nil
	})
}
