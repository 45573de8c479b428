package archive

import (
	"io"
	"sync"
	"sync/atomic"
	"time"
)

const progressInterval = 50 * time.Millisecond

// fault explains a slow transfer.
type fault struct {
	err error
	at  time.Time
}

// meter counts an upload's bytes.
type meter struct {
	scanned UploadResult
	began   time.Time
	fault   *atomic.Pointer[fault]

	sent   atomic.Int64 // over all tries
	stored atomic.Int64 // known to be in the bucket, sent or reused
	moving atomic.Int64 // handed to requests that have no answer yet
}

func (m *meter) read() UploadResult {
	r := m.scanned
	stored := m.stored.Load()
	r.Sent = min(m.sent.Load(), stored)
	r.Reused, r.Left = stored-r.Sent, r.Bytes-stored
	r.InFlight = min(m.moving.Load(), r.Left)
	r.Elapsed = time.Since(m.began)
	if last := m.fault.Load(); last != nil && !last.at.Before(m.began) {
		r.Fault = last.err
	}
	return r
}

// report calls progress, if it is set, until stop.
func (m *meter) report(progress func(UploadResult)) (stop func()) {
	if progress == nil {
		return func() {}
	}
	progress(m.read())
	stopped := make(chan struct{})
	go func() {
		for tick := time.Tick(progressInterval); ; {
			select {
			case <-tick:
				progress(m.read())
			case stopped <- struct{}{}:
				return
			}
		}
	}()
	return func() { <-stopped }
}

// meteredReader counts how far a request has read. A retry starts it over.
type meteredReader struct {
	source io.ReaderAt
	meter  *meter

	mu      sync.Mutex
	counted int64
	closed  bool // the HTTP client may still read after a failure
}

func (r *meteredReader) ReadAt(p []byte, offset int64) (int, error) {
	n, err := r.source.ReadAt(p, offset)
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.closed {
		r.meter.moving.Add(offset + int64(n) - r.counted)
		r.counted = offset + int64(n)
	}
	return n, err
}

func (r *meteredReader) close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.closed = true
	r.meter.moving.Add(-r.counted)
}
