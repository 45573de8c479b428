package moment

import (
	"context"
	"errors"
	"io"
	"os"
	"path"
	"slices"
	"sync/atomic"

	"github.com/cespare/xxhash/v2"
	"golang.org/x/sys/unix"

	"spot-agent/internal/async"
	"spot-agent/internal/checkpoint/tree"
	"spot-agent/internal/fsutil/scratch"
)

const (
	// pieceSize is how much is copied for one changed byte. It fits in one of tree.Read's buffers.
	pieceSize = 128 << 10
	// piecesPerTask keeps the workers' overhead small.
	piecesPerTask = 32
)

var errDiffers = errors.New("it was rewritten")

// capture is a live file's content, as far as it is not in the store already.
type capture struct {
	of *file
	// spool has the pieces that are copied, each at its own offset. If isClone, it has the whole file.
	spool   *os.File
	isClone bool
	room    *scratch.Room
	// pieces are in order. What they leave out below size is a hole.
	pieces []piece
	size   int64
}

// piece is a run of the file that is either in the spool, or was sent as a part of its draft.
type piece struct {
	tree.Part
	isCopied bool
}

func newCapture(of *file, budget *scratch.Budget) (c *capture, err error) {
	c = &capture{of: of}
	if c.spool, c.room, err = budget.NewFile(of.entry.Size - sizeOf(of.draft)); err != nil {
		return nil, err
	}
	for _, part := range of.draft {
		c.pieces = append(c.pieces, piece{Part: part})
	}
	return c, nil
}

func sizeOf(parts []tree.Part) (size int64) {
	for _, part := range parts {
		size += part.Size
	}
	return size
}

// becomeClone has the filesystem share the file's blocks with the spool, where it can. That takes no
// reading and no room. The first time it also writes out what is dirty, so a second is quick.
func (c *capture) becomeClone(t *tree.Tree) bool {
	cursor := t.NewCursor()
	defer cursor.Close()
	clone, err := cursor.Open(path.Dir(t.NameOf(c.of.entry))+"/.", unix.O_RDWR|unix.O_TMPFILE, 0o600)
	if err != nil {
		return false
	} else if unix.IoctlFileClone(int(clone.Fd()), int(c.of.handle.Fd())) != nil {
		clone.Close()
		return false
	}
	c.spool.Close()
	c.spool, c.isClone, c.pieces = clone, true, nil
	return true
}

// update makes the capture equal to the file's first size bytes, and reports whether any that it had
// were different. If the file changes meanwhile, each piece is still what its Check says.
func (c *capture) update(ctx context.Context, size int64) (differed bool, err error) {
	if c.isClone {
		c.size = size
		return true, unix.IoctlFileClone(int(c.spool.Fd()), int(c.of.handle.Fd()))
	}
	count := len(c.pieces)
	c.pieces = slices.DeleteFunc(c.pieces, func(p piece) bool { return p.End() > size })
	var anyDiffers atomic.Bool
	isStale := make([]bool, len(c.pieces))
	err = c.each(ctx, len(c.pieces), func(i int) error {
		p := &c.pieces[i]
		before := p.Check
		if p.isCopied {
			err := c.copy(ctx, p, true)
			anyDiffers.CompareAndSwap(false, p.Check != before)
			return err
		}
		check, err := tree.CheckOf(ctx, c.of.handle, p.Range)
		isStale[i] = check != before
		return err
	})
	if err != nil {
		return true, err
	}
	kept := c.pieces[:0]
	for i, p := range c.pieces {
		if !isStale[i] {
			kept = append(kept, p)
		}
	}
	c.pieces = kept
	return anyDiffers.Load() || len(c.pieces) < count, c.fill(ctx, 0, size)
}

// extend copies what was appended to the file, up to size.
func (c *capture) extend(ctx context.Context, size int64) error {
	if size < c.size {
		return errDiffers
	}
	return c.fill(ctx, c.size, size)
}

// fill copies the data between from and size that no piece covers.
func (c *capture) fill(ctx context.Context, from, size int64) error {
	var added []piece
	for _, gap := range c.gaps(from, size) {
		for _, data := range tree.DataIn(c.of.handle, gap, pieceSize) {
			for at := data.Offset; at < data.End(); at += pieceSize {
				added = append(added, piece{tree.Part{Range: tree.Range{Offset: at, Size: min(pieceSize, data.End()-at)}}, true})
			}
		}
	}
	for _, p := range added {
		if err := c.room.Take(p.Size); err != nil {
			return err
		}
	}
	if err := c.each(ctx, len(added), func(i int) error { return c.copy(ctx, &added[i], false) }); err != nil {
		return err
	}
	c.pieces, c.size = append(c.pieces, added...), size
	slices.SortFunc(c.pieces, func(a, b piece) int { return int(a.Offset - b.Offset) })
	return nil
}

func (c *capture) gaps(from, to int64) (gaps []tree.Range) {
	for _, p := range c.pieces {
		if p.Offset > from {
			gaps = append(gaps, tree.Range{Offset: from, Size: p.Offset - from})
		}
		from = max(from, p.End())
	}
	if from < to {
		gaps = append(gaps, tree.Range{Offset: from, Size: to - from})
	}
	return gaps
}

func (c *capture) copy(ctx context.Context, p *piece, isThere bool) error {
	return tree.Read(ctx, c.of.handle, p.Range, func(data []byte) (err error) {
		if check := xxhash.Sum64(data); !isThere || check != p.Check {
			p.Check = check
			_, err = c.spool.WriteAt(data, p.Offset)
		}
		return err
	})
}

// verify returns errDiffers unless the file still starts with what was captured.
func (c *capture) verify(ctx context.Context) error {
	for _, hole := range c.gaps(0, c.size) {
		if err := tree.CheckZero(ctx, c.of.handle, hole); err != nil {
			return errDiffers
		}
	}
	return c.each(ctx, len(c.pieces), func(i int) error {
		check, err := tree.CheckOf(ctx, c.of.handle, c.pieces[i].Range)
		if err == nil && check != c.pieces[i].Check {
			return errDiffers
		}
		return err
	})
}

// each calls do for the numbers below n. A file that turns out shorter gives errDiffers.
func (c *capture) each(ctx context.Context, n int, do func(i int) error) (err error) {
	task := func(_ context.Context, task int) (err error) {
		for i := task * piecesPerTask; i < min(n, (task+1)*piecesPerTask) && err == nil; i++ {
			err = do(i)
		}
		return err
	}
	if n <= piecesPerTask {
		err = task(ctx, 0)
	} else {
		err = async.ForEach(ctx, tree.Workers, (n+piecesPerTask-1)/piecesPerTask, task)
	}
	if errors.Is(err, io.EOF) {
		return errDiffers
	}
	return err
}

// version ends the capture's use, and hands its spool on.
func (c *capture) version() (*tree.Version, error) {
	v := &tree.Version{Held: c.spool, IsCopy: true}
	if c.isClone {
		v.Parts, v.MayDiffer = c.of.draft, true
		return v, nil
	}
	for _, p := range c.pieces {
		if !p.isCopied {
			v.Parts = append(v.Parts, p.Part)
		}
	}
	// What was copied in an earlier try may be a hole by now.
	for _, hole := range c.gaps(0, c.size) {
		if err := unix.Fallocate(int(c.spool.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, hole.Offset, hole.Size); err != nil {
			return nil, err
		}
	}
	return v, c.spool.Truncate(c.size)
}
