package transfer

import (
	"context"
	"runtime"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"spot-agent/internal/checkpoint/format/index"
	"spot-agent/internal/checkpoint/tree"
	"spot-agent/internal/store"
)

const (
	// A pack is large enough to spare the bucket's writes, and small enough to fill every connection.
	minPack, maxPack = 1 << 20, 4 << 20
	// A file is cut in segments of this many average blocks, so that all cores can work on it.
	// After an insertion, each later segment has about two new blocks.
	blocksInSegment = 512
)

// Sender gives files their blocks, and sends those that the store lacks.
type Sender struct {
	Store store.Store
	Tree  *tree.Tree
	// Upload is the ID in the names of its packs.
	Upload    string
	BlockSize int64
	Stock     *Stock
	Carried   *Carried
	Meter     *Meter
}

// Unsent is a file whose blocks are not known yet.
type Unsent struct {
	*index.Entry
	// Whole, if set, is a pack of the stock that has the file's very bytes.
	Whole *index.Pack
}

// segment is a part of a file that is cut by itself, or a hole.
type segment struct {
	file *Unsent
	tree.Range
	refs []index.Ref
}

// Send reads each new block twice: for its hash and the checksum that goes ahead of its
// pack, then to send it. So memory does not grow with the files or the connections.
func (s *Sender) Send(ctx context.Context, files []Unsent) error {
	segments, size, err := s.divide(files)
	if err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	sending := make(chan struct{}, Requests)
	send := func(p *pack) error {
		select {
		case sending <- struct{}{}:
		case <-ctx.Done():
			return ctx.Err()
		}
		group.Go(func() error {
			defer func() { <-sending }()
			return s.sendPack(ctx, p)
		})
		return nil
	}
	runs := runsOf(segments, s.packSize(size))
	var taken, unread atomic.Int64
	unread.Store(size)
	for range min(len(runs), max(tree.Workers, min(runtime.GOMAXPROCS(0), 16))) {
		group.Go(func() error {
			c := newCutter(s, &unread, send)
			defer c.cursor.Close()
			for i := taken.Add(1); i <= int64(len(runs)); i = taken.Add(1) {
				for j := range runs[i-1] {
					if err := c.cut(ctx, &runs[i-1][j]); err != nil {
						return err
					}
				}
			}
			return c.flush()
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	for _, part := range segments {
		if part.Offset == 0 {
			part.file.Blocks = part.refs
		} else {
			part.file.Blocks = append(part.file.Blocks, part.refs...)
		}
	}
	return nil
}

// packSize shrinks towards the end, so that an upload does not wait for one last large pack.
func (s *Sender) packSize(unread int64) int64 {
	return min(max(unread/Requests, minPack), max(maxPack, 4*s.BlockSize))
}

// runsOf groups segments for one worker, so that neighbours share a pack.
func runsOf(segments []segment, packSize int64) (runs [][]segment) {
	const maxRun = 256
	for len(segments) > 0 {
		count := 0
		for size := int64(0); count < min(len(segments), maxRun) && size < packSize; count++ {
			size += segments[count].Size
		}
		runs, segments = append(runs, segments[:count]), segments[count:]
	}
	return runs
}

// divide returns the segments in order, and how many bytes they have to be read.
func (s *Sender) divide(files []Unsent) (segments []segment, size int64, _ error) {
	segments = slices.Grow(segments, len(files))
	segmentSize := blocksInSegment * s.BlockSize
	for i := range files {
		file := &files[i]
		data := []tree.Range{{Size: file.Size}}
		if file.Sparse {
			f, err := s.Tree.Open(file.Entry)
			if err != nil {
				return nil, 0, err
			}
			data = append(tree.DataIn(f, data[0], s.BlockSize), tree.Range{Offset: file.Size})
			f.Close()
		}
		var offset int64
		for _, r := range data {
			if hole := r.Offset - offset; hole > 0 {
				segments = append(segments, segment{file, tree.Range{Offset: offset, Size: hole}, []index.Ref{index.Ref(-hole)}})
				s.Meter.Reuse(hole)
			}
			for at := r.Offset; at < r.End(); at += segmentSize {
				segments = append(segments, segment{file: file, Range: tree.Range{Offset: at, Size: min(segmentSize, r.End()-at)}})
			}
			offset, size = r.End(), size+r.Size
		}
	}
	return segments, size, nil
}

func (s *Sender) sendPack(ctx context.Context, p *pack) error {
	body := &packBody{tree: s.Tree, cursor: s.Tree.NewCursor(), pieces: p.pieces, flight: s.Meter.launch(s.Tree, p.pieces)}
	defer body.close()
	if err := s.Store.Create(ctx, p.Object(), body); err != nil {
		return body.explain(err)
	}
	s.Stock.mu.Lock()
	s.Stock.Packs[p.place] = p.Pack
	s.Stock.mu.Unlock()
	s.Carried.addPack(p)
	s.Meter.sent.Add(p.Size)
	s.Meter.stored.Add(p.Size)
	return nil
}
