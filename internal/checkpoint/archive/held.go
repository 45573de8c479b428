package archive

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"spot-agent/internal/async"
	"spot-agent/internal/checkpoint/format"
	"spot-agent/internal/checkpoint/format/index"
	"spot-agent/internal/checkpoint/transfer"
	"spot-agent/internal/checkpoint/tree"
)

// maxSearched is how many checkpoints are searched for a file. One that is not found is kept.
const maxSearched = 16

// unheld returns those of t's entries that no checkpoint could bring back: none has
// the same content under the same path, in packs that are still in the store.
// A checkpoint that was set aside or found damaged does not count.
func (r *restore) unheld(ctx context.Context, t *tree.Tree, entries []*index.Entry) ([]*index.Entry, error) {
	searched := map[string]bool{}
	var verified sync.Map // for each pack's name, a function that says whether it is whole
	for _, c := range slices.Concat([]Checkpoint{r.checkpoint, r.lastUploaded}, r.head.Checkpoints) {
		if len(entries) == 0 || len(searched) == maxSearched {
			break
		}
		isInHand := c.ID == r.checkpoint.ID
		if searched[c.ID] || !isInHand && (c.ID == "" || c.Aside || r.damaged[c.ID]) {
			continue
		}
		searched[c.ID] = true
		ix, err := r.index, error(nil)
		if !isInHand {
			ix, err = r.repo.ReadIndex(ctx, c.Index)
		}
		if format.IsDamage(err) {
			continue
		} else if err != nil {
			return nil, err
		}
		if r.IntoFolder && ix.Entries[0].Kind == index.File {
			putInFolder(ix)
		}
		stored, isHeld := index.ByPath(ix.Entries), make([]bool, len(entries))
		err = async.ForEach(ctx, transfer.Requests/2, len(entries), func(ctx context.Context, i int) error {
			held, err := t.Matches(ctx, entries[i], stored[entries[i].Path], &ix.Table)
			if held {
				held, err = r.isWhole(ctx, stored[entries[i].Path], &ix.Table, &verified)
			}
			isHeld[i] = held
			return err
		})
		if err != nil {
			return nil, err
		}
		entries = withoutHeld(entries, isHeld)
	}
	return entries, nil
}

// withoutHeld counts a database as held only with all its companions: one is of no use without the others.
func withoutHeld(entries []*index.Entry, isHeld []bool) (rest []*index.Entry) {
	unheld := map[string]bool{}
	for i, e := range entries {
		if !isHeld[i] {
			unheld[cmp.Or(index.DatabaseOf(e.Path), e.Path)] = true
		}
	}
	for _, e := range entries {
		if unheld[cmp.Or(index.DatabaseOf(e.Path), e.Path)] {
			rest = append(rest, e)
		}
	}
	return rest
}

// isWhole asks the store about each of a file's packs.
func (r *restore) isWhole(ctx context.Context, stored *index.Entry, table *index.Table, verified *sync.Map) (bool, error) {
	var checks []func() error
	seen := map[int32]bool{}
	for _, ref := range stored.Blocks {
		if ref < 0 || seen[table.Blocks[ref].Pack] {
			continue
		}
		seen[table.Blocks[ref].Pack] = true
		pack := table.Packs[table.Blocks[ref].Pack].Object()
		check, _ := verified.LoadOrStore(pack, sync.OnceValue(func() error { return r.repo.Verify(ctx, pack) }))
		checks = append(checks, check.(func() error))
	}
	err := async.ForEach(ctx, 16, len(checks), func(_ context.Context, i int) error { return checks[i]() })
	if format.IsDamage(err) {
		return false, nil
	}
	return err == nil, err
}
