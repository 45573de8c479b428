package tree

import (
	"bytes"
	"context"
	"errors"
	"os"
	"sync"

	"github.com/cespare/xxhash/v2"
	"golang.org/x/sys/unix"

	"spot-agent/internal/checkpoint/format/index"
)

// A readBuffer stays in a core's cache while several sums pass over it.
type readBuffer [128 << 10]byte

var readBuffers = sync.Pool{New: func() any { return new(readBuffer) }}

// Range is a part of a file.
type Range struct{ Offset, Size int64 }

// End is the offset that follows it.
func (r Range) End() int64 { return r.Offset + r.Size }

// Read passes a range of f to take, a buffer at a time.
func Read(ctx context.Context, f *os.File, r Range, take func([]byte) error) error {
	buf := readBuffers.Get().(*readBuffer)
	defer readBuffers.Put(buf)
	for offset := r.Offset; offset < r.End(); offset += int64(len(buf)) {
		data := buf[:min(int64(len(buf)), r.End()-offset)]
		if _, err := f.ReadAt(data, offset); err != nil {
			return err
		}
		if err := errors.Join(ctx.Err(), take(data)); err != nil {
			return err
		}
	}
	return nil
}

// CheckOf returns the XXH64 of a range of f.
func CheckOf(ctx context.Context, f *os.File, r Range) (uint64, error) {
	sum := xxhash.New()
	err := Read(ctx, f, r, func(data []byte) error {
		_, err := sum.Write(data)
		return err
	})
	return sum.Sum64(), err
}

// DataIn returns the parts of r that are not holes of at least minHole bytes. A filesystem that
// cannot tell has no holes.
func DataIn(f *os.File, r Range, minHole int64) (data []Range) {
	next := func(from int64, what int, atFault int64) int64 {
		found, err := f.Seek(from, what)
		if errors.Is(err, unix.ENXIO) {
			return r.End()
		} else if err != nil {
			return atFault
		}
		return min(found, r.End())
	}
	for offset := r.Offset; offset < r.End(); {
		start := next(offset, unix.SEEK_DATA, offset)
		if start-offset < minHole {
			start = offset
		} else if start == r.End() {
			break
		}
		end := next(min(next(offset, unix.SEEK_DATA, offset)+1, r.End()), unix.SEEK_HOLE, r.End())
		if last := len(data) - 1; last >= 0 && data[last].End() == start {
			data[last].Size = end - data[last].Offset
		} else {
			data = append(data, Range{start, end - start})
		}
		offset = end
	}
	return data
}

// IsZero reports whether data holds nothing but zeros.
func IsZero(data []byte) bool {
	return len(data) == 0 || data[0] == 0 && bytes.Equal(data[1:], data[:len(data)-1])
}

var errDiffers = errors.New("differs")

// Matches reports whether e has the content of stored, which may be nil. It stops
// reading at the first block that differs.
func (t *Tree) Matches(ctx context.Context, e, stored *index.Entry, table *index.Table) (bool, error) {
	switch {
	case stored == nil || stored.Kind != e.Kind || stored.Size != e.Size:
		return false, nil
	case e.Kind != index.File:
		return e.Target == stored.Target, nil
	}
	f, err := t.Open(e)
	if err != nil {
		return false, err
	}
	defer f.Close()
	if err := compare(ctx, f, stored.Blocks, table); errors.Is(err, errDiffers) {
		return false, nil
	} else if err != nil {
		return false, t.Blame(e, err)
	}
	return true, nil
}

func compare(ctx context.Context, f *os.File, blocks []index.Ref, table *index.Table) (err error) {
	hasher := table.NewHasher()
	hash := func(data []byte) error {
		_, err := hasher.Write(data)
		return err
	}
	var r Range
	for _, ref := range blocks {
		if r = (Range{r.End(), table.SizeOf(ref)}); ref < 0 {
			err = CheckZero(ctx, f, r)
		} else if err = Read(ctx, f, r, hash); err == nil && hasher.Finish() != table.Blocks[ref].Hash {
			err = errDiffers
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// CheckZero returns an error unless a range of f holds nothing but zeros.
func CheckZero(ctx context.Context, f *os.File, hole Range) error {
	for _, r := range DataIn(f, hole, pageSize) {
		err := Read(ctx, f, r, func(data []byte) error {
			if IsZero(data) {
				return nil
			}
			return errDiffers
		})
		if err != nil {
			return err
		}
	}
	return nil
}
