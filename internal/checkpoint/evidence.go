package checkpoint

import (
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"spot-agent/handlers/finding"
	"spot-agent/internal/action/evidence"
	"spot-agent/internal/checkpoint/unfinished"
	"spot-agent/internal/fsutil/confine"
)

// evidence is the pattern of the file that shows a save, or "".
func (s *Saver) evidence() string { return cmp.Or(s.ask.Keys().UntilFile, string(s.Watch)) }

// HasEvidence reports whether the config names the file that shows a save.
func (s *Saver) HasEvidence() bool { return s.evidence() != "" }

// NewestSave returns the newest file that `until.file` or `watch` matches while the job is not running, or "".
// It passes over one that a crash has evidently cut short, unless there is no other.
func (s *Saver) NewestSave() string {
	if !s.HasEvidence() {
		return ""
	}
	files := evidence.AtRest(s.evidence())
	if i := slices.IndexFunc(files, func(file string) bool { return !isCutShort(file) }); len(files) > 0 {
		return files[max(i, 0)]
	}
	return ""
}

func isCutShort(file string) bool {
	opened, err := confine.OpenFile(file, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return false
	}
	defer opened.Close()
	info, err := opened.Stat()
	return err == nil && unfinished.LacksEnding(file, info.Size(), func(p []byte, offset int64) bool {
		_, err := opened.ReadAt(p, offset)
		return err == nil
	})
}

// evidenceFolder is where the job saves, as far as the config says.
func (s *Saver) evidenceFolder() string {
	pattern := s.evidence()
	if i := strings.IndexAny(pattern, `*?[\`); i >= 0 {
		pattern = filepath.Dir(pattern[:i])
	}
	return cmp.Or(pattern, string(s.Path))
}

// underPath spells a pattern that reaches `path` through a symlink as `path` is spelled.
func (s *Saver) underPath(pattern string) string {
	if pattern == "" || evidence.Reaches(pattern, string(s.Path)) {
		return pattern
	} else if below, err := filepath.Rel(confine.RealPath(string(s.Path)), confine.RealPath(pattern)); err == nil && filepath.IsLocal(below) {
		return filepath.Join(string(s.Path), below)
	}
	return pattern
}

// evidenceTest reports whether a file in `path` shows a save.
func (s *Saver) evidenceTest() func(path string) bool {
	pattern := s.underPath(s.evidence())
	return func(path string) bool { return pattern != "" && evidence.Names(pattern, path) }
}

// fate is what an upload does with a file, from the least grave to the most.
type fate int

const (
	uploaded fate = iota
	outside
	excludedMarker // it is empty, so no work is lost with it
	excluded
	behindSymlink
)

// fated is a file of the evidence.
type fated struct {
	file string
	fate fate
	// link is the symlink that leads out of `path`.
	link string
	// size is that of a file outside `path`.
	size int64
}

func (f fated) cause() string {
	switch f.fate {
	case outside:
		return "it is outside `path`"
	case behindSymlink:
		return "the symlink " + f.link + " leads out of `path`"
	}
	return "`exclude` leaves it out"
}

func (f fated) remedy() string {
	switch f.fate {
	case outside:
		return "correct `path` or, if it only marks the save, leave it empty and give it no folder of its own"
	case behindSymlink:
		return "set `path` to where the link leads, or mount that disk in its place"
	}
	return "correct `exclude` or, if it only marks the save, leave it empty"
}

// locator tells the fate of files. It resolves each folder once, since a save may write very many.
type locator struct {
	*Saver
	top     string
	folders map[string]string
}

func (s *Saver) newLocator() locator {
	return locator{s, confine.RealPath(string(s.Path)), map[string]string{}}
}

// place resolves all of a path but its last name.
func (l locator) place(path string) string {
	folder := filepath.Dir(path)
	if l.folders[folder] == "" {
		l.folders[folder] = confine.RealPath(folder)
	}
	return filepath.Join(l.folders[folder], filepath.Base(path))
}

func (l locator) excludes(place string, isFolder bool) bool {
	below, err := filepath.Rel(l.top, place)
	return err == nil && l.Exclude.Covers(below, isFolder)
}

// locate also takes a file that is not there yet.
func (l locator) locate(file string) fated {
	target := l.place(file)
	info, err := os.Lstat(target)
	if err == nil && info.Mode()&fs.ModeSymlink != 0 {
		target = confine.RealPath(file)
		info, err = os.Lstat(target)
	}
	leftOut := fated{file: file, fate: excluded}
	if err == nil && info.Mode().IsRegular() && info.Size() == 0 {
		leftOut.fate = excludedMarker
	}
	if confine.IsWithin(target, l.top) {
		if l.excludes(target, err == nil && info.IsDir()) {
			return leftOut
		}
		return fated{file: file, fate: uploaded}
	}
	// The last name on the way that lies in `path` is what leads out of it.
	for link := file; link != filepath.Dir(link); link = filepath.Dir(link) {
		if place := l.place(link); confine.IsWithin(place, l.top) {
			if l.excludes(place, false) {
				return leftOut
			}
			return fated{file: file, fate: behindSymlink, link: link}
		}
	}
	if err != nil {
		return fated{file: file, fate: outside}
	}
	return fated{file: file, fate: outside, size: info.Size()}
}

// savedElsewhere reports whether files confirmed the save, and none of them is in `path`.
func (s *Saver) savedElsewhere(saved []string) bool {
	l := s.newLocator()
	return len(saved) > 0 && !slices.ContainsFunc(saved, func(file string) bool { return l.locate(file).fate != outside })
}

// leftBehind is the part of the evidence that an upload does not hold.
type leftBehind struct {
	// fated is the gravest case.
	fated
	count int
	isAll bool
	// hasSaveFolder says that its file lies in a folder such as step-7, where a marker has the save beside it.
	hasSaveFolder bool
}

func (s *Saver) findLeftBehind(files []string) (left leftBehind) {
	l := s.newLocator()
	for _, file := range files {
		if f := l.locate(file); f.fate != uploaded {
			if left.count++; f.fate > left.fate || f.fate == left.fate && f.size > left.size {
				left.fated = f
			}
		}
	}
	left.isAll = left.count == len(files)
	left.hasSaveFolder = left.count > 0 && evidence.IsSaveFolder(s.evidence(), filepath.Dir(left.file))
	return left
}

// isTheSave reports whether it is evidently the work itself, and no mere marker of it.
func (b leftBehind) isTheSave(nothingElseIsNew bool) bool {
	return b.fate == behindSymlink || b.fate == excluded && b.isAll && nothingElseIsNew
}

// largestMarker is more than a status line needs.
const largestMarker = 4 << 10

// mayBeTheSave reports whether evidence outside `path` could well be the work, as when `path` is mistyped.
func (b leftBehind) mayBeTheSave(nothingElseIsNew bool) bool {
	return b.fate == outside && b.isAll && (b.size > largestMarker || (b.size > 0 || b.hasSaveFolder) && nothingElseIsNew)
}

func (b leftBehind) String() string {
	text := fmt.Sprintf("%s was not uploaded, because %s", b.file, b.cause())
	if b.count > 1 {
		text += fmt.Sprintf(" (nor %d more of the new files)", b.count-1)
	}
	return text
}

// diagnoseEvidence warns of an `until.file` that seems to be in `path`, and would not be uploaded.
func (s *Saver) diagnoseEvidence() []finding.Finding {
	pattern := s.ask.Keys().UntilFile
	if pattern == "" {
		return nil
	}
	files, _ := filepath.Glob(pattern)
	if len(files) == 0 {
		files = []string{pattern}
	}
	left := s.findLeftBehind(files)
	if !left.isTheSave(true) {
		return nil
	}
	return []finding.Finding{finding.Warned("evidence", fmt.Sprintf("`until.file` %s would not be uploaded, because %s", left.file, left.cause()), left.remedy())}
}
