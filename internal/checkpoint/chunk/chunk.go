// Package chunk cuts a stream into blocks by its content, so that an insertion moves the
// cuts along with the bytes, and the blocks after it stay the same.
//
// It uses a gear hash over the last 64 bytes. Libraries for this hold a whole block in
// memory, which here can be 32 MiB for each core; a Cutter holds no bytes at all.
package chunk

import (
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
	// stride is how many bytes share one shift of the hash.
	stride = 4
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

// gearTable has each byte's number at [0], and that shifted left by i at [i].
type gearTable [stride][256]uint64

// gear must never change, or the first upload of a new release would send everything.
var gear = sync.OnceValue(func() *gearTable {
	var table gearTable
	random := rand.NewChaCha8([32]byte([]byte("spot-agent cuts blocks by this..")))
	for b := range 256 {
		number := random.Uint64()
		for shift := range table {
			table[shift][b] = number << shift
		}
	}
	return &table
})

// Cutter finds the cuts in one stream. A block has from half to four times the average size.
type Cutter struct {
	least, most int64
	// A hash with none of the mask's bits makes a cut. They are the highest that scan does not shift out.
	mask uint64

	size int64 // of the block so far
	hash uint64
}

// NewCutter starts at the beginning of a block.
func NewCutter(average int64) Cutter {
	least := average / 2
	mask := uint64(average-least) - 1
	return Cutter{least: least, most: 4 * average, mask: mask << (bits.LeadingZeros64(mask) - (stride - 1))}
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
		hash = hash<<1 + table[0][b]
	}
	scanned, hash, isCut := scan(data[to:], table, hash, c.mask)
	taken = to + scanned
	if c.size, c.hash = c.size+int64(taken), hash; isCut || c.size == c.most {
		c.size, c.hash = 0, 0
		return taken, true
	}
	return taken, false
}

// scan shifts the hash once for four bytes, and tests it while it is still too far left.
// That leaves a load, an addition and a test for each byte.
func scan(data []byte, table *gearTable, hash, mask uint64) (scanned int, _ uint64, isCut bool) {
	mask1, mask2, mask3 := mask<<1, mask<<2, mask<<3
	for ; scanned < len(data)-stride; scanned += stride {
		four := data[scanned : scanned+stride : scanned+stride]
		next := hash<<stride + table[3][four[0]]
		if next&mask3 == 0 {
			break
		} else if next += table[2][four[1]]; next&mask2 == 0 {
			break
		} else if next += table[1][four[2]]; next&mask1 == 0 {
			break
		} else if next += table[0][four[3]]; next&mask == 0 {
			break
		}
		hash = next
	}
	for i, b := range data[scanned:] {
		if hash = hash<<1 + table[0][b]; hash&mask == 0 {
			return scanned + i + 1, hash, true
		}
	}
	return len(data), hash, false
}
