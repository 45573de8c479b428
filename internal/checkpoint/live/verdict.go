package live

import (
	"context"
	"fmt"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"time"

	"spot-agent/internal/checkpoint/format/index"
	"spot-agent/internal/checkpoint/moment"
	"spot-agent/internal/checkpoint/unfinished"
	"spot-agent/internal/fsutil/confine"
)

const (
	// A moment is taken again this often for any new file, and maxRetakes times for what may be a part of the answer.
	freeRetakes, maxRetakes = 2, 16
	// In an event, one that is older than staleMoment is also taken again for the sake of logs and databases.
	staleMoment = 2 * time.Second
)

// verdict reads all the evidence again. It returns errAgain if the moment is spoiled and there is time for another.
func (s *save) verdict(ctx context.Context, p *plan) error {
	if err := s.hearAgain(ctx); err != nil {
		return err
	}
	if p.hasSent || time.Since(p.At) > quietTime/10 {
		if _, err := s.folder.Look(ctx); err != nil {
			return err
		}
	}
	// A disk that has filled up, or a writer that has failed, casts doubt back on the moment.
	if now, err := s.plan(ctx, p.Moment); err != nil {
		return err
	} else if !maps.Equal(now.causes, p.causes) {
		if now, err = s.send(ctx, p.Moment); err != nil {
			return err
		}
		*p = *now
	}
	hasTime := !isPast(s.shortAt()) && s.Patience > 0
	isWorthIt := !s.IsExact && !s.IsPrompt && !isPast(s.patienceEnds()) && s.hasTimeForAnother() && !s.IsWatched && (s.IsEvent || s.folder.Paused == 0)
	missed, isOfAnswer := s.missed(p)
	isStale := s.IsEvent && s.retakes == 0 && time.Since(p.At) > staleMoment && s.hasMovedOn(p)
	if hasTime && ((isOfAnswer || p.hasLostAnswer) && s.retakes < maxRetakes || (missed != "" || isStale) && s.retakes < freeRetakes && isWorthIt) {
		s.retakes++
		return errAgain
	}
	if isOfAnswer && p.Shortfall == "" {
		p.Shortfall = fmt.Sprintf("%q came too late to be uploaded, and may be a part of the save", s.nameOf(missed))
	}
	return nil
}

// hearAgain returns errAgain if a save that was confirmed turns out to have failed.
func (s *save) hearAgain(ctx context.Context) error {
	if !s.isConfirmed() {
		return nil
	}
	answer := s.answer.Again(ctx, s.shortAt())
	if s.answer = &answer; ctx.Err() != nil || answer.IsWhole {
		return ctx.Err()
	}
	if s.hasSentMoment { // which holds that save
		s.fallback.Close()
		s.fallback, s.hasSentMoment = nil, false
	}
	return errAgain
}

func (s *save) hasMovedOn(p *plan) bool {
	return slices.ContainsFunc(s.folder.Open(), func(open moment.Open) bool {
		then := p.Entry(open.Path)
		return then == nil || !isSameVersion(then, open.Entry)
	})
}

// missed returns a file that has come since the moment, and whether it may belong to the save that was confirmed.
func (s *save) missed(p *plan) (name string, isOfAnswer bool) {
	t := s.folder.Tree
	if t == nil || &t.Entries[0] == &p.Entries[0] {
		return "", false
	}
	rules, folders, standing := s.rules(), s.unfinishedFolders(t), s.openState()
	for i := range t.Entries {
		e := &t.Entries[i]
		then := p.Entry(e.Path)
		if e.Kind != index.File || then != nil && (isSameVersion(then, e) || p.causes[e.Path] != 0) || standing[e.Path] || rules.IsHabitual(e.Path) || s.isLaterSave(e.Path, folders) {
			continue
		}
		if name = e.Path; p.IsConfirmed && s.mayBeOfAnswer(p, e) {
			return name, true
		}
	}
	return name, false
}

// mayBeOfAnswer tells a further shard from the job's next save. That one overwrites the evidence, has
// a folder of its own, or rotates an earlier one away.
func (s *save) mayBeOfAnswer(p *plan, e *index.Entry) bool {
	isBeside := false
	for _, file := range p.Evidence {
		name, isInside := s.below(p, file)
		if now, then := s.folder.Tree.Entry(name), p.Entry(name); isInside && then != nil && (now == nil || !isSameVersion(now, then)) {
			return false
		}
		isBeside = isBeside || isInside && path.Dir(name) == path.Dir(e.Path) && (s.rules().IsEvidence(e) || unfinished.Family(name) == unfinished.Family(e.Path) || s.isInSaveFolder(s.Evidence, e.Path))
	}
	family := unfinished.Family(e.Path)
	return isBeside && !slices.ContainsFunc(p.Entries, func(old index.Entry) bool {
		return path.Dir(old.Path) == path.Dir(e.Path) && s.folder.Tree.Entry(old.Path) == nil && unfinished.Family(old.Path) == family
	})
}

// below returns the path in the tree of a file of the evidence.
func (s *save) below(p *plan, file string) (name string, isInside bool) {
	name, err := filepath.Rel(s.folder.Path, file)
	if err != nil || p.Entry(name) == nil {
		name, err = filepath.Rel(p.Top.Real, confine.RealPath(file))
	}
	return name, err == nil && filepath.IsLocal(name)
}

// judgeHeldBack says what it means for the result that a plan leaves something behind.
func (s *save) judgeHeldBack(p *plan) {
	note := func(isFailure bool, format string, args ...any) {
		if p.Shortfall == "" || isFailure && !p.IsFailure {
			p.Shortfall, p.IsFailure = fmt.Sprintf(format, args...), isFailure
		}
	}
	if p.Doubt != nil {
		note(true, "the folder could not be taken at one moment: %v", p.Doubt)
	}
	folders, placeholders := s.unfinishedFolders(p.Tree), map[string]bool{}
	for _, open := range s.folder.Open() {
		placeholders[open.Path] = open.IsPlaceholder(time.Now()) && !open.IsResaved
	}
	for _, name := range slices.Sorted(maps.Keys(p.causes)) {
		e := p.Entry(name)
		isKept := p.whole.Entry(name) != nil
		switch cause := p.causes[name]; {
		case cause == unfinished.DiskFull:
			note(true, "the disk was full when %q was written", p.NameOf(e))
		case cause == unfinished.CutShort:
			note(true, "%q is cut short", p.NameOf(e))
		case p.inherited[name] && p.IsConfirmed:
		case p.inherited[name]:
			note(false, "%q is still as a failed save left it", p.NameOf(e))
		case cause == unfinished.Failed && !s.isFailure():
			note(true, "what wrote %q has failed", p.NameOf(e))
		case cause != unfinished.UnderWay, s.IsPrompt, placeholders[name], s.isLaterSave(name, folders), s.isOneOfManyResults(name), e.Kind == index.Folder && !s.isActive(p.Tree, name, s.began):
		case p.IsConfirmed:
			note(s.awaitedFirst[name], "%s", s.describeUnderWay(p, e))
		case isKept && !s.folder.IsHabitual(name), s.IsEvent && s.awaitedFirst[name]:
			note(false, "%s", s.describeUnderWay(p, e))
		}
	}
	mixed := s.mixedIn(p)
	if p.MayMix = mixed != nil; p.MayMix && !s.IsPrompt {
		note(false, notFollowed+", so the checkpoint may mix two saves", p.NameOf(mixed))
	}
	if s.overlooked != "" && !s.IsExact {
		note(false, "`watch` has matched nothing, though the job has moved on from %q: correct it to name the file that the job writes last", path.Base(s.overlooked))
	} else if folder := s.mayBeWhole(p, folders); folder != "" && !s.IsExact && !s.IsPrompt {
		note(false, "%q lacks the file of `watch`, and may be a whole save: if it is, correct `watch`", s.nameOf(folder))
	}
	if p.hasLostAnswer = s.hasLostAnswer(p); p.hasLostAnswer {
		p.IsConfirmed = false
		note(true, "the job deleted its save before that could be uploaded")
	}
	for _, file := range p.Evidence {
		if name, isInside := s.below(p, file); isInside && p.Entry(name) != nil && (p.whole.Entry(name) == nil || p.whole.Entry(name).Stamp == 0) {
			p.IsConfirmed = false
			note(true, "%q belongs to a save that is not whole", p.NameOf(p.Entry(name)))
		}
	}
}

const notFollowed = "%q was overwritten, but the file of `watch` did not follow"

func (s *save) describeUnderWay(p *plan, e *index.Entry) string {
	watched := unfinished.Job{Top: s.folder.Path, Evidence: s.Watch}
	if slices.Contains(p.half.files, e) && !slices.Contains(p.Saving, e.Path) && watched.IsEvidence(p.half.sign) {
		return fmt.Sprintf(notFollowed, p.NameOf(e))
	}
	return fmt.Sprintf("%q was still being written", p.NameOf(e))
}

// hasLostAnswer reports whether the job has deleted its confirmed save to make way for the next, which is not whole yet.
func (s *save) hasLostAnswer(p *plan) bool {
	isGone := func(file string) bool {
		name, isInside := s.below(p, file)
		return isInside && p.Entry(name) == nil && confine.IsAbsent(confine.LookUp(file))
	}
	rules := s.rules()
	return p.IsConfirmed && slices.ContainsFunc(p.HeldBack, func(f unfinished.File) bool { return f.Cause != unfinished.Request }) &&
		slices.ContainsFunc(s.Ask.answer.Files, isGone) &&
		!slices.ContainsFunc(p.whole.Entries, func(e index.Entry) bool { return e.Stamp != 0 && rules.IsEvidence(&e) && s.isSinceAsk(&e) })
}
