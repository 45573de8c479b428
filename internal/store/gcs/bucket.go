// Package gcs is the store in a Cloud Storage bucket. It adds to Google's client
// what a deadline needs: one connection per request in flight, retries that also
// notice a stalled stream, and writes that are safe to repeat.
package gcs

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"regexp"
	"strings"
	"sync/atomic"
	"time"

	"google.golang.org/api/option"
	storage "google.golang.org/api/storage/v1"

	"spot-agent/internal/store"
)

// EmulatorEnv names the variable that replaces the service's address and turns
// authentication off, as it does for Google's own tools.
const EmulatorEnv = "STORAGE_EMULATOR_HOST"

const (
	maxIdleConns = 512
	userAgent    = "spot-agent"
)

var bucketName = regexp.MustCompile(`^[a-z0-9][a-z0-9._-]+[a-z0-9]$`)

// CheckBucket refuses a name that no bucket can have.
func CheckBucket(name string) error {
	if !bucketName.MatchString(name) {
		return fmt.Errorf("%q is not a bucket name (three or more of a-z, 0-9, '.', '_' and '-')", name)
	}
	return nil
}

// bucket is a store.Store, a store.IdleCloser and a store.Tidier.
type bucket struct {
	name, prefix string
	objects      *storage.ObjectsService
	buckets      *storage.BucketsService
	folders      *storage.FoldersService
	endpoint     string
	client       *http.Client
	transport    *http.Transport
	// maxListed is store.MaxListed, except in tests.
	maxListed int
	// hierarchical is nil until the service has said.
	hierarchical atomic.Pointer[bool]
	retrier
}

// Open prepares a client with the default credentials.
func Open(at store.Location, opts store.Options) (store.Store, error) {
	b, err := open(at, opts)
	if err != nil {
		return nil, err
	}
	return b, nil
}

func open(at store.Location, opts store.Options) (*bucket, error) {
	if err := refusePlaceholder(at, opts); err != nil {
		return nil, err
	}
	// HTTP/2 would put every stream on one connection, and so under one
	// connection's rate.
	var http1 http.Protocols
	http1.SetHTTP1(true)
	transport := &http.Transport{
		Proxy:                  http.ProxyFromEnvironment,
		DialContext:            new(net.Dialer).DialContext,
		Protocols:              &http1,
		MaxIdleConnsPerHost:    maxIdleConns,
		IdleConnTimeout:        30 * time.Second,
		TLSHandshakeTimeout:    10 * time.Second,
		MaxResponseHeaderBytes: maxReply,
		// Room for one chunk of a body with its framing, which then takes one write and not three.
		WriteBufferSize: 33 << 10,
	}
	client := &http.Client{Transport: boundedReplies{transport}}
	retrier := newRetrier(opts)
	var err error
	settings := []option.ClientOption{option.WithHTTPClient(client)}

	if emulator := emulatorOf(opts); emulator != "" {
		if !strings.Contains(emulator, "://") {
			emulator = "http://" + emulator
		}
		settings = append(settings, option.WithEndpoint(strings.TrimRight(emulator, "/")+"/storage/v1/"))
	} else if retrier.authorizer, err = authorize(client); err != nil {
		return nil, err
	}

	service, err := storage.NewService(context.Background(), settings...)
	if err != nil {
		return nil, fmt.Errorf("creating the Cloud Storage client: %w", err)
	}
	service.UserAgent = userAgent
	return &bucket{
		name: at.Bucket, prefix: at.Prefix, objects: service.Objects, buckets: service.Buckets, folders: service.Folders,
		endpoint: service.BasePath, client: client, transport: transport, maxListed: store.MaxListed, retrier: retrier,
	}, nil
}

func (b *bucket) CloseIdleConnections() { b.transport.CloseIdleConnections() }
