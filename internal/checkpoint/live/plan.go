package live

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"spot-agent/internal/checkpoint/format/index"
	"spot-agent/internal/checkpoint/moment"
	"spot-agent/internal/checkpoint/tree"
	"spot-agent/internal/checkpoint/unfinished"
)

// plan is a moment, and what is to be committed of it.
type plan struct {
	*moment.Moment
	Outcome
	// whole is the moment without the saves that causes names.
	whole  *tree.Tree
	causes map[string]unfinished.Cause
	half   halfSave
	// brokenOff is as the function of that name has it.
	brokenOff []*index.Entry
	// inherited has the causes that an earlier save has marked.
	inherited map[string]bool
	// lacksAnswer says that closed files are held back because of the ask.
	lacksAnswer bool
	// hasLostAnswer says that the moment came after the end of the save that was confirmed.
	hasLostAnswer bool
	hasSent       bool
}

// isAgents reports whether the agent wrote a file, which then says nothing of the job's saves.
func isAgents(name string) bool { return index.IsWithin(name, tree.JobFolder) }

func (s *save) rules() unfinished.Job {
	isStanding := func(name string) bool {
		return isAgents(name) || s.folder.IsStanding(name) || s.hasOnlyGrown(name) && s.first.Entry(name) != nil && !s.spellsOut(name)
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
	rules := s.findCauses(p, committed)
	isLost := !s.IsExact && (s.Ask != nil || s.Watch != "") && !s.isConfirmedBy(m) && s.Evidence != "" && !slices.ContainsFunc(m.Entries, func(e index.Entry) bool { return rules.IsEvidence(&e) })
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
	if s.HasCopy {
		p.HeldBack = nil
	} else {
		s.judgeHeldBack(p)
	}
	return p, nil
}

// NothingWhole is an ErrEmpty for a folder that holds nothing but what is held back.
type NothingWhole struct{ HeldBack []unfinished.File }

func (n *NothingWhole) Error() string { return fmt.Sprintf("%v that is whole", ErrEmpty) }
func (n *NothingWhole) Unwrap() error { return ErrEmpty }

// unlike lists what p holds back, as it stands in an earlier moment.
func (p *plan) unlike(earlier *plan) (files []unfinished.File) {
	named := map[string]bool{}
	for _, f := range earlier.HeldBack {
		named[f.Path] = true
	}
	for _, f := range p.HeldBack {
		if earlier.causes[f.Path] == 0 && !named[f.Path] {
			f.IsKept = earlier.whole.Entry(f.Path) != nil
			files = append(files, f)
		}
	}
	return files
}

// keepsMoreThan reports whether p keeps the committed version of a file that an earlier moment lacks.
func (p *plan) keepsMoreThan(earlier *plan) bool {
	return slices.ContainsFunc(p.whole.Entries, func(e index.Entry) bool {
		return e.Kind == index.File && e.Stamp == 0 && earlier.whole.Entry(e.Path) == nil
	})
}
