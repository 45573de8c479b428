package checkpoint

import (
	"context"

	"spot-agent/handlers"
	"spot-agent/internal/async"
)

// Serve does the Saver's work between events, until ctx ends.
func (s *Saver) Serve(ctx context.Context, host handlers.Host) {
	tasks := []func(context.Context, handlers.Host){s.keepPruned, s.followSaves, s.observeFiles, s.observeRoom}
	ended := make(chan struct{}, len(tasks))
	for _, task := range tasks {
		go func() {
			if err := async.Guard(func() error { task(ctx, host); return nil }); err != nil {
				host.Log.WithError(err).Error("a handler's work outside its turn has stopped")
			}
			ended <- struct{}{}
		}()
	}
	for range tasks {
		<-ended
	}
}
