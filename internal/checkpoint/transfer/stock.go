// Package transfer moves the blocks of files to a store, in packs, and back.
package transfer

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"

	"spot-agent/internal/async"
	"spot-agent/internal/checkpoint/format"
	"spot-agent/internal/checkpoint/format/index"
	"spot-agent/internal/store"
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
	byHash  map[format.Hash]index.Ref // built when it is first needed
}

// NewStock starts from the table of the index that an upload wrote, so refs into that stay valid.
func NewStock(table *index.Table, keeper string) *Stock {
	s := &Stock{keepers: map[string]string{}, places: map[string]int32{}, lost: map[int32]bool{}}
	s.Packs, s.Blocks = table.Packs, table.Blocks
	for i, pack := range s.Packs {
		s.keepers[pack.Name], s.places[pack.Name] = keeper, int32(i)
	}
	return s
}

// KeeperOf returns the index that must still be kept when a commit uses this pack, or "" for a new pack.
func (s *Stock) KeeperOf(pack index.Pack) string { return s.keepers[pack.Name] }

// AddPack returns the pack's place.
func (s *Stock) AddPack(pack index.Pack, keeper string) int32 {
	s.mu.Lock()
	defer s.mu.Unlock()
	place, found := s.places[pack.Name]
	if !found {
		place, s.Packs = int32(len(s.Packs)), append(s.Packs, pack)
		s.keepers[pack.Name], s.places[pack.Name] = keeper, place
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
			block.Pack = s.AddPack(table.Packs[block.Pack], keeper)
			s.offer(block)
		}
	}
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

// Lose forgets packs, and returns the files that need another place for their blocks.
func (s *Stock) Lose(packs []string, entries []index.Entry) []*index.Entry {
	if len(packs) == 0 {
		return nil
	}
	for _, name := range packs {
		s.lost[s.places[name]] = true
	}
	s.byHash = nil
	return index.Select(entries, func(e *index.Entry) bool {
		return slices.ContainsFunc(e.Blocks, func(ref index.Ref) bool { return ref >= 0 && s.lost[s.Blocks[ref].Pack] })
	})
}

// FindLost returns the packs that are gone or altered, by a lifecycle rule for instance.
// Otherwise every later checkpoint would inherit the hole. It trusts what it could not list.
func FindLost(ctx context.Context, from store.Store, packs []index.Pack) (lost []string) {
	unseen := map[string]map[string]store.Object{}
	for _, pack := range packs {
		folder := format.PackFolder
		if top, _, _ := strings.Cut(pack.Name, "/"); top+"/" != folder { // version 1 has a folder for each upload
			folder = top + "/" + format.UploadOf(pack.Name) + "/"
		}
		if unseen[folder] == nil {
			unseen[folder] = map[string]store.Object{}
		}
		unseen[folder][pack.Name] = pack.Object()
	}
	folders := slices.Collect(maps.Keys(unseen))
	_ = async.ForEach(ctx, Requests, len(folders), func(ctx context.Context, i int) error {
		wanted := unseen[folders[i]]
		err := from.List(ctx, folders[i], func(o store.Object) {
			if want := wanted[o.Name]; o.Size == want.Size && (o.NoCRC || o.CRC == want.CRC) {
				delete(wanted, o.Name)
			}
		})
		if err != nil {
			clear(wanted)
		}
		return nil
	})
	for _, wanted := range unseen {
		lost = slices.AppendSeq(lost, maps.Keys(wanted))
	}
	return lost
}
