package live

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"spot-agent/internal/async"
)

// headStart is how long after the start of a save its ask may still wait for the folder to be taken as it is.
const headStart = 20 * time.Millisecond

// Ask joins a save to the ask that goes on beside it. It is safe for concurrent use.
type Ask struct {
	made      time.Time
	ready     chan struct{}
	makeReady func()
	sent      atomic.Pointer[time.Time]
	requests  atomic.Pointer[[]string]
	answered  chan struct{}
	answer    Answer
	// confirmedBefore is when a CutAsk that WasConfirmed went out, and inFlight when the ask of Follow did.
	confirmedBefore, inFlight atomic.Pointer[time.Time]
}

// Answer is what came of an ask.
type Answer struct {
	// IsWhole says that the job has saved, with the evidence Files. If not, HasFailed says that it may have tried.
	IsWhole, HasFailed bool
	Files              []string
	// Again, for one that IsWhole, reads the evidence once more. It may take until the time that it is given.
	Again func(ctx context.Context, by time.Time) Answer
}

// NewAsk is for one save.
func NewAsk() *Ask {
	a := &Ask{made: time.Now(), ready: make(chan struct{}), answered: make(chan struct{})}
	a.makeReady = sync.OnceFunc(func() { close(a.ready) })
	return a
}

// Send is called just before the ask goes out. The save that it brings about may overwrite a whole one,
// so it gives the first look at the folder a head start.
func (a *Ask) Send(asked time.Time) {
	if !asked.Before(a.made) { // or an earlier agent has sent it
		async.Await(context.Background(), a.ready, a.made.Add(headStart))
		asked = time.Now()
	}
	a.sent.Store(&asked)
}

// Delivered says that the ask itself is over, and gives the files that it wrote to tell the job something.
func (a *Ask) Delivered(requests []string) { a.requests.Store(&requests) }

// IsDelivered reports whether Delivered has been called.
func (a *Ask) IsDelivered() bool { return a.requests.Load() != nil }

func (a *Ask) requestFiles() (files []string, isDelivered bool) {
	if a == nil || a.requests.Load() == nil {
		return nil, false
	}
	return *a.requests.Load(), true
}

// Answer is called once, however the ask ends.
func (a *Ask) Answer(answer Answer) {
	a.answer = answer
	close(a.answered)
}

// Abandon is for a save that never begins, so that the ask does not wait for it.
func (a *Ask) Abandon() { a.makeReady() }

// CutAsk is an earlier ask whose run was cut, and whose job has failed since.
type CutAsk struct {
	SentAt       time.Time
	WasConfirmed bool
}

// Inherit has the ask stand for the earlier one too. It comes before Answer.
func (a *Ask) Inherit(cut CutAsk) {
	if cut.WasConfirmed {
		a.confirmedBefore.Store(&cut.SentAt)
	} else {
		a.sent.Store(&cut.SentAt)
	}
}

// blameEarlier lays a failure on the save that was confirmed before, and reports whether there is one.
func (a *Ask) blameEarlier() bool {
	asked := a.confirmedBefore.Swap(nil)
	if asked != nil {
		a.sent.Store(asked)
	}
	return asked != nil
}

// Follow tells it of an earlier ask that was cut before its command or request had ended. What that
// has set off is in doubt too, until this one gets through.
func (a *Ask) Follow(sent time.Time) { a.inFlight.Store(&sent) }

// SentAt is zero while no ask has gone out.
func (a *Ask) SentAt() time.Time {
	if a == nil || a.sent.Load() == nil {
		return time.Time{}
	} else if earlier := a.inFlight.Load(); earlier != nil && a.requests.Load() == nil {
		return *earlier
	}
	return *a.sent.Load()
}

func (a *Ask) isAnswered() bool {
	select {
	case <-a.answered:
		return true
	default:
		return false
	}
}
