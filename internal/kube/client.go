// Package kube empties one Kubernetes node before its VM goes, and puts the
// node back in service afterwards.
//
// It takes credentials and TLS from client-go and sends the few requests
// itself. The typed clients would add about 10 MiB to the idle agent, and their
// limit of 5 requests a second would spend the whole budget on one full node.
package kube

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"k8s.io/client-go/rest"
)

// component names the agent in user agents, Events and managed fields.
const component = "spot-agent"

// ErrNoCluster means that this machine has no credentials for any cluster.
var ErrNoCluster = errors.New("no cluster")

var errTooSlow = errors.New(noAnswer)

const (
	// A connection that has been silent for this long is pinged, and dropped
	// after as long again. That tells a dead connection from a slow answer.
	pingTimeout    = time.Second
	connectTimeout = 2 * time.Second
	// requestTimeout at first ends a request on a connection that is alive, or cannot be pinged.
	requestTimeout = 6 * time.Second
	// maxReplyBytes is far above a page of pods of the largest size seen in practice.
	maxReplyBytes = 64 << 20
)

// client is a connection to the API server. It lives for one job, so that an
// idle agent holds no connection and each job reads the current credentials.
type client struct {
	server string // without a trailing slash
	http   *http.Client
	close  func()
	// doublings counts how often requestTimeout has proved too short. The server
	// drops a request whose client has left, and waits 10 s by default for a
	// silent admission webhook, so no retry under a fixed limit would get through.
	doublings atomic.Int32
}

// connect uses the kubeconfig file, or the pod's ServiceAccount if there is
// none. It never looks at $KUBECONFIG or ~/.kube: a rehearsal must not evict
// pods from whichever cluster its user last worked on.
func connect(kubeconfig string) (*client, error) {
	config, err := loadConfig(kubeconfig)
	if err != nil {
		return nil, err
	}
	config.UserAgent = component
	server, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return nil, err
	}
	tlsConfig, err := rest.TLSConfigFor(config)
	if err != nil {
		return nil, err
	}
	transport := &http.Transport{
		Proxy:               http.ProxyFromEnvironment,
		DialContext:         (&net.Dialer{Timeout: connectTimeout}).DialContext,
		TLSClientConfig:     tlsConfig,
		TLSHandshakeTimeout: connectTimeout,
		IdleConnTimeout:     requestTimeout,
		ForceAttemptHTTP2:   true,
		HTTP2:               &http.HTTP2Config{SendPingTimeout: pingTimeout, PingTimeout: pingTimeout},
	}
	if config.Proxy != nil {
		transport.Proxy = config.Proxy
	}
	authenticated, err := rest.HTTPWrappersForConfig(config, transport)
	if err != nil {
		return nil, err
	}
	return &client{
		server: strings.TrimSuffix(server.String(), "/"),
		http: &http.Client{
			Transport: authenticated,
			// The token would follow a redirect to any host.
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		},
		close: transport.CloseIdleConnections,
	}, nil
}

// call makes one attempt at a request. in and out may be nil.
func (c *client) call(ctx context.Context, method, path string, in, out any) error {
	doublings := c.doublings.Load()
	ctx, cancel := context.WithTimeoutCause(ctx, requestTimeout<<doublings, errTooSlow)
	defer cancel()
	defer func() {
		if errors.Is(context.Cause(ctx), errTooSlow) {
			c.doublings.CompareAndSwap(doublings, doublings+1)
		}
	}()
	body, err := c.open(ctx, method, path, in)
	if err != nil {
		return err
	}
	defer body.Close()
	reply, err := io.ReadAll(io.LimitReader(body, maxReplyBytes))
	if err != nil || out == nil {
		return err
	}
	if err := json.Unmarshal(reply, out); err != nil {
		return fmt.Errorf("unreadable reply from the API server: %w", err)
	}
	return nil
}

// open returns the body of a successful reply. Any other reply is an *apiError.
func (c *client) open(ctx context.Context, method, path string, in any) (io.ReadCloser, error) {
	var body []byte
	if in != nil {
		var err error
		if body, err = json.Marshal(in); err != nil {
			return nil, err
		}
	}
	request, err := http.NewRequestWithContext(ctx, method, c.server+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Accept", "application/json")
	request.Header.Set("Content-Type", "application/json")
	if method == http.MethodPatch {
		request.Header.Set("Content-Type", "application/merge-patch+json")
	}
	if _, strategic := in.(strategicPatch); strategic {
		request.Header.Set("Content-Type", "application/strategic-merge-patch+json")
	}
	response, err := c.http.Do(request)
	if err != nil {
		// Without the URL, pods that met the same fault share one entry in the result.
		if failed, ok := errors.AsType[*url.Error](err); ok {
			err = failed.Err
		}
		return nil, err
	}
	if response.StatusCode/100 != 2 {
		defer response.Body.Close()
		return nil, readAPIError(response)
	}
	return response.Body, nil
}
