package transfer

import (
	"maps"
	"slices"
	"sync"

	"spot-agent/internal/checkpoint/format"
	"spot-agent/internal/checkpoint/format/index"
	"spot-agent/internal/checkpoint/tree"
)

const (
	// minRecalled is the smallest segment whose hashes are worth their memory.
	minRecalled = 1 << 20
	// maxCarried bounds the uploads whose packs are remembered, should none ever commit.
	maxCarried = 16
)

// Carried holds what uploads have sent since the last commit, so that one that takes
// over from another sends only the rest. One upload uses it at a time.
type Carried struct {
	// Uploads are the IDs that were used, oldest first.
	Uploads []string

	mu    sync.Mutex
	packs []index.Table // one pack each
	cuts  map[segmentKey][]format.Hash
}

type segmentKey struct {
	version uint64
	tree.Range
	blockSize int64
}

// Begin starts an upload. It forgets files that have changed since, and packs that
// are no longer safe from pruning.
func (c *Carried) Begin(upload string, local *tree.Tree, mayDelete func(upload string) bool) {
	c.Uploads = append(slices.DeleteFunc(c.Uploads[max(0, len(c.Uploads)-maxCarried):], mayDelete), upload)
	c.packs = slices.DeleteFunc(c.packs, func(t index.Table) bool { return !slices.Contains(c.Uploads, format.UploadOf(t.Packs[0].Name)) })
	if len(c.cuts) > 0 {
		present := map[uint64]bool{}
		for _, e := range index.Select(local.Entries, func(e *index.Entry) bool { return e.Size >= minRecalled }) {
			present[tree.VersionKey(e)] = true
		}
		maps.DeleteFunc(c.cuts, func(key segmentKey, _ []format.Hash) bool { return !present[key.version] })
	}
}

// AddTo puts the packs in a stock.
func (c *Carried) AddTo(stock *Stock) {
	for i := range c.packs {
		stock.Add(&c.packs[i], "")
	}
}

// Clear follows a commit.
func (c *Carried) Clear() { c.Uploads, c.packs, c.cuts = nil, nil, nil }

func (c *Carried) addPack(p *pack) {
	table := index.Table{Packs: []index.Pack{p.Pack}, Blocks: make([]index.Block, len(p.pieces))}
	var offset int64
	for i, piece := range p.pieces {
		table.Blocks[i] = index.Block{Hash: piece.Hash, Offset: offset, Size: piece.Size}
		offset += piece.Size
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.packs = append(c.packs, table)
}

func (c *Carried) addCuts(key segmentKey, hashes []format.Hash) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.cuts == nil {
		c.cuts = map[segmentKey][]format.Hash{}
	}
	c.cuts[key] = hashes
}

func (c *Carried) cutsOf(key segmentKey) []format.Hash {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.cuts[key]
}
