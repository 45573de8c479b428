// Package gcstest is Cloud Storage for tests: a store behind a loopback proxy that
// adds faults, a rate cap, latency and the rules of the real service that a fake
// leaves out. The store is fake-gcs-server under the build tag "tools", and Lean
// otherwise.
package gcstest

import (
	"cmp"
	"encoding/json"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/time/rate"
)

// Bucket is the one bucket that exists.
const Bucket = "checkpoints"

var quiet = log.New(io.Discard, "", 0)

// Options describe the service. The zero value is fast and has no rate limits.
type Options struct {
	// Store holds the objects. The default is NewStore(t, "").
	Store http.Handler
	// Rate caps each connection, in bytes a second each way.
	Rate int
	// Latency is added to each request.
	Latency time.Duration
	// WriteInterval is the least time between two writes to one name. The real
	// service's is a second.
	WriteInterval time.Duration
	// WritesPerSecond limits the whole bucket's writes and deletes, and lets one
	// second's worth through at once. A new bucket takes about 1000.
	WritesPerSecond int
	// NoListedChecksums leaves CRC32C and MD5 out of listings, as a customer-managed
	// key does, and out of an object's metadata too.
	NoListedChecksums bool
	// PageSize is the most objects in one page of a listing; 0 means the real 1000.
	PageSize int
	// SoftDelete is the retention that the bucket's policy reports; 0 means none.
	SoftDelete time.Duration
	// Hierarchical gives the bucket folders, which outlast their objects.
	Hierarchical bool
}

// Server is the proxy.
type Server struct {
	// Host is the value for STORAGE_EMULATOR_HOST.
	Host string

	t      testing.TB
	opts   Options
	hook   atomic.Pointer[Hook]
	names  sync.Map // object name to *nameState
	over   chan struct{}
	writes *rate.Limiter
	// emptied has the folders from which an object was deleted, as keys.
	emptied sync.Map
}

// NewStore returns the store that the build tag selects. dir is as for Fake.
func NewStore(t testing.TB, dir string) http.Handler {
	if useFake {
		return Fake(t, dir)
	}
	return NewLean()
}

// Start runs a server until the test ends.
func Start(t testing.TB, opts Options) *Server {
	t.Helper()
	if opts.Store == nil {
		opts.Store = NewStore(t, "")
	}
	opts.PageSize = cmp.Or(opts.PageSize, 1000)
	s := &Server{t: t, opts: opts, over: make(chan struct{})}
	if opts.WritesPerSecond > 0 {
		s.writes = rate.NewLimiter(rate.Limit(opts.WritesPerSecond), opts.WritesPerSecond)
	}
	front := httptest.NewUnstartedServer(http.HandlerFunc(s.serve))
	front.Config.ErrorLog = quiet
	if opts.Rate > 0 {
		front.Listener = cappedListener{Listener: front.Listener, rate: opts.Rate}
	}
	front.Start()
	t.Cleanup(func() {
		close(s.over)
		front.CloseClientConnections()
		front.Close()
	})
	s.Host = front.Listener.Addr().String()
	return s
}

// Env points a process's storage client at s, and its metadata client too, so
// that it can never reach the real one. Append a simulator's address to use that.
func (s *Server) Env() []string {
	return []string{"STORAGE_EMULATOR_HOST=" + s.Host, "GCE_METADATA_HOST=" + s.Host}
}

// Op is a kind of request.
type Op string

// The requests that the proxy tells apart.
const (
	Insert   Op = "insert"
	Compose  Op = "compose"
	Download Op = "download"
	Stat     Op = "stat"
	List     Op = "list"
	Delete   Op = "delete"
	Ask      Op = "testIamPermissions"
	Other    Op = "other"

	GetBucket    Op = "getBucket"
	GetLayout    Op = "getStorageLayout"
	ListFolders  Op = "listFolders"
	DeleteFolder Op = "deleteFolder"
)

// Request is what a Hook sees. For List and ListFolders, Object is the prefix.
type Request struct {
	Op     Op
	Bucket string
	Object string
}

// Parse recognises a request of the JSON API.
func Parse(r *http.Request) Request {
	_, path, _ := strings.Cut(r.URL.EscapedPath(), "/storage/v1/b/")
	parts, query := strings.Split(path, "/"), r.URL.Query()
	request := Request{Op: Other, Bucket: parts[0]}
	if len(parts) > 2 {
		request.Object, _ = url.PathUnescape(parts[2])
	}
	switch {
	case len(parts) == 1 && r.Method == http.MethodGet:
		request.Op = GetBucket
	case len(parts) == 2 && parts[1] == "storageLayout":
		request.Op = GetLayout
	case len(parts) == 2 && parts[1] == "folders":
		request.Op, request.Object = ListFolders, query.Get("prefix")
	case len(parts) == 3 && parts[1] == "folders" && r.Method == http.MethodDelete:
		request.Op = DeleteFolder
	case len(parts) == 3 && parts[1] == "iam":
		request.Op, request.Object = Ask, ""
	case len(parts) == 2 && r.Method == http.MethodGet:
		request.Op, request.Object = List, query.Get("prefix")
	case len(parts) == 2 && query.Get("uploadType") == "multipart":
		request.Op, request.Object = Insert, query.Get("name")
	case len(parts) == 4 && parts[3] == "compose":
		request.Op = Compose
	case len(parts) == 3 && r.Method == http.MethodDelete:
		request.Op = Delete
	case len(parts) == 3 && query.Get("alt") == "media":
		request.Op = Download
	case len(parts) == 3:
		request.Op = Stat
	}
	return request
}

func (s *Server) serve(w http.ResponseWriter, r *http.Request) {
	time.Sleep(s.opts.Latency)
	request := Parse(r)
	next := func(w http.ResponseWriter, r *http.Request) { s.enforce(w, r, request) }
	if hook := s.hook.Load(); hook != nil && *hook != nil && request.Bucket != "" {
		if fault := (*hook)(request); fault != nil {
			fault(exchange{w: w, r: r, next: next, over: s.over})
			return
		}
	}
	next(w, r)
}

// Refuse answers with an error of the JSON API.
func Refuse(w http.ResponseWriter, status int, message string) {
	var body struct {
		Error struct {
			Code    int    `json:"code"`
			Message string `json:"message"`
		} `json:"error"`
	}
	body.Error.Code, body.Error.Message = status, message
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body)
}
