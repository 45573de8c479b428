package checkpoint

import (
	"context"
	"time"

	"spot-agent/handlers"
	"spot-agent/internal/async"
	"spot-agent/internal/checkpoint/repo"
)

// Between periodic runs, pruning has only other VMs' leftovers to find.
const pruneInterval, pruneRetry = 24 * time.Hour, time.Hour

// keepPruned prunes now, after each run between events and once a day, until ctx ends.
func (s *Saver) keepPruned(ctx context.Context, host handlers.Host) {
	for s.Upload != "" && ctx.Err() == nil {
		pause := s.prune(ctx, host)
		async.Await(ctx, s.pruneNow, time.Now().Add(pause))
	}
}

// PruneOnce stands in for Serve where there is no daemon. A failure is only logged.
func (s *Saver) PruneOnce(ctx context.Context, host handlers.Host) {
	if s.Upload != "" {
		s.prune(ctx, host)
	}
}

// prune tidies the store, and returns how long it can be left.
func (s *Saver) prune(ctx context.Context, host handlers.Host) time.Duration {
	remote, err := s.Archive(ctx, host.StateDir, host.Instance)
	var pruned repo.Pruned
	if err == nil {
		pruned, err = remote.Prune(ctx)
	}
	for _, lost := range pruned.Dropped {
		host.Log.WithField("checkpoint", lost.ID).WithField("cause", lost.Cause).Warn("dropped an earlier checkpoint that cannot be restored")
	}
	if ctx.Err() != nil {
		return 0 // an event may need the connections now
	}
	if remote != nil {
		remote.Rest()
	}
	if err != nil {
		host.Log.WithError(err).Warn("cannot prune old checkpoints; run `spot-agent doctor`")
		return pruneRetry
	}
	if pruned.Deleted > 0 {
		host.Log.WithField("objects", pruned.Deleted).Info("pruned old checkpoints")
	}
	return pruneInterval
}
