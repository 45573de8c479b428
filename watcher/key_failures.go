package watcher

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sirupsen/logrus"
	"golang.org/x/time/rate"

	"spot-agent/internal/ui/humanize"
)

// failureGrace outlasts the few seconds for which a healthy server answers 503.
const failureGrace = 30 * time.Second

// KeyFailure is a key, other than the preempted key, that keeps failing.
type KeyFailure struct {
	// Key is its path, such as "instance/maintenance-event".
	Key string `json:"key"`
	// Since is when it began to fail.
	Since time.Time `json:"since"`
	// Cause is its latest failure.
	Cause string `json:"cause"`
}

// unknownValue is a whole answer that means nothing to the agent.
type unknownValue string

func (v unknownValue) Error() string {
	return fmt.Sprintf("unknown value %q", humanize.Shorten(string(v), 80))
}

// keyFailures tracks Health.FailingKeys, and logs each failure once at either end.
type keyFailures struct {
	log    logrus.FieldLogger
	health *healthTracker

	mu   sync.Mutex
	keys map[string]*keyState
}

type keyState struct {
	// Since is zero while the key is well.
	KeyFailure
	listed, logged bool
	// logPace keeps a key that flaps from flooding the log.
	logPace *rate.Limiter
}

// note takes the outcome of one read of a key, whose path may end in a query.
func (f *keyFailures) note(ctx context.Context, path string, err error) {
	if ctx.Err() != nil {
		return
	}
	name, _, _ := strings.Cut(path, "?")
	server := f.health.current()
	f.mu.Lock()
	defer f.mu.Unlock()
	key := f.keys[name]
	if key == nil {
		key = &keyState{KeyFailure: KeyFailure{Key: name}, logPace: rate.NewLimiter(rate.Every(time.Minute), 10)}
		f.keys[name] = key
	}
	switch {
	case err == nil:
		if key.logged {
			f.log.WithField("key", name).WithField("outage", humanize.Duration(time.Since(key.Since))).Info("a metadata key works again")
		}
		key.Since, key.listed, key.logged = time.Time{}, false, false
		return
	case !server.Watching:
		return // the preempted key's watch reports an outage of the whole server
	case !key.listed && key.Since.Before(server.Since):
		key.Since = time.Now()
	}
	key.Cause = err.Error()
	// An unknown value stays until it changes, so waiting would show nothing more.
	_, unknown := errors.AsType[unknownValue](err)
	key.listed = key.listed || unknown || time.Since(key.Since) >= failureGrace
	if key.listed && !key.logged && key.logPace.Allow() {
		key.logged = true
		f.log.WithField("key", name).WithError(err).Warn("a metadata key keeps failing: what it says would be missed; still trying")
	}
}

// forget drops a key that is no longer read.
func (f *keyFailures) forget(name string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.keys, name)
}

func (f *keyFailures) list() (failures []KeyFailure) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, key := range f.keys {
		if key.listed {
			failures = append(failures, key.KeyFailure)
		}
	}
	slices.SortFunc(failures, func(a, b KeyFailure) int { return strings.Compare(a.Key, b.Key) })
	return failures
}
