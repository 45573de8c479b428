package archive

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"spot-agent/internal/async"
	"spot-agent/internal/checkpoint/format/index"
	"spot-agent/internal/checkpoint/tree"
)

// ErrUnrelated means that Path holds files that have nothing to do with the checkpoint,
// as when the config names the wrong folder.
var ErrUnrelated = errors.New("unrelated files")

// replace builds what Path lacks of the checkpoint out of sight, then swaps it in.
func (r *restore) replace(ctx context.Context) error {
	stays, err := r.prepare(ctx)
	if err != nil {
		return err
	}
	if len(r.leftovers) > 0 {
		r.deleteOldLeftovers(ctx)
	}
	if err := r.fill(ctx, stays); err != nil {
		return err
	}
	s := &swap{stage: r.stage, ix: r.index, stays: stays, leftovers: r.leftovers, beforeMove: r.beforeMove}
	if err := r.swapIn(ctx, s); err != nil {
		return err
	}
	r.discardStage()
	// Removing the restore's own files has changed the time of the top folder, and of each mount's.
	tops := slices.Clone(r.index.Entries[:1])
	for _, e := range index.Select(r.index.Entries, func(e *index.Entry) bool { return r.place.mounts[e.Path] != nil }) {
		tops = append(tops, *e)
	}
	if err := s.finishFolders(tops); err != nil {
		return err
	}
	return r.recordRestored(context.WithoutCancel(ctx))
}

// prepare returns the paths that can stay as they are, or why the rest must not be moved.
func (r *restore) prepare(ctx context.Context) (stays map[string]bool, err error) {
	if r.local == nil {
		return map[string]bool{}, nil
	}
	if r.place.inside && r.index.Entries[0].Kind != index.Folder {
		return nil, fmt.Errorf("the checkpoint is one file, but %s is a folder that cannot be replaced", r.Path)
	}
	if stays, err = r.findUnchanged(ctx); err != nil {
		return nil, err
	}
	if err := r.checkMounts(stays); err != nil {
		return nil, err
	}
	if err := r.checkReach(stays); err != nil {
		return nil, err
	}
	if err := r.checkRelated(ctx, stays); err != nil {
		return nil, err
	}
	return stays, r.local.CheckNotInUse(stays)
}

// findUnchanged trusts no stamp. A folder below the top stays only under the same owner or
// with nothing but folders in it, since giving it away would give away what else is there.
func (r *restore) findUnchanged(ctx context.Context) (map[string]bool, error) {
	stored, local := index.ByPath(r.index.Entries), r.local.Entries
	holdsFiles := map[string]bool{}
	for _, e := range index.Select(local, func(e *index.Entry) bool { return e.Kind != index.Folder }) {
		markWithFolders(holdsFiles, path.Dir(e.Path))
	}
	for _, name := range r.local.Skipped {
		markWithFolders(holdsFiles, path.Dir(name))
	}
	same := make([]bool, len(local))
	err := async.ForEach(ctx, tree.Workers, len(local), func(ctx context.Context, i int) (err error) {
		switch e, theirs := &local[i], stored[local[i].Path]; {
		case theirs == nil || theirs.Kind != e.Kind || r.leftovers.covers(e.Path):
		case e.Kind == index.Folder:
			same[i] = e.Path == index.RootPath || sameOwner(e, theirs) || !holdsFiles[e.Path]
		case !r.hasAttributes(e, theirs) && !slices.Contains(r.local.Mounts, e.Path): // a mounted file keeps its own
		case theirs.IsHardLink():
			same[i] = true // if its target is
		default:
			same[i], err = r.local.Matches(ctx, e, theirs, &r.index.Table)
		}
		return err
	})
	stays := map[string]bool{}
	for i := range local {
		if name := local[i].Path; same[i] && (name == index.RootPath || stays[path.Dir(name)]) {
			stays[name] = true
		}
	}
	r.keepDatabasesTogether(stays)
	// The names of one file stay or go together.
	links := index.Select(r.index.Entries, (*index.Entry).IsHardLink)
	for _, link := range links {
		stays[link.Target] = stays[link.Target] && stays[link.Path]
	}
	for _, link := range links {
		stays[link.Path] = stays[link.Target]
	}
	return stays, err
}

// checkReach makes sure that a user who steered Path could take each entry out.
func (r *restore) checkReach(stays map[string]bool) error {
	if r.local.Top.Users() == nil {
		return nil
	}
	for _, e := range index.Select(r.local.Entries, func(e *index.Entry) bool { return !stays[e.Path] }) {
		folder, err := pathRef{r.place.parent, index.TopOf(r.place.name, r.local.Entries).Join(e.Path)}.folder()
		if err == nil {
			err = errors.Join(folder.AllowsRemoving(e.UID), folder.Close())
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// checkRelated refuses to clear out a folder that has never held this job's work:
// moving a dataset aside would stop its readers as surely as deleting it.
func (r *restore) checkRelated(ctx context.Context, stays map[string]bool) error {
	if r.Force || r.local.HalfSwap {
		return nil
	} else if r.isJobsPath(stays) {
		return r.checkMountsRelated(ctx)
	}
	stored := index.ByPath(r.index.Entries)
	unrelated, err := r.unheld(ctx, r.local, index.Select(r.local.Entries, func(e *index.Entry) bool {
		theirs := cmp.Or(databaseIn(stored, asCompanion(e.Path)), stored[e.Path])
		isOtherVersion := theirs != nil && theirs.Kind == e.Kind && (theirs.Path != index.RootPath || r.index.SourceName() == r.local.Name)
		return !isOtherVersion && (e.Size > 0 || e.Kind == index.Symlink)
	}))
	if len(unrelated) > 0 {
		return fmt.Errorf("%w: no checkpoint holds %q, and checkpoint %s is not known to come from %s",
			ErrUnrelated, r.local.NameOf(unrelated[0]), r.checkpoint.ID, r.Path)
	}
	return err
}

// isJobsPath reports whether the checkpoint was made of Path, or work that once
// continued the bucket's was. The latter proves nothing of a parent or child of the source.
// Of a checkpoint that names no source, a file that is already in its place tells as much.
func (r *restore) isJobsPath(stays map[string]bool) bool {
	source := r.index.Source
	if source == "" && slices.ContainsFunc(r.local.Entries, func(e index.Entry) bool { return e.Size > 0 && stays[e.Path] }) {
		return true
	}
	nested := source != "" && (strings.HasPrefix(source, r.Path+"/") || strings.HasPrefix(r.Path, source+"/"))
	return source == r.Path || !nested && (r.state.Continued || r.state.inherited)
}

// swapIn looks at Path again, since the download took time.
func (r *restore) swapIn(ctx context.Context, s *swap) error {
	now, err := r.scanIfPresent(ctx)
	if err != nil {
		return err
	}
	if now != nil {
		defer now.Close()
		s.local = now.Entries
	}
	if err := r.checkUndisturbed(s.local); err != nil {
		return err
	}
	if now != nil {
		if now.Entries[0].Kind == index.Folder && r.index.Entries[0].Kind == index.Folder {
			s.stays[index.RootPath] = true
		}
		if err := now.CheckNotInUse(s.stays); err != nil {
			return err
		}
	}
	if s.beside, err = r.findBeside(s.stays); err != nil {
		return err
	}
	local := index.ByPath(s.local)
	s.aside, s.leftoversAside = r.place.planAside(local, (*place).asidePrefix), r.place.planAside(local, (*place).leftoversPrefix)
	err = s.run()
	if r.closeLeftovers(s, r.leftovers.tops()); err == nil && s.aside.areUsed() {
		// Closing the aside folder asks the store. A cut there must not leave the old work's state with the new files.
		err = r.recordRestored(context.WithoutCancel(ctx))
	}
	if r.result.MovedAside = r.closeAllAside(ctx, s.aside); err != nil {
		return fmt.Errorf("moving the checkpoint into place: %w", err)
	}
	return nil
}

// checkUndisturbed refuses to replace Path while a workload is writing to it.
func (r *restore) checkUndisturbed(now []index.Entry) error {
	var before map[string]*index.Entry
	if r.local != nil {
		before = index.ByPath(r.local.Entries)
	}
	disturbed := func(name string) error {
		return fmt.Errorf("%w: %q was changed during the restore", tree.ErrInUse, index.TopOf(r.Path, now).Join(name))
	}
	for i := range now {
		e, was := &now[i], before[now[i].Path]
		if was != nil && (was.Inode != e.Inode || was.Kind != e.Kind) || e.Kind != index.Folder && (was == nil || was.Stamp != e.Stamp) {
			return disturbed(e.Path)
		}
		delete(before, e.Path)
	}
	for gone := range before {
		return disturbed(gone)
	}
	return nil
}

func (r *restore) recordRestored(ctx context.Context) (err error) {
	restored := r.scanned
	if restored == nil {
		if restored, err = tree.ScanButACLs(ctx, r.place.parent, r.place.name, r.exclude); err != nil {
			return err
		}
		defer restored.Close()
	}
	// A file that is written from here on must not pass for the checkpoint's.
	stored := index.ByPath(r.index.Entries)
	for i := range restored.Entries {
		if e := &restored.Entries[i]; stored[e.Path] == nil || !e.Modified.Equal(stored[e.Path].Modified) {
			e.Stamp = 0
		} else {
			e.ACL = stored[e.Path].ACL
		}
	}
	r.record(restored)
	return nil
}
