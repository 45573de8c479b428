package live

import (
	"cmp"
	"context"
	"errors"
	"path"
	"slices"
	"time"

	"spot-agent/internal/async"
	"spot-agent/internal/checkpoint/format/index"
	"spot-agent/internal/checkpoint/tree"
)

const (
	// batchSize is how much is sent ahead before the folder is looked at again, if a look is quick.
	batchSize = 64 << 20
	// largeFile is worth putting on the disk early.
	largeFile = 1 << 20
)

// follow sends what the job closes, until nothing is worth waiting for. Sending claims nothing.
func (s *save) follow(ctx context.Context) error {
	for lookTook := s.firstSeen.Sub(s.began); ; {
		isAnswered := s.hear()
		if isAnswered || s.spoiled+s.retakes > 0 {
			if _, err := s.folder.Look(ctx); err != nil {
				return err
			}
		}
		s.markRequests()
		// An open file is judged by its last committed version too.
		if !s.isOpen && s.folder.Tree.HasFiles() {
			if err := s.awaitRequests(ctx); err != nil {
				return err
			}
			if err := s.open(ctx); err != nil {
				return err
			} else if len(s.folder.Open()) > 0 {
				if _, err := s.folder.Look(ctx); err != nil {
					return err
				}
			}
		}
		awaited := s.awaited()
		s.store.Show(s.folder.Tree, awaited)
		if awaited == "" {
			return nil
		}
		next := time.Now().Add(max(leastPoll, 4*lookTook))
		if isPast(s.nextInterim()) {
			if err := s.commitOnTheWay(ctx); err != nil {
				return err
			}
		} else if err := s.sendAhead(ctx, next); err != nil {
			return err
		}
		var answered chan struct{}
		if s.isAsking() {
			answered = s.Ask.answered
		}
		if _, isAnswered := async.Await(ctx, answered, next); ctx.Err() != nil {
			return ctx.Err()
		} else if isAnswered || answered != nil && s.Ask.isAnswered() || s.spoiled+s.retakes > 0 {
			continue
		}
		began := time.Now()
		if _, err := s.folder.Look(ctx); err != nil {
			return err
		}
		lookTook = min(time.Since(began), 2*lookTook+time.Millisecond) // a look that met a new writer says little of the next
	}
}

// awaitRequests gives a quick ask the time to end before a slow store is waited for.
func (s *save) awaitRequests(ctx context.Context) (err error) {
	for giveUp := s.began.Add(5 * leastPoll); s.Ask != nil && !isPast(giveUp); time.Sleep(time.Millisecond) {
		if files, isDelivered := s.Ask.requestFiles(); isDelivered {
			if len(files) > 0 {
				_, err = s.folder.Look(ctx)
				s.markRequests()
			}
			break
		}
	}
	return err
}

func (s *save) isAsking() bool { return s.Ask != nil && s.answer == nil }

// hear takes in the answer, and reports whether it is new.
func (s *save) hear() bool {
	if !s.isAsking() || !s.Ask.isAnswered() {
		return false
	}
	s.answer = new(s.Ask.answer)
	// The save may have gone through a mapping that left no trace.
	if t := s.folder.Tree; t != nil && t.IsInMemory() {
		for _, e := range index.Select(t.Entries, func(e *index.Entry) bool { return t.HidesWrites(e) && e.Changed < s.began.UnixNano() }) {
			s.folder.Forget(e)
			s.store.Forget(e)
		}
	}
	return true
}

// commitOnTheWay makes sure of what is whole, in case the wait comes to nothing.
func (s *save) commitOnTheWay(ctx context.Context) (err error) {
	began := time.Now()
	if err := s.hearAgain(ctx); err != nil {
		return unlessAgain(err)
	}
	for err = errAgain; errors.Is(err, errAgain); {
		err = s.commitWhole(ctx, false)
	}
	s.interims, s.interimTook = s.interims+1, time.Since(began)
	if errors.Is(err, ErrEmpty) {
		return nil
	}
	return err
}

// sendAhead sends one batch, and more until it is time to look again.
func (s *save) sendAhead(ctx context.Context, nextLook time.Time) error {
	if !s.folder.Tree.HasFiles() {
		return nil
	} else if err := s.open(ctx); err != nil {
		return err
	}
	s.release()
	files, isSpare := s.unsentSteady(), false
	if files = append(files, s.folder.Drafts(true)...); len(files) == 0 && s.fallback != nil && s.fallback.Tree != nil {
		isUseless := func(v *tree.Version) bool { return slices.Contains(s.fallback.Saving, v.Path) || v.IsGone() }
		files, isSpare = slices.DeleteFunc(s.lacking(s.fallback, s.fallback.Tree), isUseless), true
	}
	// What only the fallback needs gives way to any answer, and the rest to one that makes it useless.
	times, ask, isAsking := s.timetable, s.Ask, s.isAsking()
	sending, cancel := s.until(ctx, func() bool {
		if isAsking {
			return isPast(times.nextInterim()) || ask.isAnswered() && (isSpare || !ask.answer.IsWhole)
		}
		return isPast(times.nextInterim()) || isPast(times.shortAt())
	})
	defer cancel()
	for isFirst := true; len(files) > 0 && (isFirst || !isPast(nextLook)); isFirst = false {
		count := 0
		for size := int64(0); count < len(files) && size < batchSize; count++ {
			if size += files[count].Size; s.OnClosed != nil && files[count].Size >= largeFile && !files[count].IsDraft && !isSpare {
				s.OnClosed(path.Join(s.folder.Path, files[count].Path))
			}
		}
		if err := s.sendVersions(sending, files[:count]); err != nil && (sending.Err() == nil || ctx.Err() != nil) {
			return err
		} else if err != nil {
			break
		}
		files = files[count:]
	}
	return nil
}

// open gives the store the earliest tree that it can, which has the most in common with the last commit.
func (s *save) open(ctx context.Context) error {
	t := s.folder.Tree
	if s.first.HasFiles() {
		t = s.first
	}
	err := s.store.Open(ctx, t)
	s.isOpen = err == nil
	return err
}

// unsentSteady returns the closed files that the store lacks. The job's answer goes first, in the order of its writing.
func (s *save) unsentSteady() (files []*tree.Version) {
	t, marked := s.folder.Tree, s.marks.Failed.Set()
	for i := range t.Entries {
		if e := &t.Entries[i]; s.isLacking(e) && s.folder.IsSteady(e) && !s.folder.IsHabitual(e.Path) && !marked[e.Stamp] && tree.TickLeft(e.Changed) <= 0 {
			files = append(files, s.folder.Version(t, e))
		}
	}
	rank := func(v *tree.Version) int {
		if v.Changed >= s.began.UnixNano() {
			return 0
		}
		return 1
	}
	slices.SortStableFunc(files, func(a, b *tree.Version) int {
		if rank(a)+rank(b) == 0 {
			return cmp.Compare(a.Changed, b.Changed)
		}
		return rank(a) - rank(b)
	})
	return files
}

// release lets go of the files that have arrived, or that no moment needs, so that deleting one frees its space.
func (s *save) release() {
	isIn := func(t *tree.Tree, e *index.Entry) bool {
		same := t.Entry(e.Path)
		return same != nil && same.Inode == e.Inode
	}
	s.folder.Release(func(e *index.Entry) bool {
		_, arrived := s.store.Has(e)
		return !arrived && (isIn(s.folder.Tree, e) || s.fallback != nil && isIn(s.fallback.Tree, e))
	})
}

func unlessAgain(err error) error {
	if errors.Is(err, errAgain) {
		return nil
	}
	return err
}
