package archive

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"spot-agent/internal/checkpoint/format"
	"spot-agent/internal/checkpoint/format/index"
	"spot-agent/internal/checkpoint/format/manifest"
	"spot-agent/internal/checkpoint/live"
	"spot-agent/internal/store"
)

// copyTimeout is the most that the manifest's copy may delay a result. A prune makes up for it.
const copyTimeout = 2 * time.Second

// verdict is what an upload does with its index, given one manifest.
type verdict struct {
	// same is a kept checkpoint that has the content already. With none, there is a new one.
	same *Checkpoint
	// amends says that same gets this index, for its attributes or in place of what is lost.
	amends bool
	// isEntitled says that this VM may build on the latest. setback is nil if its content is or becomes that.
	isEntitled bool
	setback    *Setback
	// isIdle says that Path is as it was restored.
	isIdle bool
}

// instanceName is read late, since a notice at the agent's start can come before the VM's name.
func (u *upload) instanceName() string {
	if u.Instance != nil && u.Instance().Known() {
		return u.Instance().Name
	}
	return u.opts.Instance
}

func (u *upload) isOwn(c *Checkpoint) bool {
	return c.Writer == u.state.Writer || c.Writer == "" && c.ID == u.state.Base && c.Instance == u.instanceName()
}

func (u *upload) judge(content format.Hash) (v verdict) {
	s, latest := &u.state, u.head.Latest()
	v.setback = u.standing(s, u.head.Manifest, u.tree)
	v.isEntitled = v.setback == nil
	v.isIdle = !s.Worked && !s.Pinned && (u.isUntouched() && !u.tree.IsInMemory() || content == s.Content)
	switch {
	case latest == nil:
		return v
	case !v.isEntitled || u.isOwn(latest):
	case u.opts.Reason == ReasonRehearsal && s.Pinned:
		v.setback = &Setback{Cause: "a rehearsal does not replace the latest checkpoint, as `spot-agent save` or a notice will"}
	case u.opts.Reason == ReasonRehearsal:
		v.setback = &Setback{Cause: "a rehearsal takes nothing over from " + writerOf(latest)}
	case v.isIdle && latest.ID != s.Base:
		v.setback = &Setback{Cause: fmt.Sprintf("nothing has changed here since the restore, and %s has gone on", writerOf(latest))}
	}
	if latest.Content == content && u.stays(&v, latest, v.setback == nil) {
		v.setback = nil
	} else if last := u.head.Find(s.Checkpoint); v.setback != nil && last != nil && last.Content == content {
		u.stays(&v, last, u.isOwn(last))
	}
	return v
}

// stays notes in v that c, which has the same content, stands for this upload, if it can.
func (u *upload) stays(v *verdict, c *Checkpoint, mayAmend bool) bool {
	isKnownWhole := c.Index == u.base.Index && !u.isRepair
	if !isKnownWhole && !mayAmend {
		return false
	}
	v.same, v.amends = c, mayAmend && (!isKnownWhole || c.ID != u.state.Checkpoint || u.attributes != u.state.Attributes || u.mayMix != c.MayMix)
	return true
}

// commit acts on the verdict, on top of whatever other VMs commit meanwhile.
// Only the last commit lets a prune take the packs that were sent and are not needed yet.
func (u *upload) commit(ctx context.Context, ix *index.Index, isLast bool) (err error) {
	if u.hasInterim {
		if u.head, err = u.repo.ReadHead(ctx); err != nil {
			return err
		}
	}
	if u.id = u.sender.Upload; u.hasInterim || !isLast {
		u.id = u.head.NewID(time.Now())
	}
	retired := []string{u.id}
	if ix.ID = u.id; isLast {
		retired = append(retired, u.carried.Uploads...)
	}
	content := ix.Content()
	var written manifest.IndexRef
	for {
		v := u.judge(content)
		if v.same != nil && !v.amends && u.head.Damage == nil {
			u.conclude(v, *v.same)
			u.copyManifest(ctx, u.repo.EnsureCopy, u.head.Manifest) // its writer may have died first
			return nil
		}
		if written.ID == "" && (v.same == nil || v.amends) {
			if written, err = u.writeIndex(ctx, ix); err != nil {
				return err
			}
		}
		next, c, err := u.nextManifest(v, ix, content, written, retired)
		if err != nil {
			return err
		}
		u.awaitWriter()
		u.saveFound(ctx)
		if err = u.repo.Commit(ctx, u.head, next); errors.Is(err, store.ErrConflict) {
			if u.head, err = u.repo.ReadHead(ctx); err != nil {
				return err
			} else if !u.hasCommitted() {
				u.state.catchUp(u.head.Manifest) // an upload that was cut may have got through only now
				continue
			}
			next = u.head.Manifest // the write succeeded, and only its reply was lost
		} else if err != nil {
			return err
		}
		if u.conclude(v, c); isLast {
			u.sender.Stop()
			u.carried.Clear()
		} else {
			u.buildOn(c, ix)
		}
		u.copyManifest(ctx, u.repo.Copy, next)
		return nil
	}
}

// buildOn makes a commit the base of the next.
func (u *upload) buildOn(c Checkpoint, ix *index.Index) {
	u.deleted = nil
	if u.hasInterim = true; c.Index.ID == u.id {
		u.stock.Keep(ix.UsedPacks(), u.id)
		u.base, u.baseHeader, u.baseEntries, u.hasReadBase, u.isRepair = c, ix.Header, slices.Clone(ix.Entries), true, false
	}
}

// saveFound lets the next upload catch up if this commit is unheard too. It saves
// nothing else, since Path may not be on the disk yet.
func (u *upload) saveFound(ctx context.Context) {
	if u.state.Found == nil {
		return
	}
	stored := u.loadState()
	if stored.Writer != u.state.Writer || stored.Found != nil && stored.Found.ID == u.state.Found.ID {
		return
	}
	stored.Found = u.state.Found
	u.holdState(&stored)
	u.state.Revision = stored.Revision
	await := u.startSaving(ctx)
	await()
}

// copyManifest lets what is about to be reported outlast the loss of the manifest.
func (u *upload) copyManifest(ctx context.Context, save func(context.Context, *manifest.Manifest) error, m *manifest.Manifest) {
	ctx, cancel := withShare(ctx, 4, copyTimeout)
	defer cancel()
	u.warn(save(ctx, m))
}

// hasCommitted holds even if other VMs have since dropped the checkpoint, or given it another
// index: only its own commit retires an upload that is running.
func (u *upload) hasCommitted() bool {
	return slices.Contains(u.head.Retired, u.id) || u.head.Find(u.id) != nil || u.head.WithIndex(u.id) != nil
}

func (u *upload) writeIndex(ctx context.Context, ix *index.Index) (manifest.IndexRef, error) {
	var data []byte
	err := ix.Check()
	if err == nil {
		data, err = ix.Encode()
	}
	if err != nil {
		return manifest.IndexRef{}, fmt.Errorf("%s does not fit in a checkpoint: %w", u.Path, err)
	}
	return u.repo.WriteIndex(ctx, u.id, data)
}

// nextManifest returns live.ErrOvertaken if a prune could have deleted something that the index needs.
func (u *upload) nextManifest(v verdict, ix *index.Index, content format.Hash, written manifest.IndexRef, retired []string) (*manifest.Manifest, Checkpoint, error) {
	var newBytes int64
	isEndangered := slices.ContainsFunc(u.carried.Uploads, u.head.MayDelete)
	for _, pack := range ix.UsedPacks() {
		if keeper := u.stock.KeeperOf(pack); keeper == "" {
			newBytes += pack.Used
		} else if u.head.WithIndex(keeper) == nil {
			isEndangered = true
		}
	}
	if isEndangered {
		return nil, Checkpoint{}, live.ErrOvertaken
	}
	now := time.Now()
	next := u.head.Next(now)
	next.Retire(retired, now.Add(-u.abandonAfter))
	if v.same != nil {
		c := next.Find(v.same.ID)
		if v.amends {
			c.Index, c.MayMix = written, u.mayMix
		}
		return next, *c, nil
	}
	if v.setback == nil && u.opts.Reason != ReasonRehearsal {
		u.hold(next, now)
	}
	return next, next.Add(Checkpoint{
		ID: u.id, Created: ix.Created, Instance: fmt.Sprintf("%.63s", u.instanceName()), Writer: u.state.Writer, Reason: u.opts.Reason,
		Files: ix.Files, Bytes: ix.Bytes, NewBytes: newBytes, Parent: u.parent(), Aside: v.setback != nil, MayMix: u.mayMix, Content: content, Index: written,
	}, u.Keep, now), nil
}

// parent is empty if the job has started over, or nothing shows that the work has gone on across a boot:
// Path may have been cleared, or the disk be from a snapshot. A new line then leaves the old one its grace.
func (u *upload) parent() string {
	if s := &u.state; s.Boot != "" && s.Boot != u.bootID() && !s.knowsAny(u.tree) || u.deleted.haveStartedOver(u.tree.Entries) {
		return ""
	}
	return u.state.Checkpoint
}

// hold says in the manifest by what right this VM makes the latest checkpoint.
func (u *upload) hold(next *manifest.Manifest, now time.Time) {
	switch latest, s := u.head.Latest(), &u.state; {
	case u.opts.IsResult:
		next.Hold(u.head.Claim(now))
	case s.Claim != nil && (s.Base != "" || s.Rollback == "") && (latest == nil || u.head.Yields(*s.Claim)):
		next.Hold(*s.Claim)
	case latest == nil || latest.ID != s.Base && latest.Writer != s.Writer:
		next.Hold(u.head.Claim(now))
	}
}

// conclude notes that c holds Path.
func (u *upload) conclude(v verdict, c Checkpoint) {
	s := &u.state
	if v.same == nil {
		s.noteCommit(&c)
	} else if c.ID != s.Checkpoint {
		s.noteMatch(&c)
	}
	if v.isEntitled && v.setback == nil {
		s.Base, s.Continued, s.Pinned, s.Rollback = c.ID, true, false, ""
		u.noteMounts(s, u.tree)
	}
	s.Stamps, s.Worked, s.Found, s.Boot, s.SavedWith = u.stamps, s.Worked || !v.isIdle, nil, u.bootID(), u.opts.SavedWith
	if v.same == nil || v.amends {
		s.Attributes = u.attributes
		s.trust(c.ID)
	}
	u.update(func(r *UploadResult) {
		r.Checkpoint, r.Unchanged, r.Setback = c, v.same != nil, v.setback
	})
}
