package daemon

import (
	"context"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"

	"spot-agent/event"
	"spot-agent/internal/async"
	"spot-agent/internal/config"
	"spot-agent/internal/daemon/control"
)

// historyTimeout is all that a stuck state_dir can cost `status` or a scrape.
const historyTimeout = 500 * time.Millisecond

// patientReader reads from state_dir, with at most one read stuck on the disk.
type patientReader[T any] struct {
	reads  singleflight.Group
	latest atomic.Pointer[[]T]
}

// read gives what it last read while the disk does not answer.
func (r *patientReader[T]) read(list func() []T) []T {
	async.Await(context.Background(), r.reads.DoChan("", func() (any, error) {
		r.latest.Store(new(list()))
		return nil, nil
	}), time.Now().Add(historyTimeout))
	if latest := r.latest.Load(); latest != nil && *latest != nil {
		return *latest
	}
	return []T{}
}

// describeCheckpoints lists those that have `upload`, `every` or `watch`.
func describeCheckpoints(cfg *config.Config, vm event.Instance) (checkpoints []control.Checkpoint) {
	for _, saver := range cfg.Savers {
		if saver.Upload == "" && !saver.SavesByItself() {
			continue
		}
		history := saver.History(string(cfg.StateDir), &vm)
		checkpoint := control.Checkpoint{Handler: saver.Name(), EverySeconds: saver.Every.Seconds(), LastGood: history.LastGood, LastChanged: history.LastChanged}
		if len(history.Periodic) > 0 {
			checkpoint.LastPeriodic = &history.Periodic[0]
		}
		checkpoints = append(checkpoints, checkpoint)
	}
	return checkpoints
}
