package archive

import (
	"context"
	"slices"
)

// unheld returns those of t's entries that no checkpoint could bring back: none has
// the same content under the same path, in an object that is still in the bucket.
// A checkpoint that was set aside or found damaged does not count.
func (r *restore) unheld(ctx context.Context, t *tree, entries []*entry) ([]*entry, error) {
	entries = slices.Clone(entries)
	for _, c := range r.manifest.Checkpoints {
		if len(entries) == 0 {
			break
		}
		ix, err := r.index, error(nil)
		if c.ID != ix.ID {
			if c.Aside || r.tried[c.ID] {
				continue
			}
			ix, err = r.remote.readIndex(ctx, c.ID)
		}
		if isDamage(err) {
			continue
		} else if err != nil {
			return nil, err
		}
		stored := byPath(ix.entries)
		err = forEach(ctx, largeWorkers, len(entries), func(ctx context.Context, i int) error {
			held, err := r.isHeld(ctx, t, entries[i], stored[entries[i].Path])
			if held {
				entries[i] = nil
			}
			return err
		})
		if err != nil {
			return nil, err
		}
		entries = slices.DeleteFunc(entries, func(e *entry) bool { return e == nil })
	}
	return entries, nil
}

func (r *restore) isHeld(ctx context.Context, t *tree, e, stored *entry) (bool, error) {
	same, err := t.matches(ctx, e, stored)
	if !same || e.Kind != kindFile {
		return same, err
	}
	if err = r.remote.Verify(ctx, stored.object()); isDamage(err) {
		return false, nil
	}
	return err == nil, err
}

func selectEntries(entries []entry, wanted func(*entry) bool) (selected []*entry) {
	for i := range entries {
		if wanted(&entries[i]) {
			selected = append(selected, &entries[i])
		}
	}
	return selected
}
