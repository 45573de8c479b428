package kube

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"spot-agent/internal/async"
)

// apiError is a reply other than 2xx, with what its Status object said.
type apiError struct {
	Message string `json:"message"`
	Details struct {
		Causes []statusCause `json:"causes"`
	} `json:"details"`

	code       int
	retryAfter time.Duration
}

type statusCause struct {
	Reason string `json:"reason"`
}

func readAPIError(response *http.Response) *apiError {
	failure := &apiError{code: response.StatusCode}
	// A proxy's error page is no Status, and the code alone describes it.
	_ = json.NewDecoder(io.LimitReader(response.Body, 16<<10)).Decode(failure)
	if seconds, err := strconv.Atoi(response.Header.Get("Retry-After")); err == nil {
		failure.retryAfter = time.Duration(seconds) * time.Second
	}
	return failure
}

func (e *apiError) Error() string {
	if e.Message == "" {
		return fmt.Sprintf("%d %s", e.code, http.StatusText(e.code))
	}
	return strings.Join(strings.Fields(e.Message), " ")
}

func (e *apiError) causedBy(reason string) bool {
	return slices.Contains(e.Details.Causes, statusCause{reason})
}

func hasCode(err error, code int) bool {
	failure, ok := errors.AsType[*apiError](err)
	return ok && failure.code == code
}

// isRejection tells an answer that a retry should not change from a passing fault.
func isRejection(err error) bool {
	failure, ok := errors.AsType[*apiError](err)
	return ok && failure.code < 500 &&
		!slices.Contains([]int{http.StatusRequestTimeout, http.StatusConflict, http.StatusTooManyRequests}, failure.code)
}

const (
	// longestPause also caps Retry-After, whose usual 10 s is most of the budget.
	longestPause = time.Second
	// An API server that is starting answers 401 or 403 until it has read its
	// keys and roles, so a rejection counts only once it has lasted this long.
	rejectionTimeout = 2 * time.Second
)

// attempts paces the retries of one request.
type attempts struct {
	pauses        *async.Backoff
	rejectedSince time.Time
}

// newAttempts has jitter, because a zone's Spot nodes are often preempted together.
func newAttempts() *attempts {
	pauses := async.NewBackoff(15*time.Millisecond, longestPause*3/4)
	pauses.RandomizationFactor = 1.0 / 3
	return &attempts{pauses: pauses}
}

// hopeless takes the latest failure and reports whether to stop trying.
func (a *attempts) hopeless(err error) bool {
	if !isRejection(err) {
		a.rejectedSince = time.Time{}
		return false
	}
	if a.rejectedSince.IsZero() {
		a.rejectedSince = time.Now()
	}
	return time.Since(a.rejectedSince) >= rejectionTimeout
}

func (a *attempts) nextPause(err error) time.Duration {
	if failure, ok := errors.AsType[*apiError](err); ok && failure.retryAfter > 0 {
		return longestPause
	}
	return a.pauses.NextBackOff()
}

// retry calls try until it succeeds, is rejected for good, or ctx ends. It
// returns the last fault, which says more than the context's error.
func retry(ctx context.Context, try func() error) error {
	tries := newAttempts()
	var fault error
	for {
		err := try()
		if err == nil {
			return nil
		}
		if fault == nil || ctx.Err() == nil {
			fault = err
		}
		if tries.hopeless(err) || async.Sleep(ctx, tries.nextPause(err)) != nil {
			return fault
		}
	}
}
