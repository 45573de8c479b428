package repo

import (
	"context"
	"errors"
	"slices"
	"time"

	"spot-agent/internal/checkpoint/format"
	"spot-agent/internal/checkpoint/format/index"
	"spot-agent/internal/checkpoint/format/manifest"
	"spot-agent/internal/store"
)

// How many objects a rebuild reads at most.
const maxCopiesTried, maxIndexesTried = 16, 200

// maxRebuilds ends a rebuild that other VMs keep overtaking.
const maxRebuilds = 4

// errCopyGone means that another VM has written the manifest anew, and pruned. An older copy is then no substitute.
var errCopyGone = errors.New("it is missing or damaged, and a copy that " + format.CopyFolder + " lists is gone")

func (r Repo) listCopies(ctx context.Context) ([]string, error) {
	return r.listNewest(ctx, format.CopyFolder, maxCopiesTried, func(name string) bool {
		_, isCopy := format.RevisionOf(name)
		return isCopy
	})
}

// checkNoNewCopy goes before a write that expects no manifest. That condition also holds if one
// has come and gone during a long upload, and the write would then bury all that it listed.
func (r Repo) checkNoNewCopy(ctx context.Context, known []string) error {
	copies, err := r.listCopies(ctx)
	if err == nil && len(copies) > 0 && !slices.Contains(known, copies[0]) {
		return store.ErrConflict
	}
	return err
}

// rebuild stands in for a manifest that is missing or damaged. It is empty if nothing was ever committed.
func (r Repo) rebuild(ctx context.Context, copies []string) (*manifest.Manifest, error) {
	for _, name := range copies {
		data, _, err := r.Read(ctx, name, manifest.MaxSize)
		var m *manifest.Manifest
		if errors.Is(err, store.ErrNotFound) {
			return nil, errCopyGone
		} else if err == nil {
			m, err = manifest.Decode(data)
		}
		if !format.IsDamage(err) {
			return m, err
		}
	}
	if len(copies) > 0 {
		// An empty history would let a job start from nothing, and a prune delete the rest.
		return nil, errors.New("it is missing or damaged, and so is every copy in " + format.CopyFolder)
	}
	return r.rebuildV1(ctx)
}

// rebuildV1 is for a store with no copies. Version 1 wrote none, so each of its indexes must
// pass for a commit. An index of a later version proves nothing.
func (r Repo) rebuildV1(ctx context.Context) (*manifest.Manifest, error) {
	names, err := r.listNewest(ctx, format.IndexFolder, maxIndexesTried, func(name string) bool { return format.UploadOf(name) != "" })
	if err != nil {
		return nil, err
	}
	var found []manifest.Checkpoint
	for _, name := range names {
		err := r.WithIndex(ctx, manifest.IndexRef{ID: format.UploadOf(name)}, func(ix *index.Reader) error {
			if ix.Version == 1 {
				found = append(found, manifest.Checkpoint{
					ID: ix.ID, Created: ix.Created, Instance: ix.Instance, Reason: ix.Reason, Files: ix.Files, Bytes: ix.Bytes, Aside: ix.Aside,
				})
			}
			return nil
		})
		if err != nil && !format.IsDamage(err) {
			return nil, err
		}
	}
	if len(found) == 0 {
		return &manifest.Manifest{}, nil
	}
	slices.SortFunc(found, func(a, b manifest.Checkpoint) int { return b.Created.Compare(a.Created) })
	return manifest.FromV1(found, nil, time.Time{}), nil
}

// listNewest returns the names that sort last, in descending order.
func (r Repo) listNewest(ctx context.Context, folder string, count int, wanted func(name string) bool) (names []string, err error) {
	trim := func() {
		slices.Sort(names)
		slices.Reverse(names)
		names = names[:min(count, len(names))]
	}
	err = r.List(ctx, folder, func(o store.Object) {
		if wanted(o.Name) {
			if names = append(names, o.Name); len(names) > 2*count {
				trim()
			}
		}
	})
	if trim(); errors.Is(err, store.ErrNotFound) {
		return nil, NoStore(err)
	}
	return names, err
}
