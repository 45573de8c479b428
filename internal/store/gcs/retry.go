package gcs

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"cloud.google.com/go/auth"
	"cloud.google.com/go/compute/metadata"
	"google.golang.org/api/googleapi"
)

// Errors that callers tell apart with errors.Is.
var (
	ErrNotFound = errors.New("not found")
	ErrConflict = errors.New("written by someone else")
	ErrDenied   = errors.New("access denied")
	ErrCorrupt  = errors.New("wrong size or CRC32C")

	errStalled = errors.New("the connection stalled")
)

const (
	firstPause = 20 * time.Millisecond
	// Cloud Storage takes one write a second to a name, so longer pauses gain nothing.
	longestPause = time.Second
	longestStall = 30 * time.Second
	// Bytes that are wrong this many times were not damaged on the way.
	corruptTries = 3
)

type retrier struct {
	stall, patience time.Duration
	faults          *faultLog
}

// faultLog keeps the last fault that was retried, to explain a slow transfer.
type faultLog struct {
	mu   sync.Mutex
	last error
	at   time.Time
}

func (l *faultLog) add(err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.last, l.at = err, time.Now()
}

// FaultSince returns the last fault that was retried after t, or nil.
func (b *Bucket) FaultSince(t time.Time) error {
	b.faults.mu.Lock()
	defer b.faults.mu.Unlock()
	if b.faults.at.Before(t) {
		return nil
	}
	return b.faults.last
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
	)
	for pause := firstPause; ; pause = min(2*pause, longestPause) {
		err := classify(r.watch(ctx, try))
		switch {
		case err == nil:
			return nil
		case ctx.Err() != nil:
			return outOfTime(ctx, lastFault)
		case errors.As(err, new(lasting)):
			return err
		case errors.Is(err, ErrCorrupt):
			if corrupt++; corrupt == corruptTries {
				return err
			}
		case errors.Is(err, errStalled):
			// A slow link looks stalled while the kernel drains its send buffer.
			r.stall = min(2*r.stall, max(r.stall, longestStall))
		}
		r.faults.add(err)
		if lastFault = err; firstFault.IsZero() {
			firstFault = time.Now()
		}
		if !bounded && time.Since(firstFault) >= r.patience {
			return fmt.Errorf("still failing after %s: %w", r.patience, err)
		}
		select {
		case <-ctx.Done():
			return outOfTime(ctx, lastFault)
		case <-time.After(pause/2 + rand.N(pause/2)):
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

// classify shortens the service's errors and marks the lasting ones.
// See https://cloud.google.com/storage/docs/retry-strategy.
func classify(err error) error {
	var (
		reply *googleapi.Error
		token *auth.Error
	)
	switch {
	case errors.As(err, new(metadata.NotDefinedError)):
		return lasting{fmt.Errorf("%w: this VM has no service account", ErrDenied)}
	case errors.As(err, &token) && token.Response != nil && !token.Temporary():
		return lasting{fmt.Errorf("%w: %w", ErrDenied, token)}
	case !errors.As(err, &reply):
		if request, direct := err.(*url.Error); direct {
			return request.Err
		}
		return err
	}
	text := fmt.Sprintf("HTTP %d", reply.Code)
	if reply.Message != "" {
		text += fmt.Sprintf(" %.300q", reply.Message)
	}
	switch code := reply.Code; {
	case code == http.StatusRequestTimeout, code == http.StatusTooManyRequests, code >= 500:
		return errors.New(text)
	case code == http.StatusNotFound:
		return lasting{fmt.Errorf("%w (%s)", ErrNotFound, text)}
	case code == http.StatusPreconditionFailed:
		return lasting{ErrConflict}
	case code == http.StatusUnauthorized, code == http.StatusForbidden:
		return lasting{fmt.Errorf("%w (%s)", ErrDenied, text)}
	case code == http.StatusRequestedRangeNotSatisfiable:
		return lasting{fmt.Errorf("%w (%s)", ErrCorrupt, text)}
	case code == http.StatusBadRequest && strings.Contains(reply.Message, "CRC32C"):
		return fmt.Errorf("%w (%s)", ErrCorrupt, text)
	default:
		return lasting{errors.New(text)}
	}
}
