package archive

import (
	"context"
	"encoding/binary"
	"io"
	"sync"
	"sync/atomic"

	"github.com/cespare/xxhash/v2"
	"golang.org/x/sync/errgroup"

	"spot-agent/internal/store"
)

// How many transfers run at once. Large pieces are bound by the rate of a
// connection, small ones by the time of a round trip.
const (
	largeWorkers = 32
	smallWorkers = 128
	diskWorkers  = 4
	smallPiece   = 512 << 10

	maxParts = store.MaxSources * store.MaxSources
	hashSize = 8
	// Parts start on a block, as direct writes must.
	diskBlock = 4 << 10
)

// partSize spreads a file over all large workers, in parts small enough that
// little is lost with one, and few enough for two rounds of Compose.
func (t tuning) partSize(size int64) int64 {
	part := max(min(ceilDiv(size, largeWorkers), t.maxPart), t.minPart, ceilDiv(size, maxParts))
	return ceilDiv(part, diskBlock) * diskBlock
}

func ceilDiv(a, b int64) int64 { return (a + b - 1) / b }

// partCount is at least one: an empty file has one empty part.
func partCount(size, partSize int64) int { return int(max(1, ceilDiv(size, partSize))) }

func partRange(size, partSize int64, part int) (offset, length int64) {
	offset = int64(part) * partSize
	return offset, min(partSize, size-offset)
}

// piece is one request's worth of a file.
type piece struct{ entry, part int32 }

// workload sorts pieces by the kind of worker that they need.
type workload struct{ large, small []piece }

func (w *workload) add(entry, part int, size int64) {
	if p := (piece{int32(entry), int32(part)}); size > smallPiece {
		w.large = append(w.large, p)
	} else {
		w.small = append(w.small, p)
	}
}

// run stops at the first error.
func (w *workload) run(ctx context.Context, do func(ctx context.Context, entry, part int) error) error {
	group, ctx := errgroup.WithContext(ctx)
	start := func(workers int, pieces []piece) {
		group.Go(func() error {
			return forEach(ctx, workers, len(pieces), func(ctx context.Context, i int) error {
				return do(ctx, int(pieces[i].entry), int(pieces[i].part))
			})
		})
	}
	start(largeWorkers, w.large)
	start(smallWorkers, w.small)
	return group.Wait()
}

// forEach calls do for 0 to n-1 on long-lived workers, whose grown stacks are
// then reused. It stops at the first error.
func forEach(ctx context.Context, workers, n int, do func(ctx context.Context, i int) error) error {
	group, ctx := errgroup.WithContext(ctx)
	var taken atomic.Int64
	for range min(workers, n) {
		group.Go(func() error {
			for i := int(taken.Add(1)); i <= n; i = int(taken.Add(1)) {
				if err := ctx.Err(); err != nil {
					return err
				}
				if err := do(ctx, i-1); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return group.Wait()
}

type readBuffer [128 << 10]byte

var readBuffers = sync.Pool{New: func() any { return new(readBuffer) }}

// sum reads a part and returns both of its checksums.
func sum(ctx context.Context, f io.ReaderAt, offset, length int64) (crc store.CRC, hash uint64, err error) {
	buf := readBuffers.Get().(*readBuffer)
	defer readBuffers.Put(buf)
	var digest xxhash.Digest
	digest.Reset()
	for end := offset + length; offset < end; {
		chunk := buf[:min(int64(len(buf)), end-offset)]
		if _, err := f.ReadAt(chunk, offset); err != nil {
			return 0, 0, err
		}
		if err := ctx.Err(); err != nil {
			return 0, 0, err
		}
		crc = crc.Update(chunk)
		_, _ = digest.Write(chunk) // never fails
		offset += int64(len(chunk))
	}
	return crc, digest.Sum64(), nil
}

// holds reads the local file e to tell whether it has the bytes of stored. It
// stops at the first part that differs.
func (t *tree) holds(ctx context.Context, e, stored *entry) (bool, error) {
	partSize := stored.PartSize
	if partSize <= 0 {
		partSize = max(1, stored.Size)
	}
	parts := partCount(stored.Size, partSize)
	if e.Kind != kindFile || stored.Kind != kindFile || e.Size != stored.Size || len(stored.Hashes) != parts*hashSize {
		return false, nil
	}
	f, err := t.open(e)
	if err != nil {
		return false, err
	}
	defer f.Close()
	var whole store.CRC
	for part := range parts {
		offset, length := partRange(e.Size, partSize, part)
		crc, hash, err := sum(ctx, f, offset, length)
		if err != nil {
			return false, t.blame(e, err)
		}
		if hash != binary.BigEndian.Uint64(stored.Hashes[part*hashSize:]) {
			return false, nil
		}
		whole = whole.Append(crc, length)
	}
	return whole == stored.CRC, nil
}
