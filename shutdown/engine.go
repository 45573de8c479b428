package shutdown

import (
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"spot-agent/event"
	"spot-agent/handlers"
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
	// Settle returns once the entries so far would survive a crash of the agent,
	// or after a few milliseconds. A handler acts only after it.
	Settle func()
	// Persist, if set, is Settle for a power cut. It waits for up to limit.
	Persist func(limit time.Duration)
	// ShutdownPending, if set, says whether the OS is going down. A triggered
	// shutdown does not lapse while it is.
	ShutdownPending func() bool
}

// Engine runs one event at a time. Its methods are safe for concurrent use, and
// none of them waits for a handler.
type Engine struct {
	options Options

	mu      sync.Mutex
	plan    *Plan
	current *occasion
	// reports holds the latest events, oldest first.
	reports []*event.Report
	// debts lists the resumes that are owed, in the order of their handlers' starts.
	debts    []*debt
	resuming *resumeRun
	// earlier holds handlers of earlier configs, by their definition's ID.
	earlier map[string]*handlers.Spec

	periodic       []periodicRun
	periodicPauses int
	// lastPeriodic is when the latest periodic run began, in Unix microseconds.
	lastPeriodic int64

	// withheld says that the resumes are left to a later agent.
	withheld bool
	stopped  bool
	changed  chan struct{}
}

// NewEngine returns an engine that is armed with plan.
func NewEngine(plan *Plan, options Options) *Engine {
	e := &Engine{options: options, plan: plan, earlier: map[string]*handlers.Spec{}, changed: make(chan struct{})}
	e.prepare(plan)
	return e
}

// prepare does ahead of the notice what the plan's handlers would have to do at it.
func (e *Engine) prepare(plan *Plan) {
	for _, s := range plan.steps {
		s.Definition()
		s.Identify(e.options.Instance)
	}
}

func (e *Engine) persist(limit time.Duration) {
	if e.options.Persist != nil {
		e.options.Persist(limit)
	}
}

// Phase is what the engine is doing.
type Phase string

// The phases.
const (
	// Armed: there is no event.
	Armed Phase = "armed"
	// Pending: there is a notice, but its handlers are not due yet.
	Pending Phase = "pending"
	Running Phase = "running"
	// Ended: every handler has its result, and the VM is expected to go.
	Ended Phase = "ended"
	// Resuming: the VM was spared or is back, and handlers are being undone.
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

// State returns a snapshot, and a channel that is closed when it is outdated.
func (e *Engine) State() (State, <-chan struct{}) {
	e.mu.Lock()
	defer e.mu.Unlock()
	state := State{Phase: Armed}
	state.Periodic = len(e.periodic) > 0
	resuming := false
	for _, d := range e.debts {
		resuming = resuming || d.event != nil
		state.Draining = state.Draining || d.event != nil && d.event.report.Reason != event.Migration
		state.Periodic = state.Periodic || d.event == nil && e.mayResume(d)
	}
	if len(e.reports) > 0 {
		state.Report = e.reports[len(e.reports)-1].Clone()
	}
	switch o := e.current; {
	case o != nil:
		state.Phase, state.Report, state.Deadline = o.phase(), o.report.Clone(), o.deadline
		state.Draining = state.Draining || o.isDue && o.report.Reason != event.Migration
	case resuming:
		state.Phase = Resuming
	}
	return state, e.changed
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
// are due. Before that it is replaced by one with the same notice.
func (e *Engine) SetPlan(plan *Plan) {
	e.prepare(plan)
	e.change(func() {
		e.plan = plan
		if o := e.current; o != nil && !o.isDue {
			o.endTheRest(event.Outcome{Result: event.Skipped, Error: "the config was reloaded before it was due"})
			e.close(event.Replaced)
			e.open(plan, o.standing[event.FromMaintenance])
		}
	})
}

// Notify starts an event, joins the current one, or withdraws a source's notice.
func (e *Engine) Notify(notice event.Notice) {
	if notice.Seen.IsZero() {
		notice.Seen = time.Now()
	}
	e.change(func() {
		switch o := e.current; {
		case notice.Reason == "" && o == nil:
		case notice.Reason == "":
			o.withdraw(notice)
		case o == nil:
			e.open(e.plan, notice)
		case o.report.Rehearsal || o.report.Reason == event.Migration && notice.Reason != event.Migration:
			o.interrupt("a notice of " + string(notice.Reason) + " took over")
			e.close(event.Replaced)
			e.open(e.plan, notice)
		case notice.Reason == event.Migration && o.report.Reason != event.Migration:
			// It adds nothing to this event, but its key no longer says anything else.
			o.withdraw(notice)
		default:
			o.join(notice)
		}
	})
}

// Rehearse runs plan now, as if notice had come, and then resumes. A real notice
// takes over at once. It returns the event's ID.
func (e *Engine) Rehearse(plan *Plan, notice event.Notice) (id string, err error) {
	e.prepare(plan)
	notice.Source, notice.Seen = event.FromRehearsal, time.Now()
	err = errors.New("the agent is stopping")
	e.change(func() {
		if e.current != nil || len(e.debts) > 0 {
			err = errors.New("an event or a rehearsal is under way, or is still being resumed")
			return
		}
		e.open(plan, notice)
		id, err = e.current.report.ID, nil
	})
	return id, err
}

// Abort cuts the handlers of the current event, if it has this ID.
func (e *Engine) Abort(id, cause string) {
	e.change(func() {
		if o := e.current; o != nil && o.report.ID == id && o.isDue {
			o.interrupt(cause)
		}
	})
}

// WithholdResumes leaves every resume owed in the record, for a later agent.
func (e *Engine) WithholdResumes() {
	e.change(func() {
		e.withheld = true
		e.pauseResuming()
	})
}

// StopUnlessRunning ends the engine's work for good, unless handlers are running.
// A resume that is under way is cut, and stays owed in the record.
func (e *Engine) StopUnlessRunning() (stopped bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if o := e.current; o != nil {
		if o.phase() == Running {
			return false
		}
		o.timer.Stop()
	}
	e.stopped = true
	e.pauseResuming()
	return true
}

// change applies an edit, and then does all that follows from it.
func (e *Engine) change(edit func()) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.stopped {
		return
	}
	edit()
	for e.current != nil {
		o := e.current
		if o.advance(); !e.closeIfOver() {
			break
		}
	}
	e.startResuming()
	close(e.changed)
	e.changed = make(chan struct{})
}

// closeIfOver leaves the current event behind if nothing keeps it any more.
func (e *Engine) closeIfOver() bool {
	o := e.current
	later, isLater := o.standing[event.FromMaintenance]
	if due, _ := o.plan.Timing.terms(later); !isLater || !o.isDue || !due.After(time.Now()) {
		isLater = false
	}
	switch {
	case o.phase() == Running:
		return false
	case o.report.Rehearsal:
		e.close(event.Rehearsed)
	case len(o.standing) == 0:
		o.endTheRest(event.Outcome{Result: event.Skipped, Error: "the notice was withdrawn before it was due"})
		e.close(event.Spared)
	case len(o.standing) == 1 && isLater:
		// Spared for now, but the maintenance is still to come.
		e.close(event.Spared)
		e.open(e.plan, later)
	default:
		return false
	}
	return true
}

func (e *Engine) close(closure event.Closure) {
	o := e.current
	e.current = nil
	o.timer.Stop()
	o.emit(event.Entry{Kind: event.Closed, Closure: closure})
	e.owe(o.story, sameBootAttempts)
}

func (e *Engine) keep(report *event.Report) {
	e.reports = append(e.reports, report)
	slices.SortStableFunc(e.reports, func(a, b *event.Report) int { return strings.Compare(a.ID, b.ID) })
	e.reports = slices.Delete(e.reports, 0, max(0, len(e.reports)-keptReports))
}
