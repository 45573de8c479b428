package shutdown

import (
	"context"
	"math"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"spot-agent/event"
	"spot-agent/internal/async"
	"spot-agent/internal/plugin"
)

// keptReports is how many past events the engine can still answer for.
const keptReports = 8

// Options is what an engine needs of its surroundings.
type Options struct {
	// Log gets the output of commands. It must not block.
	Log logrus.FieldLogger
	// Instance names the VM. It must not block.
	Instance func() event.Instance
	// StateDir is where handlers keep what outlives an event.
	StateDir string
	// Observe gets every entry in order. It must not block or call the engine.
	Observe func(event.Entry)
	// FlushJournal returns once the entries so far would survive a crash of the agent,
	// or after a few milliseconds. A handler acts only after it.
	FlushJournal func()
	// FlushRecord, if set, is FlushJournal for a power cut. It waits for up to limit.
	FlushRecord func(limit time.Duration)
	// ShutdownPending, if set, says whether the OS is going down. A triggered
	// shutdown does not lapse while it is.
	ShutdownPending func() bool
	// Origin, if set, gives that of an event as it opens. It must not block.
	Origin func() *event.Origin
}

// Engine runs one event at a time. Its methods are safe for concurrent use, and
// none of them waits for a handler.
type Engine struct {
	options Options

	mu      sync.Mutex
	plan    *Plan
	current *activeEvent
	// reports holds the latest events, oldest first.
	reports []*event.Report
	// pendingResumes is in the order of the handlers' starts.
	pendingResumes []*pendingResume
	resuming       *resumeRun
	// earlier holds handlers of earlier configs, by their definition's ID.
	earlier map[string]*plugin.Spec

	periodic schedule

	// timer fires at next, the earliest moment at which something is due.
	timer *time.Timer
	next  time.Time
	// withheld says that the resumes are left to a later agent.
	withheld bool
	stopped  bool
	changed  chan struct{}
}

// NewEngine returns an engine that is armed with plan.
func NewEngine(plan *Plan, options Options) *Engine {
	plan.define()
	if options.FlushRecord == nil {
		options.FlushRecord = func(time.Duration) {}
	}
	e := &Engine{options: options, plan: plan, earlier: map[string]*plugin.Spec{}, periodic: newSchedule(), changed: make(chan struct{})}
	e.timer = time.AfterFunc(math.MaxInt64, e.wake)
	return e
}

// Phase is what the engine is doing.
type Phase string

// The phases.
const (
	// Armed means that there is no event.
	Armed Phase = "armed"
	// Pending means that there is a notice, but its handlers are not due yet.
	Pending Phase = "pending"
	// Running means that handlers are at work.
	Running Phase = "running"
	// Ended means that every handler has its result, and the VM is expected to go.
	Ended Phase = "ended"
	// Resuming means that the VM was spared or is back, and the resumes are running.
	Resuming Phase = "resuming"
)

// State is a snapshot of the engine.
type State struct {
	Phase Phase
	// Report is the current event, or else the latest one, or nil.
	Report *event.Report
	// Deadline is the current event's, on the monotonic clock.
	Deadline time.Time
	// Draining says that the VM should get no new work.
	Draining bool
	// Periodic says that a periodic run, or its resume, is under way.
	Periodic bool
}

// Going reports whether the handlers of a real event that ends the VM are due.
func (s State) Going() bool {
	return (s.Phase == Running || s.Phase == Ended) && !s.Report.Rehearsal && s.Report.Reason != event.Migration
}

// AtRest reports whether no handler of an event is running.
func (s State) AtRest() bool { return s.Phase != Running }

// State returns a snapshot, and a channel that is closed when it is outdated.
func (e *Engine) State() (State, <-chan struct{}) {
	e.mu.Lock()
	defer e.mu.Unlock()
	state := State{Phase: Armed, Draining: e.draining(), Periodic: len(e.periodic.runs) > 0}
	resuming := false
	for _, p := range e.pendingResumes {
		resuming = resuming || p.event != nil
		state.Periodic = state.Periodic || p.event == nil && e.mayResume(p)
	}
	if len(e.reports) > 0 {
		state.Report = e.reports[len(e.reports)-1].Clone()
	}
	switch ev := e.current; {
	case ev != nil:
		state.Phase, state.Report, state.Deadline = ev.phase(), ev.report.Clone(), ev.deadline
	case resuming:
		state.Phase = Resuming
	}
	return state, e.changed
}

func (e *Engine) draining() bool {
	if ev := e.current; ev != nil && ev.isDue && ev.report.Reason != event.Migration && !ev.report.DryRun {
		return true
	}
	return slices.ContainsFunc(e.pendingResumes, func(p *pendingResume) bool { return p.event != nil && p.event.report.Reason != event.Migration })
}

// Await returns true once the state satisfies done, or false if ctx ends first.
func (e *Engine) Await(ctx context.Context, done func(State) bool) bool {
	for {
		state, changed := e.State()
		if done(state) {
			return true
		}
		if _, ok := async.Receive(ctx, changed); !ok {
			return false
		}
	}
}

// Report returns a recent event by its ID, or nil.
func (e *Engine) Report(id string) *event.Report {
	e.mu.Lock()
	defer e.mu.Unlock()
	if i := slices.IndexFunc(e.reports, func(r *event.Report) bool { return r.ID == id }); i >= 0 {
		return e.reports[i].Clone()
	}
	return nil
}

// SetPlan arms the next event with plan. An event keeps its plan once the handlers
// are due. Before that, or at the end of a dry run, it is replaced by one with the same notice.
func (e *Engine) SetPlan(plan *Plan) {
	plan.define()
	e.editAndAdvance(func() {
		e.plan = plan
		if ev := e.current; ev != nil && (!ev.isDue || ev.report.DryRun && !plan.DryRun) {
			ev.endTheRest(event.Outcome{Result: event.Skipped, Error: "the config was reloaded before it was due"})
			e.close(event.Replaced)
			e.open(plan, plan.Timing.reschedule(ev.firstDue()))
		}
	})
}

// Assess notes what the current event has put at risk, if it has this ID.
func (e *Engine) Assess(id string, risks []event.Risk) {
	e.editAndAdvance(func() {
		if ev := e.current; ev != nil && ev.report.ID == id {
			ev.emit(event.Entry{Kind: event.Assessed, Risks: risks})
		}
	})
}

// WithholdResumes leaves every resume owed in the record, for a later agent.
func (e *Engine) WithholdResumes() {
	e.editAndAdvance(func() {
		e.withheld = true
		e.pauseResuming()
	})
}

// StopUnlessRunning ends the engine's work for good, unless handlers are running.
// A resume that is under way is cut, and stays owed in the record.
func (e *Engine) StopUnlessRunning() (stopped bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.current != nil && e.current.phase() == Running {
		return false
	}
	e.timer.Stop()
	e.stopped = true
	e.pauseResuming()
	return true
}

func (e *Engine) keep(report *event.Report) {
	e.reports = append(e.reports, report)
	slices.SortStableFunc(e.reports, func(a, b *event.Report) int { return strings.Compare(a.ID, b.ID) })
	e.reports = slices.Delete(e.reports, 0, max(0, len(e.reports)-keptReports))
}
