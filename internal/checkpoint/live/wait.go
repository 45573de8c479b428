package live

import (
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"spot-agent/internal/action/evidence"
	"spot-agent/internal/checkpoint/format/index"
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

// spellsOut reports whether the evidence names this very file, and not only its folder.
func (s *save) spellsOut(name string) bool {
	full := path.Join(s.folder.Path, name)
	return s.Evidence != "" && path.Base(s.Evidence) != "*" && strings.Count(full, "/") == strings.Count(s.Evidence, "/") && evidence.Names(s.Evidence, full)
}

func (s *save) isConfirmed() bool { return s.answer != nil && s.answer.IsWhole }

func (s *save) hasEvidence() bool { return s.IsWatched || s.isConfirmed() }

// awaited says what is worth waiting for, or "".
func (s *save) awaited() string {
	if s.isAsking() {
		return "the job's answer"
	}
	isFirst := s.waitBegan.IsZero()
	if isFirst {
		s.waitBegan, s.awaitedFirst = time.Now(), map[string]bool{}
	}
	if s.folder.Tree == nil || s.IsExact || s.IsPrompt || s.answer != nil && s.answer.HasFailed {
		return ""
	}
	folders, isQuiet := s.unfinishedFolders(s.folder.Tree), s.isQuiet()
	var awaited []string
	for _, open := range s.folder.Open() {
		// A log that is rotated often would otherwise be waited for again and again.
		isWorthIt := open.Role == openfiles.Saving && !open.IsPlaceholder(time.Now()) || open.Role == openfiles.Unsure && (isFirst || s.awaitedFirst[open.Path] || open.Size == 0)
		if isWorthIt && !s.isLaterSave(open.Path, folders) && !s.isOneOfManyResults(open.Path) {
			awaited = append(awaited, open.Path)
		}
	}
	for _, folder := range folders {
		if !s.isLaterSave(folder, folders) && s.isActive(s.folder.Tree, folder, time.Now()) {
			awaited = append(awaited, folder)
		}
	}
	half := s.halfSave(s.folder.Tree, s.committed, func(*index.Entry) bool { return false })
	if len(half.files) > 0 && time.Since(s.folder.LastChange(half.files[0])) < staleTime {
		awaited = append(awaited, half.files[0].Path)
	} else if half.tied != nil && time.Since(s.folder.LastChange(half.tied)) < quietTime { // long enough to see the job fail
		awaited = append(awaited, half.tied.Path)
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

// isQuiet is false while a save of several files may be between two of them. A job that is never
// quiet for long enough is taken in one of its longest gaps, which is likely to be one between saves.
func (s *save) isQuiet() bool {
	t := s.folder.Tree
	var last time.Time
	var lastPath string
	for i := range t.Entries {
		e := &t.Entries[i]
		if e.Kind != index.File || s.store.IsCommitted(t, e) || isAgents(e.Path) || time.Since(s.folder.LastChange(e)) > quietTime {
			continue
		}
		s.isLogging = s.isLogging || s.folder.IsHabitual(e.Path) || s.hasOnlyGrown(e.Path)
		if changed := s.folder.LastChange(e); changed.After(last) && !s.folder.IsStanding(e.Path) && !s.hasOnlyGrown(e.Path) &&
			!s.folder.IsRapid(e.Path) && (s.overlooked != "" || !s.isInSaveFolder(s.Watch, e.Path)) {
			last, lastPath = changed, e.Path
		}
	}
	gap := min(time.Since(last), quietTime)
	isLongest := gap >= s.longestGap*2/3 || time.Since(s.waitBegan) > 3*busyTime
	if !last.IsZero() && !s.isBusy() {
		s.longestGap = max(s.longestGap, gap)
	}
	return last.IsZero() || s.isBusy() && isLongest && !s.isInLongSave(lastPath)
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
		} else if s.began.Sub(changed) > time.Minute {
			return false
		} else if changed.Before(began) {
			began = changed
		}
	}
	return time.Since(began) > busyTime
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
