package unfinished

import (
	"path"
	"slices"
	"time"

	"spot-agent/internal/action/evidence"
	"spot-agent/internal/checkpoint/format/index"
)

// Watched judges the folders that `watch` gives each save. A folder's lack of the last file shows
// it to be unfinished only if the job ever writes that file, and the name may be misspelt.
type Watched struct {
	// Top is the tree's own path. Pattern may be "".
	Top, Pattern string
	// Committed is called only if the tree leaves a doubt.
	Committed func() []index.Entry
	// Passed, if set, is a folder that was seen to be followed by the next, and may have gone since.
	Passed string
	// SavedWith has the names beside the last file that each save overwrites.
	SavedWith []string
}

// saveFolder sums up the files in one.
type saveFolder struct {
	path         string
	files        int
	began, ended time.Time
	hasLastFile  bool
}

// saveFolders lists those that hold a file, in the order in which they ended.
func (w Watched) saveFolders(entries []index.Entry) (folders []saveFolder) {
	for i := 0; i < len(entries) && w.Pattern != ""; i++ {
		f := saveFolder{path: entries[i].Path}
		if entries[i].Kind != index.Folder || f.path == index.RootPath || !evidence.IsSaveFolder(w.Pattern, path.Join(w.Top, f.path)) {
			continue
		}
		for _, e := range index.Select(Below(entries, i), func(e *index.Entry) bool { return e.Kind != index.Folder }) {
			if f.files++; f.files == 1 || e.Modified.Before(f.began) {
				f.began = e.Modified
			}
			if e.Modified.After(f.ended) {
				f.ended = e.Modified
			}
			f.hasLastFile = f.hasLastFile || evidence.Names(w.Pattern, path.Join(w.Top, e.Path))
		}
		if f.files > 0 {
			folders = append(folders, f)
		}
	}
	slices.SortStableFunc(folders, byEnd)
	return folders
}

func byEnd(a, b saveFolder) int { return a.ended.Compare(b.ended) }

func isWhole(f saveFolder) bool { return f.hasLastFile }

// Folders is the function of that name, unless the pattern is evidently wrong: it has never matched, and the
// job has moved on from the folder overlooked. Then only a last folder with fewer files than the one before is unfinished.
func (w Watched) Folders(entries []index.Entry) (folders []string, overlooked string) {
	folders = Folders(w.Top, entries, w.Pattern)
	if len(folders) == 0 {
		return nil, ""
	}
	saves := w.saveFolders(entries)
	if len(saves) == 0 || slices.ContainsFunc(saves, isWhole) {
		return folders, ""
	}
	committed := w.saveFolders(w.Committed())
	if slices.ContainsFunc(committed, isWhole) {
		return folders, ""
	}
	saves = append(slices.DeleteFunc(committed, func(f saveFolder) bool { return Find(entries, f.path) != nil }), saves...)
	slices.SortStableFunc(saves, byEnd)
	if overlooked = w.movedOnFrom(saves); overlooked == "" {
		return folders, ""
	}
	marked, last := Folders(w.Top, entries, ""), saves[len(saves)-1]
	isThinner := len(saves) > 1 && last.files < saves[len(saves)-2].files
	return slices.DeleteFunc(folders, func(folder string) bool {
		hasFiles := slices.ContainsFunc(saves, func(f saveFolder) bool { return f.path == folder })
		return hasFiles && !slices.Contains(marked, folder) && (folder != last.path || !isThinner)
	}), overlooked
}

// movedOnFrom returns a save that the next has followed, or else Passed. Other work shows nothing: a job
// whose first save has crashed writes its log too, once it is started again.
func (w Watched) movedOnFrom(saves []saveFolder) string {
	first := saves[0]
	// Folders such as rank-0 and rank-1 follow each other within one save.
	isNext := func(f saveFolder) bool { return IsNumberedSave(f.path) && !f.began.Before(first.ended) }
	if slices.ContainsFunc(saves[1:], isNext) {
		return first.path
	}
	return w.Passed
}

// IsNumberedSave is IsNamedAsSave for a folder that is neither a draft nor one rank's.
func IsNumberedSave(folder string) bool {
	_, isDraft := evidence.FinalName(folder)
	return IsNamedAsSave(folder) && !isDraft && !evidence.RankNumber.MatchString(path.Base(folder))
}

// MayBeWhole lists the saves among doubted that hold no marker, and than which no whole save in entries or
// the checkpoint is later, or has more files. step-7 says nothing of step-final.
func (w Watched) MayBeWhole(doubted, entries []index.Entry) (folders []string) {
	isNumbered := func(f saveFolder) bool { return numbers.MatchString(path.Base(f.path)) }
	lastWhole, marked := map[bool]saveFolder{}, Folders(w.Top, doubted, "")
	for _, f := range slices.Concat(w.saveFolders(w.Committed()), w.saveFolders(entries)) {
		if f.hasLastFile && !f.ended.Before(lastWhole[isNumbered(f)].ended) {
			lastWhole[isNumbered(f)] = f
		}
	}
	for _, f := range w.saveFolders(doubted) {
		_, isDraft := evidence.FinalName(f.path)
		if whole := lastWhole[isNumbered(f)]; !isDraft && !slices.Contains(marked, f.path) && !f.ended.Before(whole.ended) && f.files >= whole.files {
			folders = append(folders, f.path)
		}
	}
	return folders
}
