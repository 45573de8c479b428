package index

import (
	"bytes"
	"cmp"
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
	ctx  context.Context
	text *textReader
}

// Open reads the header. Call one of EachPack, Table and Decode next.
func Open(ctx context.Context, data []byte) (*Reader, error) {
	text, err := newTextReader(data, maxGrowth)
	if err != nil {
		return nil, err
	}
	line, err := text.next()
	if format.IsDamage(err) {
		return nil, err
	}
	r := &Reader{ctx: ctx, text: text}
	if err := r.decode(line); err != nil {
		return nil, err
	}
	if r.Version == 1 {
		r.Lines, r.BlockSize, text.growth = Header{}.Lines, 0, maxGrowthV1
	}
	if err := r.check(); err != nil {
		return nil, format.Damaged(err)
	}
	if err := text.checkRoom(lineWeight * int64(r.Lines.Packs+r.Lines.Blocks+r.Lines.Entries)); err != nil {
		return nil, err
	}
	return r, nil
}

// decode takes the version first and by itself, since a later one may give any other field another type.
func (h *Header) decode(line []byte) error {
	var outline struct{ Version int }
	err := json.Unmarshal(line, &outline)
	if err := format.CheckVersion(outline.Version, err); err != nil {
		return err
	}
	const maxValues = 3 * maxOwners // users, groups, and room to spare
	if bytes.Count(line, []byte{','}) > maxValues {
		return format.Damaged(fmt.Errorf("its header has more than %d values", maxValues))
	}
	return format.Damaged(json.Unmarshal(line, h))
}

// next decodes the next line, or returns io.EOF.
func (r *Reader) next(into any) error {
	if err := r.ctx.Err(); err != nil {
		return err
	}
	line, err := r.text.next()
	if err != nil {
		return err
	}
	if quick, ok := into.(interface{ parse([]byte) bool }); ok && quick.parse(line) {
		return nil
	}
	return format.Damaged(json.Unmarshal(line, into))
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
			return errTooManyEntries()
		} else if r.Version > 1 && count == r.Lines.Entries {
			return format.Damaged(errors.New("it has more entries than its header says"))
		}
		e := &stored.Entry
		if stored.RawPath != nil {
			e.Path = string(stored.RawPath)
		}
		if stored.RawTarget != nil {
			e.Target = string(stored.RawTarget)
		}
		if r.Version == 1 {
			parts := stored.parts()
			r.text.weight += partWeight * parts
			if err := r.text.checkRoom(0); err != nil {
				return err
			}
			if err = spent.addRefs(int(parts)); err == nil {
				table, err = stored.upgrade()
			}
		} else {
			err = spent.add(e)
		}
		if err == nil {
			err = e.check(table)
		}
		if err != nil {
			return format.Damaged(fmt.Errorf("entry %.200q: %w", e.Path, err))
		}
		e.Mode, e.Modified = e.Mode&e.Kind.ModeBits(), format.Storable(e.Modified)
		moreFiles, moreBytes := Measure([]Entry{*e})
		files, size = files+moreFiles, size+moreBytes
		if err := visit(e, table); err != nil {
			return err
		}
	}
}

// Decode reads the rest. It accepts only a tree that can be written without leaving its root.
func (r *Reader) Decode() (*Index, error) {
	count, err := r.countEntries()
	if err != nil {
		return nil, err
	}
	table, err := r.Table()
	if err != nil {
		return nil, err
	}
	ix := &Index{Header: r.Header, Table: *table, Entries: make([]Entry, 0, count)}
	places := make(map[string]int32, count)
	err = r.EachEntry(table, func(e *Entry, own *Table) error {
		if own != table {
			ix.merge(e, own)
		}
		if err := e.checkPlace(ix.Entries, places); err != nil {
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

// countEntries unpacks the whole text once without decoding it, so that an index which is too
// large is refused before any of it is held. A header that promises few entries is held to its word.
func (r *Reader) countEntries() (int, error) {
	const few = 32 << 10
	if r.Version > 1 && r.Lines.Entries <= few {
		return r.Lines.Entries, nil
	}
	text, err := newTextReader(r.text.stored, r.text.growth)
	if err != nil {
		return 0, err
	}
	for count := -1 - r.Lines.Packs - r.Lines.Blocks; count <= MaxEntries; count++ {
		if _, err := text.next(); errors.Is(err, io.EOF) {
			return max(count, 0), nil
		} else if err := cmp.Or(r.ctx.Err(), err); err != nil {
			return 0, err
		}
	}
	return 0, errTooManyEntries()
}

func errTooManyEntries() error { return format.Damaged(fmt.Errorf("more than %d entries", MaxEntries)) }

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
