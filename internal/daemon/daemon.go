// Package daemon wires the agent's parts, once, for run, rehearse, save, trigger and the demo.
package daemon

import (
	"context"
	"io"
	"net/http"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sirupsen/logrus"

	"spot-agent/event"
	"spot-agent/internal/async"
	"spot-agent/internal/config"
	"spot-agent/internal/daemon/control"
	"spot-agent/internal/daemon/metrics"
	"spot-agent/internal/daemon/probe"
	"spot-agent/internal/daemon/publish"
	"spot-agent/internal/daemon/reporter"
	"spot-agent/internal/fsutil/confine"
	"spot-agent/internal/job"
	"spot-agent/internal/record"
	"spot-agent/internal/systemd/notify"
	"spot-agent/internal/systemd/system"
	"spot-agent/shutdown"
	"spot-agent/watcher"
)

const (
	// startTimeout is how long after the start a caller waits for logind and the disk.
	startTimeout = 2 * watcher.FirstLookTimeout
	// exitTimeout is how long a stopping agent waits for each secondary thing.
	exitTimeout = 2 * time.Second
)

// Options configures a Daemon.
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
	// Yield, if set, makes it a stand-in. It is called when another daemon wants to start, and should end Run.
	Yield func()
}

// Daemon is used once: for Run, RunOnce, Rehearse, Save or Trigger.
type Daemon struct {
	log     logrus.FieldLogger
	version string
	started time.Time
	yield   func()

	config     *liveConfig
	watcher    *watcher.Watcher
	engine     *shutdown.Engine
	hold       *shutdown.Hold
	system     *system.System
	journal    *record.Journal
	recorder   *record.Recorder
	publisher  *publish.Publisher
	reporter   *reporter.Reporter
	recovery   *recovery
	listener   *probe.Listener
	supervisor *supervisor

	// dueID is the latest event whose handlers became due under this agent.
	dueID atomic.Value
	// rehearsals has, by its token, the context.CancelFunc that calls each off.
	rehearsals sync.Map
	// saves has, by its token, each *shutdown.Save that a caller is following.
	saves       sync.Map
	checkpoints patientReader[control.Checkpoint]
	jobs        patientReader[job.Status]
	// tasks are the goroutines that end with the agent.
	tasks sync.WaitGroup
}

// New wires the parts. Nothing is watched or written yet, but for runtime_dir.
func New(options Options) *Daemon {
	cfg, log, counts := options.Config, options.Log, metrics.NewCounts()
	// If this fails, so does taking the lock, which says why.
	if dir, err := confine.MkdirAll(string(cfg.RuntimeDir), 0o755); err == nil {
		_ = dir.Close()
	}
	d := &Daemon{log: log, version: options.Version, started: time.Now(), yield: options.Yield, watcher: watcher.New(log), config: newLiveConfig(options)}
	d.system = system.New(log, string(cfg.RuntimeDir), options.Isolated)
	d.journal = record.NewJournal(string(cfg.RuntimeDir), log)
	d.recorder = record.NewRecorder(string(cfg.StateDir), log, d.journal.Flush)
	d.recorder.Instance = d.watcher.Instance
	d.publisher = publish.New(publish.Options{Log: log, Config: d.config.current, Count: counts.Add, Results: options.Results})
	d.system.IsDryRun = func() bool { return d.config.current().Plan.DryRun }
	d.reporter = reporter.New(reporter.Options{
		Log: log, Version: options.Version, Config: d.config.current, Watcher: d.watcher, ChangeWaits: d.config.waitsForJob.Load,
		Problem: func() string { first, _, _ := strings.Cut(d.config.problems(), "\n"); return first },
	})
	d.engine = shutdown.NewEngine(cfg.Plan, shutdown.Options{
		Log: log, Instance: d.watcher.Instance, StateDir: string(cfg.StateDir),
		Observe: d.observe, FlushJournal: d.journal.Flush, FlushRecord: d.recorder.Flush, Origin: d.reporter.Origin,
		ShutdownPending: func() bool { return d.system.ShutdownPending(d.hold) },
	})
	d.hold = shutdown.NewHold(d.engine, d.system, log)
	d.reporter.Engine, d.hold.AwaitReport = d.engine, d.reporter.AwaitLastReport
	d.recovery = &recovery{
		log: log, config: d.config.current, engine: d.engine, watcher: d.watcher, journal: d.journal, recorder: d.recorder,
		publisher: d.publisher, done: make(chan struct{}), giveUp: d.started.Add(startTimeout),
	}
	d.listener = &probe.Listener{
		Log: log, Address: func() string { return string(d.config.current().Listen) },
		Ready: func(ctx context.Context) bool {
			d.recovery.await(ctx)
			state, _ := d.engine.State()
			return !state.Draining
		},
		Metrics: func(w http.ResponseWriter, _ *http.Request) { metrics.Serve(w, d.Status(), counts) },
	}
	d.supervisor = &supervisor{
		present: !options.Isolated && notify.Supervised(), config: d.config, engine: d.engine, hold: d.hold, watcher: d.watcher, system: d.system,
	}
	d.config.engine, d.config.supervisor, d.config.listener = d.engine, d.supervisor, d.listener
	d.config.watcher, d.config.reporter = d.watcher, d.reporter
	return d
}

// observe shares the engine's entries out.
func (d *Daemon) observe(entry event.Entry) {
	d.recorder.Observe(entry)
	// A periodic run is no event. It is recorded only for its resume.
	isEvent := !event.IsPeriodic(entry.EventID)
	if isEvent {
		d.journal.Observe(entry)
	}
	if isEvent || entry.Kind == event.Undone {
		d.publisher.Observe(entry)
	}
	d.reporter.Observe(entry)
	if entry.Kind == event.Due {
		d.dueID.Store(entry.EventID)
	}
}

// newLife outlasts ctx, since SIGTERM is to be expected during an event.
func newLife(ctx context.Context) (life context.Context, end context.CancelFunc) {
	return context.WithCancel(context.WithoutCancel(ctx))
}

// start sets going what every use of a Daemon needs, and sends the watcher's notices to emit.
func (d *Daemon) start(life context.Context, emit func(event.Notice)) {
	d.tasks.Go(func() { d.watcher.Run(life, func() watcher.Timing { return d.config.current().Timing }, emit) })
	d.tasks.Go(func() { d.listener.Serve(life) })
}

// stop lets the handlers and the hold end, and then the tasks.
func (d *Daemon) stop(endTasks context.CancelFunc) {
	if state, _ := d.engine.State(); state.Phase == shutdown.Running {
		d.log.Info("asked to stop; the handlers finish first")
	}
	for stopped := false; !stopped; stopped = d.engine.StopUnlessRunning() {
		d.engine.Await(context.Background(), shutdown.State.AtRest)
		soon, cancel := context.WithTimeout(context.Background(), exitTimeout)
		d.engine.Await(soon, func(state shutdown.State) bool { return state.Phase != shutdown.Resuming })
		cancel()
	}
	d.hold.Wait()
	d.journal.Flush()
	var flushes sync.WaitGroup
	flushes.Go(func() { d.recorder.Flush(exitTimeout) })
	flushes.Go(func() { d.publisher.Flush(exitTimeout) })
	flushes.Go(func() { d.reporter.Close(exitTimeout) })
	flushes.Wait()
	endTasks()
	async.Within(exitTimeout, d.tasks.Wait)
}

// Await returns true once the engine's state satisfies done, or false if ctx ends first.
func (d *Daemon) Await(ctx context.Context, done func(shutdown.State) bool) bool {
	return d.engine.Await(ctx, done)
}
