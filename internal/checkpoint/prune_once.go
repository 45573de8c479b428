package checkpoint

import (
	"context"

	"spot-agent/handlers"
)

// PruneOnce stands in for KeepPruned where there is no daemon. A failure is only logged.
func (s *Saver) PruneOnce(ctx context.Context, host handlers.Host) {
	if s.Upload != "" {
		s.prune(ctx, host)
	}
}
