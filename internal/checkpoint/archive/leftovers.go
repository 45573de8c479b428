package archive

import (
	"context"
	"maps"
	"path"
	"slices"
	"strings"

	"spot-agent/internal/action/evidence"
	"spot-agent/internal/checkpoint/format/index"
	"spot-agent/internal/checkpoint/unfinished"
	"spot-agent/internal/proc/openfiles"
)

// subtrees is a set of paths, each with all that lies below it.
type subtrees map[string]bool

func (s subtrees) covers(name string) bool { return s[mountOf(s, name)] }

// tops leaves out the paths that lie in another.
func (s subtrees) tops() []string {
	return slices.DeleteFunc(slices.SortedFunc(maps.Keys(s), index.ComparePaths), func(name string) bool {
		return name != index.RootPath && s.covers(path.Dir(name))
	})
}

// findLeftovers works out what in Path is known to be unfinished, and so is no work: the saves
// that are not whole, and what the last upload held back. Each is to become what the checkpoint
// in hand has there, as on a fresh disk.
func (r *restore) findLeftovers(ctx context.Context) error {
	r.leftovers, r.lost, r.hollowed = subtrees{}, nil, nil
	if r.local == nil || r.local.HalfSwap || r.IntoFolder {
		return nil
	}
	folders, overlooked := r.watched().Folders(r.local.Entries)
	if overlooked != "" {
		r.warn("`watch` has matched nothing, though the job has moved on from %s: correct it to name the file that the job writes last", path.Join(r.Path, overlooked))
	}
	held, hollow := r.heldBack(), r.findHollowSaves()
	if len(folders)+len(held)+len(hollow) == 0 {
		return nil
	}
	files, stored, mounts := append(r.heldBackFiles(held), hollow...), index.ByPath(r.index.Entries), r.allMounts()
	for _, name := range slices.Concat(folders, files) {
		if stays, err := r.staysAnyway(ctx, name, stored, mounts); err != nil {
			return err
		} else if !stays {
			r.leftovers[name] = true
		}
	}
	if len(r.leftovers) == 0 {
		return nil
	}
	r.addEmptiedFolders(files, stored)
	r.addDanglingLinks(stored)
	if sign, err := r.signOfJob(ctx); err != nil {
		return err
	} else if sign != "" {
		r.warn("left %s as it is, though it is unfinished, because the job may be running: %s", path.Join(r.Path, r.leftovers.tops()[0]), sign)
		clear(r.leftovers)
		return nil
	}
	r.lost = r.findLostSave()
	return nil
}

func (r *restore) watched() unfinished.Watched {
	return unfinished.Watched{Top: r.Path, Pattern: r.Watch, Committed: func() []index.Entry { return r.index.Entries }}
}

// findHollowSaves returns those that a power cut has emptied.
func (r *restore) findHollowSaves() (saves []string) {
	if r.IsFrozen {
		return nil
	}
	families := map[string]bool{}
	for _, e := range unfinished.Hollow(r.local.Entries, func() []index.Entry { return r.index.Entries }, r.bootTime(), r.isEvidence) {
		saves, families[unfinished.Family(e.Path)] = append(saves, unfinished.SaveOf(e, r.local.Entries, r.index.Entries, r.isEvidence)), true
	}
	if len(saves) > 0 && len(index.Select(r.index.Entries, r.isEvidence)) == 0 {
		r.hollowed = families
	}
	return saves
}

// heldBack has the stamps that the last upload has marked. Once the job has written the broken files anew, the rest of their save is work again.
func (r *restore) heldBack() map[uint64]bool {
	held, requests := r.state.HeldBack.Set(), r.state.Requests.Set()
	if slices.ContainsFunc(r.local.Entries, func(e index.Entry) bool { return held[e.Stamp] && !requests[e.Stamp] }) {
		maps.Copy(held, r.state.Followers.Set())
	}
	if half := r.state.HalfSave.Set(); len(half) > 0 && !r.IsFinished && r.hasStoodStill(half) {
		maps.Copy(held, half)
	}
	return held
}

// hasStoodStill reports whether a save is just as the upload saw it. If the job has gone on with it, to put back only those files would mix two saves.
func (r *restore) hasStoodStill(save map[uint64]bool) bool {
	found, folders, last := map[uint64]bool{}, subtrees{}, int64(0)
	for _, e := range index.Select(r.local.Entries, func(e *index.Entry) bool { return save[e.Stamp] }) {
		found[e.Stamp], folders[path.Dir(e.Path)], last = true, true, max(last, e.Changed)
	}
	requests := r.state.Requests.Set()
	return len(found) == len(save) && !slices.ContainsFunc(r.local.Entries, func(e index.Entry) bool {
		return e.Kind == index.File && e.Changed > last && folders.covers(e.Path) && !requests[e.Stamp] && !openfiles.HasLogName(e.Path)
	})
}

// heldBackFiles leaves out a database with companions, which undoes half a commit by itself.
func (r *restore) heldBackFiles(held map[uint64]bool) (names []string) {
	databases := map[string]bool{}
	for _, entries := range [][]index.Entry{r.local.Entries, r.index.Entries} {
		byPath := index.ByPath(entries)
		for i := range entries {
			if database := databaseIn(byPath, asCompanion(entries[i].Path)); database != nil {
				databases[database.Path], databases[entries[i].Path] = true, true
			}
		}
	}
	for i := range r.local.Entries {
		if e := &r.local.Entries[i]; held[e.Stamp] && e.Kind != index.Folder && !databases[e.Path] {
			names = append(names, e.Path)
		}
	}
	return names
}

// staysAnyway reports whether a person has kept an unfinished file or folder, no rename could
// move it, or the checkpoint would only bring the same back.
func (r *restore) staysAnyway(ctx context.Context, name string, stored map[string]*index.Entry, mounts []string) (bool, error) {
	at, _ := r.local.Find(name)
	local := r.local.Entries[at : at+1]
	if local[0].Kind == index.Folder {
		local = r.local.Entries[at : at+1+len(unfinished.Below(r.local.Entries, at))]
	}
	if s := &r.state; s.Pinned && s.Rollback == "" && s.Claim != nil && !r.Force && !slices.ContainsFunc(local, func(e index.Entry) bool { return e.Changed > s.Claim.At.UnixNano() }) {
		return true, nil
	}
	if same, err := r.isAsStored(ctx, local, stored); same || err != nil {
		return true, err
	}
	isFixed := slices.ContainsFunc(mounts, func(mount string) bool { return index.IsWithin(mount, name) })
	if mount := r.place.mounts[mountOf(r.place.mounts, name)]; isFixed || mount != nil && mount.isReadOnly() {
		r.warn("left %s as it is, though it is unfinished, because a mount keeps it from being moved", path.Join(r.Path, name))
		return true, nil
	}
	return false, nil
}

// isAsStored compares an entry, and those below it that follow, with the checkpoint.
func (r *restore) isAsStored(ctx context.Context, local []index.Entry, stored map[string]*index.Entry) (bool, error) {
	for i := range local {
		if same, err := r.local.Matches(ctx, &local[i], stored[local[i].Path], &r.index.Table); !same {
			return false, err
		}
	}
	isBelow := func(e *index.Entry) bool { return index.IsWithin(e.Path, local[0].Path) }
	return local[0].Kind != index.Folder || len(index.Select(r.index.Entries, isBelow)) == len(local), nil
}

// addEmptiedFolders adds the new folders that hold nothing but these files. A job would take an empty step-7/ for its last save.
func (r *restore) addEmptiedFolders(files []string, stored map[string]*index.Entry) {
	needed := map[string]bool{index.RootPath: true}
	for _, name := range slices.Concat(r.local.HoldExcluded, r.local.Skipped, r.local.Mounts) {
		markWithFolders(needed, name)
	}
	for i := range r.local.Entries {
		if e := &r.local.Entries[i]; !r.leftovers.covers(e.Path) && (e.Kind != index.Folder || stored[e.Path] != nil) {
			markWithFolders(needed, e.Path)
		}
	}
	for _, name := range files {
		for ; r.leftovers[name] && !needed[path.Dir(name)]; name = path.Dir(name) {
			r.leftovers[path.Dir(name)] = true
		}
	}
}

// addDanglingLinks adds the symlinks, such as "latest", that lead to what is about to go for good.
func (r *restore) addDanglingLinks(stored map[string]*index.Entry) {
	for _, e := range index.Select(r.local.Entries, func(e *index.Entry) bool { return e.Kind == index.Symlink }) {
		target := path.Join(path.Dir(e.Path), e.Target)
		if path.IsAbs(e.Target) {
			target = strings.TrimPrefix(path.Clean(e.Target), r.Path+"/")
		}
		theirs := stored[e.Path]
		if !path.IsAbs(target) && r.leftovers.covers(target) && stored[target] == nil && (theirs == nil || theirs.Target != e.Target) {
			r.leftovers[e.Path] = true
		}
	}
}

// findLostSave returns what has to come back if the job deleted its last save before it began the
// unfinished one. Unless that had a folder of its own, any missing file may be part of it.
func (r *restore) findLostSave() map[string]bool {
	missing := r.missing()
	spoiled := index.Select(r.index.Entries, func(e *index.Entry) bool { return r.leftovers.covers(e.Path) && r.isEvidence(e) })
	gone := slices.Concat(spoiled, slices.DeleteFunc(slices.Clone(missing), func(e *index.Entry) bool { return !r.isEvidence(e) }))
	if !r.lostSave(gone) {
		return nil
	}
	// If the last save was overwritten, those that are missing are older ones which the job has rotated.
	if last := slices.MaxFunc(gone, func(a, b *index.Entry) int { return a.Modified.Compare(b.Modified) }); r.leftovers.covers(last.Path) {
		gone = spoiled
	}
	saves := subtrees{}
	for _, e := range gone {
		saves[r.saveFolderOf(e.Path)] = true
	}
	isMissing, lost := map[*index.Entry]bool{}, map[string]bool{}
	for _, e := range missing {
		isMissing[e] = true
	}
	for i := range r.index.Entries {
		e := &r.index.Entries[i]
		_, isTaken := r.local.Find(e.Path)
		if (isMissing[e] || e.Kind == index.Folder) && !isTaken && saves.covers(e.Path) && !r.leftovers.covers(e.Path) && r.hasRoomFor(e.Path) {
			lost[e.Path] = true
		}
	}
	return lost
}

// saveFolderOf returns the outermost folder above a file that has gone, is a leftover or that Watch gives to one save, or else the top.
func (r *restore) saveFolderOf(name string) string {
	found := index.RootPath
	for dir := path.Dir(name); dir != index.RootPath; dir = path.Dir(dir) {
		if r.local.Folder(dir) == nil || r.leftovers[dir] || r.Watch != "" && evidence.IsSaveFolder(r.Watch, path.Join(r.Path, dir)) {
			found = dir
		}
	}
	return found
}

// hasRoomFor reports whether no file has taken the place of a folder above name.
func (r *restore) hasRoomFor(name string) bool {
	for dir := path.Dir(name); ; dir = path.Dir(dir) {
		if at, exists := r.local.Find(dir); exists {
			return r.local.Entries[at].Kind == index.Folder
		}
	}
}

// isMended reports whether a path will be as in the checkpoint, whatever else is kept.
func (r *restore) isMended(name string) bool { return r.lost[name] || r.leftovers.covers(name) }

// hasOnlyLeftovers reports whether Path would have no files without them.
func (r *restore) hasOnlyLeftovers() bool {
	return len(r.leftovers) > 0 && !slices.ContainsFunc(r.local.Entries, func(e index.Entry) bool {
		return e.Kind != index.Folder && !r.leftovers.covers(e.Path)
	})
}
