package transfer

import (
	"context"
	"sync/atomic"

	"github.com/cespare/xxhash/v2"

	"spot-agent/internal/checkpoint/chunk"
	"spot-agent/internal/checkpoint/format"
	"spot-agent/internal/checkpoint/format/index"
	"spot-agent/internal/checkpoint/tree"
	"spot-agent/internal/store"
)

// cutter is one worker of a Sender. It fills one pack at a time.
type cutter struct {
	*Sender
	// unread counts down the bytes that all cutters have yet to place.
	unread *atomic.Int64
	send   func(*pack) error

	cursor *tree.Cursor
	hasher index.Hasher
	open   *pack
}

func newCutter(s *Sender, unread *atomic.Int64, send func(*pack) error) *cutter {
	return &cutter{Sender: s, unread: unread, send: send, cursor: s.Tree.NewCursor(), hasher: s.Stock.NewHasher()}
}

// cut fills in the segment's refs.
func (c *cutter) cut(ctx context.Context, part *segment) error {
	if part.refs != nil || !c.Tree.HidesWrites(part.file.Entry) && c.recall(part) {
		return nil
	}
	f, err := c.Tree.OpenWith(c.cursor, part.file.Entry)
	if err != nil {
		return err
	}
	defer f.Close()
	var hashes []format.Hash
	var sendErr error
	cuts := chunk.NewCutter(c.BlockSize)
	next := piece{file: part.file.Entry, Range: tree.Range{Offset: part.Offset}}
	var crc store.CRC
	check := xxhash.New()
	err = tree.Read(ctx, f, part.Range, func(data []byte) error {
		for len(data) > 0 && sendErr == nil {
			taken, isCut := cuts.Next(data)
			c.hasher.Write(data[:taken])
			_, _ = check.Write(data[:taken]) // never fails
			crc = crc.Update(data[:taken])
			if data, next.Size = data[taken:], next.Size+int64(taken); !isCut && next.End() < part.End() {
				continue
			}
			next.hash, next.check = c.hasher.Finish(), check.Sum64()
			if check.Reset(); part.Size >= minRecalled {
				hashes = append(hashes, next.hash)
			}
			sendErr = c.place(part, next, crc)
			next, crc = piece{file: next.file, Range: tree.Range{Offset: next.End()}}, 0
		}
		return sendErr
	})
	if err != nil && sendErr == nil && ctx.Err() == nil {
		return c.Tree.Blame(part.file.Entry, err)
	} else if err == nil && hashes != nil {
		c.Carried.addCuts(c.keyOf(part), hashes)
	}
	return err
}

func (c *cutter) keyOf(part *segment) segmentKey {
	return segmentKey{stamp: part.file.Stamp, Range: part.Range, blockSize: c.BlockSize}
}

// recall spares reading a segment that an upload which was cut has sent already.
func (c *cutter) recall(part *segment) bool {
	var refs []index.Ref
	for _, hash := range c.Carried.cutsOf(c.keyOf(part)) {
		ref, found := c.Stock.find(hash)
		if !found {
			return false
		}
		refs = append(refs, ref)
	}
	if part.refs = refs; refs != nil {
		c.Meter.Reuse(part.Size)
	}
	return refs != nil
}

// place finds a block in the stock or, if it is new, puts it in the open pack.
func (c *cutter) place(part *segment, block piece, crc store.CRC) error {
	unread := c.unread.Add(-block.Size)
	ref, found := c.Stock.find(block.hash)
	isNew := false
	switch whole := part.file.Whole; {
	case found:
	case whole != nil:
		ref, _ = c.Stock.offer(index.Block{Hash: block.hash, Pack: c.Stock.placeOf(whole), Offset: block.Offset, Size: block.Size})
	default:
		if c.open == nil {
			c.open = &pack{Pack: index.Pack{Name: format.NewPackName(c.Upload)}}
			c.open.place = c.Stock.AddPack(c.open.Pack, "")
		}
		ref, isNew = c.Stock.offer(index.Block{Hash: block.hash, Pack: c.open.place, Offset: c.open.Size, Size: block.Size})
	}
	if part.refs = append(part.refs, ref); !isNew {
		c.Meter.Reuse(block.Size)
		return nil
	}
	c.open.pieces, c.open.Size, c.open.CRC = append(c.open.pieces, block), c.open.Size+block.Size, c.open.CRC.Append(crc, block.Size)
	if c.open.Size < c.packSize(unread) {
		return nil
	}
	return c.flush()
}

func (c *cutter) flush() error {
	full := c.open
	if c.open = nil; full == nil || full.Size == 0 {
		return nil
	}
	return c.send(full)
}
