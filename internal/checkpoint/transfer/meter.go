package transfer

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"spot-agent/internal/ui/humanize"
)

// Meter counts an upload's bytes. It is safe for concurrent use.
type Meter struct {
	sent atomic.Int64 // over all tries
	// unplaced bytes have yet to be read, and unconfirmed ones are in packs that have yet to arrive.
	unplaced, unconfirmed atomic.Int64

	mu      sync.Mutex
	flights []*flight // oldest first
}

// Progress says how far an upload has come.
type Progress struct {
	// Sent, Reused and Left are bytes. Reused ones did not have to travel. They add up to the
	// checkpoint's, unless some were sent of a file that changed afterwards.
	Sent, Reused, Left int64
	// InFlight is the part of Left that has gone out, unconfirmed.
	InFlight int64
	// Awaited names the files in the request that has been under way for longest, if there is one.
	Awaited string
}

// StartOver is for another try, which has so many bytes to look at.
func (m *Meter) StartOver(size int64) {
	m.unplaced.Store(size)
	m.unconfirmed.Store(0)
}

// Finish follows a commit. What is still unsent then was not needed for it.
func (m *Meter) Finish() { m.StartOver(0) }

// Read is given the checkpoint's size.
func (m *Meter) Read(total int64) (p Progress) {
	p.Left = min(m.unplaced.Load()+m.unconfirmed.Load(), total)
	p.Sent = m.sent.Load()
	p.Reused = max(total-p.Left-p.Sent, 0)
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

func (m *Meter) launch(pieces []piece) *flight {
	others := 0
	for i := 1; i < len(pieces); i++ {
		if pieces[i].file != pieces[i-1].file {
			others++
		}
	}
	f := &flight{meter: m, files: nameFiles(pieces[0].file.Tree.NameOf(pieces[0].file.Entry), others)}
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
