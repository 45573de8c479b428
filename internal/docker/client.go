// Package docker is the few calls of the Docker Engine API that handlers need.
package docker

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"sync"
	"syscall"

	"spot-agent/internal/fsutil/confine"
	"spot-agent/internal/proc"
	"spot-agent/internal/ui/humanize"
)

const (
	defaultHost = "unix:///var/run/docker.sock"
	maxAnswer   = 32 << 20
)

// ErrRemoved is wrapped by the error for a container that the engine does not have.
var ErrRemoved = errors.New("it has been removed")

// Engine is a client that keeps no connection between calls. Where no engine
// listens, its errors wrap proc.ErrNotRunning.
type Engine struct {
	socket    string
	transport *http.Transport
	unusable  error

	mu sync.Mutex
	// version is the API version of every call. It is "" until the first.
	version string
}

// Local returns the engine at DOCKER_HOST, or at Docker's usual socket. If DOCKER_HOST
// names no socket on this machine, every call says so.
func Local() *Engine {
	socket, isLocal := strings.CutPrefix(cmp.Or(strings.TrimSpace(os.Getenv("DOCKER_HOST")), defaultHost), "unix://")
	if !isLocal {
		return &Engine{unusable: errors.New("DOCKER_HOST must name a socket on this machine, as " + defaultHost + " does")}
	}
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) {
		return confine.Dial(ctx, new(net.Dialer), socket)
	}
	return &Engine{socket: socket, transport: &http.Transport{DialContext: dial, DisableKeepAlives: true}}
}

// open returns an answer's body once its headers have come.
func (e *Engine) open(ctx context.Context, method, path string) (io.ReadCloser, error) {
	version, err := e.negotiate(ctx)
	if err != nil {
		return nil, err
	}
	answer, err := e.send(ctx, method, "/v"+version+path)
	if err != nil {
		return nil, err
	}
	return answer.Body, nil
}

func (e *Engine) send(ctx context.Context, method, path string) (*http.Response, error) {
	if e.unusable != nil {
		return nil, e.unusable
	}
	request, err := http.NewRequestWithContext(ctx, method, "http://docker"+path, nil)
	if err != nil {
		return nil, err
	}
	answer, err := e.transport.RoundTrip(request)
	switch {
	case errors.Is(err, os.ErrNotExist) || errors.Is(err, syscall.ECONNREFUSED):
		return nil, fmt.Errorf("%w: no Docker engine listens on %s", proc.ErrNotRunning, e.socket)
	case err != nil:
		return nil, fmt.Errorf("the Docker engine: %w", err)
	case answer.StatusCode/100 == 2 || answer.StatusCode == http.StatusNotModified: // it was in that state already
		return answer, nil
	}
	var refusal struct{ Message string }
	_ = read(answer.Body, &refusal)
	if answer.StatusCode == http.StatusNotFound && strings.Contains(strings.ToLower(refusal.Message), "no such container") {
		return nil, ErrRemoved
	}
	return nil, fmt.Errorf("the Docker engine answered %d: %s", answer.StatusCode, humanize.Shorten(humanize.Line(refusal.Message), 300))
}

func read(body io.ReadCloser, into any) error {
	defer body.Close()
	if err := json.NewDecoder(io.LimitReader(body, maxAnswer)).Decode(into); err != nil {
		return fmt.Errorf("the Docker engine's answer: %w", err)
	}
	return nil
}

func (e *Engine) get(ctx context.Context, path string, into any) error {
	body, err := e.open(ctx, http.MethodGet, path)
	if err != nil {
		return err
	}
	return read(body, into)
}

func (e *Engine) post(ctx context.Context, path string) error {
	body, err := e.open(ctx, http.MethodPost, path)
	if err != nil {
		return err
	}
	return body.Close()
}

func (c Container) path(verb string) string {
	return "/containers/" + url.PathEscape(c.ID) + "/" + verb
}
