package live

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"spot-agent/internal/action/evidence"
	"spot-agent/internal/checkpoint/format/index"
	"spot-agent/internal/checkpoint/tree"
	"spot-agent/internal/checkpoint/unfinished"
	"spot-agent/internal/proc/openfiles"
)

const (
	// With no evidence, a save has ended once no file has come for quietTime. A job that also logs
	// all the while is more likely turning out results, and is not waited for beyond busyTime.
	quietTime, busyTime = time.Second, 3 * time.Second
	// manyResults is more files than most saves have.
	manyResults = 16
	// staleTime is when a folder that lacks its last file is given up on.
	staleTime = 10 * time.Second
)

// job answers the folder's questions.
type job struct {
	*save
	ctx context.Context
}

func (j job) IsCommitted(t *tree.Tree, e *index.Entry) bool { return j.store.IsCommitted(t, e) }

func (j job) Role(e *index.Entry, open *openfiles.File) openfiles.Role {
	if j.spellsOut(e.Path) && !open.IsState() {
		return openfiles.Saving
	}
	if j.isOpen && !open.IsTruncated && !open.IsLines() && !open.IsState() && !open.Appends {
		committed, _ := j.store.Committed(j.ctx) // a plan that needs it reports the failure
		old := unfinished.Find(committed, e.Path)
		open.IsTruncated = old != nil && e.Size < old.Size
	}
	return open.Role(j.began, time.Now(), j.hasEvidence())
}

// spellsOut reports whether the evidence names this very file, and not only its folder.
func (s *save) spellsOut(name string) bool {
	full := path.Join(s.folder.Path, name)
	return s.Evidence != "" && path.Base(s.Evidence) != "*" && strings.Count(full, "/") == strings.Count(s.Evidence, "/") && evidence.Names(s.Evidence, full)
}

func (s *save) isConfirmed() bool { return s.answer != nil && s.answer.IsWhole }

func (s *save) hasEvidence() bool { return s.IsWatched || s.isConfirmed() }

// awaited says what is worth waiting for, or "".
func (s *save) awaited(committed func() []index.Entry) string {
	if s.isAsking() {
		return "the job's answer"
	}
	isFirst := s.waitBegan.IsZero()
	if isFirst {
		s.waitBegan, s.awaitedFirst = time.Now(), map[string]bool{}
	}
	if s.folder.Tree == nil || s.answer != nil && s.answer.HasFailed {
		return ""
	}
	folders, isQuiet := s.unfinishedFolders(s.folder.Tree), s.isQuiet()
	var awaited []string
	for _, open := range s.folder.Open() {
		if open.Role != openfiles.Standing && !s.isLaterSave(open.Path, folders) && !s.isOneOfManyResults(open.Path) {
			awaited = append(awaited, open.Path)
		}
	}
	for _, folder := range folders {
		if !s.isLaterSave(folder, folders) && s.isActive(s.folder.Tree, folder, time.Now()) {
			awaited = append(awaited, folder)
		}
	}
	if overwritten := s.sinceLastFile(s.folder.Tree, committed); len(overwritten) > 0 && time.Since(s.folder.LastChange(overwritten[0])) < staleTime {
		awaited = append(awaited, overwritten[0].Path)
	}
	for i := 0; isFirst && i < len(awaited); i++ {
		s.awaitedFirst[awaited[i]] = true
	}
	switch {
	case isPast(s.patienceEnds()):
		return ""
	case len(awaited) > 0:
		return fmt.Sprintf("%q to be finished", s.nameOf(awaited[0]))
	case !s.hasEvidence() && !isQuiet:
		return "more files to come"
	}
	return ""
}

func (s *save) nameOf(name string) string {
	if t := s.folder.Tree; t != nil {
		return t.NameOf(&index.Entry{Path: name})
	}
	return name
}

// isQuiet is false while a save of several files may be between two of them.
func (s *save) isQuiet() bool {
	t, isQuiet := s.folder.Tree, true
	for i := range t.Entries {
		e := &t.Entries[i]
		if e.Kind != index.File || s.store.IsCommitted(t, e) || time.Since(s.folder.LastChange(e)) > quietTime {
			continue
		}
		if s.folder.IsHabitual(e.Path) || s.folder.HasOnlyGrown(e.Path) {
			s.isLogging = true
		} else if isQuiet && !s.isInSaveFolder(s.Watch, e.Path) {
			isQuiet = s.isBusy() && !s.isInLongSave(e.Path)
		}
	}
	return isQuiet
}

func (s *save) isBusy() bool { return s.isLogging && time.Since(s.waitBegan) > busyTime }

// isOneOfManyResults reports whether a new file is the next of a job that is never without one. It does not pay to wait for that.
func (s *save) isOneOfManyResults(name string) bool {
	return !s.awaitedFirst[name] && s.first.Entry(name) == nil && s.folder.Finished() >= manyResults && s.isBusy() && !s.isInLongSave(name)
}

// isInLongSave reports whether a file lies in a numbered folder that was begun lately, and has been filling for a while.
func (s *save) isInLongSave(name string) bool {
	folder := unfinished.NumberedFolder(name)
	at, exists := s.folder.Tree.Find(folder)
	if folder == index.RootPath || !exists {
		return false
	}
	began := time.Now()
	for _, e := range unfinished.Below(s.folder.Tree.Entries, at) {
		if changed := s.folder.LastChange(&e); s.folder.IsHabitual(e.Path) {
			return false
		} else if changed.Before(began) {
			began = changed
		}
	}
	return time.Since(began) > busyTime && s.began.Sub(began) < time.Minute
}

// isInSaveFolder reports whether a path lies in one of the folders that the pattern gives each save.
func (s *save) isInSaveFolder(pattern, name string) bool {
	for ; name != index.RootPath && pattern != ""; name = path.Dir(name) {
		if evidence.IsSaveFolder(pattern, path.Join(s.folder.Path, name)) {
			return true
		}
	}
	return false
}

// unfinishedFolders lists those that lack their last file, or hold a marker. Unlike `watch`, `until.file` does not
// promise that every save writes its file, so that counts only for a folder that is new.
func (s *save) unfinishedFolders(t *tree.Tree) []string {
	folders := unfinished.Folders(s.folder.Path, t.Entries, s.Watch)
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

// isLaterSave reports whether a path belongs to a save that follows the one which the evidence shows.
func (s *save) isLaterSave(name string, unfinishedFolders []string) bool {
	var files []string
	if s.isConfirmed() {
		files = s.answer.Files
	}
	if !s.IsWatched && len(files) == 0 {
		return false
	}
	full := path.Join(s.folder.Path, name)
	if i := slices.IndexFunc(unfinishedFolders, func(folder string) bool { return index.IsWithin(name, folder) }); i >= 0 {
		folder := path.Join(s.folder.Path, unfinishedFolders[i])
		return !slices.ContainsFunc(files, func(file string) bool { return index.IsWithin(file, folder) })
	}
	// The next draft of a file is named after it.
	return slices.ContainsFunc(files[:min(len(files), 64)], func(file string) bool {
		return file != full && path.Dir(file) == path.Dir(full) && strings.Contains(path.Base(full), path.Base(file))
	})
}

// sinceLastFile returns, newest first, the files beside the one of `watch` that the next save has overwritten
// already. A status or a log may also be newer than that file, so it goes by what the last save had.
func (s *save) sinceLastFile(t *tree.Tree, committed func() []index.Entry) (files []*index.Entry) {
	const leastSize = 64 << 10
	if s.Watch == "" {
		return nil
	}
	changed := index.Select(t.Entries, func(e *index.Entry) bool { return e.Kind == index.File && !s.store.IsCommitted(t, e) })
	var last *index.Entry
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
	slices.SortFunc(files, func(a, b *index.Entry) int { return b.Modified.Compare(a.Modified) })
	return files
}
