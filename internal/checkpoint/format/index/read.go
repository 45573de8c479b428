package index

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"spot-agent/internal/checkpoint/format"
)

// Reader reads an index a line at a time, so that its caller holds only what it needs.
// Its errors are those of package format, or the context's.
type Reader struct {
	Header
	ctx   context.Context
	lines *bufio.Scanner
}

// Open reads the header. Call one of EachPack, Table and Decode next.
func Open(ctx context.Context, data []byte) (*Reader, error) {
	text, err := gzip.NewReader(bytes.NewReader(data))
	if err != nil {
		return nil, format.Damaged(err)
	}
	r := &Reader{ctx: ctx, lines: bufio.NewScanner(io.LimitReader(text, maxText))}
	r.lines.Buffer(make([]byte, 64<<10), maxLine)
	r.lines.Scan()
	err = json.Unmarshal(r.lines.Bytes(), &r.Header) // fills in what it can, so the version comes first
	if err := format.CheckVersion(r.Version, err); err != nil {
		return nil, err
	}
	if r.Version == 1 {
		r.Lines, r.BlockSize = Header{}.Lines, 0
		return r, nil
	}
	// A hash does not compress, so a small index cannot have many.
	if r.Lines.Blocks > len(data)/16 {
		return nil, format.Damaged(fmt.Errorf("%d bytes cannot hold %d blocks", len(data), r.Lines.Blocks))
	}
	return r, format.Damaged(r.checkCounts())
}

// next decodes the next line, or returns io.EOF.
func (r *Reader) next(into any) error {
	if err := r.ctx.Err(); err != nil {
		return err
	}
	if r.lines.Scan() {
		return format.Damaged(json.Unmarshal(r.lines.Bytes(), into))
	}
	if err := r.lines.Err(); err != nil {
		return format.Damaged(err)
	}
	return io.EOF
}

// expect decodes a line that the header has promised.
func (r *Reader) expect(into any) error {
	err := r.next(into)
	if errors.Is(err, io.EOF) {
		return format.Damaged(errors.New("it ends before its header says"))
	}
	return err
}

// EachPack visits every object that the checkpoint needs, but for its index.
func (r *Reader) EachPack(visit func(Pack)) error {
	if r.Version == 1 {
		return r.EachEntry(nil, func(_ *Entry, own *Table) error {
			for _, pack := range own.Packs {
				visit(pack)
			}
			return nil
		})
	}
	for range r.Lines.Packs {
		var pack Pack
		if err := r.expect(&pack); err != nil {
			return err
		}
		if err := pack.check(); err != nil {
			return format.Damaged(err)
		}
		visit(pack)
	}
	return nil
}

// Table reads the packs and blocks. It is empty in version 1, where each entry has its own.
func (r *Reader) Table() (*Table, error) {
	if r.Version == 1 {
		return &Table{XXH64: true}, nil
	}
	t := &Table{Blocks: make([]Block, r.Lines.Blocks)}
	if err := r.EachPack(func(pack Pack) { t.Packs = append(t.Packs, pack) }); err != nil {
		return nil, err
	}
	for i := range t.Blocks {
		if err := r.expect(&t.Blocks[i]); err != nil {
			return nil, err
		}
		if err := t.Blocks[i].check(t.Packs); err != nil {
			return nil, format.Damaged(fmt.Errorf("block %d: %w", i, err))
		}
	}
	return t, nil
}

// EachEntry follows Table. It visits each entry, which is then overwritten, with the table that
// its Blocks refer to. Unlike Decode, it does not check that the entries make a tree.
func (r *Reader) EachEntry(table *Table, visit func(*Entry, *Table) error) error {
	var stored storedEntry
	var spent budget
	var files int
	var size int64
	for count := 0; ; count++ {
		stored = storedEntry{}
		err := r.next(&stored)
		if errors.Is(err, io.EOF) {
			return format.Damaged(r.checkTotals(count, files, size))
		} else if err != nil {
			return err
		} else if count == MaxEntries {
			return format.Damaged(fmt.Errorf("more than %d entries", MaxEntries))
		}
		e := &stored.Entry
		if stored.RawPath != nil {
			e.Path = string(stored.RawPath)
		}
		if stored.RawTarget != nil {
			e.Target = string(stored.RawTarget)
		}
		if r.Version == 1 {
			table, err = stored.upgrade(&spent)
		} else {
			err = spent.add(e)
		}
		if err == nil {
			err = e.check(table)
		}
		if err != nil {
			return format.Damaged(fmt.Errorf("entry %.200q: %w", e.Path, err))
		}
		e.Mode &= e.Kind.ModeBits()
		moreFiles, moreBytes := Measure([]Entry{*e})
		files, size = files+moreFiles, size+moreBytes
		if err := visit(e, table); err != nil {
			return err
		}
	}
}

// Decode reads the rest. It accepts only a tree that can be written without leaving its root.
func (r *Reader) Decode() (*Index, error) {
	table, err := r.Table()
	if err != nil {
		return nil, err
	}
	ix := &Index{Header: r.Header, Table: *table, Entries: make([]Entry, 0, r.Lines.Entries)}
	places := make(map[string]int32, r.Lines.Entries)
	err = r.EachEntry(table, func(e *Entry, own *Table) error {
		if own != table {
			ix.merge(e, own)
		}
		if err := ix.checkPlace(e, places); err != nil {
			return format.Damaged(fmt.Errorf("entry %.200q: %w", e.Path, err))
		}
		if e.IsHardLink() {
			e.Blocks = ix.Entries[places[e.Target]].Blocks
		}
		places[e.Path] = int32(len(ix.Entries))
		ix.Entries = append(ix.Entries, *e)
		return nil
	})
	if err != nil {
		return nil, err
	}
	return ix, nil
}

// merge moves an entry's own table into t.
func (t *Table) merge(e *Entry, own *Table) {
	for i := range e.Blocks {
		e.Blocks[i] += Ref(len(t.Blocks))
	}
	for _, block := range own.Blocks {
		block.Pack += int32(len(t.Packs))
		t.Blocks = append(t.Blocks, block)
	}
	t.Packs = append(t.Packs, own.Packs...)
}
