package live

import (
	"bytes"
	"path"
	"regexp"
	"time"

	"spot-agent/internal/checkpoint/format/index"
	"spot-agent/internal/checkpoint/tree"
	"spot-agent/internal/checkpoint/unfinished"
	"spot-agent/internal/proc/openfiles"
)

// maxManifest is the size of the largest file that is searched for another's name.
const maxManifest = 4 << 10

// job answers the folder's questions.
type job struct{ *save }

func (j job) IsCommitted(t *tree.Tree, e *index.Entry) bool { return j.store.IsCommitted(t, e) }

func (j job) KnowsLastCommit() bool { return j.isOpen }

func (j job) Role(e *index.Entry, open *openfiles.File) openfiles.Role {
	if j.spellsOut(e.Path) && !open.IsState() {
		return openfiles.Saving
	}
	if j.isOpen && !open.IsState() && !open.Appends {
		if old := unfinished.Find(j.committed(), e.Path); old != nil {
			open.NoteCommitted(old.Size, old.Modified)
		}
	}
	role := open.Role(j.began, time.Now(), j.hasEvidence())
	if role == openfiles.Saving && !open.IsTruncated {
		j.lookAround(e, open)
		role = open.Role(j.began, time.Now(), j.hasEvidence())
	}
	// Where time says nothing yet, a binary file in step-7 is a part of that save.
	if role == openfiles.Unsure && !open.IsLines() && !open.Appends && unfinished.IsNamedAsSave(path.Dir(e.Path)) {
		return openfiles.Saving
	}
	return role
}

// hasOnlyGrown is true of a log that is opened for each line. A save that had begun by the first look
// also does nothing but grow, but it starts from less than was committed. So does a log after its rotation.
func (s *save) hasOnlyGrown(name string) bool {
	if hasGrown := s.folder.HasOnlyGrown(name); !hasGrown || !s.isOpen {
		return hasGrown
	}
	first, old := s.first.Entry(name), unfinished.Find(s.committed(), name)
	return first == nil || old == nil || first.Size >= old.Size || openfiles.HasLogName(name)
}

// openState has the files that the last look found open as standing state.
func (s *save) openState() map[string]bool {
	standing := map[string]bool{}
	for _, open := range s.folder.Open() {
		standing[open.Path] = open.Role == openfiles.Standing
	}
	return standing
}

// lookAround finds what shows a new file to be a part of a store: a manifest that was written with
// it and names it, or an earlier segment of the same size.
func (s *save) lookAround(e *index.Entry, open *openfiles.File) {
	const maxNeighbours = 64
	t, folder, name := s.folder.Tree, path.Dir(e.Path), []byte(path.Base(e.Path))
	at, exists := t.Find(folder)
	if !exists || !t.Top.IsDir() || s.rules().IsEvidence(e) {
		return
	}
	place, _ := t.Find(e.Path)
	for i := max(at, place-maxNeighbours); i < min(len(t.Entries), place+maxNeighbours); i++ {
		other := &t.Entries[i]
		if i == place || other.Kind != index.File || path.Dir(other.Path) != folder {
			continue
		}
		open.HasTwin = open.HasTwin || open.IsUpdated && other.Size == e.Size && e.Size > 0 && len(other.Path) == len(e.Path)
		// A log or a status may also say what is being saved.
		if !open.IsReferredTo && other.Size <= maxManifest && other.Modified.After(open.OpenedAfter().Add(-quietTime)) &&
			manifestName.MatchString(path.Base(other.Path)) {
			content := make([]byte, other.Size)
			open.IsReferredTo = s.folder.Version(t, other).ReadAt(content, 0) && bytes.Contains(content, name)
		}
	}
}

var manifestName = regexp.MustCompile(`(?i)manifest|current|head|index|meta|catalog|segments|control`)
