package archive

import (
	"context"
	"path"
	"slices"
	"time"
)

// difference is how the local tree stands to a checkpoint.
type difference struct {
	identical bool
	// newer names a local file that is newer work, if there is one.
	newer string
}

// compare finds out whether restoring ix would change anything or lose newer
// work. If the local tree descends from ix, every change is newer work.
// Otherwise a file's time decides. Nothing is deleted on its word.
func (r *restore) compare(ctx context.Context, ix *index, descends bool) (difference, error) {
	stored, known, worked := byPath(ix.entries), r.state.stampSet(), ix.lastWork()
	diff := difference{identical: len(r.local.entries) == len(ix.entries)}
	held, newFolder := 0, ""
	for i := range r.local.entries {
		e := &r.local.entries[i]
		theirs := stored[e.Path]
		same := theirs != nil && known[e.stamp] && r.state.Checkpoint == ix.ID
		if !same {
			var err error
			if same, err = r.local.matches(ctx, e, theirs); err != nil {
				return diff, err
			}
		}
		diff.identical = diff.identical && same && (descends || sameAttributes(e, theirs))
		if same {
			held++
			continue
		} else if e.Kind == kindFolder {
			newFolder = e.Path
			continue
		}
		if descends || e.Modified.After(worked) || theirs != nil && e.Modified.After(theirs.Modified) {
			return difference{newer: r.local.nameOf(e)}, nil
		}
	}
	// A new folder alone must not stand in the way of files that are missing.
	if descends && r.Checkpoint == "" && held == len(ix.entries) {
		diff.newer = newFolder
	}
	return diff, nil
}

// missing lists the files of the checkpoint in hand that Path does not have in any version.
func (r *restore) missing() []*entry {
	local := byPath(r.local.entries)
	return selectEntries(r.index.entries, func(e *entry) bool {
		return e.Kind != kindFolder && (local[e.Path] == nil || local[e.Path].Kind == kindFolder)
	})
}

// lostSave reports whether the evidence of the checkpoint's last save is among the missing
// files, and Path has none of a later save. A job that rotates its files leaves some.
func (r *restore) lostSave(missing []*entry) bool {
	if r.IsEvidence == nil || len(missing) == 0 {
		return false
	}
	isEvidence := func(e *entry) bool { return e.Kind != kindFolder && r.IsEvidence(path.Join(r.Path, e.Path)) }
	var lastLost time.Time
	for _, e := range missing {
		if e.Modified.After(lastLost) && isEvidence(e) {
			lastLost = e.Modified
		}
	}
	stored := byPath(r.index.entries)
	for i := range r.local.entries {
		e, theirs := &r.local.entries[i], stored[r.local.entries[i].Path]
		isOld := theirs != nil && e.Modified.Equal(theirs.Modified) && !e.Modified.After(lastLost)
		if !isOld && isEvidence(e) {
			return false
		}
	}
	return !lastLost.IsZero()
}

// lastWork dates the work in a checkpoint, which an idle VM may upload again much later.
func (ix *index) lastWork() time.Time {
	last := slices.MaxFunc(ix.entries, func(a, b entry) int { return a.Modified.Compare(b.Modified) }).Modified
	if last.After(ix.Created) {
		return ix.Created
	}
	return last
}

func sameAttributes(a, b *entry) bool {
	return a.Mode == b.Mode && sameOwner(a, b) && a.Modified.Equal(b.Modified)
}

func sameOwner(a, b *entry) bool { return a.UID == b.UID && a.GID == b.GID || !isRoot() }

// matches reports whether e has the content of theirs, which may be nil.
func (t *tree) matches(ctx context.Context, e, theirs *entry) (bool, error) {
	switch {
	case theirs == nil || theirs.Kind != e.Kind:
		return false, nil
	case e.Kind != kindFile:
		return e.Target == theirs.Target, nil
	}
	return t.holds(ctx, e, theirs)
}
