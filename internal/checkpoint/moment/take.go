package moment

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"spot-agent/internal/async"
	"spot-agent/internal/checkpoint/format/index"
	"spot-agent/internal/checkpoint/tree"
	"spot-agent/internal/fsutil/scratch"
	"spot-agent/internal/proc/pause"
)

const (
	// A folder that only grows gets growthTime to show a moment with no pause, and one whose small files
	// are rewritten gets rewriteTries. Either gets leastTries, however long a look takes.
	growthTime   = 2 * time.Second
	rewriteTries = 12
	leastTries   = 4
	// maxPauses bounds those that find the folder moving all the same, or a file in the middle of a write.
	maxPauses = 24
	// wholeTries is after how many changes in unexpected places a pause covers a look at everything.
	wholeTries = 3
)

// ErrBusy means that there was no moment to be had quickly and without a pause.
var ErrBusy = errors.New("the folder does not rest")

// ErrTooMuch means that more has changed since the drafts were sent than can be copied in a pause.
var ErrTooMuch = errors.New("more of it changes than can be copied")

// Moment is the folder as it stood at one time. Close it after use.
type Moment struct {
	// Tree is nil if the folder did not exist.
	*tree.Tree
	At time.Time
	// Saving lists the files of a save under way, whose content was not taken.
	Saving []string
	// Blank lists the open files that were empty, and so could not yet be told for saves or logs.
	Blank []string
	// Doubt, if set, says why this is no true moment. Unsteady then lists the files that could not be taken.
	Doubt    error
	Unsteady []string

	folder *Folder
	copies map[uint64]*tree.Version
}

// AsLastSeen lets the latest look stand in for a moment, to judge files by. It is not fit to commit.
func (f *Folder) AsLastSeen() *Moment { return &Moment{Tree: f.Tree, At: time.Now(), folder: f} }

// Version says where the bytes of one of its files are to be had.
func (m *Moment) Version(e *index.Entry) *tree.Version {
	if copied := m.copies[tree.VersionKey(e)]; copied != nil {
		v := *copied
		v.Entry, v.Tree = e, m.Tree
		return &v
	}
	return m.folder.Version(m.Tree, e)
}

// Close takes nil too.
func (m *Moment) Close() {
	if m != nil {
		for _, copied := range m.copies {
			copied.Held.Close()
		}
	}
}

// Means says what Take may do.
type Means struct {
	// PauseLimit is the longest that the job may be held at a time. With 0 it is not, and Take gives up soon.
	PauseLimit time.Duration
	// By, if set, is when it gives up on a true moment.
	By time.Time
	// IsLastResort has it return a moment with a Doubt in place of ErrTooMuch.
	IsLastResort bool
}

// taking is one call of Take.
type taking struct {
	*Folder
	Means
	began    time.Time
	captures map[*file]*capture
	budget   *scratch.Budget
	// These count the tries, and those that failed in each way.
	tries, rewrites, surprises, pauses, pausingTries, heirTries int
	pauser                                                      *pause.Pauser
	isPausing                                                   bool
	paused                                                      time.Duration
	// obstacle says why there can be no pause. doubt is set once it has given up, and takes what it can.
	obstacle, doubt error
}

// moved is why a try found no moment.
type moved struct {
	path string
	how  movement
}

type movement int

const (
	// grew is any change that a later try may well not meet.
	grew movement = iota
	// surprised is a change of what had been at rest.
	surprised
	rewritten
	// rewrittenLarge takes too long to read for two readings to agree.
	rewrittenLarge
	// midWrite is a file that is often rewritten, and was open just then.
	midWrite
	// lettingGo is a file that the job has closed, and the kernel not yet. A pause would only keep it so.
	lettingGo
)

func (m *moved) Error() string { return fmt.Sprintf("%q keeps changing", m.path) }

// Take returns the folder as it stands at one moment, which is no earlier than the call.
func (f *Folder) Take(ctx context.Context, means Means) (*Moment, error) {
	t := &taking{Folder: f, Means: means, began: time.Now(), captures: map[*file]*capture{}, budget: &scratch.Budget{Folder: f.ScratchDir}}
	defer t.close()
	for ; ctx.Err() == nil; t.tries++ {
		m, err := t.try(ctx)
		if err == nil {
			return m, nil
		} else if err = t.adapt(ctx, err); err != nil {
			return nil, err
		}
	}
	return nil, ctx.Err()
}

func (t *taking) close() {
	t.Paused += t.paused
	for _, c := range t.captures {
		c.spool.Close()
	}
	if t.pauser != nil {
		t.pauser.Close()
	}
}

// mindsHeirs is false once files that only new children hold have had their share of the time and the pauses.
// They then count as under way, so that a job which forks all the time still has a moment.
func (t *taking) mindsHeirs() bool {
	const leastHeirTries = 8
	if t.isPausing && (t.pauses > maxPauses/2 || t.paused > t.PauseLimit) {
		return false
	}
	return t.heirTries < leastHeirTries || !t.isPausing && time.Since(t.began) < growthTime
}

// adapt prepares for the next try, or returns why there is none.
func (t *taking) adapt(ctx context.Context, failure error) error {
	move, hasMoved := errors.AsType[*moved](failure)
	_, isUnpausable := errors.AsType[unpausable](failure)
	switch isTooMuch := errors.Is(failure, ErrTooMuch) || errors.Is(failure, scratch.ErrNoRoom); {
	case t.doubt != nil || ctx.Err() != nil || !hasMoved && !isTooMuch && !isUnpausable:
		return failure
	case isTooMuch && !t.IsLastResort:
		return fmt.Errorf("%w: %w", ErrTooMuch, failure)
	case isUnpausable:
		t.obstacle, t.isPausing = failure, false
		return nil
	case !hasMoved:
		t.doubt, t.isPausing = failure, false
		return nil
	case move.how == lettingGo:
		if t.heirTries++; t.PauseLimit > 0 && !t.isPausing && time.Now().Before(t.By) {
			return async.Sleep(ctx, 2*time.Millisecond)
		}
	case move.how == surprised:
		t.surprises++
	case move.how != grew:
		t.rewrites++
	}
	switch {
	case t.PauseLimit == 0 && (t.tries >= 2*leastTries || move.how == rewrittenLarge):
		return ErrBusy
	case !t.By.IsZero() && time.Now().After(t.By) && t.pauses > 1:
		t.doubt, t.isPausing = fmt.Errorf("%w, and there was no more time", move), false
	case t.obstacle != nil && time.Since(t.began) > growthTime:
		t.doubt = fmt.Errorf("%w, and %w", move, t.obstacle)
	case t.obstacle != nil:
		return async.Sleep(ctx, rand.N(5*time.Millisecond))
	case t.isPausing && (t.pauses == maxPauses || t.paused > 2*t.PauseLimit):
		t.doubt, t.isPausing = fmt.Errorf("%w, and the agent cannot pause what writes it", move), false
	case t.isPausing:
		t.pausingTries++
		if move.how != midWrite && move.how != lettingGo {
			t.findWriters(ctx)
		}
		return async.Sleep(ctx, rand.N(10*time.Millisecond)+t.paused/time.Duration(max(t.pauses, 1)))
	case t.PauseLimit > 0 && (move.how == rewrittenLarge || t.rewrites >= rewriteTries || t.tries >= leastTries && time.Since(t.began) > growthTime ||
		!t.By.IsZero() && time.Until(t.By) < growthTime && t.tries > 0):
		t.isPausing = true
	case t.tries >= leastTries:
		return async.Sleep(ctx, rand.N(time.Millisecond)) // or it may stay in step with the job
	}
	return nil
}
