package archive

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"spot-agent/internal/async"
	"spot-agent/internal/checkpoint/chunk"
	"spot-agent/internal/checkpoint/format"
	"spot-agent/internal/checkpoint/format/index"
	"spot-agent/internal/checkpoint/repo"
	"spot-agent/internal/checkpoint/transfer"
	"spot-agent/internal/checkpoint/tree"
	"spot-agent/internal/store"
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
// matched if it is still kept, else the latest. It returns the other files.
func (u *upload) reuse(ctx context.Context, mayReuse bool) (unsent []transfer.Unsent, err error) {
	entries := u.tree.Entries
	forget := func() {
		for i := range entries {
			entries[i].Blocks = nil
		}
		u.stock = transfer.NewStock(&index.Table{}, "")
	}
	forget()
	var objects map[*index.Entry]objectV1
	if base := cmp.Or(u.head.Find(u.state.Checkpoint), u.head.Latest()); base != nil && mayReuse && !slices.Contains(u.state.Suspect, base.ID) {
		if objects, err = u.readBase(ctx, base); format.IsDamage(err) {
			forget()
		} else if err != nil {
			return nil, err
		}
	}
	u.carried.AddTo(u.stock)
	for i := range entries {
		switch e := &entries[i]; {
		case e.Size == 0 || e.IsHardLink():
		case e.Blocks == nil:
			unsent = append(unsent, transfer.Unsent{Entry: e})
		default:
			u.meter.Reuse(e.Size)
		}
	}
	return unsent, u.adoptObjects(ctx, unsent, objects)
}

// readBase holds one stored entry at a time, since a tree is too large to have twice.
func (u *upload) readBase(ctx context.Context, base *Checkpoint) (objects map[*index.Entry]objectV1, err error) {
	var known map[uint64]bool
	if base.ID == u.state.Checkpoint && !u.isUntouched() {
		known = u.state.Stamps.Set()
	}
	isKnown := func(e *index.Entry) bool { return base.ID == u.state.Checkpoint && (known == nil || known[e.Stamp]) }
	objects = map[*index.Entry]objectV1{}
	err = u.repo.WithIndex(ctx, base.Index, func(r *index.Reader) error {
		table, err := r.Table()
		if err != nil {
			return err
		}
		if r.Version > 1 {
			u.stock = transfer.NewStock(table, base.Index.ID)
		}
		local := u.tree.Entries
		err = r.EachEntry(table, func(stored *index.Entry, own *index.Table) error {
			for len(local) > 1 && index.ComparePaths(local[0].Path, stored.Path) < 0 {
				local = local[1:]
			}
			switch e := &local[0]; {
			case e.Path != stored.Path || e.Size != stored.Size || len(stored.Blocks) == 0 || e.IsHardLink():
			case r.Version == 1:
				objects[e] = objectV1{*stored, own}
			case isKnown(e) && !u.tree.HidesWrites(e):
				e.Blocks = stored.Blocks
			}
			return nil
		})
		if err == nil {
			u.base, u.baseHeader = *base, r.Header
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return objects, nil
}

// adoptObjects lets the objects of version 1 serve as packs, for the files that are still the same.
func (u *upload) adoptObjects(ctx context.Context, unsent []transfer.Unsent, objects map[*index.Entry]objectV1) error {
	if len(objects) == 0 {
		return nil
	}
	err := async.ForEach(ctx, tree.Workers, len(unsent), func(ctx context.Context, i int) error {
		object, found := objects[unsent[i].Entry]
		if !found {
			return nil
		}
		same, err := u.tree.Matches(ctx, unsent[i].Entry, &object.stored, object.table)
		if same {
			unsent[i].Whole = &object.table.Packs[0]
		}
		return err
	})
	for _, file := range unsent {
		if file.Whole != nil {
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

// storeFiles gives every file its blocks, and returns the index of the tree.
func (u *upload) storeFiles(ctx context.Context, unsent []transfer.Unsent, mayReuse bool) (*index.Index, error) {
	if len(unsent) > 0 && mayReuse {
		u.addOtherIndexes(ctx, unsent)
	}
	sender := &transfer.Sender{
		Store: u.repo.Store, Tree: u.tree, Upload: u.id, BlockSize: chunk.Average(u.tree.DataSize, u.baseHeader.BlockSize),
		Stock: u.stock, Carried: &u.carried, Meter: &u.meter,
	}
	auditing, cancel := withShare(ctx, 4, 5*time.Minute)
	defer cancel()
	lost, reused := make(chan []string, 1), slices.Clone(u.stock.Packs)
	go func() { lost <- transfer.FindLost(auditing, sender.Store, reused) }()
	err := sender.Send(ctx, unsent)
	if err == nil {
		unsent = nil
		for _, e := range u.stock.Lose(<-lost, u.tree.Entries) {
			u.meter.Reuse(-e.Size)
			unsent, u.isRepair = append(unsent, transfer.Unsent{Entry: e}), true
		}
		err = sender.Send(ctx, unsent)
	}
	if errors.Is(err, store.ErrNotFound) {
		return nil, repo.NoStore(err)
	} else if err != nil {
		return nil, err
	}
	header := index.Header{ID: u.id, Created: u.tree.Taken.UTC(), Source: u.Path, Writer: u.state.Writer, BlockSize: sender.BlockSize}
	// A change time far ahead of the clock would make all later work look old.
	if time.Unix(0, u.tree.LastChange).Before(time.Now().Add(time.Second)) {
		header.LastChange = u.tree.LastChange
	}
	header.Users, header.Groups = u.accounts.namesIn(u.tree.Entries)
	return &index.Index{Header: header, Table: u.stock.Table, Entries: u.tree.Entries}, nil
}
