// Package async keeps work that may be slow or stuck, such as writing a log or a
// record, off the path of the handlers.
package async

import (
	"sync"
	"time"
)

// linger is how long an idle queue leaves the cores to whoever pushed: the first
// items of an event come just as its handlers are being started.
const linger = 3 * time.Millisecond

// Queue hands items, in order and in batches, to a consumer on another goroutine.
// It has no goroutine while it is empty.
type Queue[T any] struct {
	limit   int
	consume func([]T)

	// consuming is held while a batch is consumed.
	consuming sync.Mutex

	mu               sync.Mutex
	items            []T
	pushed, consumed uint64
	running          bool
	start            *time.Timer
	// batchStart is zero between batches.
	batchStart time.Time
	progress   chan struct{}
}

// New returns a queue that holds up to limit items.
func New[T any](limit int, consume func([]T)) *Queue[T] {
	return &Queue[T]{limit: limit, consume: consume, progress: make(chan struct{})}
}

// Push never blocks. It drops the item and returns false if the queue is full.
func (q *Queue[T]) Push(item T) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.items) >= q.limit {
		return false
	}
	q.items = append(q.items, item)
	q.pushed++
	if !q.running {
		q.running = true
		q.start = time.AfterFunc(linger, q.run)
	}
	return true
}

func (q *Queue[T]) run() {
	for more := true; more; {
		q.Drain()
		q.mu.Lock()
		more = len(q.items) > 0
		q.running = more
		q.mu.Unlock()
	}
}

// Drain consumes what was pushed so far on the caller's goroutine, however long
// that takes.
func (q *Queue[T]) Drain() {
	q.consuming.Lock()
	defer q.consuming.Unlock()
	q.mu.Lock()
	batch := q.items
	if len(batch) == 0 {
		q.mu.Unlock()
		return
	}
	q.items, q.batchStart = nil, time.Now()
	q.mu.Unlock()

	q.consume(batch)

	q.mu.Lock()
	defer q.mu.Unlock()
	q.consumed += uint64(len(batch))
	q.batchStart = time.Time{}
	close(q.progress)
	q.progress = make(chan struct{})
}

// Flush waits for up to limit until what was pushed so far is consumed. Time that
// the consumer has already been stuck counts, so only one caller pays for it.
func (q *Queue[T]) Flush(limit time.Duration) (flushed bool) {
	q.mu.Lock()
	goal, progress := q.pushed, q.progress
	flushed = q.consumed >= goal
	if q.running && q.start.Stop() {
		go q.run()
	}
	if !q.batchStart.IsZero() {
		limit -= time.Since(q.batchStart)
	}
	q.mu.Unlock()
	for expired := time.After(limit); !flushed; {
		select {
		case <-progress:
		case <-expired:
			return false
		}
		q.mu.Lock()
		flushed, progress = q.consumed >= goal, q.progress
		q.mu.Unlock()
	}
	return true
}
