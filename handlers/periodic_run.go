package handlers

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"sync"
	"time"

	"spot-agent/event"
	"spot-agent/internal/proc"
	"spot-agent/internal/ui/humanize"
)

const (
	// An event gives a periodic save command a tenth of its time, and at most this,
	// before it asks whether that command has hung.
	longestSaveGrace = 5 * time.Second
	savePoll         = 100 * time.Millisecond
	// saveMargin is how much longer than the last one a save is allowed to take.
	saveMargin = 1.25
)

// Scheduler keeps periodic runs apart from each other and from events, across
// reloads, and sees to their resumes.
type Scheduler interface {
	// AwaitPeriodic returns once no run for the handler is under way.
	AwaitPeriodic(ctx context.Context, spec *Spec)
	// BeginPeriodic waits until the run may start. ok is false if ctx ends first.
	BeginPeriodic(ctx context.Context, run *PeriodicRun) (id string, memory Memory, ok bool)
	// EndPeriodic returns how the run's resume went, or nil if none was owed or ctx
	// has ended first.
	EndPeriodic(ctx context.Context, run *PeriodicRun, outcome event.Outcome) *event.Resumed
}

// PeriodicRun is a checkpoint on the timer. Killing its command half way could tear
// the only checkpoint, so nothing but its limit and an event that has time for
// another save does that.
type PeriodicRun struct {
	Spec *Spec

	h      *checkpoint
	turn   *Turn
	cancel context.CancelFunc
	// usual is how long the command took when it last succeeded, or 0.
	usual time.Duration
	// done is closed once outcome is set.
	done    chan struct{}
	outcome event.Outcome

	mu sync.Mutex
	// commandBegan is zero unless the command is running.
	commandBegan time.Time
	// commandTook is zero unless the command has succeeded.
	commandTook time.Duration
}

// Overlaps reports whether the run saves what spec does. A reload may have renamed it.
func (r *PeriodicRun) Overlaps(spec *Spec, reloaded bool) bool {
	h, ok := spec.Handler.(*checkpoint)
	return strings.EqualFold(spec.Name, r.Spec.Name) ||
		ok && reloaded && (h.Path != "" && h.Path == r.h.Path || h.Command != nil && reflect.DeepEqual(h.Command, r.h.Command))
}

// timeCommand wraps the run's ask.
func (r *PeriodicRun) timeCommand(send func() error) error {
	if r.h.Command == nil {
		return send()
	}
	r.mu.Lock()
	r.commandBegan = time.Now()
	r.mu.Unlock()
	err := send()
	r.mu.Lock()
	defer r.mu.Unlock()
	if err == nil {
		r.commandTook = time.Since(r.commandBegan)
	}
	r.commandBegan = time.Time{}
	return err
}

func (r *PeriodicRun) command() (began time.Time, took time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.commandBegan, r.commandTook
}

// GiveWay ends the run for an event, unless its command is saving. It does not block.
func (r *PeriodicRun) GiveWay() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.commandBegan.IsZero() {
		r.cut()
	}
}

func (r *PeriodicRun) cut() {
	r.cancel() // first, so that the command's death does not pass for its failure
	r.turn.Cut(event.Interrupted, "")
}

// HasTime reports whether a save that took this long can be expected to fit in left.
func HasTime(took, left time.Duration) bool { return saveMargin*took.Seconds() < left.Seconds() }

// handOver ends the run so that the event's turn can ask again. Where a second save
// would be cut half way, the run stands in for it instead, and err is its verdict.
func (r *PeriodicRun) handOver(ctx context.Context, turn *Turn) (stoodIn bool, err error) {
	graceEnds := time.Now().Add(min(time.Until(turn.Deadline())/10, longestSaveGrace))
	began, took := r.command()
	wasSaving := !began.IsZero()
	for ; !began.IsZero(); began, took = r.command() {
		turn.Note("still waiting for the command of a periodic run")
		running := time.Since(began)
		if time.Now().After(graceEnds) && running > 2*r.usual && HasTime(cmp.Or(r.usual, running), time.Until(turn.Deadline())) {
			break
		}
		if err := pause(ctx, cheapPoll); err != nil {
			return true, err
		}
	}
	if !wasSaving || took == 0 || HasTime(took, time.Until(turn.Deadline())) {
		r.cut()
		return false, nil
	}
	turn.Note("still waiting for a periodic run, whose command has saved")
	select {
	case <-r.done:
	case <-ctx.Done():
		return true, ctx.Err()
	}
	cause := fmt.Sprintf("a periodic save was under way and took %s, so there was no time for another", humanize.Duration(took))
	if r.outcome.Result != event.OK {
		return true, fmt.Errorf("%s, and it ended %s: %s", cause, r.outcome.Result, r.outcome.Error)
	}
	return true, unconfirmed(cause + "; it ended ok")
}

// awaitOrphan gives the command of a periodic run whose agent has died half of the
// turn to end. A resume that overtook it would leave its pause in place.
func awaitOrphan(ctx context.Context, turn *Turn) {
	var leader proc.Process
	if json.Unmarshal([]byte(turn.recall(leaderMemo)), &leader) != nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, time.Until(turn.Deadline())/2)
	defer cancel()
	for !leader.Exited() && pause(ctx, savePoll) == nil {
		turn.Note("still waiting for the command from before the restart")
	}
}
