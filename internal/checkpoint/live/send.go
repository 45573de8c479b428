package live

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"spot-agent/internal/checkpoint/format/index"
	"spot-agent/internal/checkpoint/moment"
	"spot-agent/internal/checkpoint/tree"
)

const (
	// sendTries covers a file that loses its pack to another's change.
	sendTries = 4
	// maxSpoiled ends a save whose files can never be read, although each look finds them.
	maxSpoiled = 50
)

// errTimeIsShort leaves a moment for the one that was sent before it.
var errTimeIsShort = errors.New("time is short")

// take sends the large files that are being written ahead, so that a moment has little of them to copy.
func (s *save) take(ctx context.Context) (*moment.Moment, error) {
	drafts := s.folder.Drafts(false)
	for means := (moment.Means{}); ; drafts, means.IsLastResort = s.folder.Redrafts(), true {
		if err := s.sendDrafts(ctx, drafts); err != nil {
			return nil, err
		}
		means.PauseLimit, means.By = s.pauseLimit(), s.takeBy()
		began := time.Now()
		m, err := s.folder.Take(ctx, means)
		if s.takeTook = time.Since(began); means.IsLastResort || !errors.Is(err, moment.ErrTooMuch) {
			return m, err
		}
	}
}

func (s *save) sendDrafts(ctx context.Context, drafts []*tree.Version) error {
	if len(drafts) == 0 && len(s.folder.DraftParts()) == 0 {
		return nil
	}
	err := s.open(ctx)
	if err == nil {
		err = s.sendVersions(ctx, drafts)
	}
	if err == nil {
		err = s.store.Await(ctx, nil, s.folder.DraftParts())
	}
	s.folder.DropDraftParts(func(part tree.Part) bool {
		_, arrived := s.store.HasPart(part)
		return !arrived
	})
	return err
}

func (s *save) sendVersions(ctx context.Context, files []*tree.Version) error {
	// Until the clock has ticked, a file could be written again and keep its times.
	var wait time.Duration
	for _, v := range files {
		if !v.IsCopy && !v.IsDraft {
			wait = max(wait, tree.TickLeft(v.Changed))
		}
	}
	time.Sleep(wait)
	err := s.store.Send(ctx, files)
	for _, v := range files {
		if v.IsDraft {
			s.folder.Drafted(v)
		}
	}
	return err
}

func (s *save) isLacking(e *index.Entry) bool {
	if e.Kind != index.File || e.Size == 0 || e.IsHardLink() {
		return false
	}
	has, _ := s.store.Has(e)
	return !has
}

func (s *save) lacking(m *moment.Moment, t *tree.Tree) (files []*tree.Version) {
	for _, e := range index.Select(t.Entries, s.isLacking) {
		files = append(files, m.Version(e))
	}
	return files
}

// sendInTime is send, which breaks off to commit the fallback when that is due.
func (s *save) sendInTime(ctx context.Context, m *moment.Moment) (*plan, error) {
	for {
		times := s.timetable
		isShort := func() bool {
			return times.hasSentMoment && time.Until(times.cut()) < times.cut().Sub(times.shortAt())/2
		}
		sending, cancel := s.until(ctx, func() bool { return isShort() || times.interims == 0 && isPast(times.nextInterim()) })
		p, err := s.planAndSend(ctx, sending, m)
		isBrokenOff := err != nil && sending.Err() != nil && ctx.Err() == nil && errors.Is(err, context.Canceled)
		if cancel(); !isBrokenOff {
			return p, err
		} else if isShort() {
			return nil, errTimeIsShort
		} else if err := s.commitIfSent(ctx); err != nil {
			return nil, err
		}
	}
}

// commitIfSent commits the fallback on the way, if that takes nothing from the moment that is being sent.
func (s *save) commitIfSent(ctx context.Context) error {
	if s.interims++; s.fallback == nil {
		return nil
	}
	p, err := s.plan(ctx, s.fallback)
	if err != nil || slices.ContainsFunc(p.whole.Entries, func(e index.Entry) bool { return s.isLacking(&e) && e.Size > largeFile }) {
		return nil // what is wrong with the store will show again
	}
	if p, err = s.send(ctx, s.fallback); err == nil {
		err = s.commit(ctx, p, false)
	}
	return unlessAgain(err)
}

// send returns once all of a moment has arrived, or with errAgain if a file of it has changed first.
func (s *save) send(ctx context.Context, m *moment.Moment) (*plan, error) {
	return s.planAndSend(ctx, ctx, m)
}

func (s *save) planAndSend(ctx, sending context.Context, m *moment.Moment) (*plan, error) {
	p, err := s.plan(ctx, m)
	if err != nil {
		return nil, err
	}
	s.store.Show(p.whole, "")
	for try := 0; ; try++ {
		files := s.lacking(m, p.whole)
		if len(files) == 0 && try > 0 {
			return p, nil
		} else if i := slices.IndexFunc(files, func(v *tree.Version) bool { return v.Stamp == 0 }); i >= 0 {
			return nil, fmt.Errorf("a save is unfinished, and the last committed version of %q cannot be put in its place", p.whole.NameOf(files[i].Entry))
		} else if try == sendTries || try > 0 && slices.ContainsFunc(files, (*tree.Version).IsGone) {
			return nil, s.spoil(m, files)
		}
		p.hasSent = p.hasSent || len(files) > 0
		if err := s.sendVersions(sending, files); err != nil {
			return nil, err
		} else if err := s.store.Await(sending, p.whole.Entries, nil); err != nil {
			return nil, err
		}
	}
}

func (s *save) spoil(m *moment.Moment, files []*tree.Version) error {
	if s.spoiled++; s.spoiled > maxSpoiled {
		return files[0].Tree.Changed(files[0].Entry)
	}
	for _, v := range files {
		if isGone := v.IsGone(); isGone && m == s.fallback && !s.hasSentMoment {
			s.overwritten = append(s.overwritten, v.Path)
		} else if isGone || v.IsCopy {
			s.folder.Spoiled(v.Entry)
		}
	}
	return errAgain
}
