package repo

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"spot-agent/internal/async"
	"spot-agent/internal/checkpoint/format"
	"spot-agent/internal/checkpoint/format/index"
	"spot-agent/internal/checkpoint/format/manifest"
	"spot-agent/internal/checkpoint/transfer"
	"spot-agent/internal/store"
)

// One block that stays can keep a whole pack. So once the packs hold more than maxWaste times what is
// needed, each that holds more than packWaste times its share is rewritten. That leaves room for
// the indexes within twice the need, and the gap between the two keeps it rare.
const maxWaste, packWaste = 1.75, 1.5

const (
	compactedPack  = 4 << 20
	compactWorkers = 4
	compactCommits = 3
)

func (u packUse) isWasteful() bool { return float64(u.size) > packWaste*float64(u.used) }

// mayBeWasteful can only overrate the waste, since checkpoints may use different parts of a pack.
func (n needs) mayBeWasteful() bool {
	var stored, used int64
	for _, use := range n.objects {
		stored, used = stored+use.size, used+use.used
	}
	return float64(stored) > maxWaste*float64(used)
}

// place is where a block lies.
type place struct {
	pack         string
	offset, size int64
}

// move is where a block goes.
type move struct {
	pack   *index.Pack
	offset int64
}

// compaction is an upload whose blocks come from the store.
type compaction struct {
	Repo
	moves   map[place]move
	uploads []string
	// rewritten has, for each index that was looked at, the one that takes its place, or itself.
	rewritten map[string]manifest.IndexRef
}

// compact reports whether it has committed, and so left packs to delete.
func (r Repo) compact(ctx context.Context, head *Head, n needs) (bool, error) {
	live, err := r.findLive(ctx, head.Manifest, n)
	if err != nil || !n.mayBeWasteful() {
		return false, err
	}
	c := &compaction{Repo: r, moves: map[place]move{}, rewritten: map[string]manifest.IndexRef{}}
	if err := c.repack(ctx, c.newID(head), live); err != nil {
		return false, err
	}
	for range compactCommits {
		if err = c.commit(ctx, head); !errors.Is(err, store.ErrConflict) && !format.IsDamage(err) {
			break
		}
		var readErr error
		if head, readErr = r.ReadHead(ctx); readErr != nil || head.Damage != nil || slices.ContainsFunc(c.uploads, head.MayDelete) {
			return true, readErr // or the commit got through unheard
		}
	}
	return err == nil, err
}

func (c *compaction) newID(head *Head) string {
	c.uploads = append(c.uploads, head.NewID(time.Now()))
	return c.uploads[len(c.uploads)-1]
}

// findLive returns the needed blocks of the wasteful packs. It corrects n to what all checkpoints use together.
func (r Repo) findLive(ctx context.Context, m *manifest.Manifest, n needs) (*index.Table, error) {
	packs, blocks := map[string]index.Pack{}, map[place]format.Hash{}
	for _, c := range m.Checkpoints {
		table, err := r.ReadTable(ctx, c.Index)
		if err != nil {
			return nil, err
		}
		for _, b := range table.Blocks {
			pack := table.Packs[b.Pack]
			at := place{pack.Name, b.Offset, b.Size}
			if _, seen := blocks[at]; seen || len(blocks) == index.MaxBlocks {
				continue
			}
			if use, _ := n.of(pack.Name); use.isWasteful() {
				pack.Used = packs[pack.Name].Used + b.Size
				packs[pack.Name], blocks[at] = pack, b.Hash
			}
		}
	}
	live, places := &index.Table{}, map[string]int32{}
	for _, name := range slices.Sorted(maps.Keys(packs)) {
		n.add(name, packs[name].Size, packs[name].Used)
		if use, _ := n.of(name); use.isWasteful() {
			places[name], live.Packs = int32(len(live.Packs)), append(live.Packs, packs[name])
		}
	}
	for at, hash := range blocks {
		if pack, isWasteful := places[at.pack]; isWasteful {
			live.Blocks = append(live.Blocks, index.Block{Hash: hash, Pack: pack, Offset: at.offset, Size: at.size})
		}
	}
	return live, nil
}

// repack copies the blocks into new packs.
func (c *compaction) repack(ctx context.Context, upload string, live *index.Table) error {
	refs := make([]index.Ref, len(live.Blocks))
	for i := range refs {
		refs[i] = index.Ref(i)
	}
	transfer.SortByPlace(live, refs)
	var packs []*index.Pack
	var contents [][]index.Ref
	offsets := make([]int64, len(refs))
	for _, ref := range refs {
		if len(packs) == 0 || packs[len(packs)-1].Size >= compactedPack {
			packs, contents = append(packs, &index.Pack{Name: format.NewPackName(upload)}), append(contents, nil)
		}
		b, pack, content := &live.Blocks[ref], packs[len(packs)-1], &contents[len(packs)-1]
		c.moves[place{live.Packs[b.Pack].Name, b.Offset, b.Size}] = move{pack, pack.Size}
		offsets[ref], pack.Size, *content = pack.Size, pack.Size+b.Size, append(*content, ref)
	}
	return async.ForEach(ctx, compactWorkers, len(packs), func(ctx context.Context, i int) error {
		data := make([]byte, packs[i].Size)
		for _, span := range transfer.Spans(live, contents[i], compactedPack) {
			atFault, err := span.Fetch(ctx, c.Store, func(ref index.Ref, offset int64, piece []byte) error {
				copy(data[offsets[ref]+offset:], piece)
				return nil
			})
			if err != nil {
				return fmt.Errorf("reading %s: %w", live.Packs[live.Blocks[atFault].Pack].Name, err)
			}
		}
		packs[i].CRC = store.CRC(0).Update(data)
		return c.Create(ctx, packs[i].Object(), bytes.NewReader(data))
	})
}

// commit gives a new index to each of head's checkpoints that has a block which moved.
func (c *compaction) commit(ctx context.Context, head *Head) (err error) {
	next := head.Next(time.Now())
	for i := range next.Checkpoints {
		ref := &next.Checkpoints[i].Index
		if _, isDone := c.rewritten[ref.ID]; !isDone {
			rewritten, err := c.rewrite(ctx, head, *ref)
			if err != nil {
				return fmt.Errorf("rewriting %s: %w", format.IndexName(ref.ID), err)
			}
			c.rewritten[ref.ID] = rewritten
		}
		*ref = c.rewritten[ref.ID]
	}
	next.Retire(c.uploads, time.Time{})
	return c.Commit(ctx, head, next)
}

func (c *compaction) rewrite(ctx context.Context, head *Head, ref manifest.IndexRef) (manifest.IndexRef, error) {
	if ref.Hash == (format.Hash{}) { // version 1 uses all of each object
		return ref, nil
	}
	data, err := c.readIndex(ctx, ref)
	if err != nil {
		return ref, err
	}
	upload, hasMoved := c.newID(head), false
	data, err = index.Relocate(ctx, data, upload, func(from index.Pack, b index.Block) (index.Pack, int64) {
		if to, moves := c.moves[place{from.Name, b.Offset, b.Size}]; moves {
			hasMoved = true
			return *to.pack, to.offset
		}
		return from, b.Offset
	})
	if err != nil || !hasMoved {
		return ref, err
	}
	return c.WriteIndex(ctx, upload, data)
}
