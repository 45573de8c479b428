package transfer

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"spot-agent/internal/checkpoint/format/index"
	"spot-agent/internal/checkpoint/tree"
	"spot-agent/internal/store"
)

// A pack is large enough to spare the bucket's writes, and small enough to fill every connection.
const minPack, maxPack = 1 << 20, 4 << 20

// Sender gives files their blocks, and sends those that the store lacks. Its packs travel in
// the background, between Start and Stop. One goroutine calls its methods.
type Sender struct {
	Store store.Store
	// Upload is the ID in the names of its packs.
	Upload    string
	BlockSize int64
	Stock     *Stock
	Carried   *Carried
	Meter     *Meter

	life    context.Context
	end     context.CancelFunc
	slots   chan struct{}
	flying  sync.WaitGroup
	failure atomic.Pointer[error]
}

// Unsent is a file whose blocks are not known yet.
type Unsent struct {
	*tree.Version
	// Whole, if set, is a pack of the stock that has the file's very bytes.
	Whole *index.Pack
	// Refs are its blocks after Send. They are nil if the file changed or Send ended first, and for a draft.
	Refs []index.Ref
}

// Start comes first. When ctx ends, so do the packs that are on their way.
func (s *Sender) Start(ctx context.Context) {
	s.life, s.end = context.WithCancel(ctx)
	s.slots = make(chan struct{}, Requests)
}

// Stop gives up the packs that are on their way.
func (s *Sender) Stop() {
	s.end()
	s.flying.Wait()
}

// explain returns what has ended the Sender, if anything has, and otherwise err.
func (s *Sender) explain(err error) error {
	if s.life.Err() == nil {
		return err
	}
	if s.flying.Wait(); s.failure.Load() != nil {
		return *s.failure.Load()
	}
	return s.life.Err()
}

// Send returns once the files' new blocks are on their way. It reads each of those twice: for its hash
// and the checksum that goes ahead of its pack, then to send it. So memory does not grow with the
// files or the connections. A file that changes meanwhile is passed over, and may lose its pack.
func (s *Sender) Send(ctx context.Context, files []Unsent) error {
	segments, size, err := s.divide(files)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.life, cancel)()
	group, ctx := errgroup.WithContext(ctx)
	runs := runsOf(segments, s.packSize(size))
	var taken atomic.Int64
	s.Meter.unplaced.Store(size)
	for range min(len(runs), max(tree.Workers, min(runtime.GOMAXPROCS(0), 16))) {
		group.Go(func() error {
			c := newCutter(s)
			defer c.close()
			for i := taken.Add(1); i <= int64(len(runs)); i = taken.Add(1) {
				for j := range runs[i-1] {
					if err := c.cut(ctx, &runs[i-1][j]); err != nil {
						return err
					}
				}
			}
			return c.flush(ctx)
		})
	}
	if err = group.Wait(); err == nil {
		s.Meter.unplaced.Store(0)
	}
	join(segments)
	return s.explain(err)
}

// packSize shrinks towards the end, so that an upload does not wait for one last large pack.
func (s *Sender) packSize(unread int64) int64 {
	return min(max(unread/Requests, minPack), max(maxPack, 4*s.BlockSize))
}

// launch waits for a free connection, and sends the pack in the background.
func (s *Sender) launch(ctx context.Context, p *pack) error {
	select {
	case s.slots <- struct{}{}:
	case <-ctx.Done():
		s.abandon(p)
		return ctx.Err()
	}
	body := &packBody{pieces: p.pieces, flight: s.Meter.launch(p.pieces)}
	s.flying.Go(func() {
		defer func() { <-s.slots }()
		defer body.close()
		err := s.Store.Create(s.life, p.Object(), body)
		if err == nil {
			s.Carried.addPack(p)
			s.Meter.sent.Add(p.Size)
			s.Meter.unconfirmed.Add(-p.Size)
			s.Stock.land(p)
		} else if err = body.explain(err); errors.Is(err, tree.ErrChanged) {
			s.abandon(p)
		} else {
			s.failure.CompareAndSwap(nil, &err)
			s.end()
		}
	})
	return nil
}

func (s *Sender) abandon(p *pack) {
	s.Meter.unconfirmed.Add(-p.Size)
	s.Meter.unplaced.Add(p.Size)
	s.Stock.abandon(p)
}

// Await returns once none of these blocks is on its way any more. Stock.Holds says whether they arrived.
func (s *Sender) Await(ctx context.Context, refs []index.Ref) error {
	for {
		pending := s.Stock.pendingAmong(&refs)
		if pending == nil {
			return nil
		}
		select {
		case <-pending:
		case <-ctx.Done():
			return s.explain(ctx.Err())
		case <-s.life.Done():
			return s.explain(nil)
		}
	}
}
