package archive

import (
	"context"
	"fmt"
	"path"
	"slices"
	"sync"
	"time"

	"spot-agent/internal/action/evidence"
	"spot-agent/internal/checkpoint/format/index"
	"spot-agent/internal/checkpoint/unfinished"
)

// keepOrRefuse returns neither an outcome nor an error if Path is to be replaced.
func (r *restore) keepOrRefuse(ctx context.Context) (Outcome, error) {
	s, c := &r.state, &r.checkpoint
	isUnheard := s.isUnheard(c)
	descends := isUnheard || s.Base == c.ID || r.damaged[s.Base]
	if r.hasOnlyLeftovers() {
		return r.giveUpWork()
	}
	if isUnheard {
		if undone, err := r.wasUndone(ctx); err != nil {
			return "", err
		} else if undone {
			return r.giveUpWork()
		}
	}
	diff, err := r.compare(ctx, descends)
	switch {
	case err != nil:
		return "", err
	case diff.identical:
		uploaded := s.Attributes
		if err := r.mendAndRecord(ctx); err != nil {
			return "", err
		}
		if diff.hasOwnAttributes {
			s.Attributes = uploaded // so that the next upload sends them
			r.noteState()
		}
		return UpToDate, nil
	case descends && r.Checkpoint == "" && (diff.newer != "" || diff.rearranged):
		missing := r.missing()
		if replaced := r.replacedMounts(s, r.local); len(replaced) > 0 {
			return "", r.checkRefill(replaced, diff.newer, missing)
		}
		if len(r.leftovers) == 0 && r.lostSave(missing) {
			return r.giveUpWork()
		}
		if err := r.mend(ctx); err != nil {
			return "", err
		}
		if isUnheard {
			s.noteCommit(c)
		}
		r.result.Missing, s.Worked = len(missing), true
		r.claim()
		return KeptLocal, nil
	case diff.newer != "" && !s.inherited: // what came with an image is no work of this VM's
		return "", fmt.Errorf("%w: %q in %s is newer than checkpoint %s", ErrNewerLocal, diff.newer, r.Path, c.ID)
	}
	return "", nil
}

// mendAndRecord is for a Path that differs from the checkpoint in nothing but its leftovers.
func (r *restore) mendAndRecord(ctx context.Context) error {
	if len(r.leftovers) == 0 {
		r.record(r.local)
		return nil
	}
	if err := r.mend(ctx); err != nil {
		return err
	}
	return r.recordRestored(context.WithoutCancel(ctx))
}

// giveUpWork treats Path as an empty one: if this restore fails, what is begun there must not become the latest.
func (r *restore) giveUpWork() (Outcome, error) {
	r.state.forgetWork()
	r.noteState()
	return "", nil
}

// wasUndone reports whether Path lacks something that this VM uploaded from it, and has not been
// touched there since. So the power went before the disk had it, or the disk is from a snapshot.
func (r *restore) wasUndone(ctx context.Context) (bool, error) {
	if r.index.Writer != r.state.Writer {
		return false, nil
	}
	for i := range r.index.Entries {
		stored := &r.index.Entries[i]
		at, exists := r.local.Find(stored.Path)
		if r.isMended(stored.Path) {
			continue
		} else if !exists && r.local.Entries[0].Kind == index.File && stored.Path == index.Journal {
			continue // a commit deletes it, and need not touch the database again
		} else if !exists {
			if at, exists = r.local.Find(path.Dir(stored.Path)); exists && r.local.Entries[at].Changed <= r.index.LastChange {
				return true, nil
			}
		} else if e := &r.local.Entries[at]; e.Changed <= r.index.LastChange {
			if same, err := r.local.Matches(ctx, e, stored, &r.index.Table); err != nil || !same {
				return true, err
			}
		}
	}
	return false, nil
}

// difference is how the local tree stands to a checkpoint.
type difference struct {
	identical bool
	// hasOwnAttributes says that only the names and bytes are identical.
	hasOwnAttributes bool
	// newer names a local file that is newer work, if there is one.
	newer string
	// rearranged says that every local file is the checkpoint's, but some have gone or there are new folders.
	rearranged bool
}

// compare finds out whether restoring would change anything or lose newer work. If the local
// tree descends from the checkpoint, every change is newer work. Otherwise a file that this VM
// has not uploaded goes by its time. Nothing is deleted on its word.
func (r *restore) compare(ctx context.Context, descends bool) (difference, error) {
	s := &r.state
	stored, known, worked := index.ByPath(r.index.Entries), s.Stamps.Set(), lastWork(r.index)
	// What was set aside is left behind only when asked.
	isUploaded := s.Checkpoint == s.Base || r.Checkpoint != "" && r.head.Find(s.Checkpoint) != nil
	counts := func(e *index.Entry) bool { return !r.isMended(e.Path) }
	local := index.Select(r.local.Entries, counts)
	allSame, sameAttributes := len(local) == len(index.Select(r.index.Entries, counts)), true
	wasUploaded := r.lastUpload(ctx)
	for _, e := range local {
		theirs := stored[e.Path]
		same := theirs != nil && known[e.Stamp] && s.Checkpoint == r.checkpoint.ID
		if !same {
			var err error
			if same, err = r.local.Matches(ctx, e, theirs, &r.index.Table); err != nil {
				return difference{}, err
			}
		}
		allSame, sameAttributes = allSame && same, sameAttributes && same && r.hasAttributes(e, theirs)
		if same || e.Kind == index.Folder || known[e.Stamp] && isUploaded && !descends {
			continue
		}
		isLater := e.Modified.After(worked) || theirs != nil && e.Modified.After(theirs.Modified)
		if descends || isLater && (!isUploaded || !wasUploaded(e)) {
			return difference{newer: r.local.NameOf(e)}, nil
		}
	}
	// Other attributes are this VM's work, unless it has changed none and another VM has.
	isAmended := r.index.Writer != s.Writer && r.index.Created.After(r.checkpoint.Created) && s.Attributes == r.local.Attributes()
	return difference{identical: allSame && (descends && !isAmended || sameAttributes), hasOwnAttributes: !sameAttributes, rearranged: !allSame}, nil
}

// lastUpload returns a test of whether this VM's last checkpoint has a file as it is. The state
// has no stamp for one that was open at the commit. What cannot be read counts as not uploaded.
func (r *restore) lastUpload(ctx context.Context) func(*index.Entry) bool {
	read := sync.OnceValues(func() (map[string]*index.Entry, *index.Table) {
		if r.lastUploaded.ID != "" {
			if ix, err := r.repo.ReadIndex(ctx, r.lastUploaded.Index); err == nil {
				return index.ByPath(ix.Entries), &ix.Table
			}
		}
		return nil, nil
	})
	return func(e *index.Entry) bool {
		stored, table := read()
		same, _ := r.local.Matches(ctx, e, stored[e.Path], table)
		return same
	}
}

// missing lists the files of the checkpoint in hand that Path does not have in any version.
// A database's companions come and go, so they count only if it has gone too.
func (r *restore) missing() []*index.Entry {
	has := func(name string) bool {
		at, exists := r.local.Find(name)
		return name != "" && exists && r.local.Entries[at].Kind != index.Folder
	}
	return index.Select(r.index.Entries, func(e *index.Entry) bool {
		return e.Kind != index.Folder && !has(e.Path) && !has(index.DatabaseOf(e.Path)) && !r.isMended(e.Path)
	})
}

// lostSave reports whether the evidence of the checkpoint's last save is among the missing
// files, and Path has none of a later save. A job that rotates its files leaves some.
func (r *restore) lostSave(missing []*index.Entry) bool {
	var lastLost time.Time
	for _, e := range missing {
		if e.Modified.After(lastLost) && r.isEvidence(e) {
			lastLost = e.Modified
		}
	}
	if lastLost.IsZero() {
		return false
	}
	stored := index.ByPath(r.index.Entries)
	for i := range r.local.Entries {
		e, theirs := &r.local.Entries[i], stored[r.local.Entries[i].Path]
		isOld := theirs != nil && e.Modified.Equal(theirs.Modified) && !e.Modified.After(lastLost)
		if !isOld && r.isEvidence(e) && !r.leftovers.covers(e.Path) {
			return false
		}
	}
	return true
}

func (r *restore) isEvidence(e *index.Entry) bool {
	name := path.Join(r.Path, e.Path)
	return e.Kind != index.Folder && (r.IsEvidence != nil && r.IsEvidence(name) || r.Watch != "" && evidence.Names(r.Watch, name) ||
		r.hollowed != nil && r.hollowed[unfinished.Family(e.Path)])
}

// lastWork dates the work in a checkpoint, which may have been uploaded much later.
func lastWork(ix *index.Index) time.Time {
	last := slices.MaxFunc(ix.Entries, func(a, b index.Entry) int { return a.Modified.Compare(b.Modified) }).Modified
	if last.After(ix.Created) {
		return ix.Created
	}
	return last
}

// hasAttributes leaves out the time of a folder, which says nothing of the work.
func (r *restore) hasAttributes(e, stored *index.Entry) bool {
	return e.Mode == stored.Mode && e.ACL == stored.ACL && sameOwner(e, stored) &&
		(e.Kind == index.Folder || e.Modified.Equal(stored.Modified)) && (e.Target == stored.Target || r.index.Version == 1)
}

func sameOwner(a, b *index.Entry) bool { return a.UID == b.UID && a.GID == b.GID || !isRoot() }
