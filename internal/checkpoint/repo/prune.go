package repo

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"slices"
	"sync/atomic"
	"time"

	"spot-agent/internal/async"
	"spot-agent/internal/checkpoint/format"
	"spot-agent/internal/checkpoint/format/index"
	"spot-agent/internal/checkpoint/format/manifest"
	"spot-agent/internal/checkpoint/transfer"
	"spot-agent/internal/store"
)

const (
	// maxDeleted bounds the names that a prune holds at once. It goes round again for the rest.
	maxDeleted = 100_000
	// maxRounds ends a prune that other VMs keep overtaking. Their own prunes follow.
	maxRounds = 8
)

// Pruned is what a prune has done, even one that failed.
type Pruned struct {
	// Deleted counts objects.
	Deleted int
	// Dropped lists the checkpoints that it took out of the manifest before their time.
	Dropped []Lost
}

// Prune deletes the agent's objects that no kept checkpoint needs. Those of an
// upload that never finished go after abandonAfter, since it may still be running on another VM. It
// also moves blocks out of packs that are mostly unused. It is safe to cancel, and to run while any VM uploads.
func (r Repo) Prune(ctx context.Context, abandonAfter time.Duration) (_ Pruned, err error) {
	p := &prune{Repo: r, abandonAfter: abandonAfter}
	for round, again := 0, true; again && err == nil && round < maxRounds; round++ {
		again, err = p.round(ctx)
	}
	return Pruned{int(p.deleted.Load()), p.dropped}, err
}

type prune struct {
	Repo
	abandonAfter time.Duration
	deleted      atomic.Int64
	dropped      []Lost
	hasCompacted bool
}

// round reports whether there is more to do, by a manifest that it must read anew.
func (p *prune) round(ctx context.Context) (again bool, err error) {
	head, err := p.ReadHead(ctx)
	switch {
	case err != nil:
		return false, err
	case head.Damage != nil:
		return false, fmt.Errorf("%s: %w", format.ManifestName, head.Damage)
	case head.Revision == 0:
		return false, nil
	}
	again, err = p.tidy(ctx, head)
	if errors.Is(err, store.ErrConflict) {
		return true, nil
	} else if format.IsDamage(err) {
		if now, err := p.ReadHead(ctx); err == nil && now.generation != head.generation {
			return true, nil // another VM has committed and pruned meanwhile
		}
	}
	return again, err
}

func (p *prune) tidy(ctx context.Context, head *Head) (again bool, err error) {
	now := time.Now()
	next := head.Next(now)
	if next.Expire(now) {
		return true, p.Commit(ctx, head, next)
	}
	needs, err := p.readNeeds(ctx, head.Manifest)
	if format.IsDamage(err) {
		if dropped, err := p.dropLost(ctx, head); dropped || err != nil {
			return dropped, err
		}
	}
	if err != nil {
		return false, err
	}
	// Before an unfinished upload loses anything, the manifest must bar it from committing.
	cutoff := now.Add(-p.abandonAfter).UTC().Truncate(time.Second)
	unneeded, hasAbandoned, err := p.listUnneeded(ctx, head.Manifest, needs, cutoff)
	if err != nil {
		return false, err
	} else if hasAbandoned && head.Version > 1 { // only an upload shuts an older agent out
		next.AbandonedBefore = cutoff
		return true, p.Commit(ctx, head, next)
	}
	// A manifest that is rebuilt must not list what is about to go.
	oldCopies, err := p.renewCopy(ctx, head.Manifest)
	if err != nil {
		return false, err
	}
	// Indexes go before packs, so that each one in the store describes a whole checkpoint.
	for _, names := range slices.Concat([][]string{oldCopies}, unneeded) {
		if err := p.delete(ctx, names); err != nil {
			return false, err
		}
		again = again || len(names) == maxDeleted
	}
	p.removeFolders(ctx, unneeded)
	if again || p.hasCompacted || !needs.mayBeWasteful() {
		return again, nil
	}
	p.hasCompacted = true
	return p.compact(ctx, head, needs)
}

// needs is what the kept checkpoints use. It holds hashes of names, since an idle daemon
// should stay small. Two names with one hash could only keep an object for longer.
type needs struct {
	seed    maphash.Seed
	objects map[uint64]packUse
}

// packUse has the most that any one checkpoint uses of a pack.
type packUse struct{ size, used int64 }

func (n needs) of(name string) (packUse, bool) {
	use, found := n.objects[maphash.String(n.seed, name)]
	return use, found
}

func (n needs) add(name string, size, used int64) {
	key := maphash.String(n.seed, name)
	n.objects[key] = packUse{size, max(n.objects[key].used, min(used, size))}
}

// readNeeds fails if it cannot tell what one of the checkpoints uses.
func (r Repo) readNeeds(ctx context.Context, m *manifest.Manifest) (needs, error) {
	n := needs{maphash.MakeSeed(), map[uint64]packUse{}}
	for _, c := range m.Checkpoints {
		n.add(format.IndexName(c.Index.ID), 0, 0)
		err := r.WithIndex(ctx, c.Index, func(ix *index.Reader) error {
			return ix.EachPack(func(pack index.Pack) { n.add(pack.Name, pack.Size, pack.Used) })
		})
		if err != nil {
			return n, err
		}
		if len(n.objects) > store.MaxListed {
			return n, fmt.Errorf("the checkpoints use more than %d objects", store.MaxListed)
		}
	}
	return n, nil
}

// listUnneeded returns what may go from each of format.UploadFolders, and whether more
// could if the uploads that began before cutoff were abandoned.
func (r Repo) listUnneeded(ctx context.Context, m *manifest.Manifest, n needs, cutoff time.Time) (unneeded [][]string, hasAbandoned bool, err error) {
	unneeded = make([][]string, len(format.UploadFolders))
	mayDelete := map[string]bool{}
	for i, folder := range format.UploadFolders {
		err := r.List(ctx, folder, func(o store.Object) {
			upload := format.UploadOf(o.Name)
			if _, isNeeded := n.of(o.Name); upload == "" || isNeeded || len(unneeded[i]) == maxDeleted {
				return
			}
			if mayDelete[upload] || m.MayDelete(upload) {
				mayDelete[upload], unneeded[i] = true, append(unneeded[i], o.Name)
			} else if began, _ := format.IDTime(upload); began.Before(cutoff) {
				hasAbandoned = true
			}
		})
		if err != nil {
			return nil, false, fmt.Errorf("listing %s: %w", folder, err)
		}
	}
	return unneeded, hasAbandoned, nil
}

// renewCopy makes sure that m has a copy, and returns those of earlier manifests.
func (r Repo) renewCopy(ctx context.Context, m *manifest.Manifest) (old []string, err error) {
	if m.Version == 1 {
		return nil, nil // a VM with the older agent could still commit, and leave the copy behind
	}
	name, _, err := copyOf(m)
	if err != nil {
		return nil, err
	}
	hasCopy := false
	err = r.List(ctx, format.CopyFolder, func(o store.Object) {
		if revision, isCopy := format.RevisionOf(o.Name); o.Name == name {
			hasCopy = true
		} else if isCopy && revision <= m.Revision && len(old) < maxDeleted {
			old = append(old, o.Name)
		}
	})
	if err != nil {
		return nil, fmt.Errorf("listing %s: %w", format.CopyFolder, err)
	} else if !hasCopy {
		err = r.Copy(ctx, m)
	}
	return old, err
}

func (p *prune) delete(ctx context.Context, names []string) error {
	return async.ForEach(ctx, transfer.Requests/2, len(names), func(ctx context.Context, i int) error {
		if err := p.Delete(ctx, names[i]); err != nil {
			return fmt.Errorf("deleting %q: %w", names[i], err)
		}
		p.deleted.Add(1)
		return nil
	})
}

// removeFolders follows version 1, which had a folder for each upload. One that stays does no harm.
func (r Repo) removeFolders(ctx context.Context, deleted [][]string) {
	tidier, keepsFolders := r.Store.(store.Tidier)
	for i, folder := range format.UploadFolders {
		if keepsFolders && len(deleted[i]) > 0 && folder != format.IndexFolder && folder != format.PackFolder {
			_ = tidier.RemoveEmptyFolders(ctx, folder)
		}
	}
}
