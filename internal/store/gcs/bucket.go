// Package gcs moves verified bytes to and from one Cloud Storage bucket. It
// adds to Google's client what a deadline needs: one connection per request in
// flight, retries that also notice a stalled stream, and writes that are safe
// to repeat.
package gcs

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"strings"
	"time"

	"google.golang.org/api/option"
	storage "google.golang.org/api/storage/v1"
)

// EmulatorEnv names the variable that replaces the service's address and turns
// authentication off, as it does for Google's own tools.
const EmulatorEnv = "STORAGE_EMULATOR_HOST"

const (
	defaultStall    = 3 * time.Second
	defaultPatience = 2 * time.Minute
	maxIdleConns    = 512
)

// Options adjust a Bucket. The zero value is what the agent uses.
type Options struct {
	// Emulator stands in for $STORAGE_EMULATOR_HOST.
	Emulator string
	// Stall is how long a request may move no bytes before it is sent again.
	Stall time.Duration
	// Patience is how long a request is retried if its context has no deadline.
	Patience time.Duration
}

// Bucket is safe for concurrent use.
type Bucket struct {
	name      string
	objects   *storage.ObjectsService
	buckets   *storage.BucketsService
	transport *http.Transport
	retrier
}

// Open prepares a client with the default credentials. It does not contact
// Cloud Storage.
func Open(name string, opts Options) (*Bucket, error) {
	// HTTP/2 would put every stream on one connection, and so under one
	// connection's rate.
	var http1 http.Protocols
	http1.SetHTTP1(true)
	transport := &http.Transport{
		Proxy:               http.ProxyFromEnvironment,
		DialContext:         new(net.Dialer).DialContext,
		Protocols:           &http1,
		MaxIdleConnsPerHost: maxIdleConns,
		IdleConnTimeout:     30 * time.Second,
		TLSHandshakeTimeout: 10 * time.Second,
	}
	client := &http.Client{Transport: transport}
	settings := []option.ClientOption{option.WithHTTPClient(client)}

	if emulator := cmp.Or(opts.Emulator, os.Getenv(EmulatorEnv)); emulator != "" {
		if !strings.Contains(emulator, "://") {
			emulator = "http://" + emulator
		}
		settings = append(settings, option.WithEndpoint(strings.TrimRight(emulator, "/")+"/storage/v1/"))
	} else if err := authorize(client); err != nil {
		return nil, err
	}

	service, err := storage.NewService(context.Background(), settings...)
	if err != nil {
		return nil, fmt.Errorf("creating the Cloud Storage client: %w", err)
	}
	service.UserAgent = "spot-agent"
	return &Bucket{
		name: name, objects: service.Objects, buckets: service.Buckets, transport: transport,
		retrier: retrier{stall: cmp.Or(opts.Stall, defaultStall), patience: cmp.Or(opts.Patience, defaultPatience), faults: new(faultLog)},
	}, nil
}

// Rest closes idle connections. The Bucket stays usable.
func (b *Bucket) Rest() { b.transport.CloseIdleConnections() }
