package checkpoint

import (
	"context"
	"os"
	"sync"
	"time"

	"spot-agent/internal/async"
	"spot-agent/internal/checkpoint/format/index"
	"spot-agent/internal/fsutil/confine"
	"spot-agent/internal/fsutil/durable"
)

// withCompanions adds the files that belong to a path which names a database.
func withCompanions(path string) []string {
	paths := []string{path}
	for _, ending := range index.Companions {
		if info, err := os.Lstat(path + ending); err == nil && info.Mode().IsRegular() {
			paths = append(paths, path+ending)
		}
	}
	return paths
}

// syncAll makes path and the evidence durable. The job may have rotated a file of that away by now.
func syncAll(path string, evidence []string) (err error) {
	const tries = 5
	for range tries {
		var paths []string
		for _, file := range evidence {
			if !confine.IsAbsent(confine.LookUp(file)) {
				paths = append(paths, file)
			}
		}
		if path != "" {
			paths = append(paths, withCompanions(path)...)
		}
		if err = durable.Trees(paths...); !confine.IsAbsent(err) {
			break
		}
	}
	return err
}

// syncer puts a path on the disk beside its upload. It is safe for concurrent use.
type syncer struct {
	path  string
	hints chan string

	mu   sync.Mutex
	last *syncRun
}

type syncRun struct {
	began time.Time
	done  chan struct{}
	err   error
}

func startSyncer(path string) *syncer {
	s := &syncer{path: path, hints: make(chan string, 64)}
	go func() {
		for file := range s.hints {
			_ = durable.Trees(file) // it only leaves less for the sync that counts
		}
	}()
	return s
}

// hint has a file synced ahead of the rest, if there is time.
func (s *syncer) hint(file string) { async.Offer(s.hints, file) }

// stop follows the last hint.
func (s *syncer) stop() { close(s.hints) }

// begin starts a sync of everything.
func (s *syncer) begin(evidence []string) *syncRun {
	run := &syncRun{began: time.Now(), done: make(chan struct{})}
	s.mu.Lock()
	earlier := s.last
	s.last = run
	s.mu.Unlock()
	go func() {
		defer close(run.done)
		// A failure to write is reported once, so it may be the earlier sync that hears of it.
		if run.err = syncAll(s.path, evidence); earlier != nil {
			if <-earlier.done; run.err == nil && !confine.IsAbsent(earlier.err) {
				run.err = earlier.err
			}
		}
	}()
	return run
}

// await returns once the disk has all that was written up to a time.
func (s *syncer) await(ctx context.Context, written time.Time) error {
	s.mu.Lock()
	run := s.last
	s.mu.Unlock()
	if run == nil || run.began.Before(written) {
		run = s.begin(nil)
	}
	if _, isDone := async.Receive(ctx, run.done); !isDone {
		return ctx.Err()
	}
	return run.err
}
