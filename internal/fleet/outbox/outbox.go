// Package outbox gets reports and notes into the store of `report_to`, in the background,
// and remembers for the next boot what has not arrived.
package outbox

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"spot-agent/internal/async"
	"spot-agent/internal/fleet/format"
	"spot-agent/internal/store"
)

const (
	// maxInFlight lets an event's last revision pass one that has stalled.
	maxInFlight = 8
	// sendTimeout bounds one try, within which the store retries by itself.
	sendTimeout              = 15 * time.Second
	firstPause, longestPause = 500 * time.Millisecond, 5 * time.Minute
	// hurryAfter is how long a Flush waits before it makes tries of its own. Most writes take less.
	hurryAfter = 400 * time.Millisecond
	// keepAfter spares the disk the notes that arrive at once.
	keepAfter = time.Second
)

// ErrOff is what Open returns while there is no `report_to`.
var ErrOff = errors.New("there is no report_to")

// Outbox is safe for concurrent use. Only Recover and Flush wait.
type Outbox struct {
	life context.Context
	log  logrus.FieldLogger
	// open returns the store that is configured now.
	open  func() (store.Store, error)
	slots chan struct{}
	saves *async.Queue[struct{}]
	// saved belongs to the consumer of saves.
	saved stored

	mu sync.Mutex
	// pending and sent have each subject's latest revision.
	pending map[string]format.Document
	sent    map[string]format.Name
	// file is "" unless this agent keeps the outbox on the disk.
	file    string
	failure error
	arrived time.Time
	// delivered is closed and replaced whenever pending shrinks.
	delivered chan struct{}
}

// New returns an Outbox that sends until life ends.
func New(life context.Context, log logrus.FieldLogger, open func() (store.Store, error)) *Outbox {
	o := &Outbox{
		life: life, log: log, open: open, slots: make(chan struct{}, maxInFlight),
		pending: map[string]format.Document{}, sent: map[string]format.Name{}, delivered: make(chan struct{}),
	}
	o.saves = async.New(1, func([]struct{}) { o.save() })
	return o
}

// Put has a document sent, unless the same or a later revision has been put or sent. It
// takes the place of an earlier one that is still waiting.
func (o *Outbox) Put(document format.Document) {
	o.mu.Lock()
	defer o.mu.Unlock()
	name := document.Name
	if name.Revision <= max(o.sent[name.Subject].Revision, o.pending[name.Subject].Name.Revision) {
		return
	}
	o.pending[name.Subject] = document
	go o.deliver(document)
}

func (o *Outbox) isPending(name format.Name) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.pending[name.Subject].Name.Revision == name.Revision
}

func (o *Outbox) deliver(document format.Document) {
	if document.Name.Kind == format.Notes {
		defer time.AfterFunc(keepAfter, func() { o.saves.Push(struct{}{}) }).Stop()
	}
	pauses := async.NewBackoff(firstPause, longestPause)
	pauses.RandomizationFactor = 0.25 // a whole fleet has failed together
	for {
		select {
		case o.slots <- struct{}{}:
		case <-o.life.Done():
			return
		}
		isOver := !o.isPending(document.Name) || o.try(document)
		if <-o.slots; isOver || pauses.Sleep(o.life) != nil {
			return
		}
	}
}

// try reports whether the document needs no other.
func (o *Outbox) try(document format.Document) (isOver bool) {
	return o.conclude(document.Name, async.Guard(func() error { return o.send(document) }))
}

func (o *Outbox) send(document format.Document) error {
	to, err := o.open()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(o.life, sendTimeout)
	defer cancel()
	err = to.Create(ctx, store.Describe(document.Name.String(), document.Data), bytes.NewReader(document.Data))
	if errors.Is(err, store.ErrTaken) { // by an earlier try, since the name has the content's checksum
		return nil
	}
	return err
}

// conclude notes how a try went, and reports whether that was the last.
func (o *Outbox) conclude(name format.Name, err error) (isOver bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	switch {
	case err != nil && (o.life.Err() != nil || o.sent[name.Subject].Revision >= name.Revision):
		return true
	case err != nil && !errors.Is(err, ErrOff):
		if o.failure == nil {
			o.log.WithError(err).Warn("cannot send to report_to; the handlers are not affected, and it is tried again, at the next boot too")
		}
		o.failure = err
		return false
	case err == nil && name.Revision > o.sent[name.Subject].Revision:
		o.sent[name.Subject], o.arrived = name, time.Now()
	}
	if o.failure != nil && err == nil {
		o.log.Info("report_to can be reached again")
	}
	if o.failure = nil; o.pending[name.Subject].Name.Revision <= name.Revision {
		delete(o.pending, name.Subject)
	}
	close(o.delivered)
	o.delivered = make(chan struct{})
	o.saves.Push(struct{}{})
	return true
}

// Health says when something last arrived and, if the latest try has failed, why.
func (o *Outbox) Health() (arrived time.Time, failure error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.failure == nil || len(o.pending) == 0 {
		return o.arrived, nil
	}
	return o.arrived, fmt.Errorf("%d waiting: %w", len(o.pending), o.failure)
}

// Flush returns true once nothing is waiting, or false if ctx ends first. The network may go when it
// returns, so it does not leave a document to a try that has stalled, or to the end of a long pause.
func (o *Outbox) Flush(ctx context.Context) bool {
	pause := hurryAfter
	overdue := time.NewTimer(pause)
	defer overdue.Stop()
	for {
		o.mu.Lock()
		isEmpty, delivered := len(o.pending) == 0, o.delivered
		o.mu.Unlock()
		if isEmpty {
			return true
		}
		select {
		case <-delivered:
		case <-overdue.C:
			o.hurry()
			pause *= 2
			overdue.Reset(pause)
		case <-ctx.Done():
			return false
		}
	}
}

// hurry starts one more try at the newest documents. A repeat has the same name, so it does no harm.
func (o *Outbox) hurry() {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, document := range o.waiting()[:min(len(o.pending), maxInFlight)] {
		go o.try(document)
	}
}

// waiting puts the newest first. The caller holds mu.
func (o *Outbox) waiting() []format.Document {
	return slices.SortedFunc(maps.Values(o.pending), func(a, b format.Document) int { return newestFirst(a.Name, b.Name) })
}

func newestFirst(a, b format.Name) int {
	return cmp.Or(b.Time.Compare(a.Time), cmp.Compare(a.Subject, b.Subject))
}
