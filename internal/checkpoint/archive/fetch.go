package archive

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"spot-agent/internal/store"
)

// download fills a stage with a checkpoint.
type download struct {
	*restore
	stage *stage
	ix    *index
	done  atomic.Int64
	total int64
	// large holds the checksums of the parts of each file that has several.
	large map[int][]store.CRC
}

// fetch writes and verifies every entry of ix that does not stay, and makes it durable.
func (r *restore) fetch(ctx context.Context, stage *stage, ix *index, stays map[string]bool) error {
	d := &download{restore: r, stage: stage, ix: ix, large: map[int][]store.CRC{}}
	var work workload
	for i := range ix.entries {
		switch e := &ix.entries[i]; {
		case e.Kind == kindFolder:
			if err := stage.root.Mkdir(stagedName(e), 0o700); err != nil {
				return err
			}
		case e.Kind == kindFile && !stays[e.Path]:
			d.total += e.Size
			if err := d.plan(&work, i); err != nil {
				return err
			}
		}
	}
	if err := work.run(ctx, d.fetchPiece); err != nil {
		return err
	}
	for i := range d.large {
		if err := d.verifyLarge(ctx, i); err != nil {
			return err
		}
	}
	// Symlinks come after all writing, so that nothing is written through one,
	// and a folder after its contents, which would change its time.
	for i := range slices.Backward(ix.entries) {
		if e := &ix.entries[i]; !stays[e.Path] && (e.Kind != kindFile || d.large[i] != nil) {
			if err := stage.finish(e); err != nil {
				return err
			}
		}
	}
	r.result.Fetched = d.total
	return stage.sync()
}

func (d *download) plan(work *workload, i int) error {
	e := &d.ix.entries[i]
	partSize := d.partSize(e.Size)
	parts := partCount(e.Size, partSize)
	for part := range parts {
		work.add(i, part, min(e.Size, partSize))
	}
	if parts == 1 {
		return nil
	}
	d.large[i] = make([]store.CRC, parts)
	f, err := d.stage.root.OpenFile(stagedName(e), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer f.Close()
	// Reserving the room keeps the parts together, and finds a full disk at once.
	if err := unix.Fallocate(int(f.Fd()), 0, 0, e.Size); errors.Is(err, unix.ENOSPC) {
		return fmt.Errorf("%q: %w", e.Object, err)
	}
	return nil
}

func (d *download) fetchPiece(ctx context.Context, i, part int) error {
	e := &d.ix.entries[i]
	// O_NONBLOCK means nothing for a file, but spares os.File four calls to set and clear it.
	f, err := d.stage.root.OpenFile(stagedName(e), os.O_WRONLY|os.O_CREATE|unix.O_NONBLOCK, 0o600)
	if err != nil {
		return err
	}
	if crcs := d.large[i]; crcs != nil {
		crcs[part], err = d.copyPart(ctx, f, e, part)
	} else {
		err = d.copyWhole(ctx, f, e)
	}
	if err := errors.Join(err, f.Close()); err != nil {
		return fmt.Errorf("%q: %w", e.Object, err)
	}
	return nil
}

// fetchTries tells damage on the way, which passes, from damage in the bucket.
const fetchTries = 2

func (d *download) copyWhole(ctx context.Context, f *os.File, e *entry) error {
	for range fetchTries {
		crc, err := d.copyPart(ctx, f, e, 0)
		if err != nil {
			return err
		}
		if crc == e.CRC {
			return setAttributes(f, e)
		}
		d.done.Add(-e.Size)
	}
	return store.ErrCorrupt
}

func (d *download) verifyLarge(ctx context.Context, i int) error {
	e, parts := &d.ix.entries[i], d.large[i]
	for try := 1; ; try++ {
		var whole store.CRC
		for part, crc := range parts {
			_, length := partRange(e.Size, d.partSize(e.Size), part)
			whole = whole.Append(crc, length)
		}
		if whole == e.CRC {
			return nil
		} else if try == fetchTries {
			return fmt.Errorf("%q: %w", e.Object, store.ErrCorrupt)
		}
		d.done.Add(-e.Size)
		err := forEach(ctx, largeWorkers, len(parts), func(ctx context.Context, part int) error {
			return d.fetchPiece(ctx, i, part)
		})
		if err != nil {
			return err
		}
	}
}

// Large pieces go straight to the disk, in aligned blocks. They must be there
// before the swap anyway, and the page cache would double the work.
const writeBlock = 1 << 20

var blockWriters = sync.Pool{New: func() any { return bufio.NewWriterSize(nil, writeBlock) }}

func (d *download) copyPart(ctx context.Context, f *os.File, e *entry, part int) (store.CRC, error) {
	offset, length := partRange(e.Size, d.partSize(e.Size), part)
	if length == 0 {
		return 0, nil
	}
	file := &partWriter{d: d, f: f, offset: offset}
	if length <= smallPiece {
		return d.remote.ReadRange(ctx, e.object(), offset, length, file)
	}
	_, _ = unix.FcntlInt(f.Fd(), unix.F_SETFL, unix.O_DIRECT) // not every filesystem can
	blocks := blockWriters.Get().(*bufio.Writer)
	defer blockWriters.Put(blocks)
	blocks.Reset(file)
	crc, err := d.remote.ReadRange(ctx, e.object(), offset, length, blocks)
	if err != nil {
		return 0, err
	}
	return crc, blocks.Flush()
}

// partWriter writes at an offset, and reports progress.
type partWriter struct {
	d      *download
	f      *os.File
	offset int64
}

func (w *partWriter) Write(p []byte) (int, error) {
	n, err := w.f.WriteAt(p, w.offset)
	if errors.Is(err, unix.EINVAL) { // a file's end is seldom a whole block
		_, _ = unix.FcntlInt(w.f.Fd(), unix.F_SETFL, 0)
		n, err = w.f.WriteAt(p, w.offset)
	}
	w.offset += int64(n)
	if done := w.d.done.Add(int64(n)); w.d.Progress != nil {
		w.d.Progress(done, w.d.total)
	}
	return n, err
}

func stagedName(e *entry) string { return path.Join(stagedTree, e.Path) }
