package archive

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"spot-agent/internal/checkpoint/transfer"
)

// gauge holds an upload's result so far. It is safe for concurrent use.
type gauge struct {
	began time.Time
	fault *atomic.Pointer[fault]
	meter transfer.Meter

	reading sync.Mutex
	result  UploadResult
}

func (g *gauge) update(change func(*UploadResult)) {
	g.reading.Lock()
	defer g.reading.Unlock()
	change(&g.result)
}

func (g *gauge) warn(err error) {
	g.update(func(r *UploadResult) { r.Warning = errors.Join(r.Warning, err) })
}

func (g *gauge) read() UploadResult {
	g.reading.Lock()
	r := g.result
	g.reading.Unlock()
	r.Progress, r.Elapsed = g.meter.Read(r.Bytes), time.Since(g.began)
	if last := g.fault.Load(); last != nil && !last.at.Before(g.began) {
		r.Fault = last.err
	}
	return r
}

// report calls progress, if it is set, until stop.
func (g *gauge) report(progress func(UploadResult)) (stop func()) {
	if progress == nil {
		return func() {}
	}
	progress(g.read())
	stopped := make(chan struct{})
	go func() {
		for tick := time.Tick(progressInterval); ; {
			select {
			case <-tick:
				progress(g.read())
			case stopped <- struct{}{}:
				return
			}
		}
	}()
	return func() { <-stopped }
}
