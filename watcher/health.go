package watcher

import (
	"sync"
	"time"

	"github.com/sirupsen/logrus"
	"golang.org/x/time/rate"

	"spot-agent/internal/ui/humanize"
)

// Health says whether the preempted key can be read, and which other keys cannot.
type Health struct {
	// Watching says that a preemption would be seen.
	Watching bool `json:"watching"`
	// Since is when Watching last changed.
	Since time.Time `json:"since"`
	// Cause says why the agent is blind, if it is.
	Cause string `json:"cause,omitempty"`
	// Outages counts the times that the agent went blind.
	Outages int `json:"outages"`
	// FailingKeys lists, by name, the other keys that kept failing while the
	// preempted key could be read. What they announce would be missed.
	FailingKeys []KeyFailure `json:"failing_keys,omitempty"`
}

// healthTracker tracks Health, and logs each outage once at either end.
type healthTracker struct {
	log logrus.FieldLogger
	// level is that of an outage's line in the log, and onOutage is called as one begins.
	level    logrus.Level
	onOutage func()

	mu    sync.Mutex
	now   Health
	blind bool
	// logged says that this outage is in the log. A flapping server gets only
	// as many outages there as logPace allows.
	logged  bool
	logPace *rate.Limiter
}

func (h *healthTracker) current() Health {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.now
}

func (h *healthTracker) lose(cause error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.blind {
		h.blind = true
		h.now = Health{Since: time.Now(), Outages: h.now.Outages + 1}
		h.onOutage()
	}
	h.now.Cause = cause.Error()
	if !h.logged && h.logPace.Allow() {
		h.logged = true
		h.log.WithError(cause).Log(h.level, "blind: cannot read the preempted key; still trying")
	}
}

func (h *healthTracker) regain() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.now.Watching {
		return
	}
	if h.logged {
		h.log.WithField("outage", humanize.Duration(time.Since(h.now.Since))).Info("the watcher sees again")
	} else if !h.blind {
		h.log.Info("watching for preemption")
	}
	h.blind, h.logged = false, false
	h.now = Health{Watching: true, Since: time.Now(), Outages: h.now.Outages}
}
