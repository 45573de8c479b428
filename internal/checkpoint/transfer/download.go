package transfer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"spot-agent/internal/async"
	"spot-agent/internal/checkpoint/format"
	"spot-agent/internal/checkpoint/format/index"
	"spot-agent/internal/checkpoint/tree"
	"spot-agent/internal/store"
)

const (
	minSpan, maxSpan = 256 << 10, 8 << 20
	// fetches is how many spans travel at once. Each has a writeBuffer, and more only queue for the disk.
	fetches = 32
)

// Download writes files into a private folder. Each block is fetched once.
type Download struct {
	// Finish gives a file its attributes, once all of it is written. It may be called again.
	Finish func(*os.File, *index.Entry) error

	root  *os.Root
	top   index.Top // in root
	table *index.Table
	files []*index.Entry
	// first has where each block of the table is first needed. repeats has its other places.
	first   []spot
	repeats []repeat
	// landed says for each block that it lies at its first spot, verified.
	landed []bool

	total    int64
	done     atomic.Int64
	progress func(done, total int64)
}

// spot is a place in a file.
type spot struct {
	file   *index.Entry
	offset int64
}

// repeat is a block that is copied from the local disk.
type repeat struct {
	ref index.Ref
	to  spot
}

// NewDownload plans for files, none of which is a hard link. Their folders must exist before it
// runs. progress may be nil, and is called from many goroutines.
func NewDownload(root *os.Root, top index.Top, table *index.Table, files []*index.Entry, progress func(done, total int64)) *Download {
	d := &Download{
		root: root, top: top, table: table, files: files, progress: progress,
		first: make([]spot, len(table.Blocks)), landed: make([]bool, len(table.Blocks)),
	}
	for _, file := range files {
		at := spot{file: file}
		for _, ref := range file.Blocks {
			switch {
			case ref < 0:
				file.Sparse = true
				d.total -= table.SizeOf(ref)
			case d.first[ref].file == nil:
				d.first[ref] = at
			default:
				d.repeats = append(d.repeats, repeat{ref, at})
			}
			at.offset += table.SizeOf(ref)
		}
		d.total += file.Size
	}
	return d
}

func (d *Download) nameOf(file *index.Entry) string { return d.top.Join(file.Path) }

func (d *Download) advance(size int64) {
	if done := d.done.Add(size); d.progress != nil {
		d.progress(done, d.total)
	}
}

// Salvage copies the blocks that an earlier download has fetched, of a checkpoint that was
// pruned under it. What it cannot copy is left to Run.
func (d *Download) Salvage(ctx context.Context, earlier *Download) {
	had := map[format.Hash]index.Ref{}
	for ref, landed := range earlier.landed {
		if landed {
			had[earlier.table.Blocks[ref].Hash] = index.Ref(ref)
		}
	}
	w := d.newWriter()
	for ref, to := range d.first {
		if old, found := had[d.table.Blocks[ref].Hash]; found && to.file != nil && !d.landed[ref] && earlier.table.SizeOf(old) == d.table.Blocks[ref].Size {
			if errors.Join(w.copy(ctx, earlier, old, to), w.flush()) != nil {
				break
			}
			d.landed[ref] = true
			d.advance(d.table.Blocks[ref].Size)
		}
	}
	_ = w.close()
}

// Run fetches and verifies every block. It does not sync.
func (d *Download) Run(ctx context.Context, from store.Store) error {
	err := tree.ForEach(ctx, d.root, len(d.files), func(c *tree.Cursor, i int) error { return d.prepare(c, d.files[i]) })
	if err != nil {
		return err
	}
	var wanted []index.Ref
	for ref, at := range d.first {
		if at.file != nil && !d.landed[ref] {
			wanted = append(wanted, index.Ref(ref))
		}
	}
	SortByPlace(d.table, wanted)
	spans := Spans(d.table, wanted, min(max(d.total/fetches, minSpan), maxSpan))
	err = async.ForEach(ctx, fetches, len(spans), func(ctx context.Context, i int) error { return d.fetch(ctx, from, spans[i]) })
	if err != nil {
		return err
	}
	const repeatsInBatch = 256
	batches := slices.Collect(slices.Chunk(d.repeats, repeatsInBatch))
	err = async.ForEach(ctx, tree.Workers, len(batches), func(ctx context.Context, i int) error { return d.repeat(ctx, batches[i]) })
	if err != nil {
		return err
	}
	unfinished := slices.DeleteFunc(slices.Clone(d.files), isFinishedByWriter)
	return tree.ForEach(ctx, d.root, len(unfinished), func(c *tree.Cursor, i int) error {
		f, err := c.Open(d.nameOf(unfinished[i]), os.O_RDONLY, 0)
		if err != nil {
			return err
		}
		return errors.Join(d.Finish(f, unfinished[i]), f.Close())
	})
}

// isFinishedByWriter spares a small file a second opening. One writer has all of it, and its
// mode still lets a retry write it and a repeat read it.
func isFinishedByWriter(file *index.Entry) bool {
	return len(file.Blocks) == 1 && !needsPreparing(file) && file.Mode&0o600 == 0o600
}

// SortByPlace puts blocks in the order in which they are stored.
func SortByPlace(table *index.Table, refs []index.Ref) {
	slices.SortFunc(refs, func(a, b index.Ref) int {
		return cmp.Or(cmp.Compare(table.Blocks[a].Pack, table.Blocks[b].Pack), cmp.Compare(table.Blocks[a].Offset, table.Blocks[b].Offset))
	})
}

// needsPreparing is false for a file that writing its blocks will create.
func needsPreparing(file *index.Entry) bool {
	return file.Size == 0 || file.Size >= minDirect || file.Sparse
}

func (d *Download) prepare(c *tree.Cursor, file *index.Entry) error {
	if !needsPreparing(file) {
		return nil
	}
	f, err := d.create(c, file)
	if err != nil {
		return err
	}
	if file.Sparse {
		err = f.Truncate(file.Size)
	} else if full := unix.Fallocate(int(f.Fd()), 0, 0, file.Size); errors.Is(full, unix.ENOSPC) {
		// Reserving the room keeps the blocks together, and finds a full disk at once.
		err = fmt.Errorf("%q: %w", file.Path, full)
	}
	return errors.Join(err, f.Close())
}

func (d *Download) create(c *tree.Cursor, file *index.Entry) (*os.File, error) {
	return c.Open(d.nameOf(file), os.O_WRONLY|os.O_CREATE, file.Mode&0o777|0o600)
}

func (d *Download) fetch(ctx context.Context, from store.Store, span Span) error {
	w := d.newWriter()
	var passed int64
	atFault, err := span.Fetch(ctx, from, func(ref index.Ref, offset int64, data []byte) error {
		if ref == span.Refs[0] && offset == 0 { // it may have started over
			d.done.Add(-passed)
			passed = 0
		}
		passed += int64(len(data))
		d.advance(int64(len(data)))
		return w.write(spot{d.first[ref].file, d.first[ref].offset + offset}, data)
	})
	if closeErr := w.close(); err != nil {
		return fmt.Errorf("%q, in %s: %w", d.first[atFault].file.Path, d.table.Packs[d.table.Blocks[atFault].Pack].Name, err)
	} else if closeErr != nil {
		return closeErr
	}
	for _, ref := range span.Refs {
		d.landed[ref] = true
	}
	return nil
}

func (d *Download) repeat(ctx context.Context, repeats []repeat) (err error) {
	w := d.newWriter()
	for i := 0; i < len(repeats) && err == nil; i++ {
		err = w.copy(ctx, d, repeats[i].ref, repeats[i].to)
		d.advance(d.table.SizeOf(repeats[i].ref))
	}
	return errors.Join(err, w.close())
}
