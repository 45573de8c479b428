// Package transfer moves the blocks of files to a store, in packs, and back.
package transfer

import (
	"slices"
	"sync"

	"spot-agent/internal/checkpoint/format"
	"spot-agent/internal/checkpoint/format/index"
)

// Requests is how many run at once, each on a connection of its own.
const Requests = 64

// Stock is what an upload knows the store to hold, and has on its way there.
type Stock struct {
	index.Table

	mu sync.Mutex
	// keepers has, for each pack's name, the kept index that lists it. A pack
	// with none was sent by this process and has not been committed.
	keepers map[string]string
	places  map[string]int32 // of packs, by name
	lost    map[int32]bool
	// pending has the packs that are being filled or sent. Each channel is closed when that ends.
	pending map[int32]chan struct{}
	// unaudited are those that it was told the store has.
	unaudited []index.Pack
	byHash    map[format.Hash]index.Ref // built when it is first needed
}

// NewStock starts from the table of the index that an upload wrote, so refs into that stay valid.
func NewStock(table *index.Table, keeper string) *Stock {
	s := &Stock{keepers: map[string]string{}, places: map[string]int32{}, lost: map[int32]bool{}, pending: map[int32]chan struct{}{}}
	s.Packs, s.Blocks, s.unaudited = table.Packs, table.Blocks, slices.Clone(table.Packs)
	for i, pack := range s.Packs {
		s.keepers[pack.Name], s.places[pack.Name] = keeper, int32(i)
	}
	return s
}

// KeeperOf returns the index that must still be kept when a commit uses this pack, or "" for a new pack.
func (s *Stock) KeeperOf(pack index.Pack) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.keepers[pack.Name]
}

// Keep notes that a committed index lists these packs.
func (s *Stock) Keep(packs []index.Pack, keeper string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, pack := range packs {
		s.keepers[pack.Name] = keeper
	}
}

// Snapshot returns the table as it is now, while packs go on landing.
func (s *Stock) Snapshot() index.Table {
	s.mu.Lock()
	defer s.mu.Unlock()
	return index.Table{Packs: slices.Clone(s.Packs), Blocks: slices.Clip(s.Blocks)}
}

// AddPack returns the pack's place.
func (s *Stock) AddPack(pack index.Pack, keeper string) int32 {
	s.mu.Lock()
	defer s.mu.Unlock()
	place, found := s.places[pack.Name]
	if !found {
		place, s.Packs = int32(len(s.Packs)), append(s.Packs, pack)
		if s.keepers[pack.Name], s.places[pack.Name] = keeper, place; pack.Size > 0 {
			s.unaudited = append(s.unaudited, pack)
		}
	}
	return place
}

func (s *Stock) placeOf(pack *index.Pack) int32 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.places[pack.Name]
}

// Add takes the blocks of another table that are new.
func (s *Stock) Add(table *index.Table, keeper string) {
	for _, block := range table.Blocks {
		if _, found := s.find(block.Hash); !found {
			if block.Pack = s.AddPack(table.Packs[block.Pack], keeper); !s.isLost(block.Pack) {
				s.offer(block)
			}
		}
	}
}

func (s *Stock) isLost(place int32) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.lost[place]
}

func (s *Stock) find(hash format.Hash) (index.Ref, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	ref, found := s.hashes()[hash]
	return ref, found
}

// offer adds a block, unless one with its hash is there.
func (s *Stock) offer(block index.Block) (_ index.Ref, isNew bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	ref, found := s.hashes()[block.Hash]
	if !found {
		ref, s.Blocks = index.Ref(len(s.Blocks)), append(s.Blocks, block)
		s.byHash[block.Hash] = ref
	}
	return ref, !found
}

func (s *Stock) hashes() map[format.Hash]index.Ref {
	if s.byHash == nil {
		s.byHash = make(map[format.Hash]index.Ref, len(s.Blocks))
		for i := range s.Blocks {
			if !s.lost[s.Blocks[i].Pack] {
				s.byHash[s.Blocks[i].Hash] = index.Ref(i)
			}
		}
	}
	return s.byHash
}

func (s *Stock) hashesOf(refs []index.Ref) []format.Hash {
	s.mu.Lock()
	defer s.mu.Unlock()
	hashes := make([]format.Hash, len(refs))
	for i, ref := range refs {
		hashes[i] = s.Blocks[ref].Hash
	}
	return hashes
}

// Lose forgets packs that the store turned out not to have.
func (s *Stock) Lose(packs []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, name := range packs {
		s.lost[s.places[name]], s.byHash = true, nil
	}
}

// Holds reports whether these blocks are in the store or on their way, and whether all have arrived.
func (s *Stock) Holds(refs []index.Ref) (holds, arrived bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	arrived = true
	for i := 0; i < len(refs) && len(s.lost)+len(s.pending) > 0; i++ {
		if ref := refs[i]; ref >= 0 && s.lost[s.Blocks[ref].Pack] {
			return false, false
		} else if ref >= 0 && s.pending[s.Blocks[ref].Pack] != nil {
			arrived = false
		}
	}
	return true, arrived
}

// Find is Holds for one block, by its hash.
func (s *Stock) Find(hash format.Hash) (ref index.Ref, holds, arrived bool) {
	if ref, holds = s.find(hash); holds {
		holds, arrived = s.Holds([]index.Ref{ref})
	}
	return ref, holds, arrived
}

// TakeUnaudited returns the packs that it has gained since the last call, apart from those that it has sent.
func (s *Stock) TakeUnaudited() (packs []index.Pack) {
	s.mu.Lock()
	defer s.mu.Unlock()
	packs, s.unaudited = s.unaudited, nil
	return packs
}

// expect gives a new pack its place.
func (s *Stock) expect(p *pack) {
	p.place = s.AddPack(p.Pack, "")
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pending[p.place] = make(chan struct{})
}

func (s *Stock) land(p *pack) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.Packs[p.place] = p.Pack
	close(s.pending[p.place])
	delete(s.pending, p.place)
}

// abandon follows a pack that will not arrive.
func (s *Stock) abandon(p *pack) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, block := range p.pieces {
		delete(s.byHash, block.Hash)
	}
	s.lost[p.place] = true
	close(s.pending[p.place])
	delete(s.pending, p.place)
}

// pendingAmong drops from refs those that are not on their way, up to the first that is.
func (s *Stock) pendingAmong(refs *[]index.Ref) <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	for ; len(*refs) > 0 && len(s.pending) > 0; *refs = (*refs)[1:] {
		if ref := (*refs)[0]; ref >= 0 && s.pending[s.Blocks[ref].Pack] != nil {
			return s.pending[s.Blocks[ref].Pack]
		}
	}
	return nil
}
