package live

import (
	"context"
	"time"

	"spot-agent/internal/async"
)

const (
	// lastCommitTime is left for the last commit, or a quarter of the time if that is less.
	lastCommitTime = 3 * time.Second
	// The power may go before the deadline. So by earlyCommitTime into an event, or half way
	// through any save, whatever is whole is committed, although the save goes on.
	earlyCommitTime = 10 * time.Second
	// briefPause is the longest that a job is held at a time between events.
	briefPause = time.Second
	// A folder is looked at this often, and for at most a fifth of the time.
	leastPoll = 20 * time.Millisecond
	// forever stands in for a deadline.
	forever = 100 * 24 * time.Hour
)

// timetable says when a save stops waiting.
type timetable struct {
	*Options
	began time.Time
	// waitBegan is when it had nothing left to wait for but saves under way.
	waitBegan time.Time
	// takeTook is how long the last moment took to find.
	takeTook time.Duration
	// interims counts the commits that it has made on the way, and interimTook is how long the last one took.
	interims    int
	interimTook time.Duration
	// hasSentMoment says that a moment has arrived which could be the last.
	hasSentMoment bool
}

func (t timetable) cut() time.Time {
	if t.Deadline == nil {
		return t.began.Add(forever)
	}
	return t.Deadline()
}

// shortAt is when time runs short.
func (t timetable) shortAt() time.Time {
	total := t.cut().Sub(t.began)
	return t.cut().Add(-min(lastCommitTime+t.interimTook, total/4+t.interimTook/2))
}

// nextInterim is when the next commit on the way is due. There is one early on, and one as time runs short.
func (t timetable) nextInterim() time.Time {
	switch half := t.cut().Sub(t.began) / 2; {
	case t.interims == 0 && t.IsEvent:
		return t.began.Add(min(half, earlyCommitTime))
	case t.interims == 0:
		return t.began.Add(half)
	case t.interims == 1:
		return t.shortAt()
	}
	return t.began.Add(forever)
}

func (t timetable) patienceEnds() time.Time {
	if ends := t.waitBegan.Add(t.Patience); ends.Before(t.shortAt()) {
		return ends
	}
	return t.shortAt()
}

// hasTimeForAnother reports whether one more moment could be found before time runs short.
func (t timetable) hasTimeForAnother() bool { return time.Until(t.shortAt()) > t.takeTook }

func (t timetable) pauseLimit() time.Duration {
	if t.IsEvent {
		return max(briefPause, time.Until(t.cut())/2)
	}
	return briefPause
}

// takeBy is when the search for a moment ends, so that a folder which has none is still committed.
func (t timetable) takeBy() time.Time {
	const longest = 20 * time.Second
	return time.Now().Add(min(longest, time.Until(t.cut())/3))
}

func isPast(t time.Time) bool { return !time.Now().Before(t) }

// until returns a context that also ends once isOver holds. The deadline can move, so that is polled,
// though seldom in the middle of a long wait.
func (t timetable) until(ctx context.Context, isOver func() bool) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		defer cancel()
		for async.Sleep(ctx, max(leastPoll, min(time.Since(t.began), time.Until(t.cut()))/100)) == nil && !isOver() {
		}
	}()
	return ctx, cancel
}
