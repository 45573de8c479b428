package system

import (
	"context"
	"slices"
	"time"

	"spot-agent/internal/systemd/manager"
)

// A shutdown that bypasses logind has queued every unit's stop behind the guard. A
// handler's own "systemctl stop" would wait in that queue, and its "restart" would
// cancel the shutdown. So the agent takes the shutdown out of the queue, which leaves
// systemd as it is during logind's delay, and puts it back at the release.

const (
	// postponedFile, in runtime_dir, names the unit that the shutdown is to reach.
	postponedFile = "postponed"
	queuePoll     = 100 * time.Millisecond
)

func (s *System) isPostponed() bool { return s.notes.read(postponedFile) != "" }

// Postpone returns after its first try. While a "systemctl stop" is waiting, an empty
// queue would make that fail, so until then it only lets such stops pass.
func (s *System) Postpone() {
	if !s.present {
		return
	}
	var hurried []string
	try := func() (done bool) {
		s.queue.Lock()
		defer s.queue.Unlock()
		done = true
		err := s.do(context.Background(), func(ctx context.Context, m *manager.Manager) error {
			goal, err := m.ShutdownGoal(ctx)
			if goal == "" || s.released {
				return err
			}
			awaited := manager.AwaitedStops()
			if len(awaited) == 0 && s.notes.write(postponedFile, goal) == nil {
				return m.ClearJobs(ctx)
			}
			if hurried == nil {
				hurried, err = []string{}, m.ContinueShutdown(ctx, goal)
			}
			for _, name := range awaited {
				if !slices.Contains(hurried, name) {
					hurried = append(hurried, name)
					go s.letStopPass(name)
				}
			}
			done = false
			return err
		})
		if err != nil {
			s.log.WithError(err).Warn("cannot take the shutdown out of systemd's queue; a command's systemctl may wait for it")
		}
		return done
	}
	if !try() {
		go func() {
			for done := false; !done; done = try() {
				time.Sleep(queuePoll)
			}
		}()
	}
}

// letStopPass leaves it to the caller of systemctl to report how the stop went.
func (s *System) letStopPass(name string) {
	ctx := context.Background()
	_ = manager.Do(ctx, func(m *manager.Manager) error {
		group, err := m.Group(ctx, name)
		if err != nil || group.Includes([]string{manager.Guard}) {
			return err
		}
		return m.Stop(ctx, group)
	})
}

// continueShutdown undoes Postpone. It keeps trying, since nothing else would end the VM.
func (s *System) continueShutdown() {
	s.queue.Lock()
	defer s.queue.Unlock()
	s.released = true
	goal := s.notes.read(postponedFile)
	if goal == "" {
		return
	}
	err := s.do(context.Background(), func(ctx context.Context, m *manager.Manager) error {
		// logind may have begun a shutdown of its own meanwhile.
		if other, _ := m.ShutdownGoal(ctx); other != "" {
			goal = other
		}
		return m.ContinueShutdown(ctx, goal)
	})
	if err == nil {
		s.notes.remove(postponedFile)
		return
	}
	s.log.WithError(err).WithField("unit", goal).Error("cannot let the shutdown go on; still trying")
	time.AfterFunc(time.Second, s.continueShutdown)
}
