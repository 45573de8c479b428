package checkpoint

import (
	"context"
	"fmt"
	"runtime/debug"

	"spot-agent/handlers"
)

// Serve does the Saver's work between events, until ctx ends.
func (s *Saver) Serve(ctx context.Context, host handlers.Host) {
	tasks := []func(context.Context, handlers.Host){s.keepPruned, s.followSaves}
	ended := make(chan struct{}, len(tasks))
	for _, task := range tasks {
		go func() {
			// The agent guards only the goroutine that called Serve, and a notice must still find it alive.
			defer func() {
				if fault := recover(); fault != nil {
					host.Log.WithError(fmt.Errorf("panic: %v\n%s", fault, debug.Stack())).Error("a handler's work outside its turn has stopped")
				}
				ended <- struct{}{}
			}()
			task(ctx, host)
		}()
	}
	for range tasks {
		<-ended
	}
}
