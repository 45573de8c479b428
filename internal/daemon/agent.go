// Package daemon is the daemon: it joins the watcher, the engine, the record and
// the listeners. demo and rehearse run on it too.
package daemon

import (
	"context"
	"errors"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sirupsen/logrus"

	"spot-agent/event"
	"spot-agent/internal/async"
	"spot-agent/internal/config"
	"spot-agent/internal/fsutil/confine"
	"spot-agent/internal/proc"
	"spot-agent/internal/record"
	"spot-agent/shutdown"
	"spot-agent/watcher"
)

const (
	// firstLookPatience is how long what is not urgent waits for the metadata
	// server's first answer, in case the VM is already going.
	firstLookPatience = time.Second
	// exitPatience is how long a stopping agent waits for each secondary thing.
	exitPatience = 2 * time.Second
)

// Options configures an agent.
type Options struct {
	Config *config.Config
	// Log must not block.
	Log     logrus.FieldLogger
	Version string
	// Reload, if set, makes the agent read its config again.
	Reload <-chan os.Signal
	// Results, if set, gets each event as a line of JSON when its handlers have ended.
	Results io.Writer
	// Isolated keeps the agent away from the machine's init system, for the demo.
	Isolated bool
}

// Agent is used once: for Run, RunOnce, Rehearse or Trigger.
type Agent struct {
	options Options
	log     logrus.FieldLogger
	started time.Time

	config atomic.Pointer[config.Config]
	// reloadError is why the last reload changed nothing, or "".
	reloadError atomic.Pointer[string]
	// reloaded holds a token after each change of config.
	reloaded chan struct{}
	// inherited is closed once the events from before this agent are known.
	inherited chan struct{}

	watcher   *watcher.Watcher
	engine    *shutdown.Engine
	journal   *record.Journal
	recorder  *record.Recorder
	announcer *announcer
	listener  listener
	system    *system
	hold      *shutdown.Hold

	// tasks are the goroutines that end with the agent.
	tasks sync.WaitGroup
}

// New prepares an agent. Nothing is watched or written yet, but for runtime_dir.
func New(options Options) *Agent {
	cfg := options.Config
	a := &Agent{
		options: options, log: options.Log, started: time.Now(),
		reloaded: make(chan struct{}, 1), inherited: make(chan struct{}),
		watcher: watcher.New(options.Log),
	}
	a.config.Store(cfg)
	a.reloadError.Store(new(string))
	// If this fails, so does taking the lock, which says why.
	if dir, err := confine.MkdirAll(string(cfg.RuntimeDir), 0o755); err == nil {
		_ = dir.Close()
	}
	a.journal = record.NewJournal(string(cfg.RuntimeDir), a.log)
	a.recorder = record.NewRecorder(string(cfg.StateDir), a.log, a.journal.Flush)
	a.recorder.Instance = a.watcher.Instance
	a.announcer = newAnnouncer(a)
	a.engine = shutdown.NewEngine(cfg.Plan, shutdown.Options{
		Log: a.log, Instance: a.watcher.Instance, Observe: a.observe, Settle: a.journal.Flush,
		ShutdownPending: a.shutdownPending, StateDir: string(cfg.StateDir),
		Persist: a.recorder.Flush,
	})
	a.system = newSystem(options)
	a.hold = shutdown.NewHold(a.engine, a.system, a.log)
	return a
}

func (a *Agent) observe(entry event.Entry) {
	a.recorder.Observe(entry)
	// A periodic run is no event. It is recorded only for its resume.
	isEvent := !event.IsPeriodic(entry.EventID)
	if isEvent {
		a.journal.Observe(entry)
	}
	if isEvent || entry.Kind == event.Undone {
		a.announcer.observe(entry)
	}
}

// Run is the daemon. When ctx ends it lets running handlers and periodic runs finish, and returns.
// Its only error is ErrAlreadyRunning.
func (a *Agent) Run(ctx context.Context) error {
	return a.run(ctx, func() { <-ctx.Done() })
}

// RunOnce is Run until the first event's handlers have ended. It returns that
// event, or nil if ctx ended with none.
func (a *Agent) RunOnce(ctx context.Context) (report *event.Report, err error) {
	err = a.run(ctx, func() {
		// An event from before a restart counts only if its notice still stands.
		a.awaitFirstLook(ctx)
		isNew := func(state shutdown.State) bool {
			r := state.Report
			return r != nil && !r.Rehearsal && (state.Phase == shutdown.Running || state.Phase == shutdown.Ended ||
				r.Closed == event.Spared && a.announcer.sawDue(r.ID))
		}
		a.await(ctx, isNew)
		if !a.await(ctx, func(state shutdown.State) bool { return state.Phase != shutdown.Running }) {
			a.capDeadlineInPod()
		}
		a.await(context.Background(), func(state shutdown.State) bool {
			if state.Phase != shutdown.Running && isNew(state) {
				report = state.Report
			}
			return state.Phase != shutdown.Running
		})
	})
	return report, err
}

// run keeps the daemon up while stay runs.
func (a *Agent) run(ctx context.Context, stay func()) error {
	unlock, err := lockRuntimeDir(string(a.config.Load().RuntimeDir))
	if errors.Is(err, ErrAlreadyRunning) {
		return err
	}
	// The work outlives ctx: SIGTERM is to be expected during an event.
	life, end := context.WithCancel(context.WithoutCancel(ctx))
	a.system.inheritLock()
	carriedOn := ""
	if err != nil {
		a.log.WithError(err).Warn("cannot use runtime_dir: no notice.json, no status, and no carrying on after a crash")
	} else {
		defer unlock()
		carriedOn = a.carryOn()
		a.serveControl(life)
	}
	a.armRecorder(a.config.Load())
	a.logPlan(a.config.Load(), "started")
	a.tasks.Go(func() { a.watcher.Run(life, a.engine.Notify) })
	a.tasks.Go(func() { proc.WatchClock(life) })
	a.tasks.Go(func() { a.inherit(life, carriedOn) })
	a.tasks.Go(func() { a.claimState(life) })
	a.tasks.Go(func() { a.listener.serve(life, a) })
	a.tasks.Go(func() { a.serveHandlers(life) })
	a.tasks.Go(func() { a.reloadOnSignal(life) })
	a.tasks.Go(func() { a.holdShutdowns(life) })
	a.tasks.Go(func() { a.reportToSystemd(life) })
	stay()
	a.engine.PausePeriodic()
	a.seeShutdownThrough(life)
	if a.finishPeriodic(life) {
		a.seeShutdownThrough(life) // a notice may have come meanwhile
	}
	a.stop(func() {
		a.outlastStops() // with the control socket open, for a late trigger
		end()
	})
	return nil
}

func (a *Agent) stop(endTasks context.CancelFunc) {
	if state, _ := a.engine.State(); state.Phase == shutdown.Running {
		a.log.Info("asked to stop; the handlers finish first")
	}
	for stopped := false; !stopped; stopped = a.engine.StopUnlessRunning() {
		a.await(context.Background(), func(state shutdown.State) bool { return state.Phase != shutdown.Running })
		patience, cancel := context.WithTimeout(context.Background(), exitPatience)
		a.await(patience, func(state shutdown.State) bool { return state.Phase != shutdown.Resuming })
		cancel()
	}
	a.hold.Wait()
	a.flush(exitPatience)
	endTasks()
	async.Within(exitPatience, a.tasks.Wait)
}

// flush waits for up to limit for the record and the announcements to be out.
func (a *Agent) flush(limit time.Duration) {
	a.journal.Flush()
	var flushes sync.WaitGroup
	flushes.Go(func() { a.recorder.Flush(limit) })
	flushes.Go(func() { a.announcer.flush(limit) })
	flushes.Wait()
}

// State returns the engine's state, and a channel that closes when it changes.
func (a *Agent) State() (shutdown.State, <-chan struct{}) { return a.engine.State() }

// await returns true once the engine's state satisfies done, or false if ctx ends first.
func (a *Agent) await(ctx context.Context, done func(shutdown.State) bool) bool {
	for {
		state, changed := a.engine.State()
		if done(state) {
			return true
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return false
		}
	}
}

func (a *Agent) awaitFirstLook(ctx context.Context) {
	select {
	case <-a.watcher.Settled():
	case <-time.After(firstLookPatience - time.Since(a.started)):
	case <-ctx.Done():
	}
}
