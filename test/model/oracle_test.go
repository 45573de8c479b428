package model

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"spot-agent/internal/checkpoint/archive"
)

// oracle judges by what the VMs did and in which order. It reads no parent, line, writer, claim
// or expiry from the store, and nothing from a VM's state.
type oracle struct {
	commits map[string]*commit
	// holder is when the VM that made the latest checkpoint got the right to.
	holder span
	// began is the date of the first manifest.
	began time.Time
}

// span is the steps between which something happened.
type span struct{ from, to int }

// commit is a checkpoint that a write of the manifest has added.
type commit struct {
	id      string
	number  int
	version *version
	vm      *vm
	isAside bool
	// isLate says that it landed after its upload had ended, once its VM had begun to restore.
	// That VM takes its next work to follow it.
	isLate bool
	// wasHeard says that its own VM has reported it, and wasOK that any has, as the latest and with no warning.
	wasOK, wasHeard bool
	// replaced is when it was set aside, or stopped being the latest.
	replaced time.Time
}

func (c *commit) String() string {
	if c == nil {
		return "no checkpoint"
	}
	return fmt.Sprintf("%s (%s of %s)", c.id, c.version, c.vm.name)
}

// standing is what the oracle knows of a VM's folder.
type standing struct {
	version   *version
	isTouched bool
	// life counts the times that the folder was replaced or wiped.
	life int
	// base is the checkpoint that it last restored, or made the latest.
	base *commit
	// restored is the version that its last restore left, if that was a checkpoint's.
	restored *version
	// claim is its last restore, and hasClaim says that this succeeded and no commit has followed.
	claim    span
	hasClaim bool
	// foundEmpty is when a restore last ended with nothing saved.
	foundEmpty time.Time
	// isPinned says that a person chose its files, and rolledBackTo which checkpoint, if any.
	isPinned     bool
	rolledBackTo *commit
	// isUnsure says that the VM cannot know all this, so its next verdict may go either way.
	isUnsure bool
}

func (s *standing) wipe() {
	s.version, s.restored, s.isTouched, s.isUnsure = nil, nil, false, true
	s.life++
}

// isIdle says that the VM has nothing of its own to offer.
func (s *standing) isIdle() bool { return s.version == s.restored && !s.isPinned }

// judgeWrite sees each manifest just before it comes into force. A store tells no time,
// so a checkpoint's 30 days count from when its writer made it.
func (w *world) judgeWrite(t *task, next *listing, made time.Time) {
	w.began = cmp.Or(w.began, made)
	old, c := w.latest(), next.latest()
	if len(next.kept) > 0 && !slices.Contains(w.kept, next.kept[0]) {
		w.note("    adds %s, aside: %t", t.commit, t.commit.isAside)
		if w.judgeCommit(t, t.commit); t.commit.isAside {
			t.commit.replaced = made
		}
	} else if c != old {
		w.fail("%s made %s the latest in place of %s", t, c, old)
	}
	if old != nil && c != old {
		old.replaced = made
	}
	for _, c := range w.kept {
		if index, stays := next.indexOf[c]; !stays {
			w.note("    drops %s", c)
			w.judgeDrop(c)
			if c.vm.base == c && !c.wasHeard {
				c.vm.isUnsure = true // nothing is left to tell it of its commit
			}
		} else if index != w.indexOf[c] && t.kind == "prune" {
			w.seen[compaction]++
		}
	}
}

// judgeDrop lets a checkpoint go only for later work that follows it, or 30 days after it was replaced.
func (w *world) judgeDrop(c *commit) {
	isFollowed := false
	for _, later := range w.commits {
		isFollowed = isFollowed || later.number > c.number && later.version.follows(c.version) && (c.isAside || !later.isAside)
	}
	if isExpired := !c.replaced.IsZero() && time.Since(c.replaced) > 30*day-2*time.Second; isExpired && !isFollowed {
		w.seen[expiry]++
	} else if !isFollowed && (c.wasOK || !c.isLate) {
		w.fail("%s was the last of its line, and is dropped %s after it was replaced", c, time.Since(c.replaced))
	}
}

// judgeCommit decides whether c had to become the latest, and whether it was free to.
func (w *world) judgeCommit(t *task, c *commit) {
	v, latest, isRunning := t.vm, w.latest(), slices.Contains(w.tasks, t)
	s := t.before
	if isRunning {
		s = v.standing
	} else {
		w.seen[lateCommit]++
		c.isLate = v.life != s.life || w.isRunning(v, "restore")
	}
	if c.isAside {
		w.judgeSetback(t, &s, latest)
		return
	}
	if latest != nil && latest != s.base {
		w.judgeTakeover(t, &s, latest)
	}
	if t.reason != rehearsal {
		if s.hasClaim && !s.isUnsure {
			w.holder.from = max(w.holder.from, s.claim.from)
		}
		if w.holder.to = max(w.holder.to, s.claim.to); latest == nil || s.isPinned || s.isUnsure || latest != s.base && !s.hasClaim {
			w.holder.to = w.step
		}
	}
	if v.life != s.life || v.claim != s.claim {
		v.isUnsure = true
	} else if v.base, v.restored = c, nil; t.reason != rehearsal {
		v.hasClaim, v.isPinned, v.rolledBackTo = false, false, nil
	}
}

func (w *world) judgeTakeover(t *task, s *standing, latest *commit) {
	w.seen[takeover]++
	switch isOthers := latest.vm != t.vm; {
	case t.reason == rehearsal && isOthers:
		w.fail("a rehearsal on %s took over from %s", t.vm.name, latest)
	case s.isUnsure:
	case s.isIdle() && isOthers && !s.isTouched:
		w.fail("%s has been idle since its restore, and took over from %s", t.vm.name, latest)
	case s.hasClaim && s.claim.to >= w.holder.from:
	case !w.mustRestore && (!isOthers || s.base == nil && !s.hasClaim):
	default:
		w.fail("%s took over from %s without a later restore", t.vm.name, latest)
	}
}

func (w *world) judgeSetback(t *task, s *standing, latest *commit) {
	switch {
	case latest == nil:
		w.fail("%s was set aside in an empty store", t)
	case s.isUnsure, t.reason == rehearsal && (latest.vm != t.vm || latest != s.base || s.isPinned || s.restored != nil || s.hasClaim):
	case latest == s.base:
		w.fail("%s builds on %s, and was set aside", t, latest)
	case s.base == nil && !s.foundEmpty.Before(w.began):
		// Its restore overlapped the first commit, which cannot be told from a look at the wrong store.
	case s.hasClaim && s.claim.from > w.holder.to && !s.isIdle():
		w.fail("%s restored after the writer of %s, and was set aside", t.vm.name, latest)
	case !w.mustRestore && s.base == nil && s.claim == span{}:
		w.fail("%s is fresh and need not restore, and was set aside", t.vm.name)
	}
}

func (w *world) judgeUpload(t *task, result archive.UploadResult, err error) {
	v, c := t.vm, w.commits[result.ID]
	if err != nil || t.isDead {
		switch {
		case !t.isDisturbed:
			w.fail("%s failed for no reason: %v", t, err)
		case t.commit != nil:
			w.seen[unheardCommit]++
		case t.wroteIndex:
			w.seen[failedCommit]++
		}
		t.before = v.standing // for a write that lands late
		return
	}
	if c == nil || c.version != v.version || !t.sawKept(c) {
		w.fail("%s reports %s for %s, which the store does not keep", t, result.ID, v.version)
	}
	if c.wasHeard = c.wasHeard || c.vm == v; result.Unchanged {
		w.seen[unchanged]++
	}
	switch {
	case result.Setback == nil && !t.sawLatest(c):
		w.fail("%s is ok, but the next VM would not get %s", t, c)
	case result.Setback == nil:
		if c.wasOK = c.wasOK || result.Warning == nil; t.commit == c {
			v.isUnsure = v.isUnsure && t.reason == rehearsal
		} else if v.base != c { // another VM has saved the same files
			v.base, v.isUnsure = c, true
		}
	case !result.Setback.IsHarmless():
		w.seen[setAside]++
	case t.reason == rehearsal || v.isIdle() || v.isUnsure:
		w.seen[harmless]++
	default:
		w.fail("%s has work that the next VM will not get, and is ok", t)
	}
	if latest := w.latest(); t.commit != nil && latest != nil && t.listings[0].latest() != nil && len(t.listings) == 2 &&
		latest != t.listings[0].latest() && t.before.base == t.listings[0].latest() && latest.version == t.before.base.version && !t.before.isUnsure {
		w.fail("%s made a new checkpoint of an unchanged folder", t)
	}
}

// judgeLoss goes back to the last manifest that has a copy. Nothing that was ok may be lost with the rest.
func (w *world) judgeLoss() {
	w.seen[manifestLost]++
	last := w.lastCopied()
	copied := w.history[last]
	for _, l := range w.history[last+1:] {
		for _, c := range l.kept {
			if slices.Contains(copied.kept, c) {
				continue
			} else if c.wasOK {
				w.fail("%s was ok, and is lost with the manifest", c)
			}
			w.seen[commitLost]++
			delete(w.commits, c.id)
			w.holder = span{0, w.step}
			for _, v := range w.vms {
				v.isUnsure = true
			}
		}
	}
	w.history, w.isLost = w.history[:last+1], true
	w.setListing(copied)
}

func (t *task) sawLatest(c *commit) bool {
	return slices.ContainsFunc(t.listings, func(l *listing) bool { return l.latest() == c })
}

func (t *task) sawKept(c *commit) bool {
	return slices.ContainsFunc(t.listings, func(l *listing) bool { return slices.Contains(l.kept, c) })
}
