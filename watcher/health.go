package watcher

import (
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"spot-agent/internal/ui/humanize"
)

// Health says whether the preempted key can be read, and which other keys cannot.
type Health struct {
	Watching bool `json:"watching"`
	// Since is when Watching last changed.
	Since time.Time `json:"since"`
	// Cause says why the watcher is blind.
	Cause string `json:"cause,omitempty"`
	// Outages counts the times that it went blind.
	Outages int `json:"outages"`
	// FailingKeys lists, by name, the other keys that kept failing while the
	// preempted key could be read. What they announce would be missed.
	FailingKeys []KeyFailure `json:"failing_keys,omitempty"`
}

// sight tracks Health, and logs each outage once at either end.
type sight struct {
	log logrus.FieldLogger

	mu     sync.Mutex
	health Health
	blind  bool
	// logged says that this outage is in the log. A flapping server gets only
	// as many outages there as logPace allows.
	logged  bool
	logPace pacer
}

func (s *sight) current() Health {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.health
}

func (s *sight) lose(cause error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.blind {
		s.blind = true
		s.health = Health{Since: time.Now(), Outages: s.health.Outages + 1}
	}
	s.health.Cause = cause.Error()
	s.logPace.interval, s.logPace.burst = time.Minute, 10
	if !s.logged && s.logPace.delay() <= 0 {
		s.logPace.spend()
		s.logged = true
		s.log.WithError(cause).Warn("blind: cannot read the preempted key; still trying")
	}
}

func (s *sight) regain() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.health.Watching {
		return
	}
	if s.logged {
		s.log.WithField("outage", humanize.Duration(time.Since(s.health.Since))).Info("the watcher sees again")
	} else if !s.blind {
		s.log.Info("watching for preemption")
	}
	s.blind, s.logged = false, false
	s.health = Health{Watching: true, Since: time.Now(), Outages: s.health.Outages}
}
