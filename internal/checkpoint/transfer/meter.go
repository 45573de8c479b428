package transfer

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"spot-agent/internal/checkpoint/tree"
	"spot-agent/internal/ui/humanize"
)

// Meter counts an upload's bytes. It is safe for concurrent use.
type Meter struct {
	sent   atomic.Int64 // over all tries
	stored atomic.Int64 // known to be in the store, sent or reused

	mu      sync.Mutex
	flights []*flight // oldest first
}

// Progress says how far an upload has come.
type Progress struct {
	// Sent, Reused and Left are bytes, and add up to the checkpoint's. Reused ones did not have to travel.
	Sent, Reused, Left int64
	// InFlight is the part of Left that has gone out, unconfirmed.
	InFlight int64
	// Awaited names the files in the request that has been under way for longest, if there is one.
	Awaited string
}

// Reuse counts bytes that the store has. A negative size takes them back.
func (m *Meter) Reuse(size int64) { m.stored.Add(size) }

// StartOver is for another try at the same upload.
func (m *Meter) StartOver() { m.stored.Store(0) }

// Read is given the checkpoint's size.
func (m *Meter) Read(total int64) (p Progress) {
	stored := m.stored.Load()
	p.Sent = min(m.sent.Load(), stored)
	p.Reused, p.Left = stored-p.Sent, total-stored
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, f := range slices.Backward(m.flights) {
		p.InFlight, p.Awaited = min(p.InFlight+f.read.Load(), p.Left), f.files
	}
	return p
}

// flight is a request that has no answer yet.
type flight struct {
	meter *Meter
	files string
	read  atomic.Int64
}

func (m *Meter) launch(t *tree.Tree, pieces []piece) *flight {
	others := 0
	for i := 1; i < len(pieces); i++ {
		if pieces[i].file != pieces[i-1].file {
			others++
		}
	}
	f := &flight{meter: m, files: nameFiles(t.NameOf(pieces[0].file), others)}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.flights = append(m.flights, f)
	return f
}

func nameFiles(first string, others int) string {
	if others == 0 {
		return fmt.Sprintf("%q", first)
	}
	return fmt.Sprintf("%q and %s", first, humanize.Count(others, "other file"))
}

func (f *flight) reach(position int64) { f.read.Store(position) }

func (f *flight) land() {
	f.meter.mu.Lock()
	defer f.meter.mu.Unlock()
	f.meter.flights = slices.DeleteFunc(f.meter.flights, func(other *flight) bool { return other == f })
}
