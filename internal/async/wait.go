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

// Offer leaves a value in a channel, unless that is full.
func Offer[T any](to chan<- T, value T) {
	select {
	case to <- value:
	default:
	}
}

// Nudge leaves a token in a channel that holds one, unless it is there already.
func Nudge(token chan<- struct{}) { Offer(token, struct{}{}) }

// Within runs work, and gives up waiting for it after limit.
func Within(limit time.Duration, work func()) (finished bool) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		work()
	}()
	_, finished = Await(context.Background(), done, time.Now().Add(limit))
	return finished
}

// Receive waits until the channel has a value or is closed. It returns false if ctx ends first.
func Receive[T any](ctx context.Context, from <-chan T) (value T, received bool) {
	select {
	case value = <-from:
		return value, true
	case <-ctx.Done():
		return value, false
	}
}

// Await is Receive that also gives up at the given time.
func Await[T any](ctx context.Context, from <-chan T, until time.Time) (value T, received bool) {
	ctx, cancel := context.WithDeadline(ctx, until)
	defer cancel()
	return Receive(ctx, from)
}
