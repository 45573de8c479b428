package archive

import (
	"context"
	"slices"
	"time"

	"spot-agent/internal/checkpoint/format/index"
	"spot-agent/internal/checkpoint/repo"
	"spot-agent/internal/checkpoint/tree"
	"spot-agent/internal/fsutil/confine"
)

// CheckPath returns the folders that restores have moved files aside to, and whether
// the rule for paths refuses to upload or restore the top of Path. It changes nothing.
func CheckPath(path string, restores bool) (aside []string, err error) {
	p, err := New(Config{Path: path}).findPlace()
	if err != nil {
		return nil, confine.UnlessGone(err)
	}
	defer p.close()
	top, err := tree.ResolveTop(p.parent, p.name)
	if err == nil {
		defer top.Close()
	}
	if err = confine.UnlessGone(err); err == nil && restores {
		err = p.dir.Allows(confine.Write)
	}
	if err == nil && restores && top != nil && top.IsDir() {
		err = top.Allows(confine.Write)
	}
	return p.asideFolders(), err
}

// Preflight is what an upload would find, here and in the store.
type Preflight struct {
	// Latest is nil if the store has no checkpoint.
	Latest *Checkpoint
	// OtherSource is the path that Latest was uploaded from, if that is known and is not Path.
	OtherSource string
	// Setback is nil if new work would become the latest.
	Setback *Setback
	// BytesPerSave is what a checkpoint usually adds or, with no history to tell, all of Path.
	BytesPerSave int64
	// ManifestDamage says why the manifest had to be rebuilt.
	ManifestDamage error
	// Unreadable lists the kept checkpoints whose index cannot be read.
	Unreadable []Unreadable
}

// Unreadable is a checkpoint, and what is wrong with its index.
type Unreadable struct {
	ID  string
	Err error
}

// Preflight reads Path, the manifest and the indexes, and changes nothing.
func (a *Archive) Preflight(ctx context.Context) (p Preflight, err error) {
	local, err := tree.Scan(ctx, a.Path, a.excluder())
	if confine.UnlessGone(err) != nil {
		return p, err
	} else if err == nil {
		local.Close()
		if p.BytesPerSave = local.DataSize; local.HalfSwap {
			return p, a.cutShort()
		}
	}
	r, head, err := a.openHead(ctx)
	if err != nil {
		return p, err
	}
	p.ManifestDamage, p.Unreadable = head.Damage, findUnreadable(ctx, r, head)
	if p.Latest = head.Latest(); p.Latest == nil {
		return p, nil
	}
	s := a.adopt(ctx, a.recall(local))
	s.catchUp(head.Manifest)
	p.Setback = a.standing(&s, head.Manifest, local)
	_ = r.WithIndex(ctx, p.Latest.Index, func(ix *index.Reader) error { // Unreadable says what is wrong with it
		p.OtherSource = a.otherSource(&ix.Header)
		return nil
	})
	var added []int64
	for _, c := range head.Ancestry() {
		if c.Parent != "" {
			added = append(added, c.NewBytes+c.Index.Size)
		}
	}
	if slices.Sort(added); len(added) > 0 {
		p.BytesPerSave = added[len(added)/2]
	}
	return p, nil
}

// indexesTimeout leaves time for the other checks, however many checkpoints are kept.
const indexesTimeout = 8 * time.Second

// findUnreadable reads what a prune does, newest first, as far as it gets in its time.
func findUnreadable(ctx context.Context, r repo.Repo, head *repo.Head) (found []Unreadable) {
	reading, cancel := withShare(ctx, 2, indexesTimeout)
	defer cancel()
	for _, c := range head.Checkpoints {
		err := r.WithIndex(reading, c.Index, func(ix *index.Reader) error { return ix.EachPack(func(index.Pack) {}) })
		if reading.Err() != nil {
			break
		} else if err != nil {
			found = append(found, Unreadable{c.ID, err})
		}
	}
	if len(found) == 0 {
		return nil
	}
	now, err := r.ReadHead(ctx) // what looks like damage may be another VM's pruning
	return slices.DeleteFunc(found, func(u Unreadable) bool { return err == nil && now.WithIndex(head.Find(u.ID).Index.ID) == nil })
}
