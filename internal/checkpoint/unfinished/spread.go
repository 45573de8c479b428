package unfinished

import (
	"maps"
	"path"
	"regexp"
	"slices"
	"sort"
	"strings"
	"time"

	"spot-agent/internal/action/evidence"
	"spot-agent/internal/checkpoint/format/index"
)

// spread holds back the rest of each save that a held file belongs to. Half of a save beside half of
// the one before it would be worse than a torn file, since nothing shows that it is wrong.
func (s *subtraction) spread() {
	overwritten, numbered := map[string]bool{}, map[string]bool{}
	for _, name := range slices.Sorted(maps.Keys(s.held)) {
		f, e, folder := s.held[name], Find(s.entries, name), path.Dir(name)
		if e == nil || e.Kind != index.File || f.Cause == Request {
			continue
		}
		// A draft that a crash has left in the checkpoint does not make the next one a save in place.
		_, isDraft := evidence.FinalName(name)
		isNew := isDraft || Find(s.committed, name) == nil
		switch {
		case s.entries[0].Kind == index.File:
			s.hold(index.RootPath, f)
		case f.Cause == Unsteady || s.IsStanding(name):
		case s.IsEvidence(e) && evidence.IsSaveFolder(s.Evidence, path.Join(s.Top, folder)) && Find(s.committed, folder) == nil && !s.hasStanding(folder):
			s.hold(folder, f)
		case !isNew && !overwritten[folder]:
			overwritten[folder] = !s.IsHabitual(name)
			s.holdOverwritten(folder, f)
		case isNew && !numbered[folder]:
			numbered[folder] = true
			s.holdNumberedFolder(f)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(s.held)) {
		s.holdCompanions(s.held[name])
	}
	s.holdLinks()
}

func (s *subtraction) hold(name string, with File) {
	if s.held[name].Cause == 0 {
		s.held[name] = File{Path: name, Cause: with.Cause, Follows: with.Path}
	}
}

func (s *subtraction) below(folder string) []index.Entry {
	return Below(s.entries, placeOf(s.entries, folder))
}

func (s *subtraction) hasStanding(folder string) bool {
	return slices.ContainsFunc(s.below(folder), func(e index.Entry) bool { return s.IsStanding(e.Path) })
}

// holdOverwritten is for a save that is made in place. The files beside it that were also overwritten go back with it.
// What the job rewrites all the time is another kind of save than what it rewrites now and then.
func (s *subtraction) holdOverwritten(folder string, with File) {
	for _, e := range s.below(folder) {
		old := Find(s.committed, e.Path)
		if old == nil || e.Kind != index.File || path.Dir(e.Path) != folder || e.Size == old.Size && e.Modified.Equal(old.Modified) {
			continue
		}
		isAlike := Family(e.Path) == Family(with.Path) || !s.IsStanding(e.Path) && s.IsHabitual(e.Path) == s.IsHabitual(with.Path)
		if isAlike && (s.IsRecord == nil || !s.IsRecord(&e)) {
			s.hold(e.Path, with)
		}
	}
}

var saveName = regexp.MustCompile(`(?i)step|ckpt|chk|checkpoint|epoch|iter|snap|save`)

// IsNamedAsSave tells step-7 from batch-7 and run-7, where nothing else does.
func IsNamedAsSave(folder string) bool {
	return saveName.MatchString(path.Base(folder)) && numbers.MatchString(path.Base(folder))
}

// NumberedFolder returns the nearest folder above a path that has a number in its name, or else the top.
func NumberedFolder(name string) string {
	folder := path.Dir(name)
	for folder != index.RootPath && !numbers.MatchString(path.Base(folder)) {
		folder = path.Dir(folder)
	}
	return folder
}

// holdNumberedFolder is for a save in a folder of its own, such as step-2/shard-3 after step-1/shard-3. What
// that folder has been given since the earlier save ended belongs to it.
func (s *subtraction) holdNumberedFolder(with File) {
	folder := NumberedFolder(with.Path)
	if folder == index.RootPath || s.hasStanding(folder) {
		return
	}
	var earlier time.Time
	if same := s.lastLike(with.Path, folder); same != nil {
		earlier = same.Modified
	}
	if earlier.IsZero() && IsNamedAsSave(folder) && Find(s.committed, folder) == nil {
		earlier = Find(s.entries, with.Path).Modified.Add(-saveTime)
	} else if earlier.IsZero() {
		return
	}
	isOlder := func(e index.Entry) bool { return e.Kind != index.Folder && e.Modified.Before(earlier) }
	if !slices.ContainsFunc(s.below(folder), isOlder) {
		s.hold(folder, with)
	}
	for _, e := range s.below(folder) {
		if e.Kind != index.Folder && !isOlder(e) {
			s.hold(e.Path, with)
		}
	}
}

// lastLike returns the last file before this one that has its place in another folder of the series, and is not held back.
func (s *subtraction) lastLike(name, folder string) *index.Entry {
	placeIn := func(folder, name string) string {
		return path.Dir(folder) + "/" + Family(path.Base(folder)) + strings.TrimPrefix(name, folder)
	}
	if s.byPlace == nil {
		s.byPlace = map[string][]*index.Entry{}
		isFree := func(e *index.Entry) bool { return e.Kind != index.Folder && !s.covers(e.Path) }
		files := slices.Concat(index.Select(s.entries, isFree), index.Select(s.committed, isFree))
		slices.SortFunc(files, func(a, b *index.Entry) int { return a.Modified.Compare(b.Modified) })
		for _, e := range files {
			place := placeIn(NumberedFolder(e.Path), e.Path)
			s.byPlace[place] = append(s.byPlace[place], e)
		}
	}
	alike, written := s.byPlace[placeIn(folder, name)], Find(s.entries, name).Modified
	for i := sort.Search(len(alike), func(i int) bool { return alike[i].Modified.After(written) }) - 1; i >= 0; i-- {
		if !s.covers(alike[i].Path) {
			return alike[i]
		}
	}
	return nil
}

// holdCompanions keeps a database and its journal of one age.
func (s *subtraction) holdCompanions(f File) {
	main := f.Path
	for _, ending := range append([]string{"-shm"}, index.Companions...) {
		main = strings.TrimSuffix(main, ending)
	}
	for _, ending := range append([]string{"", "-shm"}, index.Companions...) {
		if name := main + ending; f.Cause != Request && Find(s.entries, main) != nil && (Find(s.entries, name) != nil || Find(s.committed, name) != nil) {
			s.hold(name, f)
		}
	}
}

// holdLinks is for a `latest` that points into a save which is left out, and for a held file's other names.
func (s *subtraction) holdLinks() {
	for i := range s.entries {
		e, target := &s.entries[i], s.entries[i].Target
		if e.Kind == index.Symlink {
			if target = path.Join(path.Dir(e.Path), e.Target); path.IsAbs(e.Target) {
				target = strings.TrimPrefix(path.Clean(e.Target), s.Top+"/")
			}
		}
		if e.Target == "" || Find(s.entries, target) == nil || !s.covers(target) || e.Kind == index.Symlink && Find(s.committed, target) != nil {
			continue
		}
		if e.Kind == index.Symlink || s.held[target].Cause != 0 {
			for s.held[target].Cause == 0 {
				target = path.Dir(target)
			}
			s.hold(e.Path, s.held[target])
		}
	}
}
