package repo

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"time"

	"spot-agent/internal/async"
	"spot-agent/internal/checkpoint/format"
	"spot-agent/internal/checkpoint/format/index"
	"spot-agent/internal/checkpoint/format/manifest"
	"spot-agent/internal/checkpoint/transfer"
	"spot-agent/internal/store"
)

// Lost is a checkpoint that can never be restored, because of its index.
type Lost struct {
	ID, Cause string
}

// dropLost takes the checkpoints whose index is lost out of the manifest, since each would stop every prune
// for as long as it is kept. It reports whether there were any. The commit is conditional, so an index that
// another VM has pruned meanwhile is not taken for lost.
func (p *prune) dropLost(ctx context.Context, head *Head) (bool, error) {
	if head.Version == 1 { // only an upload shuts an older agent out
		return false, nil
	}
	var lost []Lost
	isWhole := map[string]bool{}
	for i, c := range head.Checkpoints {
		cause, err := p.whyLost(ctx, c.Index)
		if err != nil {
			return false, err
		} else if cause == "" {
			continue
		}
		if may, err := p.hasSuccessor(ctx, c, head.Checkpoints[:i], isWhole); err != nil {
			return false, err
		} else if may {
			lost = append(lost, Lost{c.ID, cause})
		}
	}
	if len(lost) == 0 {
		return false, nil
	}
	next := head.Next(time.Now())
	next.Checkpoints = slices.DeleteFunc(next.Checkpoints, func(c manifest.Checkpoint) bool {
		return slices.ContainsFunc(lost, func(l Lost) bool { return l.ID == c.ID })
	})
	err := p.Commit(ctx, head, next)
	if err == nil || errors.Is(err, store.ErrConflict) && p.isCurrent(ctx, next) {
		p.dropped = append(p.dropped, lost...)
	}
	return true, err
}

// isCurrent tells a commit that got through unheard from one that lost.
func (r Repo) isCurrent(ctx context.Context, m *manifest.Manifest) bool {
	written, encodeErr := m.Encode()
	stored, _, err := r.Read(ctx, format.ManifestName, manifest.MaxSize)
	return encodeErr == nil && err == nil && slices.Equal(stored, written)
}

// whyLost is empty unless the committed bytes are certainly gone. An index that is past a limit,
// or of a later version, may be of use to another agent.
func (r Repo) whyLost(ctx context.Context, ref manifest.IndexRef) (string, error) {
	name := format.IndexName(ref.ID)
	data, _, err := r.Read(ctx, name, index.MaxSize)
	switch {
	case errors.Is(err, store.ErrNotFound):
		return name + " is missing", nil
	case errors.Is(err, store.ErrCorrupt): // too large to hash, or spoilt on the way here
		return "", nil
	case err != nil:
		return "", fmt.Errorf("reading %s: %w", name, err)
	case ref.Hash != (format.Hash{}) && ref.Hash != sha256.Sum256(data):
		return name + " does not have the hash that the manifest gives", nil
	}
	return "", nil
}

// hasSuccessor reports whether one of the newer checkpoints is whole, and can stand in for c.
// Until then, c's packs may be all that is left of the work.
func (r Repo) hasSuccessor(ctx context.Context, c manifest.Checkpoint, newer []manifest.Checkpoint, isWhole map[string]bool) (bool, error) {
	for _, other := range newer {
		if other.Aside && !c.Aside {
			continue
		}
		if _, isKnown := isWhole[other.ID]; !isKnown {
			err := r.verify(ctx, other.Index)
			if err != nil && !format.IsDamage(err) {
				return false, err
			}
			isWhole[other.ID] = err == nil
		}
		if isWhole[other.ID] {
			return true, nil
		}
	}
	return false, nil
}

// verify checks an index, and that the store has each of its packs.
func (r Repo) verify(ctx context.Context, ref manifest.IndexRef) error {
	var packs []store.Object
	err := r.WithIndex(ctx, ref, func(ix *index.Reader) error {
		return ix.EachPack(func(pack index.Pack) { packs = append(packs, pack.Object()) })
	})
	if err != nil {
		return err
	}
	return async.ForEach(ctx, transfer.Requests/2, len(packs), func(ctx context.Context, i int) error { return r.Verify(ctx, packs[i]) })
}
