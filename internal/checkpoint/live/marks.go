package live

import (
	"path/filepath"
	"time"

	"spot-agent/internal/checkpoint/format/index"
	"spot-agent/internal/checkpoint/tree"
	"spot-agent/internal/checkpoint/unfinished"
	"spot-agent/internal/fsutil/confine"
)

// nextSaveTime is how much later than a failed save a file has to be to belong to another.
const nextSaveTime = 10 * time.Second

// requests finds the files of this ask, and of earlier ones.
func (s *save) requests(t *tree.Tree) (names []string) {
	files, _ := s.Ask.requestFiles()
	for _, file := range files {
		place := filepath.Join(confine.RealPath(filepath.Dir(file)), filepath.Base(file))
		if name, err := filepath.Rel(t.Top.Real, place); err == nil && t.Entry(name) != nil && s.isSinceAsk(t.Entry(name)) {
			names = append(names, name)
		}
	}
	if marked := s.marks.Requests.Set(); len(marked) > 0 {
		for _, e := range index.Select(t.Entries, func(e *index.Entry) bool { return marked[e.Stamp] }) {
			names = append(names, e.Path)
		}
	}
	return names
}

// stillMarked finds what a failed save has left, unless the job has since made a whole one in another place.
func (q *inquiry) stillMarked() map[string]bool {
	marked, still := q.marks.Failed.Set(), map[string]bool{}
	if len(marked) == 0 {
		return still
	}
	newest, newestEvidence := map[string]int64{}, int64(0)
	for _, e := range q.changed {
		if family := unfinished.Family(e.Path); !marked[e.Stamp] && q.found[e.Path] == 0 {
			if newest[family] = max(newest[family], e.Changed); q.job.IsEvidence(e) {
				newestEvidence = max(newestEvidence, e.Changed)
			}
		}
	}
	for _, e := range q.changed {
		if !marked[e.Stamp] || q.found[e.Path] != 0 {
			continue
		}
		// Another rank may have gone on to finish its shard of the very save that failed.
		isFollowed := max(newest[unfinished.Family(e.Path)], newestEvidence) > e.Changed+int64(nextSaveTime)
		if !isFollowed || unfinished.Find(q.committed(), e.Path) != nil {
			still[e.Path] = true
		}
	}
	return still
}

// markRequests does not wait for a plan, since a job that finds its STOP file after a power cut stops at once.
func (s *save) markRequests() {
	files, _ := s.Ask.requestFiles()
	if len(files) == 0 || s.folder.Tree == nil {
		return
	}
	marks := Marks{Failed: s.marks.Failed, Followers: s.marks.Followers, HalfSave: s.marks.HalfSave}
	for _, name := range s.requests(s.folder.Tree) {
		marks.Requests = marks.Requests.With(tree.Trusted(s.folder.Tree.Entry(name)))
	}
	s.store.Remember(s.folder.Tree, marks)
}

// mark remembers what a plan holds back for good.
func (s *save) mark(p *plan) {
	var marks Marks
	for name, cause := range p.causes {
		switch e := p.Entry(name); {
		case cause.IsBroken():
			marks.Failed = marks.Failed.With(tree.Trusted(e))
		case cause == unfinished.Request:
			marks.Requests = marks.Requests.With(tree.Trusted(e))
		}
	}
	// A restore that put back only the broken file would leave half of the save beside half of another.
	for _, f := range p.HeldBack {
		if at, exists := p.Find(f.Path); exists && f.Cause.IsBroken() {
			for _, e := range p.Entries[at : at+1+len(unfinished.Below(p.Entries, at))] {
				if e.Kind == index.File && p.causes[e.Path] == 0 {
					marks.Followers = marks.Followers.With(tree.Trusted(&e))
				}
			}
		}
	}
	marks.HalfSave = p.halfSaveStamps()
	s.store.Remember(p.Tree, marks)
}

// halfSaveStamps includes the files that are held back with it.
func (p *plan) halfSaveStamps() (stamps tree.Stamps) {
	if len(p.half.files) == 0 {
		return nil
	}
	names := map[string]bool{}
	for _, e := range p.half.files {
		names[e.Path] = true
	}
	for _, f := range p.HeldBack {
		if names[f.Follows] {
			names[f.Path] = true
		}
	}
	for _, e := range index.Select(p.Entries, func(e *index.Entry) bool { return e.Kind == index.File && (names[e.Path] || e == p.half.sign) }) {
		stamps = stamps.With(tree.Trusted(e))
	}
	return stamps
}
