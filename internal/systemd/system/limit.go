package system

import (
	"context"
	"os"
	"syscall"
	"time"

	"spot-agent/internal/async"
	"spot-agent/internal/systemd/logind"
	"spot-agent/internal/systemd/manager"
	"spot-agent/internal/ui/humanize"
)

const (
	// leastLimit keeps logind's own timer clear of the default deadline.
	leastLimit = 30 * time.Second
	// limitInterval is how often the agent looks whether someone has changed the limit.
	limitInterval = time.Minute
)

func managesLimit() bool { return manager.Local() && os.Geteuid() == 0 }

// reviewLimit has logind honour the lock for need, if it can, and reads back what
// logind will do. A routine review acts only if something has changed.
func (s *System) reviewLimit(ctx context.Context, need time.Duration, routine bool) {
	ctx, cancel := context.WithTimeout(ctx, systemdTimeout)
	defer cancel()
	limit, err := s.lock.Limit()
	if err != nil {
		return // the lock says why, and brings another review when logind is back
	}
	changed := false
	if managesLimit() {
		if changed, err = logind.RaiseLimit("/", max(need, leastLimit)); err != nil && !routine {
			s.log.WithError(err).Warn("cannot write logind's drop-in")
		}
	}
	if routine && !changed && limit == s.reviewedLimit {
		return
	}
	if managesLimit() && limit < logind.Configured("/").Limit {
		limit = s.reloadLogind(ctx, limit)
	}
	s.reviewedLimit = limit
	s.limit.Store(int64(limit))
	if limit < need {
		s.log.WithField("limit", humanize.Duration(limit)).WithField("need", humanize.Duration(need)).WithField("remedy", logind.LimitRemedy(need)).
			Warn("logind's limit is too short to hold a shutdown until the deadline")
	}
}

// CurrentLockStatus is LockStatus, with the limit as logind has it at this moment.
func (s *System) CurrentLockStatus() Lock {
	if s.lock != nil {
		async.Within(time.Second, func() {
			if limit, err := s.lock.Limit(); err == nil && s.limit.Swap(int64(limit)) != int64(limit) {
				async.Nudge(s.review)
			}
		})
	}
	return s.LockStatus()
}

// reloadLogind returns the new limit, or the old one if ctx ends first. SIGHUP
// makes logind read its files, and unlike a restart costs no session or lock.
func (s *System) reloadLogind(ctx context.Context, old time.Duration) time.Duration {
	if err := manager.Do(ctx, func(m *manager.Manager) error { return m.Signal(ctx, manager.Logind, syscall.SIGHUP) }); err != nil {
		s.log.WithError(err).Warn("cannot have logind read its config")
		return old
	}
	for ctx.Err() == nil {
		if limit, err := s.lock.Limit(); err == nil && limit != old {
			return limit
		}
		time.Sleep(50 * time.Millisecond)
	}
	return old
}
