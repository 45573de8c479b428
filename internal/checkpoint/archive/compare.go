package archive

import (
	"context"
	"fmt"
	"path"
	"slices"
	"time"

	"spot-agent/internal/checkpoint/format/index"
)

// keepOrRefuse returns neither an outcome nor an error if Path is to be replaced.
func (r *restore) keepOrRefuse(ctx context.Context) (Outcome, error) {
	s, c := &r.state, &r.checkpoint
	isUnheard := s.isUnheard(c)
	descends := isUnheard || s.Base == c.ID || r.damaged[s.Base]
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
		if r.record(r.local); diff.hasOwnAttributes {
			s.Attributes = uploaded // so that the next upload sends them
			r.noteState()
		}
		return UpToDate, nil
	case descends && r.Checkpoint == "" && (diff.newer != "" || diff.rearranged):
		missing := r.missing()
		if replaced := r.replacedMounts(s, r.local); len(replaced) > 0 {
			return "", r.checkRefill(replaced, diff.newer, missing)
		}
		if r.lostSave(missing) {
			return r.giveUpWork()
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
		if !exists && r.local.Entries[0].Kind == index.File && stored.Path == index.Journal {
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
	allSame, sameAttributes := len(r.local.Entries) == len(r.index.Entries), true
	for i := range r.local.Entries {
		e := &r.local.Entries[i]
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
		if descends || e.Modified.After(worked) || theirs != nil && e.Modified.After(theirs.Modified) {
			return difference{newer: r.local.NameOf(e)}, nil
		}
	}
	// Other attributes are this VM's work, unless it has changed none and another VM has.
	isAmended := r.index.Writer != s.Writer && r.index.Created.After(r.checkpoint.Created) && s.Attributes == r.local.Attributes()
	return difference{identical: allSame && (descends && !isAmended || sameAttributes), hasOwnAttributes: !sameAttributes, rearranged: !allSame}, nil
}

// missing lists the files of the checkpoint in hand that Path does not have in any version.
// A database's companions come and go, so they count only if it has gone too.
func (r *restore) missing() []*index.Entry {
	has := func(name string) bool {
		at, exists := r.local.Find(name)
		return name != "" && exists && r.local.Entries[at].Kind != index.Folder
	}
	return index.Select(r.index.Entries, func(e *index.Entry) bool {
		return e.Kind != index.Folder && !has(e.Path) && !has(index.DatabaseOf(e.Path))
	})
}

// lostSave reports whether the evidence of the checkpoint's last save is among the missing
// files, and Path has none of a later save. A job that rotates its files leaves some.
func (r *restore) lostSave(missing []*index.Entry) bool {
	if r.IsEvidence == nil || len(missing) == 0 {
		return false
	}
	isEvidence := func(e *index.Entry) bool { return e.Kind != index.Folder && r.IsEvidence(path.Join(r.Path, e.Path)) }
	var lastLost time.Time
	for _, e := range missing {
		if e.Modified.After(lastLost) && isEvidence(e) {
			lastLost = e.Modified
		}
	}
	stored := index.ByPath(r.index.Entries)
	for i := range r.local.Entries {
		e, theirs := &r.local.Entries[i], stored[r.local.Entries[i].Path]
		isOld := theirs != nil && e.Modified.Equal(theirs.Modified) && !e.Modified.After(lastLost)
		if !isOld && isEvidence(e) {
			return false
		}
	}
	return !lastLost.IsZero()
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
