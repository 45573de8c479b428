package archive

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"spot-agent/internal/store"
)

// Prune deletes the agent's objects that no kept checkpoint needs, and returns
// how many. Those of an upload that never finished go after a day, since it may
// still be running on another VM. It is safe to cancel, and to run while any VM
// uploads.
func (a *Archive) Prune(ctx context.Context) (int, error) {
	r, m, err := a.openHistory(ctx)
	if err != nil {
		return 0, err
	}
	if m.damage != nil {
		return 0, fmt.Errorf("%s: %w", manifestName, m.damage)
	}
	unneeded, err := r.listUnneeded(ctx, m)
	if errors.Is(err, store.ErrNotFound) {
		if now, err := r.readManifest(ctx); err == nil && now.generation != m.generation {
			return 0, nil // another VM has committed and pruned meanwhile
		}
	}
	if err != nil {
		return 0, err
	}

	// Before an unfinished upload loses anything, the manifest must bar it from committing.
	cutoff := time.Now().Add(-a.abandonAfter).UTC().Truncate(time.Second)
	for id := range unneeded {
		if began, _ := idTime(id); began.Before(cutoff) && !m.mayDelete(id) {
			m.AbandonedBefore = cutoff
			if err := r.writeManifest(ctx, m); errors.Is(err, store.ErrConflict) {
				return 0, nil // a new checkpoint may need them: decide next time
			} else if err != nil {
				return 0, err
			}
		}
	}

	// Indexes go first, so that each one in the bucket describes a whole checkpoint.
	var indexes, others []string
	for id, names := range unneeded {
		if !m.mayDelete(id) {
			continue
		}
		if i := slices.Index(names, indexName(id)); i >= 0 {
			indexes, names = append(indexes, indexName(id)), slices.Delete(names, i, i+1)
		}
		others = append(others, names...)
	}
	var deleted atomic.Int64
	for _, names := range [][]string{indexes, others} {
		err := forEach(ctx, largeWorkers, len(names), func(ctx context.Context, i int) error {
			if err := r.Delete(ctx, names[i]); err != nil {
				return fmt.Errorf("deleting %q: %w", names[i], err)
			}
			deleted.Add(1)
			return nil
		})
		if err != nil {
			return int(deleted.Load()), err
		}
	}
	return int(deleted.Load()), nil
}

// listUnneeded returns, by upload, the agent's objects that m's checkpoints do
// not use. It fails if it cannot tell what one of them uses.
func (r remote) listUnneeded(ctx context.Context, m *manifest) (map[string][]string, error) {
	needed := map[string]bool{}
	for _, c := range m.Checkpoints {
		ix, err := r.readIndex(ctx, c.ID)
		if err != nil {
			return nil, err
		}
		needed[indexName(c.ID)] = true
		for i := range ix.entries {
			needed[ix.entries[i].Object] = true
		}
	}
	unneeded := map[string][]string{}
	for _, folder := range []string{indexFolder, filesFolder, renamedFolder, partsFolder} {
		err := r.List(ctx, folder, func(o store.Object) {
			if id := uploadOf(o.Name); id != "" && !needed[o.Name] {
				unneeded[id] = append(unneeded[id], o.Name)
			}
		})
		if err != nil {
			return nil, fmt.Errorf("listing %s: %w", folder, err)
		}
	}
	return unneeded, nil
}
