package checkpoint

import (
	"context"
	"errors"
	"sync"
	"time"

	"spot-agent/handlers"
	"spot-agent/internal/async"
	"spot-agent/internal/checkpoint/live"
)

// asking is an ask that goes on beside an upload. Its methods take nil for no ask.
type asking struct {
	*live.Ask
	// ended is closed once the ask is over, which is at endedAt, and handedOn once a later ask can learn of its fate.
	ended, handedOn chan struct{}
	began, endedAt  time.Time
	// wasCutInFlight says that its command or request had not ended by then.
	wasCutInFlight bool

	mu      sync.Mutex
	saved   handlers.Evidence
	verdict error
}

func (s *Saver) saveOptions(turn *handlers.Turn) handlers.SaveOptions {
	return handlers.SaveOptions{Usual: s.usualCommandTime(turn), Folder: string(s.Path), IsStanding: standingFiles(time.Now())}
}

func (s *Saver) startAsking(ctx context.Context, turn *handlers.Turn, disk *syncer, manner Manner) *asking {
	a := &asking{Ask: live.NewAsk(), began: time.Now(), ended: make(chan struct{}), handedOn: make(chan struct{})}
	earlier := s.lastAsk.Swap(a)
	cutInFlight := sync.OnceValue(func() time.Time { return a.cutInFlight(ctx, earlier) })
	go func() {
		if sent := cutInFlight(); !sent.IsZero() {
			a.Follow(sent)
		}
	}()
	go func() {
		defer close(a.ended)
		var saved handlers.Evidence
		verdict := async.Guard(func() (err error) {
			options := s.saveOptions(turn)
			options.BeforeAsk, options.OnSent = a.Send, func(requests []string) { a.Delivered(requests); manner.tellRequests(requests) }
			saved, err = s.ask.Save(ctx, turn, options)
			s.coverWholeSaves(turn, saved.Files) // the answer needs no run of its own
			return err
		})
		a.wasCutInFlight = ctx.Err() != nil && !a.IsDelivered() && !saved.Whole
		a.Delivered(saved.Requests)
		disk.begin(saved.Files)
		a.endedAt = time.Now()
		if earlier != nil && verdict != nil && !saved.Whole { // a notice does not wait for the ask that it cuts
			async.Await(ctx, earlier.handedOn, time.Now().Add(cutGrace))
		}
		if cut, hasFailed := s.unanswered.take(); hasFailed && verdict != nil && !saved.Whole {
			a.Inherit(cut)
			saved.Failed = true
		} else if saved.Failed && !cutInFlight().IsZero() {
			a.Inherit(live.CutAsk{SentAt: cutInFlight()})
		}
		a.Answer(a.note(saved, verdict))
	}()
	return a
}

// cutInFlight waits for an earlier ask to end. If it was cut before its command or request had ended, just
// as this one began, it returns when that went out.
func (a *asking) cutInFlight(ctx context.Context, earlier *asking) (sent time.Time) {
	if earlier == nil {
		return time.Time{}
	}
	if _, hasEnded := async.Await(ctx, earlier.ended, a.began.Add(cutGrace)); hasEnded && earlier.wasCutInFlight && a.began.Sub(earlier.endedAt) < cutGrace {
		return earlier.SentAt()
	}
	return time.Time{}
}

// note keeps the latest verdict, and words it for the upload.
func (a *asking) note(saved handlers.Evidence, verdict error) live.Answer {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.saved, a.verdict = saved, verdict
	isWhole := verdict == nil || saved.Whole
	return live.Answer{IsWhole: isWhole, HasFailed: !isWhole && saved.Failed, Files: saved.Files, Again: a.again}
}

func (a *asking) again(ctx context.Context, by time.Time) live.Answer {
	a.mu.Lock()
	saved := a.saved
	a.mu.Unlock()
	files, verdict := saved.Verdict(ctx, by)
	saved.Files, saved.Whole = files, errors.Is(verdict, handlers.ErrUnconfirmed) && !saved.HasFailed()
	saved.Failed = verdict != nil && !saved.Whole
	return a.note(saved, verdict)
}

// await returns what has come of the ask in the end.
func (a *asking) await() (handlers.Evidence, error) {
	if a == nil {
		return handlers.Evidence{}, nil
	}
	<-a.ended
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.saved, a.verdict
}

// shortfall says what the ask has fallen short of, if it has ended.
func (a *asking) shortfall() (text string, hasEnded bool) {
	if a == nil {
		return "", true
	}
	select {
	case <-a.ended:
		_, verdict := a.await()
		return errorText(verdict), !errors.Is(verdict, context.Canceled) && !errors.Is(verdict, context.DeadlineExceeded)
	default:
		return "", false
	}
}

// close stops watching the job, unless the turn was cut while its save could still fail.
func (a *asking) close(ctx context.Context, later *unanswered) {
	// After that long, a failure is no longer likely to be that of the save.
	const afterCut, afterAnswer = time.Minute, 2 * time.Second
	defer close(a.handedOn)
	saved, verdict := a.await()
	cut, limit := live.CutAsk{SentAt: a.SentAt(), WasConfirmed: verdict == nil || saved.Whole}, afterCut
	if cut.WasConfirmed {
		limit = afterAnswer
	}
	if left := time.Until(a.endedAt.Add(limit)); ctx.Err() != nil && !cut.SentAt.IsZero() && left > 0 {
		later.keep(saved, cut, left)
	} else {
		saved.Close()
	}
}

// unanswered goes on watching the job of an ask that was cut. If the save that it set off then
// fails, the next run finds only that the job has gone.
type unanswered struct {
	mu    sync.Mutex
	saved *handlers.Evidence
	ask   live.CutAsk
}

func (u *unanswered) keep(saved handlers.Evidence, ask live.CutAsk, limit time.Duration) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.saved, u.ask = &saved, ask
	time.AfterFunc(limit, func() {
		u.mu.Lock()
		defer u.mu.Unlock()
		if saved.Close(); u.saved == &saved {
			u.saved = nil
		}
	})
}

func (u *unanswered) take() (ask live.CutAsk, hasFailed bool) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if saved := u.saved; saved != nil {
		u.saved, hasFailed = nil, saved.HasFailed()
		saved.Close()
	}
	return u.ask, hasFailed
}
