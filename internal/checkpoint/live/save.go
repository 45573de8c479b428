package live

import (
	"cmp"
	"context"
	"errors"
	"time"

	"spot-agent/internal/checkpoint/format/index"
	"spot-agent/internal/checkpoint/moment"
	"spot-agent/internal/checkpoint/tree"
)

// errAgain sends a save back to its first step.
var errAgain = errors.New("the moment is spoiled")

// save is one call of Save.
type save struct {
	Options
	timetable
	store  Store
	folder *moment.Folder
	marks  Marks

	isOpen bool
	// committed has no entries if they cannot be read. A plan that needs them reports that.
	committed func() []index.Entry
	// overlooked is that of unfinished.Watched, at the last look.
	overlooked string

	// first is the first look, which ended at firstSeen.
	first     *tree.Tree
	firstSeen time.Time
	// answer is nil while there is none.
	answer *Answer
	// fallback is a moment to commit if no better one is had: the one before the ask, and then the last that was sent.
	fallback *moment.Moment
	// overwritten lists its files that the job changed before they could be read.
	overwritten []string
	// awaitedFirst has the saves that were under way when the wait for them began.
	awaitedFirst map[string]bool
	// isLogging says that a log, a database or a status has changed during that wait.
	isLogging bool
	// longestGap is the longest that it has seen with no new file.
	longestGap time.Duration
	// spoiled and retakes count the moments that were given up for each reason.
	spoiled, retakes int
}

// Save commits path to the store, once or more. If the ask falls short, it commits what lay whole on the disk.
func Save(ctx context.Context, path string, exclude tree.Excluder, marks Marks, store Store, options Options) error {
	s := &save{Options: options, store: store, marks: marks, timetable: timetable{Options: &options, began: time.Now()}}
	s.folder = &moment.Folder{Path: path, Exclude: exclude, ScratchDir: s.ScratchDir, Job: job{s}}
	s.committed = func() []index.Entry {
		entries, _ := store.Committed(ctx)
		return entries
	}
	if s.Room == nil {
		s.Room = &Room{}
	}
	defer s.close()
	watching, stop := context.WithCancel(ctx)
	defer stop()
	go s.Room.Follow(watching, path)

	err := s.begin(ctx)
	for err == nil || errors.Is(err, errAgain) {
		if err = s.follow(ctx); err == nil {
			if err = s.finish(ctx); err == nil {
				return nil
			}
		}
	}
	s.markFailure(ctx)
	return err
}

func (s *save) close() {
	s.fallback.Close()
	s.folder.Close()
}

func (s *save) begin(ctx context.Context) (err error) {
	if s.Ask != nil {
		defer s.Ask.makeReady()
	}
	if _, err := s.folder.Look(ctx); err != nil {
		return err
	}
	s.first, s.firstSeen = s.folder.Tree, time.Now()
	s.store.Show(s.first, "")
	if s.Ask != nil && s.first.HasFiles() {
		if s.fallback, err = s.folder.Take(ctx, moment.Means{}); errors.Is(err, moment.ErrBusy) || errors.Is(err, moment.ErrTooMuch) {
			return nil
		}
	}
	return err
}

// finish takes a moment, and commits it if the verdict allows.
func (s *save) finish(ctx context.Context) error {
	if s.answer != nil && !s.answer.IsWhole {
		return s.commitWhole(ctx, true)
	}
	m, err := s.take(ctx)
	if err != nil {
		return err
	}
	p, err := s.sendInTime(ctx, m)
	if errors.Is(err, errTimeIsShort) || err == nil && p.hasLostAnswer && s.hasSentMoment {
		m.Close()
		return s.commitFallback(ctx)
	} else if err != nil {
		m.Close()
		return err
	}
	if err := s.verdict(ctx, p); errors.Is(err, errAgain) && s.answer != nil && !s.answer.IsWhole {
		m.Close()
		return err
	} else if s.replaceFallback(m); errors.Is(err, errAgain) && s.interims == 0 && isPast(s.nextInterim()) {
		return cmp.Or(s.commitIfSent(ctx), err)
	} else if err != nil {
		return err
	}
	return s.commit(ctx, p, true)
}

func (s *save) replaceFallback(m *moment.Moment) {
	s.fallback.Close()
	s.fallback, s.hasSentMoment, s.overwritten = m, true, nil
}

// commitFallback ends a save whose later moment has not arrived in time, or is worse.
func (s *save) commitFallback(ctx context.Context) error {
	p, err := s.send(ctx, s.fallback)
	if err == nil {
		err = s.verdict(ctx, p)
	}
	if err != nil {
		return err
	}
	return s.commit(ctx, p, true)
}

// commitWhole commits what lies whole on the disk, although the job has not confirmed it.
func (s *save) commitWhole(ctx context.Context, isLast bool) error {
	m, err := s.take(ctx)
	if err != nil {
		return err
	}
	defer m.Close()
	p, err := s.plan(ctx, m)
	if err != nil {
		return err
	}
	s.mark(p)
	// Files that the job has closed may be in its logs, so the logs go back with them if they can.
	if p.lacksAnswer && s.fallback != nil && !s.hasSentMoment {
		// One that was taken after the ask may fall between the job's deleting a file and its writing that again.
		if earlier, err := s.sendFallback(ctx); err == nil && (!earlier.At.After(s.Ask.SentAt()) || !p.keepsMoreThan(earlier)) {
			earlier.HeldBack = append(earlier.HeldBack, p.unlike(earlier)...)
			return s.commit(ctx, earlier, isLast)
		} else if err != nil && !errors.Is(err, errAgain) && !errors.Is(err, ErrEmpty) {
			return err
		}
	}
	if p, err = s.send(ctx, m); err != nil {
		return err
	}
	return s.commit(ctx, p, isLast)
}

// sendFallback sends the moment before the ask, less the files that the job has overwritten since.
func (s *save) sendFallback(ctx context.Context) (*plan, error) {
	for {
		known := len(s.overwritten)
		if p, err := s.send(ctx, s.fallback); !errors.Is(err, errAgain) || known == len(s.overwritten) {
			return p, err
		}
	}
}

// commit sends again whatever the store turns out to have lost.
func (s *save) commit(ctx context.Context, p *plan, isLast bool) error {
	if isLast && p.Moment == s.fallback && s.hasSentMoment {
		s.mark(p)
	}
	p.Paused = s.folder.Paused
	for outcome := p.Outcome; ; {
		err := s.store.Commit(ctx, Commit{Tree: p.whole, Taken: p.At, IsLast: isLast, Outcome: outcome})
		if !errors.Is(err, ErrOvertaken) {
			return err
		} else if p, err = s.send(ctx, p.Moment); err != nil {
			return err
		}
	}
}

// markFailure is for a save that ends with no commit, so that no later one commits what a failed ask has left.
func (s *save) markFailure(ctx context.Context) {
	if s.Ask == nil || s.firstSeen.IsZero() {
		return
	}
	s.Ask.makeReady()
	<-s.Ask.answered // it ends with ctx
	s.hear()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	if requests, _ := s.Ask.requestFiles(); !s.answer.HasFailed && len(requests) == 0 {
		return
	}
	if _, err := s.folder.Look(ctx); err == nil && s.folder.Tree != nil {
		p := &plan{Moment: s.folder.AsLastSeen()}
		s.findCauses(p, func() []index.Entry { return nil })
		s.mark(p)
	}
}
