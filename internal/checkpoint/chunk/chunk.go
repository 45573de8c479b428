// Package chunk cuts a stream into blocks by its content, so that an insertion moves the
// cuts along with the bytes, and the blocks after it stay the same.
//
// It uses a gear hash over the last 64 bytes. Libraries for this hold a whole block in
// memory, which here can be 32 MiB for each core; a Cutter holds no bytes at all.
package chunk

import (
	"math"
	"math/bits"
	"math/rand/v2"
	"sync"
)

// The range of a block's average size, which is a power of two.
const (
	MinAverage = 64 << 10
	MaxAverage = 8 << 20

	// blocksWanted keeps the index of a large checkpoint quick to read and write.
	blocksWanted = 32 << 10
	// drift is how far the size of the data may move before its blocks are cut anew.
	drift  = 8
	window = 64
)

// IsAverage reports whether Average could return size.
func IsAverage(size int64) bool {
	return size >= MinAverage && size <= MaxAverage && size&(size-1) == 0
}

// Average returns the block size for so much data. Blocks of another size share nothing with
// those of the previous checkpoint, so it keeps that one's, if there is one, for as long as it can.
func Average(data, previous int64) int64 {
	ideal := max(MinAverage, int64(1)<<bits.Len64(uint64(data/blocksWanted)))
	if previous != 0 && ideal <= previous*drift && previous <= ideal*drift {
		return previous
	}
	return min(ideal, MaxAverage)
}

// gear must never change, or the first upload of a new release would send everything.
var gear = sync.OnceValue(func() *[256]uint64 {
	var table [256]uint64
	random := rand.NewChaCha8([32]byte([]byte("spot-agent cuts blocks by this..")))
	for i := range table {
		table[i] = random.Uint64()
	}
	return &table
})

// Cutter finds the cuts in one stream. A block has from half to four times the average size.
type Cutter struct {
	least, most int64
	// A hash below threshold makes a cut.
	threshold uint64

	size int64 // of the block so far
	hash uint64
}

// NewCutter starts at the beginning of a block.
func NewCutter(average int64) Cutter {
	least := average / 2
	return Cutter{least: least, most: 4 * average, threshold: math.MaxUint64 / uint64(average-least)}
}

// Next takes the next bytes of the stream, and returns how many of them belong to the
// current block, and whether it ends with those. Pass the rest again.
func (c *Cutter) Next(data []byte) (taken int, isCut bool) {
	data = data[:min(int64(len(data)), c.most-c.size)]
	table, hash := gear(), c.hash
	// The start of a block holds no cut, so only its last bytes are hashed.
	from := int(min(max(c.least-window-c.size, 0), int64(len(data))))
	to := int(min(max(c.least-c.size, 0), int64(len(data))))
	for _, b := range data[from:to] {
		hash = hash<<1 + table[b]
	}
	scanned, hash, isCut := scan(data[to:], table, hash, c.threshold)
	taken = to + scanned
	if c.size, c.hash = c.size+int64(taken), hash; isCut || c.size == c.most {
		c.size, c.hash = 0, 0
		return taken, true
	}
	return taken, false
}

// scan takes four bytes at a time, so that the hash depends on the one before only once in each.
func scan(data []byte, table *[256]uint64, hash, threshold uint64) (scanned int, _ uint64, isCut bool) {
	rest := data
	for ; len(rest) >= 4; rest = rest[4:] {
		one := table[rest[0]]
		two := one<<1 + table[rest[1]]
		three := two<<1 + table[rest[2]]
		four := hash<<4 + (three<<1 + table[rest[3]])
		if hash<<1+one < threshold || hash<<2+two < threshold || hash<<3+three < threshold || four < threshold {
			break
		}
		hash = four
	}
	for i, b := range rest {
		if hash = hash<<1 + table[b]; hash < threshold {
			return len(data) - len(rest) + i + 1, hash, true
		}
	}
	return len(data), hash, false
}
