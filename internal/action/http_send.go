package action

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"
	"unicode"

	"spot-agent/internal/async"
	"spot-agent/internal/fsutil/confine"
	"spot-agent/internal/proc"
	"spot-agent/internal/turns"
)

const firstRetry, slowestRetry = 50 * time.Millisecond, time.Second

// passingFault is a failure that may not last.
type passingFault struct {
	error
	retryAfter time.Duration
}

func (f passingFault) Unwrap() error { return f.error }

// notListening is a server that is not running.
type notListening struct{ message string }

func (n notListening) Error() string { return n.message }
func (notListening) Unwrap() error   { return proc.ErrNotRunning }

// send makes the request, and again after each passing fault until the cut.
func (r *request) send(ctx context.Context, turn *turns.Turn) error {
	turn.Progress("%s had not answered", r.describe())
	for delay := firstRetry; ; delay = min(2*delay, slowestRetry) {
		err := r.attempt(ctx, turn)
		if err == nil {
			turn.Progress("")
		}
		fault, passing := errors.AsType[passingFault](err)
		// Only a server that was away from the start counts as not running.
		if !passing || ctx.Err() != nil || r.optional && delay == firstRetry && errors.Is(err, proc.ErrNotRunning) {
			return err
		}
		turn.Progress("%v", err)
		if async.Sleep(ctx, max(delay, min(fault.retryAfter, time.Until(turn.Deadline())/2))) != nil {
			return ctx.Err()
		}
	}
}

// attempt makes the request once. It follows no redirect: that would hand the
// headers to another server, and could turn a POST into a GET that saves nothing.
func (r *request) attempt(ctx context.Context, turn *turns.Turn) error {
	req, err := r.build(ctx, turn)
	if err != nil {
		return err
	}
	resp, err := r.transport.RoundTrip(req)
	if err != nil {
		return r.explain(err)
	}
	_ = resp.Body.Close()
	status := resp.StatusCode
	if status/100 == 2 {
		return nil
	}
	// The body is left out, since servers echo requests.
	err = fmt.Errorf("%s answered %d %s", r.describe(), status, http.StatusText(status))
	if status == http.StatusRequestTimeout || status == http.StatusTooManyRequests || status/100 == 5 && status != http.StatusNotImplemented {
		seconds, _ := strconv.ParseUint(resp.Header.Get("Retry-After"), 10, 16)
		return passingFault{err, time.Duration(seconds) * time.Second}
	}
	return err
}

// explain words a failure without the address, which may be part of a secret.
func (r *request) explain(err error) error {
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
		return fmt.Errorf("%s: the server's certificate is not trusted for this name", r.describe())
	}
	if refusal, refused := errors.AsType[*confine.Refusal](err); refused {
		return fmt.Errorf("%s: %w", r.describe(), refusal)
	}
	cause := "the connection broke, or the answer was not HTTP"
	if dns, ok := errors.AsType[*net.DNSError](err); ok {
		cause = "name lookup: " + dns.Err
	} else if errno, ok := errors.AsType[syscall.Errno](err); ok {
		cause = errno.Error()
	} else if os.IsTimeout(err) {
		cause = "no answer"
	}
	message := r.describe() + ": " + cause
	if errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, syscall.ENOENT) {
		return passingFault{error: notListening{message}}
	}
	return passingFault{error: errors.New(message)}
}

func (r *request) build(ctx context.Context, turn *turns.Turn) (*http.Request, error) {
	address, err := r.URL.Expand(turn, escapeForURL)
	if err != nil {
		return nil, err
	}
	body := ""
	if r.JSON != nil {
		if body, err = r.JSON.Render(turn); err != nil {
			return nil, err
		}
	}
	req, err := http.NewRequestWithContext(ctx, r.Method, address, strings.NewReader(body))
	if err != nil || req.URL.Host == "" || req.URL.Scheme != "http" && req.URL.Scheme != "https" {
		return nil, fmt.Errorf("%s: not a valid http or https URL", r.describe())
	}
	req.Header.Set("User-Agent", "spot-agent")
	if r.JSON != nil {
		req.Header.Set("Content-Type", "application/json")
	}
	if user := req.URL.User; user != nil {
		password, _ := user.Password()
		req.SetBasicAuth(user.Username(), password)
	}
	for name, text := range r.Headers {
		value, err := text.Expand(turn, escapeForHeader)
		if err != nil {
			return nil, err
		}
		req.Header.Set(name, strings.TrimSpace(value))
	}
	if host := req.Header.Get("Host"); host != "" {
		req.Host = host
	}
	return req, nil
}

// escapeForURL leaves alone only a secret that is the URL's start.
func escapeForURL(before, value string) string {
	switch {
	case before == "":
		return value
	case strings.Contains(before, "?"):
		return url.QueryEscape(value)
	case strings.Count(before, "/") < 3: // the user, password or host
		return strings.ReplaceAll(url.QueryEscape(value), "+", "%20")
	}
	return url.PathEscape(value)
}

func escapeForHeader(_, value string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, value)
}
