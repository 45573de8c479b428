package model

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"spot-agent/internal/checkpoint/archive"
)

func (w *world) judgeRestore(t *task, opts archive.RestoreOptions, result archive.RestoreResult, err error) {
	v, c := t.vm, w.commits[result.Checkpoint.ID]
	now := w.readFiles(v.path())
	w.checkNothingDestroyed(t, now)
	isReplaced := !maps.Equal(now, v.version.contents())
	if isReplaced && (c == nil || !maps.Equal(now, c.version.files)) {
		w.fail("%s left files that are neither its own nor those of %s", t, c)
	}
	for _, damage := range result.Damage {
		if !strings.HasPrefix(damage.Error(), manifestName) {
			w.fail("%s found damage: %v", t, damage)
		}
	}
	isRefused := errors.Is(err, archive.ErrNewerLocal) || errors.Is(err, archive.ErrUnrelated)
	if isRefused || isReplaced {
		w.checkOwnWorkStays(t, opts, c, isRefused)
	}
	if isReplaced {
		v.version, v.isTouched = c.version, false
		v.life++
	}
	switch {
	case isRefused:
		w.seen[refusal]++
		v.wasRefused = true
	case err == nil && !t.isDead:
		w.judgeOutcome(t, opts, result.Outcome, c)
		return
	case !t.isDisturbed && (opts.Checkpoint == "" && !v.isPinned || w.indexOf[c] != ""):
		w.fail("%s failed for no reason: %v", t, err)
	}
	// A restore that fails takes back the one before it, unless a person made that.
	if (opts.Checkpoint == "" || v.version == nil) && !v.isPinned {
		v.hasClaim = false
	}
	if v.isPinned || isReplaced || err == nil || v.version == nil && v.base != nil {
		v.isUnsure, v.claim.to = true, w.step
	}
}

// checkNothingDestroyed looks for each file that the folder had.
func (w *world) checkNothingDestroyed(t *task, now files) {
	places := []files{now}
	folders, _ := filepath.Glob(filepath.Join(t.vm.dir, ".*", "work"))
	for _, folder := range folders {
		w.seen[movedAside]++
		places = append(places, w.readFiles(folder))
		w.must(os.RemoveAll(filepath.Dir(folder)))
	}
	for _, l := range t.listings {
		for _, c := range l.kept {
			places = append(places, c.version.files)
		}
	}
	for name, data := range t.before.version.contents() {
		if !slices.ContainsFunc(places, func(f files) bool { held, exists := f[name]; return exists && held == data }) {
			w.fail("%s destroyed the only copy of %s in %s", t, name, t.before.version)
		}
	}
}

// checkOwnWorkStays follows a restore of c that refused the folder, or replaced it.
func (w *world) checkOwnWorkStays(t *task, opts archive.RestoreOptions, c *commit, isRefused bool) {
	switch v := t.vm; {
	case isRefused && opts.Force:
		w.fail("%s refused in spite of --force", t)
	case opts.Force || opts.Checkpoint != "" || v.isUnsure || v.version == nil:
	case v.base == c:
		w.fail("%s did not keep %s, its own work on top of %s", t, v.version, c)
	case v.isPinned && v.claim.from > w.holder.to && c.vm != v:
		w.fail("%s undid a person's choice", t)
	case isRefused && v.base != nil && v.version == v.base.version && !v.isTouched && v.base.wasHeard && v.restored != nil:
		w.fail("%s refused, though it has done no work since %s", t, v.base)
	}
}

// judgeOutcome follows a restore that succeeded. c is the checkpoint that it names, if any.
func (w *world) judgeOutcome(t *task, opts archive.RestoreOptions, outcome archive.Outcome, c *commit) {
	v, claim := t.vm, span{t.began, w.step}
	switch {
	case opts.KeepLocal:
		v.claim, v.hasClaim, v.isPinned, v.rolledBackTo, v.isUnsure = claim, true, true, nil, v.isUnsure || v.version == nil
		return
	case outcome == archive.NothingSaved && t.sawLatest(nil):
		v.claim, v.hasClaim, v.foundEmpty = claim, true, time.Now()
		return
	case outcome == archive.KeptLocal && c == nil && (v.isPinned || v.isUnsure):
		return
	case c == nil:
		w.fail("%s is %s, though the store has %s", t, outcome, w.latest())
	case opts.Checkpoint != "" && c.id != opts.Checkpoint:
		w.fail("%s brought back %s", t, c)
	case opts.Checkpoint != "":
		v.claim, v.isPinned, v.rolledBackTo, v.isUnsure = claim, false, nil, t.sawLatest(c) && c != w.latest()
		if c != w.latest() {
			w.seen[rollback]++
			v.isPinned, v.rolledBackTo = true, c
		}
	case !opts.Force && c == t.before.rolledBackTo && c != v.rolledBackTo:
		v.isUnsure = true // a commit of its own has landed late, during this restore
	case !opts.Force && (c == v.rolledBackTo || v.isUnsure && !t.sawLatest(c)):
		w.seen[rollbackHeld]++
	case !t.sawLatest(c):
		w.fail("%s brought back %s, which is not the latest", t, c)
	default:
		v.claim, v.isPinned, v.rolledBackTo, v.isUnsure = claim, false, nil, false
	}
	if c.vm == v && !c.wasHeard {
		w.seen[unheardBoot]++
	}
	switch {
	case outcome != archive.KeptLocal && v.version != c.version:
		w.fail("%s is %s, but has %s in place of %s", t, outcome, v.version, c)
	case outcome != archive.KeptLocal:
		v.restored = v.version
	case v.version.follows(c.version) || t.before.isUnsure:
		w.seen[keptLocal]++
		v.restored = nil
	default:
		w.fail("%s kept %s, which does not follow %s", t, v.version, c)
	}
	v.base, v.hasClaim = c, true
}
