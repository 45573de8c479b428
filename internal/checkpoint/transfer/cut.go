package transfer

import (
	"context"
	"errors"
	"io"
	"os"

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
	cursor tree.Cursor
	hasher index.Hasher
	open   *pack
}

func newCutter(s *Sender) *cutter { return &cutter{Sender: s, hasher: s.Stock.NewHasher()} }

func (c *cutter) close() {
	if c.cursor.Close(); c.open != nil {
		c.abandon(c.open)
	}
}

// cut fills in the segment's refs, unless its file has changed.
func (c *cutter) cut(ctx context.Context, part *segment) error {
	if part.isDone || c.recall(part) {
		return nil
	}
	// A draft may well change before its pack is sent, and must not take other files' blocks with it.
	if c.open != nil && len(c.open.pieces) > 0 && c.open.pieces[0].file.IsDraft != part.file.IsDraft {
		if err := c.flush(ctx); err != nil {
			return err
		}
	}
	f, done, err := part.file.Open(&c.cursor)
	if err == nil {
		defer done()
		err = explainRead(part.file.Version, f, c.cutFrom(ctx, f, part))
	}
	if part.isDone = err == nil; errors.Is(err, tree.ErrChanged) {
		return nil
	} else if err == nil && part.Size >= minRecalled && isRecallable(part) {
		c.Carried.addCuts(c.keyOf(part), c.Stock.hashesOf(part.refs))
	}
	return err
}

// explainRead puts a failure to read down to a change, if there was one.
func explainRead(file *tree.Version, f *os.File, err error) error {
	switch changed := file.Check(f); {
	case errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded):
		return err
	case changed != nil || err == nil:
		return changed
	case errors.Is(err, io.EOF), errors.Is(err, os.ErrClosed), errors.Is(err, tree.ErrChanged):
		return file.Tree.Changed(file.Entry)
	}
	return file.Tree.Blame(file.Entry, err)
}

// cutFrom reads what the segment's earlier parts do not cover any more.
func (c *cutter) cutFrom(ctx context.Context, f *os.File, part *segment) error {
	earlier, uncut := part.parts, part.Offset
	part.parts = nil
	for _, sent := range earlier {
		ref, holds := c.Stock.find(sent.Hash)
		if holds && part.file.MayDiffer {
			check, err := tree.CheckOf(ctx, f, sent.Range)
			if holds = check == sent.Check; err != nil {
				return err
			}
		}
		if !holds && part.file.IsCopy && !part.file.MayDiffer { // the copy has only what was not sent
			return tree.ErrChanged
		} else if !holds {
			continue
		}
		if err := c.cutRange(ctx, f, part, tree.Range{Offset: uncut, Size: sent.Offset - uncut}); err != nil {
			return err
		}
		c.Meter.unplaced.Add(-sent.Size)
		part.add(ref, sent)
		uncut = sent.End()
	}
	return c.cutRange(ctx, f, part, tree.Range{Offset: uncut, Size: part.End() - uncut})
}

func (s *segment) add(ref index.Ref, block tree.Part) {
	if s.refs = append(s.refs, ref); s.file.IsDraft {
		s.parts = append(s.parts, block)
	}
}

func (c *cutter) cutRange(ctx context.Context, f *os.File, part *segment, r tree.Range) error {
	if r.Size == 0 {
		return nil
	}
	cuts := chunk.NewCutter(c.BlockSize)
	next := piece{file: part.file.Version, Part: tree.Part{Range: tree.Range{Offset: r.Offset}}}
	var crc store.CRC
	check := xxhash.New()
	c.hasher.Reset()
	return tree.Read(ctx, f, r, func(data []byte) error {
		for len(data) > 0 {
			taken, isCut := cuts.Next(data)
			c.hasher.Write(data[:taken])
			_, _ = check.Write(data[:taken]) // never fails
			crc = crc.Update(data[:taken])
			if data, next.Size = data[taken:], next.Size+int64(taken); !isCut && next.End() < r.End() {
				continue
			}
			next.Hash, next.Check = c.hasher.Finish(), check.Sum64()
			check.Reset()
			if err := c.place(ctx, part, next, crc); err != nil {
				return err
			}
			next.Part, crc = tree.Part{Range: tree.Range{Offset: next.End()}}, 0
		}
		return nil
	})
}

func (c *cutter) keyOf(part *segment) segmentKey {
	return segmentKey{version: tree.VersionKey(part.file.Entry), Range: part.Range, blockSize: c.BlockSize}
}

func isRecallable(part *segment) bool {
	return !part.file.IsDraft && !part.file.Tree.HidesWrites(part.file.Entry)
}

// recall spares reading a segment that was sent already, by an upload or a Send that was cut.
func (c *cutter) recall(part *segment) bool {
	var hashes []format.Hash
	if part.Size >= minRecalled && isRecallable(part) {
		hashes = c.Carried.cutsOf(c.keyOf(part))
	}
	var refs []index.Ref
	for _, hash := range hashes {
		ref, found := c.Stock.find(hash)
		if !found {
			return false
		}
		refs = append(refs, ref)
	}
	if part.refs, part.isDone = refs, refs != nil; part.isDone {
		c.Meter.unplaced.Add(-part.Size)
	}
	return part.isDone
}

// place finds a block in the stock or, if it is new, puts it in the open pack.
func (c *cutter) place(ctx context.Context, part *segment, block piece, crc store.CRC) error {
	ref, found := c.Stock.find(block.Hash)
	isNew := false
	switch whole := part.file.Whole; {
	case found:
	case whole != nil:
		ref, _ = c.Stock.offer(index.Block{Hash: block.Hash, Pack: c.Stock.placeOf(whole), Offset: block.Offset, Size: block.Size})
	default:
		if c.open == nil {
			c.open = &pack{Pack: index.Pack{Name: format.NewPackName(c.Upload)}}
			c.Stock.expect(c.open)
		}
		if ref, isNew = c.Stock.offer(index.Block{Hash: block.Hash, Pack: c.open.place, Offset: c.open.Size, Size: block.Size}); isNew {
			c.Meter.unconfirmed.Add(block.Size)
		}
	}
	unread := c.Meter.unplaced.Add(-block.Size)
	if part.add(ref, block.Part); !isNew {
		return nil
	}
	c.open.pieces, c.open.Size, c.open.CRC = append(c.open.pieces, block), c.open.Size+block.Size, c.open.CRC.Append(crc, block.Size)
	if c.open.Size < c.packSize(unread) {
		return nil
	}
	return c.flush(ctx)
}

func (c *cutter) flush(ctx context.Context) error {
	if c.open == nil || c.open.Size == 0 {
		return nil
	}
	full := c.open
	c.open = nil
	return c.launch(ctx, full)
}
