// Package async has the ways to wait: pauses that a context can end, and a queue
// and a timeout that keep slow or stuck work, such as writing a log or a record,
// off the path of the handlers.
package async

import (
	"sync"
	"time"
)

// Queue hands items, in order and in batches, to a consumer on another goroutine.
// It has no goroutine while it is empty.
type Queue[T any] struct {
	limit   int
	consume func([]T)

	mu               sync.Mutex
	items            []T
	pushed, consumed uint64
	running          bool
	// batchStart is zero while no batch is being consumed.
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
		go q.run()
	}
	return true
}

func (q *Queue[T]) run() {
	q.mu.Lock()
	defer q.mu.Unlock()
	for len(q.items) > 0 {
		batch := q.items
		q.items, q.batchStart = nil, time.Now()
		q.mu.Unlock()
		q.consume(batch)
		q.mu.Lock()
		q.consumed += uint64(len(batch))
		close(q.progress)
		q.progress = make(chan struct{})
	}
	q.running, q.batchStart = false, time.Time{}
}

// Flush waits for up to limit until what was pushed so far is consumed. Time that
// the consumer has already been stuck counts, so only one caller pays for it.
func (q *Queue[T]) Flush(limit time.Duration) (flushed bool) {
	q.mu.Lock()
	goal, progress := q.pushed, q.progress
	flushed = q.consumed >= goal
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
