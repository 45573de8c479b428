package transfer

import (
	"context"
	"errors"
	"fmt"

	"spot-agent/internal/checkpoint/format/index"
	"spot-agent/internal/store"
)

const (
	// maxGap is how many bytes that nobody needs cost less than another request.
	maxGap = 256 << 10
	// spanTries tells damage on the way, which passes, from damage in the store.
	spanTries = 2
)

var errWrongHash = fmt.Errorf("%w: a block does not have its hash", store.ErrCorrupt)

// Span is blocks of one pack, in its order, that one request fetches.
type Span struct {
	Table *index.Table
	Refs  []index.Ref
}

// Spans groups blocks, which are sorted by pack and offset, into spans of about size bytes.
func Spans(table *index.Table, refs []index.Ref, size int64) (spans []Span) {
	for len(refs) > 0 {
		first := &table.Blocks[refs[0]]
		count := 1
		for ; count < len(refs); count++ {
			before, next := &table.Blocks[refs[count-1]], &table.Blocks[refs[count]]
			if gap := next.Offset - before.Offset - before.Size; next.Pack != first.Pack || gap < 0 || gap > maxGap || next.Offset-first.Offset >= size {
				break
			}
		}
		spans, refs = append(spans, Span{table, refs[:count]}), refs[count:]
	}
	return spans
}

// Fetch passes each block to take in pieces, with their offset in it, and checks its hash. What it
// has passed counts only if it succeeds, and it may start over. With an error it returns the block at fault.
func (s Span) Fetch(ctx context.Context, from store.Store, take func(ref index.Ref, offset int64, data []byte) error) (atFault index.Ref, err error) {
	first, last := &s.Table.Blocks[s.Refs[0]], &s.Table.Blocks[s.Refs[len(s.Refs)-1]]
	for range spanTries {
		w := &spanWriter{Span: s, position: first.Offset, hasher: s.Table.NewHasher(), take: take}
		err = from.ReadRange(ctx, s.Table.Packs[first.Pack].Object(), first.Offset, last.Offset+last.Size-first.Offset, w)
		if err == nil {
			return 0, nil
		} else if atFault = s.Refs[min(w.done, len(s.Refs)-1)]; !errors.Is(err, errWrongHash) {
			break
		}
	}
	return atFault, err
}

type spanWriter struct {
	Span
	position int64 // in the pack
	done     int   // blocks
	hasher   index.Hasher
	take     func(index.Ref, int64, []byte) error
}

func (w *spanWriter) Write(p []byte) (int, error) {
	for rest := p; len(rest) > 0; {
		ref := w.Refs[w.done]
		block := &w.Table.Blocks[ref]
		offset := w.position - block.Offset
		if offset < 0 {
			gap := min(-offset, int64(len(rest)))
			rest, w.position = rest[gap:], w.position+gap
			continue
		}
		data := rest[:min(block.Size-offset, int64(len(rest)))]
		w.hasher.Write(data)
		if err := w.take(ref, offset, data); err != nil {
			return 0, err
		}
		if rest, w.position = rest[len(data):], w.position+int64(len(data)); offset+int64(len(data)) < block.Size {
			continue
		} else if w.hasher.Finish() != block.Hash {
			return 0, errWrongHash
		}
		w.done++
	}
	return len(p), nil
}
