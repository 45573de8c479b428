package probe

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/sirupsen/logrus"
)

const (
	maxRequest  = 16 << 10
	acceptPause = 50 * time.Millisecond
	// slowScrape is when those who wait for /metrics count as stalled. It reads the disk.
	slowScrape = 250 * time.Millisecond
)

// probeServer answers one request on each connection. An http.Server would not
// tell which connections are stalled, and lingers over those that it refuses.
type probeServer struct {
	routes http.Handler
	log    logrus.FieldLogger
	// timeout is how long a connection may last.
	timeout time.Duration

	mu sync.Mutex
	// scrape is the page of metrics that is being made, if any.
	scrape *scrape
}

// scrape is shared by all who ask meanwhile, so that many cost no more than one.
type scrape struct {
	slow, done chan struct{}
	answer     *answer
}

// serve closes socket and returns when ctx ends.
func (s *probeServer) serve(ctx context.Context, socket *net.TCPListener) {
	defer socket.Close()
	defer context.AfterFunc(ctx, func() { _ = socket.Close() })()
	for all := newClients(s.timeout); ctx.Err() == nil; {
		if conn, err := socket.AcceptTCP(); err == nil {
			all.admit(ctx, conn, s.serveClient)
		} else if !errors.Is(err, net.ErrClosed) {
			time.Sleep(acceptPause) // out of descriptors or memory
		}
	}
}

func (s *probeServer) serveClient(ctx context.Context, c *client) {
	request, err := http.ReadRequest(bufio.NewReader(io.LimitReader(c, maxRequest)))
	var a *answer
	switch {
	case errors.Is(err, io.EOF) || ctx.Err() != nil:
	case err != nil:
		a = &answer{status: http.StatusBadRequest}
	case request.URL.Path == "/metrics" && (request.Method == http.MethodGet || request.Method == http.MethodHead):
		a = s.awaitScrape(ctx, c)
	default:
		a = s.render(request.WithContext(ctx))
	}
	if a != nil {
		a.send(c, request)
	}
}

// awaitScrape returns nil if ctx ends first.
func (s *probeServer) awaitScrape(ctx context.Context, c *client) *answer {
	page := s.joinScrape()
	for slow := page.slow; ; slow = nil {
		select {
		case <-page.done:
			return page.answer
		case <-slow:
			c.setStall(awaitsScrape)
		case <-ctx.Done():
			return nil
		}
	}
}

func (s *probeServer) joinScrape() *scrape {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.scrape != nil {
		return s.scrape
	}
	page := &scrape{slow: make(chan struct{}), done: make(chan struct{})}
	s.scrape = page
	go func() {
		defer time.AfterFunc(slowScrape, func() { close(page.slow) }).Stop()
		request, _ := http.NewRequest(http.MethodGet, "/metrics", nil)
		page.answer = s.render(request)
		s.mu.Lock()
		defer s.mu.Unlock()
		s.scrape = nil
		close(page.done)
	}()
	return page
}

func (s *probeServer) render(request *http.Request) (a *answer) {
	defer func() {
		if cause := recover(); cause != nil {
			s.log.WithField("panic", cause).Error("cannot answer a request")
			a = &answer{status: http.StatusInternalServerError}
		}
	}()
	a = &answer{status: http.StatusOK, header: http.Header{}}
	s.routes.ServeHTTP(a, request)
	return a
}

// answer is an http.ResponseWriter that keeps what it is given.
type answer struct {
	status int
	header http.Header
	bytes.Buffer
}

func (a *answer) Header() http.Header    { return a.header }
func (a *answer) WriteHeader(status int) { a.status = status }

func (a *answer) send(to io.Writer, request *http.Request) {
	response := http.Response{
		StatusCode: a.status, ProtoMajor: 1, ProtoMinor: 1, Header: a.header, Request: request, Close: true,
		ContentLength: int64(a.Len()), Body: io.NopCloser(bytes.NewReader(a.Bytes())),
	}
	buffered := bufio.NewWriter(to)
	if response.Write(buffered) == nil {
		_ = buffered.Flush()
	}
}
