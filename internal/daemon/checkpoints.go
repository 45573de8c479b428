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

// checkpointReader reads the checkpoints' histories, with at most one read stuck on the disk.
type checkpointReader struct {
	reads  singleflight.Group
	latest atomic.Pointer[[]control.Checkpoint]
}

// read describes the checkpoints that have `upload`, `every` or `watch`. While the disk does not
// answer, it gives what it last read.
func (r *checkpointReader) read(cfg *config.Config, vm event.Instance) []control.Checkpoint {
	async.Await(context.Background(), r.reads.DoChan("", func() (any, error) {
		checkpoints := []control.Checkpoint{}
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
		r.latest.Store(&checkpoints)
		return nil, nil
	}), time.Now().Add(historyTimeout))
	if latest := r.latest.Load(); latest != nil {
		return *latest
	}
	return []control.Checkpoint{}
}
