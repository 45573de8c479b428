package unfinished

import (
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"spot-agent/internal/action/evidence"
	"spot-agent/internal/checkpoint/format/index"
)

// Cause is why a file or folder is held back.
type Cause int

// The causes.
const (
	// UnderWay is a save that has not ended.
	UnderWay Cause = iota + 1
	// Unconfirmed was written after an ask that has no answer.
	Unconfirmed
	// Failed was written by a save that went wrong.
	Failed
	// CutShort lacks the ending of its format.
	CutShort
	// DiskFull was written while the disk had no room.
	DiskFull
	// Unsteady could not be taken at one moment.
	Unsteady
	// Displaced is a save that the job deleted before the next one was whole.
	Displaced
	// Request was written by the ask, to tell the job something.
	Request
)

// IsBroken is true of a cause that lasts until the job writes the file again.
func (c Cause) IsBroken() bool { return c == Failed || c == CutShort || c == DiskFull }

// File is a file or folder that a checkpoint does not have as it was on the disk.
type File struct {
	Path  string
	Cause Cause
	// IsKept says that the checkpoint has it as it was last committed, or as it was before the ask. Otherwise it is left out.
	IsKept bool
	// Follows, if set, is the file with which this one belongs to one save.
	Follows string
}

// Job is what is known of how the job saves.
type Job struct {
	// Top is the tree's own path, and Evidence the pattern of the file that shows a save, or "".
	Top, Evidence string
	// IsHabitual reports whether the job writes a file as it works, and so not as a part of a save.
	// Of those, IsStanding is true of logs and databases, and false of what it rewrites whole.
	IsHabitual, IsStanding func(path string) bool
	// IsRecord, if set, reports whether a file is a log or a database.
	IsRecord func(*index.Entry) bool
}

// IsEvidence reports whether e shows that a save was made.
func (j Job) IsEvidence(e *index.Entry) bool {
	return j.Evidence != "" && e.Kind != index.Folder && evidence.Names(j.Evidence, path.Join(j.Top, e.Path))
}

var numbers = regexp.MustCompile(`\d+(\.\d+)?`)

// Family is the same for paths that differ only in their numbers, as those of successive saves do.
func Family(name string) string { return numbers.ReplaceAllString(name, "#") }

// saveTime is how far apart the files of one save are taken to be written, at most.
const saveTime = time.Minute

// subtraction is one call of Without.
type subtraction struct {
	Job
	entries, committed []index.Entry
	held               map[string]File
	// byPlace has the files, oldest first, by their path with the number of their folder left out.
	byPlace map[string][]*index.Entry
}

// Without returns a tree less the saves that these paths belong to. What the last commit has of them is put
// in their place, with a Stamp of 0, and so is an earlier save that the job deleted to make way for one.
// Both lists of entries are in the order of index.ComparePaths.
func Without(entries, committed []index.Entry, causes map[string]Cause, job Job) ([]index.Entry, []File) {
	if len(committed) > 0 && committed[0].Kind != entries[0].Kind {
		committed = nil
	}
	s := &subtraction{Job: job, entries: entries, committed: committed, held: map[string]File{}}
	for name, cause := range causes {
		s.held[name] = File{Path: name, Cause: cause}
	}
	s.spread()
	result := slices.DeleteFunc(slices.Clone(entries), func(e index.Entry) bool { return s.covers(e.Path) })
	back := index.Select(committed, func(e *index.Entry) bool { return s.covers(e.Path) })
	result = merge(result, back, committed)
	displaced := s.displaced(result)
	result = merge(result, displaced, committed)

	files := slices.SortedFunc(maps.Values(s.held), func(a, b File) int { return index.ComparePaths(a.Path, b.Path) })
	files = slices.DeleteFunc(files, func(f File) bool {
		return f.Path != index.RootPath && s.covers(path.Dir(f.Path)) || Find(entries, f.Path) == nil
	})
	for _, e := range displaced {
		if last := len(files) - 1; last < 0 || files[last].Cause != Displaced || !index.IsWithin(e.Path, files[last].Path) {
			files = append(files, File{Path: e.Path, Cause: Displaced})
		}
	}
	for i := range files {
		files[i].IsKept = Find(result, files[i].Path) != nil
	}
	return result, files
}

// Find returns the entry at a path, or nil.
func Find(entries []index.Entry, name string) *index.Entry {
	if i := placeOf(entries, name); i >= 0 {
		return &entries[i]
	}
	return nil
}

func placeOf(entries []index.Entry, name string) int {
	if i, found := slices.BinarySearchFunc(entries, name, func(e index.Entry, name string) int { return index.ComparePaths(e.Path, name) }); found {
		return i
	}
	return -1
}

// covers reports whether a path is held back, or lies in a folder that is.
func (s *subtraction) covers(name string) bool {
	for ; s.held[name].Cause == 0; name = path.Dir(name) {
		if name == index.RootPath {
			return false
		}
	}
	return true
}

// displaced returns the committed saves that the job has deleted, if no whole one has taken their place.
func (s *subtraction) displaced(result []index.Entry) (back []*index.Entry) {
	gone := index.Select(s.committed, func(e *index.Entry) bool { return Find(result, e.Path) == nil })
	if len(gone) == 0 {
		return nil
	}
	awaited, drafts := map[string]bool{}, []string{}
	for name, f := range s.held {
		if f.Cause != Request && Find(result, name) == nil {
			awaited[Family(name)], drafts = true, append(drafts, Family(name))
		}
	}
	// A draft has the name of its save, and some more.
	drafts = drafts[:min(len(drafts), 64)]
	isAwaited := func(family string) bool {
		return awaited[family] || slices.ContainsFunc(drafts, func(draft string) bool {
			return path.Dir(draft) == path.Dir(family) && strings.Contains(path.Base(draft), path.Base(family))
		})
	}
	// A file that has gone was only renamed if a new one beside it has its numbers.
	numbered := func(name string) string {
		return path.Dir(name) + "/" + strings.Join(numbers.FindAllString(path.Base(name), -1), " ")
	}
	present, renamed, hasEvidence := map[string]bool{}, map[string]bool{}, false
	for i := range result {
		e := &result[i]
		if numbers.MatchString(path.Base(e.Path)) && Find(s.committed, e.Path) == nil {
			renamed[numbered(e.Path)] = true
		}
		if hasEvidence = hasEvidence || s.IsEvidence(e); e.Kind != index.Folder || len(Below(result, i)) > 0 {
			present[Family(e.Path)] = true
		}
	}
	roots, lastEvidence := map[string]bool{}, map[string]time.Time{}
	for _, e := range gone {
		if family := Family(e.Path); isAwaited(family) && !present[family] && !renamed[numbered(e.Path)] {
			// Its folder may be the save, and comes back whole or not at all.
			if folder := NumberedFolder(e.Path); Find(result, folder) == nil {
				roots[folder] = true
			} else {
				roots[e.Path] = true
			}
		} else if folder := path.Dir(e.Path); !hasEvidence && s.IsEvidence(e) && Find(result, folder) == nil {
			roots[folder] = true
		} else if !hasEvidence && s.IsEvidence(e) {
			roots[e.Path], lastEvidence[folder] = true, e.Modified
		}
	}
	// What was written just before such a file, beside it, is the rest of its save.
	for _, e := range gone {
		if last, found := lastEvidence[path.Dir(e.Path)]; found && e.Kind == index.File && !e.Modified.After(last) && last.Sub(e.Modified) < saveTime {
			roots[e.Path] = true
		}
	}
	return slices.DeleteFunc(gone, func(e *index.Entry) bool {
		for name := e.Path; !roots[name]; name = path.Dir(name) {
			if name == index.RootPath {
				return true
			}
		}
		return false
	})
}

// merge adds committed entries to a tree, with the folders above them. It passes over one whose folder is now a file.
func merge(result []index.Entry, back []*index.Entry, committed []index.Entry) []index.Entry {
	added := map[string]*index.Entry{}
	var add func(e *index.Entry) bool
	add = func(e *index.Entry) bool {
		if e.Path != index.RootPath && committed[0].Kind == index.Folder && added[path.Dir(e.Path)] == nil {
			if parent := Find(result, path.Dir(e.Path)); parent != nil && parent.Kind != index.Folder || parent == nil && !add(Find(committed, path.Dir(e.Path))) {
				return false
			}
		}
		added[e.Path] = e
		return true
	}
	for _, e := range back {
		add(e)
	}
	for _, e := range added {
		old := *e
		if old.Stamp, old.Device, old.Inode = 0, 0, 0; old.Kind == index.File {
			old.Target = "" // the file that it was a link to may be of another age now
		}
		result = append(result, old)
	}
	if len(added) > 0 {
		slices.SortFunc(result, func(a, b index.Entry) int { return index.ComparePaths(a.Path, b.Path) })
	}
	return result
}
