package live

import (
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"spot-agent/internal/checkpoint/format/index"
	"spot-agent/internal/checkpoint/moment"
	"spot-agent/internal/checkpoint/tree"
	"spot-agent/internal/checkpoint/unfinished"
	"spot-agent/internal/fsutil/confine"
)

// leastBlock divides the size of any file whose writing stopped for want of room.
const leastBlock = 512

// plan is a moment, and what is to be committed of it.
type plan struct {
	*moment.Moment
	Outcome
	// whole is the moment without the saves that causes names.
	whole  *tree.Tree
	causes map[string]unfinished.Cause
	// inherited has the causes that an earlier save has marked.
	inherited map[string]bool
	// lacksAnswer says that closed files are held back because of the ask.
	lacksAnswer bool
	hasSent     bool
}

func (s *save) rules() unfinished.Job {
	isStanding := func(name string) bool {
		return s.folder.IsStanding(name) || s.folder.HasOnlyGrown(name) && s.first.Entry(name) != nil && !s.spellsOut(name)
	}
	return unfinished.Job{Top: s.folder.Path, Evidence: s.Evidence, IsStanding: isStanding, IsHabitual: func(name string) bool {
		return s.folder.IsHabitual(name) && !s.spellsOut(name) || isStanding(name)
	}}
}

// isConfirmedBy reports whether the job had confirmed its save before a moment.
func (s *save) isConfirmedBy(m *moment.Moment) bool {
	return s.isConfirmed() && m.At.After(s.waitBegan)
}

func (s *save) isFailure() bool { return s.answer != nil && s.answer.HasFailed }

func (s *save) plan(ctx context.Context, m *moment.Moment) (*plan, error) {
	if err := s.store.Open(ctx, m.Tree); err != nil {
		return nil, err
	}
	var failure error
	committed := sync.OnceValue(func() (entries []index.Entry) {
		entries, failure = s.store.Committed(ctx)
		return entries
	})
	p := &plan{Moment: m, whole: m.Tree}
	p.causes = s.causes(p, committed)
	rules := s.rules()
	isLost := (s.Ask != nil || s.Watch != "") && !s.isConfirmedBy(m) && s.Evidence != "" && !slices.ContainsFunc(m.Entries, func(e index.Entry) bool { return rules.IsEvidence(&e) })
	if len(p.causes) > 0 || isLost {
		var entries []index.Entry
		if entries, p.HeldBack = unfinished.Without(m.Entries, committed(), p.causes, rules); failure != nil {
			s.mark(p)
			return nil, failure
		}
		if p.whole = m.With(entries); !p.whole.HasFiles() {
			s.mark(p)
			return nil, &NothingWhole{p.HeldBack}
		}
	}
	if s.isConfirmedBy(m) {
		p.IsConfirmed, p.Evidence = true, s.answer.Files
	}
	s.judgeHeldBack(p)
	return p, nil
}

// NothingWhole is an ErrEmpty for a folder that holds nothing but what is held back.
type NothingWhole struct{ HeldBack []unfinished.File }

func (n *NothingWhole) Error() string { return fmt.Sprintf("%v that is whole", ErrEmpty) }
func (n *NothingWhole) Unwrap() error { return ErrEmpty }

// causes finds the files and folders that must not be committed as the moment has them.
func (s *save) causes(p *plan, committed func() []index.Entry) map[string]unfinished.Cause {
	causes := map[string]unfinished.Cause{}
	hold := func(cause unfinished.Cause, names ...string) {
		for _, name := range names {
			causes[name] = max(causes[name], cause)
		}
	}
	hold(unfinished.UnderWay, p.Saving...)
	hold(unfinished.UnderWay, s.unfinishedFolders(p.Tree)...)
	hold(unfinished.Unsteady, p.Unsteady...)
	if p.Moment == s.fallback {
		hold(unfinished.Unconfirmed, s.overwritten...)
	}
	hold(unfinished.Request, s.requests(p.Tree)...)
	rules := s.rules()
	changed := index.Select(p.Entries, func(e *index.Entry) bool {
		return e.Kind == index.File && !s.store.IsCommitted(p.Tree, e) && !rules.IsStanding(e.Path)
	})
	mayBeLogged := s.resultTest(p.Tree, committed)
	for _, name := range s.Room.suspects(p.Tree, changed, s.store.CommittedSize(), committed) {
		if e := p.Entry(name); e.Size%leastBlock == 0 || !mayBeLogged(e) {
			hold(unfinished.DiskFull, name)
		}
	}
	if !s.isConfirmedBy(p.Moment) || s.answer.Files == nil {
		for _, e := range s.sinceLastFile(p.Tree, committed) {
			hold(unfinished.UnderWay, e.Path)
		}
	}
	if !s.isConfirmedBy(p.Moment) {
		for _, e := range s.folder.Crashed() {
			if same := p.Entry(e.Path); same != nil && isSameVersion(same, e) && !mayBeLogged(same) {
				hold(unfinished.Failed, e.Path)
			}
		}
		for i := 0; i < len(changed) && p.At.After(s.Ask.SentAt()); i++ {
			e := changed[i]
			if cause := s.causeByAsk(e, committed); cause != 0 && causes[e.Path] != unfinished.Request {
				isResult := causes[e.Path] == 0 && mayBeLogged(e)
				if p.lacksAnswer = p.lacksAnswer || causes[e.Path] != unfinished.UnderWay && (!isResult || s.isFailure()); !isResult {
					hold(cause, e.Path)
				}
			}
		}
	}
	// After a whole save, what an earlier one has left does no harm.
	if !s.isConfirmedBy(p.Moment) || slices.ContainsFunc(slices.Collect(maps.Values(causes)), func(c unfinished.Cause) bool { return c != unfinished.Request }) {
		p.inherited = s.stillMarked(changed, causes)
		for name := range p.inherited {
			hold(unfinished.Failed, name)
		}
	}
	return causes
}

// resultTest tells the closed files that may be results which a log or a database has noted as done. To hold one
// back would lose it without a trace. Such a file is new, one of a numbered series, and no evidence of a save.
func (s *save) resultTest(t *tree.Tree, committed func() []index.Entry) func(*index.Entry) bool {
	rules := s.rules()
	survey := sync.OnceValues(func() (series map[string]int, lastLogged int64) {
		series = map[string]int{}
		for i := range t.Entries {
			if e := &t.Entries[i]; rules.IsStanding(e.Path) {
				lastLogged = max(lastLogged, e.Changed)
			} else if e.Kind == index.File {
				series[unfinished.Family(e.Path)]++
			}
		}
		return series, lastLogged
	})
	return func(e *index.Entry) bool {
		series, lastLogged := survey()
		return lastLogged >= max(e.Changed, s.folder.LastOpen(e).UnixNano()) && series[unfinished.Family(e.Path)] > 1 &&
			!rules.IsEvidence(e) && !s.isInSaveFolder(s.Evidence, e.Path) && unfinished.Find(committed(), e.Path) == nil
	}
}

func isSameVersion(a, b *index.Entry) bool {
	return a.Inode == b.Inode && a.Size == b.Size && a.Changed == b.Changed
}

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

// isSinceAsk reports whether a file was written after the ask went out.
func (s *save) isSinceAsk(e *index.Entry) bool {
	asked := s.Ask.SentAt()
	if asked.IsZero() {
		return false
	} else if before := s.first.Entry(e.Path); before == nil || !isSameVersion(before, e) {
		return true
	}
	const clockTick = 10 * time.Millisecond
	return s.firstSeen.After(asked) && e.Changed > asked.Add(-clockTick).UnixNano()
}

// causeByAsk judges a file of a job that has not confirmed its save. If that has failed, all that it wrote since the
// ask is in doubt, as it is while a command or request may be saving. Otherwise only what could be a part of a save is: a job that does not answer goes on with its work.
func (s *save) causeByAsk(e *index.Entry, committed func() []index.Entry) unfinished.Cause {
	_, isDelivered := s.Ask.requestFiles()
	switch rules := s.rules(); {
	case !s.isSinceAsk(e) || rules.IsHabitual(e.Path):
		return 0
	case s.isFailure():
		return unfinished.Failed
	case s.answer != nil && !s.answer.IsWhole: // the job has ended well, or was never reached
		return 0
	case s.isInSaveFolder(s.Watch, e.Path): // whose last file says whether it is whole
		return 0
	case !isDelivered, rules.IsEvidence(e), s.first.Entry(e.Path) != nil, unfinished.Find(committed(), e.Path) != nil:
		return unfinished.Unconfirmed
	}
	return 0
}

// stillMarked finds what a failed save has left, unless the job has since made a whole one.
func (s *save) stillMarked(changed []*index.Entry, causes map[string]unfinished.Cause) map[string]bool {
	marked, still := s.marks.Failed.Set(), map[string]bool{}
	if len(marked) == 0 {
		return still
	}
	const anySave = ""
	newest, rules := map[string]int64{}, s.rules()
	for _, e := range changed {
		if family := unfinished.Family(e.Path); !marked[e.Stamp] && causes[e.Path] == 0 {
			if newest[family] = max(newest[family], e.Changed); rules.IsEvidence(e) {
				newest[anySave] = max(newest[anySave], e.Changed)
			}
		}
	}
	for _, e := range changed {
		if marked[e.Stamp] && causes[e.Path] == 0 && max(newest[unfinished.Family(e.Path)], newest[anySave]) <= e.Changed {
			still[e.Path] = true
		}
	}
	return still
}

// markRequests does not wait for a plan, since a job that finds its STOP file after a power cut stops at once.
func (s *save) markRequests() {
	files, _ := s.Ask.requestFiles()
	if len(files) == 0 || s.folder.Tree == nil || !s.isOpen {
		return
	}
	marks := Marks{Failed: s.marks.Failed}
	for _, name := range s.requests(s.folder.Tree) {
		marks.Requests = marks.Requests.With(tree.Trusted(s.folder.Tree.Entry(name)))
	}
	s.store.Remember(marks)
}

// mark remembers what a plan holds back for good.
func (s *save) mark(p *plan) {
	var marks Marks
	for name, cause := range p.causes {
		switch e := p.Entry(name); cause {
		case unfinished.Failed, unfinished.DiskFull:
			marks.Failed = marks.Failed.With(tree.Trusted(e))
		case unfinished.Request:
			marks.Requests = marks.Requests.With(tree.Trusted(e))
		}
	}
	s.store.Remember(marks)
}

// unlike lists what p holds back, as it stands in an earlier moment.
func (p *plan) unlike(earlier *plan) (files []unfinished.File) {
	for _, f := range p.HeldBack {
		if earlier.causes[f.Path] == 0 {
			f.IsKept = earlier.whole.Entry(f.Path) != nil
			files = append(files, f)
		}
	}
	return files
}
