package gcs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"spot-agent/internal/async"
	"spot-agent/internal/store"
)

var errStalled = errors.New("the connection stalled")

const (
	// Pauses vary by a third, so that workers that failed together do not retry together.
	firstPause, pauseJitter = 15 * time.Millisecond, 1.0 / 3
	// Cloud Storage takes one write a second to a name, so longer pauses gain nothing.
	longestPause = 750 * time.Millisecond

	defaultStallTimeout = 3 * time.Second
	longestStallTimeout = 30 * time.Second
	defaultRetryTimeout = 2 * time.Minute
	// Bytes that are wrong this many times were not damaged on the way.
	corruptTries = 3
)

type retrier struct {
	stall, timeout time.Duration
	onFault        func(error)
	// authorizer is nil for an emulator.
	authorizer *authorizer
}

func newRetrier(opts store.Options) retrier {
	return retrier{stall: cmp.Or(opts.StallTimeout, defaultStallTimeout), timeout: cmp.Or(opts.RetryTimeout, defaultRetryTimeout), onFault: opts.OnFault}
}

// attempt is one try at a request.
type attempt func(ctx context.Context, dog watchdog) error

// watchdog cancels an attempt that has fallen silent.
type watchdog struct {
	timer *time.Timer
	stall time.Duration
}

// alive reports that bytes moved.
func (w watchdog) alive() { w.allow(1) }

// allow permits a silence of so many times the usual length.
func (w watchdog) allow(stalls int64) { w.timer.Reset(time.Duration(stalls) * w.stall) }

// Write counts whatever passes as a sign of life.
func (w watchdog) Write(data []byte) (int, error) {
	w.alive()
	return len(data), nil
}

// lasting marks an error that another try cannot cure.
type lasting struct{ error }

func (l lasting) Unwrap() error { return l.error }

// retry repeats try until it succeeds, fails for good or runs out of time.
func (r retrier) retry(ctx context.Context, try attempt) error {
	_, bounded := ctx.Deadline()
	var (
		firstFault time.Time
		lastFault  error
		corrupt    int
		renewed    bool
	)
	backoff := async.NewBackoff(firstPause, longestPause)
	backoff.RandomizationFactor = pauseJitter
	for {
		renewals := r.authorizer.renewals()
		err := classify(r.watch(ctx, try))
		switch {
		case err == nil:
			return nil
		case ctx.Err() != nil:
			return outOfTime(ctx, lastFault)
		case errors.Is(err, errBadToken) && r.authorizer != nil && !renewed:
			if failure := r.authorizer.renew(renewals); failure != nil {
				return fmt.Errorf("%w; %w", err, failure)
			}
			renewed = true
		case errors.As(err, new(lasting)):
			return err
		case errors.Is(err, store.ErrCorrupt):
			if corrupt++; corrupt == corruptTries {
				return err
			}
		case errors.Is(err, errStalled):
			// A slow link looks stalled while the kernel drains its send buffer.
			r.stall = min(2*r.stall, max(r.stall, longestStallTimeout))
		}
		if r.onFault != nil {
			r.onFault(err)
		}
		if lastFault = err; firstFault.IsZero() {
			firstFault = time.Now()
		}
		if !bounded && time.Since(firstFault) >= r.timeout {
			return fmt.Errorf("still failing after %s: %w", r.timeout, err)
		}
		if backoff.Sleep(ctx) != nil {
			return outOfTime(ctx, lastFault)
		}
	}
}

// watch runs try, and cancels it once it has moved no bytes for r.stall.
func (r retrier) watch(ctx context.Context, try attempt) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	timer := time.AfterFunc(r.stall, func() { cancel(errStalled) })
	defer timer.Stop()
	err := try(ctx, watchdog{timer: timer, stall: r.stall})
	if err != nil && errors.Is(context.Cause(ctx), errStalled) {
		return errStalled
	}
	return err
}

// outOfTime names the fault that used the time up, without making it the cause.
func outOfTime(ctx context.Context, fault error) error {
	if fault == nil {
		return ctx.Err()
	}
	return fmt.Errorf("%w (last fault: %s)", ctx.Err(), fault.Error())
}
