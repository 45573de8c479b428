package archive

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"spot-agent/internal/async"
	"spot-agent/internal/checkpoint/format"
	"spot-agent/internal/checkpoint/format/index"
	"spot-agent/internal/checkpoint/transfer"
	"spot-agent/internal/checkpoint/tree"
)

const (
	// maxOtherIndexes is how many checkpoints, beside the base, are searched for blocks.
	maxOtherIndexes = 4
	// smallIndex is always worth reading.
	smallIndex = 256 << 10
)

// objectV1 is where a version 1 checkpoint has a file of the same path and size.
type objectV1 struct {
	stored index.Entry
	table  *index.Table
}

// reuse gives untouched files their blocks in the base checkpoint: the one that Path last
// matched if it is still kept, else the latest.
func (t *try) reuse(ctx context.Context, local *tree.Tree, s *state) error {
	forget := func() {
		t.deleted = highestSaves{}
		t.blocks, t.objects, t.stock = map[uint64][]index.Ref{}, map[string]objectV1{}, transfer.NewStock(&index.Table{}, "")
	}
	forget()
	base := cmp.Or(t.head.Find(s.Checkpoint), t.head.Latest())
	if base == nil || !t.mayReuse || slices.Contains(s.Suspect, base.ID) {
		return nil
	}
	var known map[uint64]bool
	if base.ID == s.Checkpoint {
		known = s.Stamps.Set()
	}
	err := t.readBase(ctx, base, local, known)
	if format.IsDamage(err) {
		forget()
		return nil
	}
	return err
}

// readBase holds one stored entry at a time, since a tree is too large to have twice.
func (t *try) readBase(ctx context.Context, base *Checkpoint, local *tree.Tree, known map[uint64]bool) error {
	return t.repo.WithIndex(ctx, base.Index, func(r *index.Reader) error {
		table, err := r.Table()
		if err != nil {
			return err
		}
		if r.Version > 1 {
			t.stock, t.blocks = transfer.NewStock(table, base.Index.ID), make(map[uint64][]index.Ref, len(known))
		}
		entries := local.Entries
		err = r.EachEntry(table, func(stored *index.Entry, own *index.Table) error {
			for len(entries) > 1 && index.ComparePaths(entries[0].Path, stored.Path) < 0 {
				entries = entries[1:]
			}
			switch e := &entries[0]; {
			case e.Path != stored.Path:
				t.deleted.note(stored)
			case e.Size != stored.Size || len(stored.Blocks) == 0 || e.IsHardLink():
			case r.Version == 1:
				t.objects[e.Path] = objectV1{*stored, own}
			case known[e.Stamp] && !local.HidesWrites(e):
				t.blocks[tree.VersionKey(e)] = stored.Blocks
			}
			return nil
		})
		if err == nil {
			t.base, t.baseHeader = *base, r.Header
		}
		return err
	})
}

// Committed is asked for only where a save may be unfinished, so it reads the index again.
func (u *upload) Committed(ctx context.Context) ([]index.Entry, error) {
	if u.try == nil {
		return nil, nil
	}
	last := u.head.Find(u.state.Checkpoint)
	if last == nil || u.hasReadBase {
		return u.baseEntries, nil
	}
	ix, err := u.repo.ReadIndex(ctx, last.Index)
	if u.hasReadBase = err == nil || format.IsDamage(err); err != nil && u.hasReadBase {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	// The stock starts with the base's very table. Blocks of any other mean nothing here.
	for i := 0; i < len(ix.Entries) && (last.Index != u.base.Index || ix.Version == 1); i++ {
		ix.Entries[i].Blocks = nil
	}
	u.baseEntries = ix.Entries
	return u.baseEntries, nil
}

// CommittedMayMix needs an Open.
func (u *upload) CommittedMayMix() bool {
	if u.hasInterim {
		return u.mayMix
	}
	last := u.head.Find(u.state.Checkpoint)
	return last != nil && last.MayMix
}

// IsAppended goes by the first and the last block of the committed version.
func (u *upload) IsAppended(v *tree.Version, old *index.Entry) bool {
	if len(old.Blocks) == 0 || v.Size < old.Size {
		return false
	}
	table := u.stock.Snapshot()
	return v.HasBlock(&table, old.Blocks[0], 0) && v.HasBlock(&table, old.Blocks[len(old.Blocks)-1], old.Size-table.SizeOf(old.Blocks[len(old.Blocks)-1]))
}

func (u *upload) CommittedSize() int64 { return u.base.Bytes }

// adoptObjects lets the objects of version 1 serve as packs, for the files that are still the same.
func (u *upload) adoptObjects(ctx context.Context, unsent []transfer.Unsent) error {
	if len(u.objects) == 0 {
		return nil
	}
	err := async.ForEach(ctx, tree.Workers, len(unsent), func(ctx context.Context, i int) error {
		file := &unsent[i]
		object, found := u.objects[file.Path]
		if !found || file.IsDraft || !tree.IsTrusted(file.Entry) {
			return nil
		}
		same, err := file.Tree.Matches(ctx, file.Entry, &object.stored, object.table)
		if same {
			file.Whole = &object.table.Packs[0]
		} else if errors.Is(err, tree.ErrChanged) {
			return nil
		}
		return err
	})
	for _, file := range unsent {
		if delete(u.objects, file.Path); file.Whole != nil {
			u.stock.AddPack(*file.Whole, u.base.Index.ID)
		}
	}
	return err
}

// addOtherIndexes finds blocks that the base has dropped, as when a job writes to two files in turn.
// An index is read only if it is smaller than what it could spare.
func (u *upload) addOtherIndexes(ctx context.Context, unsent []transfer.Unsent) {
	var size int64
	for _, file := range unsent {
		size += file.Size
	}
	var others []Checkpoint
	for _, c := range u.head.Checkpoints {
		if c.Index.ID != u.base.Index.ID && c.Index.Size > 0 && c.Index.Size <= max(size, smallIndex) && len(others) < maxOtherIndexes &&
			!slices.Contains(u.state.Suspect, c.ID) {
			others = append(others, c)
		}
	}
	ctx, cancel := withShare(ctx, 8, time.Minute)
	defer cancel()
	tables := make([]*index.Table, len(others))
	_ = async.ForEach(ctx, len(others), len(others), func(ctx context.Context, i int) error {
		tables[i], _ = u.repo.ReadTable(ctx, others[i].Index) // it could only have spared some bytes
		return nil
	})
	for i, table := range tables {
		if table != nil {
			u.stock.Add(table, others[i].Index.ID)
		}
	}
}

// withShare gives a step that the checkpoint can do without one part in so many of the time left.
func withShare(ctx context.Context, parts, most time.Duration) (context.Context, context.CancelFunc) {
	if deadline, ok := ctx.Deadline(); ok {
		most = min(most, time.Until(deadline)/parts)
	}
	return context.WithTimeout(ctx, most)
}
