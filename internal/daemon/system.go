package daemon

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sirupsen/logrus"

	"spot-agent/internal/fsutil/durable"
	"spot-agent/internal/proc"
	"spot-agent/internal/systemd/logind"
	"spot-agent/internal/systemd/manager"
	"spot-agent/internal/systemd/notify"
)

// systemdPatience bounds each errand to systemd or logind.
const systemdPatience = 10 * time.Second

// lockStore is where systemd keeps the lock between two runs of the agent.
const lockStore = notify.Store("shutdown-lock")

// system is systemd and logind, as a shutdown.Hold needs them.
type system struct {
	log logrus.FieldLogger
	// present says that there is a systemd, and that this agent may talk to it.
	present bool
	// lock is nil in an agent that takes none. It is set before any task starts.
	lock *logind.Lock
	// tried is closed after the first attempt at the lock and at its limit.
	tried chan struct{}
	// review and news each hold a token: the limit and the guard are due for a
	// look, and the lock's state has changed.
	review, news chan struct{}
	limit        atomic.Int64
	// reviewedLimit belongs to reviewSystem.
	reviewedLimit time.Duration

	notes bootNotes
	// queue keeps a shutdown from being postponed once it has been released.
	queue    sync.Mutex
	released bool
}

func newSystem(options Options) *system {
	return &system{
		log: options.Log, present: !options.Isolated && manager.Present(), notes: bootNotes{string(options.Config.RuntimeDir)},
		tried: make(chan struct{}), review: make(chan struct{}, 1), news: make(chan struct{}, 1),
	}
}

// inheritLock must come before any command starts, which would inherit it too.
func (s *system) inheritLock() {
	if s.present {
		s.lock = logind.NewLock(lockStore)
		s.notes.remove(releasedFile)
	}
}

func nudge(token chan struct{}) {
	select {
	case token <- struct{}{}:
	default:
	}
}

func (s *system) do(ctx context.Context, errand func(context.Context, *manager.Manager) error) error {
	ctx, cancel := context.WithTimeout(ctx, systemdPatience)
	defer cancel()
	return manager.Do(ctx, func(m *manager.Manager) error { return errand(ctx, m) })
}

// ask is do for a question that a handler may be waiting on, so it has half the patience.
func ask[T any](ctx context.Context, s *system, question func(*manager.Manager, context.Context) (T, error)) (answer T, err error) {
	if !s.present {
		return answer, manager.ErrNoSystemd
	}
	ctx, cancel := context.WithTimeout(ctx, systemdPatience/2)
	defer cancel()
	err = s.do(ctx, func(ctx context.Context, m *manager.Manager) (err error) {
		answer, err = question(m, ctx)
		return err
	})
	return answer, err
}

// askStopping counts a shutdown that the agent has taken out of systemd's queue.
func (s *system) askStopping(ctx context.Context) (bool, error) {
	s.queue.Lock()
	defer s.queue.Unlock()
	if s.present && s.isPostponed() {
		return true, nil
	}
	return ask(ctx, s, (*manager.Manager).Stopping)
}

// stopping reports whether systemd has begun a shutdown.
func (s *system) stopping(ctx context.Context) bool {
	stopping, _ := s.askStopping(ctx)
	return stopping
}

// notStopping is true only if systemd has answered that it is not.
func (s *system) notStopping(ctx context.Context) bool {
	stopping, err := s.askStopping(ctx)
	return !stopping && err == nil
}

// goingDown reports whether logind or systemd has begun a shutdown.
func (s *system) goingDown(ctx context.Context) bool {
	if !s.present || s.stopping(ctx) {
		return s.present
	}
	ctx, cancel := context.WithTimeout(ctx, systemdPatience)
	defer cancel()
	preparing, _ := logind.Preparing(ctx)
	return preparing
}

// releasedFile, in runtime_dir, spares the shutdown the guard's process. The guard's unit names it.
const releasedFile = "released"

func (s *system) Release(forGood bool) {
	if s.lock != nil {
		if forGood {
			_ = s.notes.write(releasedFile, "") // without it, the guard asks
		}
		s.lock.Release()
		nudge(s.news)
	}
	s.continueShutdown()
}

func (s *system) Sync() {
	filesystems, err := durable.Writable()
	if err == nil {
		err = durable.Sync(filesystems, nil)
	}
	if err != nil {
		s.log.WithError(err).Warn("cannot sync what was written since the handlers ended")
	}
}

func (s *system) StartScript(ctx context.Context) {
	err := s.do(ctx, func(ctx context.Context, m *manager.Manager) error { return m.RunShutdownScript(ctx) })
	if err == nil {
		s.log.WithField("unit", manager.ShutdownScripts).Info("any shutdown script runs now, beside the handlers")
	} else if !errors.Is(err, proc.ErrNotRunning) {
		s.log.WithError(err).Warn("cannot start the shutdown script; it runs after the handlers")
	}
}

func (s *system) Rearm(ctx context.Context) {
	s.queue.Lock()
	s.released = false
	s.queue.Unlock()
	s.notes.remove(releasedFile)
	nudge(s.review)
	s.restartStopped(ctx)
	err := s.do(ctx, func(ctx context.Context, m *manager.Manager) error {
		if enabled, _ := m.Enabled(ctx, manager.ShutdownScripts); !enabled {
			return nil
		}
		return m.StartNow(ctx, manager.ShutdownScripts)
	})
	if err != nil {
		s.log.WithError(err).WithField("unit", manager.ShutdownScripts).Warn("cannot arm the shutdown script again")
	}
}

func (s *system) KillAt(ctx context.Context, deadline time.Time, names []string) {
	if s.lock == nil {
		return // this is a trigger, and the units' stops may be waiting for it to return
	}
	inTime, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	if manager.AwaitDown(inTime, names) || ctx.Err() != nil {
		return
	}
	for _, name := range names {
		err := s.do(ctx, func(ctx context.Context, m *manager.Manager) error {
			if err := m.Running(ctx, name); err != nil {
				return err
			}
			return m.Kill(ctx, name)
		})
		if log := s.log.WithField("unit", name); err == nil {
			log.Warn("killed at the deadline")
		} else if !errors.Is(err, proc.ErrNotRunning) {
			log.WithError(err).Error("cannot kill at the deadline")
		}
	}
}

// startGuard starts the unit that runs the plan when a shutdown bypasses the
// lock. It skips the queue, in which the guard would wait for the whole boot.
func (s *system) startGuard(ctx context.Context) {
	if !slices.Contains(manager.Own(), manager.Agent) {
		return // the guard would not find this agent
	}
	err := s.do(ctx, func(ctx context.Context, m *manager.Manager) error {
		// A start would replace the stop that a shutdown has queued.
		if stopping, err := m.Stopping(ctx); stopping || err != nil || m.Running(ctx, manager.Guard) == nil {
			return err
		}
		return m.StartNow(ctx, manager.Guard)
	})
	if err != nil && ctx.Err() == nil {
		s.log.WithError(err).WithField("unit", manager.Guard).Warn("no guard: in a shutdown that bypasses the lock, handlers race the OS")
	}
}

// reviveLogind restarts a logind that runs but is not on the bus, as after a restart
// of D-Bus alone. It never finds its way back, and cannot act on the power button.
func (s *system) reviveLogind(ctx context.Context) {
	restarted, _ := ask(ctx, s, func(m *manager.Manager, ctx context.Context) (bool, error) { return m.Restart(ctx, manager.Logind) })
	if restarted {
		s.log.Warn("logind is running but has left D-Bus; restarting it")
	}
}
