package async

import (
	"context"
	"time"

	"github.com/cenkalti/backoff/v5"
)

// Sleep waits for d, or until ctx ends. It returns the context's error.
func Sleep(ctx context.Context, d time.Duration) error {
	if d > 0 {
		select {
		case <-time.After(d):
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

// Backoff gives the pauses between the attempts of one goroutine.
type Backoff struct{ backoff.ExponentialBackOff }

// NewBackoff returns pauses that double from first to longest.
func NewBackoff(first, longest time.Duration) *Backoff {
	return &Backoff{backoff.ExponentialBackOff{InitialInterval: first, Multiplier: 2, MaxInterval: longest}}
}

// Sleep waits for the next pause, or until ctx ends. It returns the context's error.
func (b *Backoff) Sleep(ctx context.Context) error { return Sleep(ctx, b.NextBackOff()) }

// Nudge leaves a token in a channel that holds one, unless it is there already.
func Nudge(token chan<- struct{}) {
	select {
	case token <- struct{}{}:
	default:
	}
}

// Within runs work, and gives up waiting for it after limit.
func Within(limit time.Duration, work func()) (finished bool) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		work()
	}()
	select {
	case <-done:
		return true
	case <-time.After(limit):
		return false
	}
}

// Await waits until done is closed, ctx ends, or it is the given time.
func Await(ctx context.Context, done <-chan struct{}, until time.Time) {
	select {
	case <-done:
	case <-time.After(time.Until(until)):
	case <-ctx.Done():
	}
}
