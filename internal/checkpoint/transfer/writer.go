package transfer

import (
	"context"
	"errors"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"spot-agent/internal/checkpoint/format/index"
	"spot-agent/internal/checkpoint/tree"
)

const (
	pageSize = 4 << 10
	// Runs of at least minDirect bytes go straight to the disk. They must be there
	// before the swap anyway, and the page cache would double the work.
	minDirect = 256 << 10
)

type writeBuffer [1 << 20]byte

var writeBuffers = sync.Pool{New: func() any { return new(writeBuffer) }}

// writer joins the writes of one goroutine that follow one another in a file.
type writer struct {
	*Download
	cursor *tree.Cursor
	file   *index.Entry
	f      *os.File
	// buf[from:to] waits to be written, and buf[0] is at base, the start of a page.
	buf      *writeBuffer
	from, to int64
	base     int64
	isDirect bool

	source   *os.File
	sourceOf *index.Entry
}

func (d *Download) newWriter() *writer {
	return &writer{Download: d, cursor: tree.NewCursor(d.root), buf: writeBuffers.Get().(*writeBuffer)}
}

func (w *writer) write(at spot, data []byte) error {
	for len(data) > 0 {
		if at.file != w.file || at.offset != w.base+w.to || w.to == int64(len(w.buf)) {
			if err := w.moveTo(at); err != nil {
				return err
			}
		}
		n := copy(w.buf[w.to:], data)
		data, at.offset, w.to = data[n:], at.offset+int64(n), w.to+int64(n)
	}
	return nil
}

func (w *writer) moveTo(at spot) (err error) {
	if err = w.flush(); err == nil && at.file != w.file {
		if err = w.closeFile(); err == nil {
			w.f, err = w.create(w.cursor, at.file)
		}
	}
	if err != nil {
		return err
	}
	w.file, w.from, w.to = at.file, at.offset%pageSize, at.offset%pageSize
	w.base = at.offset - w.from
	return nil
}

func (w *writer) flush() error {
	from, to := w.from, w.to
	switch w.from = w.to; {
	case from == to:
		return nil
	case w.file.Sparse:
		return w.writeAllButZeros(from, to)
	case to-from < minDirect:
		return w.writeOut(from, to, false)
	}
	head, tail := (from+pageSize-1)/pageSize*pageSize, to/pageSize*pageSize
	return errors.Join(w.writeOut(from, head, false), w.writeOut(head, tail, true), w.writeOut(tail, to, false))
}

// writeAllButZeros makes a hole of every page of zeros, since the index lists only the large holes.
func (w *writer) writeAllButZeros(from, to int64) error {
	for at := from; at < to; {
		end := min((at/pageSize+1)*pageSize, to)
		if tree.IsZero(w.buf[at:end]) {
			if err := w.writeOut(from, at, false); err != nil {
				return err
			}
			from = end
		}
		at = end
	}
	return w.writeOut(from, to, false)
}

func (w *writer) writeOut(from, to int64, direct bool) error {
	if from == to {
		return nil
	}
	if direct != w.isDirect {
		flags := 0
		if w.isDirect = direct; direct {
			flags = unix.O_DIRECT
		}
		_, _ = unix.FcntlInt(w.f.Fd(), unix.F_SETFL, flags) // not every filesystem can
	}
	_, err := w.f.WriteAt(w.buf[from:to], w.base+from)
	if direct && errors.Is(err, unix.EINVAL) { // the disk's own blocks are larger
		return w.writeOut(from, to, false)
	}
	return err
}

// copy writes a block that has landed in a download, which may be this one.
func (w *writer) copy(ctx context.Context, from *Download, ref index.Ref, to spot) (err error) {
	at := from.first[ref]
	if at.file != w.sourceOf {
		_ = w.source.Close()
		if w.source, err = from.root.Open(from.nameOf(at.file)); err != nil {
			return err
		}
		w.sourceOf = at.file
	}
	return tree.Read(ctx, w.source, tree.Range{Offset: at.offset, Size: from.table.SizeOf(ref)}, func(data []byte) error {
		defer func() { to.offset += int64(len(data)) }()
		return w.write(to, data)
	})
}

func (w *writer) closeFile() (err error) {
	if w.file == nil {
		return nil
	} else if isFinishedByWriter(w.file) {
		err = w.Finish(w.f, w.file)
	}
	w.file, w.isDirect = nil, false
	return errors.Join(err, w.f.Close())
}

func (w *writer) close() error {
	err := errors.Join(w.flush(), w.closeFile())
	_ = w.source.Close()
	w.cursor.Close()
	writeBuffers.Put(w.buf)
	return err
}
