package archive

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
)

// ErrUnrelated means that Path holds files that have nothing to do with the checkpoint,
// as when the config names the wrong folder.
var ErrUnrelated = errors.New("unrelated files")

// ErrMountPoint means that another filesystem is mounted below Path.
var ErrMountPoint = errors.New("a mount point")

// replace builds what Path lacks of the checkpoint out of sight, then swaps it in.
func (r *restore) replace(ctx context.Context) error {
	stays, err := r.prepare(ctx)
	if err != nil {
		return err
	}
	stage, err := r.place.stage()
	if err != nil {
		return err
	}
	s := &swap{stage: stage, ix: r.index, stays: stays, beforeMove: r.beforeMove}
	if err = r.fetch(ctx, stage, r.index, stays); err == nil {
		err = r.swapIn(ctx, s)
	}
	stage.discard()
	if err != nil {
		return err
	}
	// Removing the restore's own files has changed the time of the top folder.
	if err := s.finishFolders(r.index.entries[:1]); err != nil {
		return err
	}
	return r.recordRestored(context.WithoutCancel(ctx))
}

// prepare returns the paths that can stay as they are, or why the rest must not be moved.
func (r *restore) prepare(ctx context.Context) (stays map[string]bool, err error) {
	if r.local == nil {
		return map[string]bool{}, nil
	}
	if r.place.inside && r.index.entries[0].Kind != kindFolder {
		return nil, fmt.Errorf("the checkpoint is one file, but %s is a folder that cannot be replaced", r.Path)
	}
	for _, e := range r.local.entries[1:] {
		if isMountPoint(r.local.top.Pinned() + "/" + e.Path) {
			return nil, fmt.Errorf("%q in %s is %w, which a restore would empty", e.Path, r.Path, ErrMountPoint)
		}
	}
	if stays, err = r.findUnchanged(ctx); err != nil {
		return nil, err
	}
	if err := r.checkReach(stays); err != nil {
		return nil, err
	}
	if err := r.checkRelated(ctx, stays); err != nil {
		return nil, err
	}
	return stays, checkNotInUse(r.local, stays)
}

// findUnchanged trusts no stamp. A folder below the top stays only under the same
// owner, since giving it away would give away what else is in it.
func (r *restore) findUnchanged(ctx context.Context) (map[string]bool, error) {
	stored, local := byPath(r.index.entries), r.local.entries
	same := make([]bool, len(local))
	err := forEach(ctx, diskWorkers, len(local), func(ctx context.Context, i int) (err error) {
		switch e, theirs := &local[i], stored[local[i].Path]; {
		case theirs == nil || theirs.Kind != e.Kind:
		case e.Kind == kindFolder:
			same[i] = e.Path == rootPath || sameOwner(e, theirs)
		case sameAttributes(e, theirs):
			same[i], err = r.local.matches(ctx, e, theirs)
		}
		return err
	})
	stays := map[string]bool{}
	for i, e := range local {
		if same[i] && (e.Path == rootPath || stays[path.Dir(e.Path)]) {
			stays[e.Path] = true
		}
	}
	return stays, err
}

// checkReach makes sure that a user who steered Path could take each entry out.
func (r *restore) checkReach(stays map[string]bool) error {
	if r.local.top.Users() == nil {
		return nil
	}
	for _, e := range selectEntries(r.local.entries, func(e *entry) bool { return !stays[e.Path] }) {
		folder, err := r.place.live(e.Path).folder()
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
	if r.Force || r.local.halfSwap || r.isJobsPath(stays) {
		return nil
	}
	stored := byPath(r.index.entries)
	unrelated, err := r.unheld(ctx, r.local, selectEntries(r.local.entries, func(e *entry) bool {
		theirs := stored[e.Path]
		isOtherVersion := theirs != nil && theirs.Kind == e.Kind && (e.Path != rootPath || path.Base(theirs.Object) == r.local.name)
		return !isOtherVersion && (e.Size > 0 || e.Kind == kindSymlink)
	}))
	if len(unrelated) > 0 {
		return fmt.Errorf("%w: no checkpoint holds %q, and checkpoint %s is not known to come from %s",
			ErrUnrelated, r.local.nameOf(unrelated[0]), r.index.ID, r.Path)
	}
	return err
}

// isJobsPath reports whether the checkpoint was made of Path, or work that once
// continued the bucket's was. The latter proves nothing of a parent or child of the source.
// Of a checkpoint that names no source, a file that is already in its place tells as much.
func (r *restore) isJobsPath(stays map[string]bool) bool {
	source := r.index.Source
	if source == "" && slices.ContainsFunc(r.local.entries, func(e entry) bool { return e.Size > 0 && stays[e.Path] }) {
		return true
	}
	nested := source != "" && (strings.HasPrefix(source, r.Path+"/") || strings.HasPrefix(r.Path, source+"/"))
	return source == r.Path || !nested && (r.state.ContinuedOn != "" || r.state.inherited)
}

// swapIn looks at Path again, since the download took time.
func (r *restore) swapIn(ctx context.Context, s *swap) error {
	now, err := r.scanIfPresent(ctx)
	if err != nil {
		return err
	}
	if now != nil {
		defer now.close()
		s.local = now.entries
	}
	if err := r.checkUndisturbed(s.local); err != nil {
		return err
	}
	if now != nil {
		if now.entries[0].Kind == kindFolder && r.index.entries[0].Kind == kindFolder {
			s.stays[rootPath] = true
		}
		if err := checkNotInUse(now, s.stays); err != nil {
			return err
		}
	}
	s.aside = &asideFolder{place: r.place, local: byPath(s.local)}
	err = s.run()
	if r.result.MovedAside = r.closeAside(ctx, s.aside); err != nil {
		return fmt.Errorf("moving the checkpoint into place: %w", err)
	}
	return nil
}

// checkUndisturbed refuses to replace Path while a workload is writing to it.
func (r *restore) checkUndisturbed(now []entry) error {
	var before map[string]*entry
	if r.local != nil {
		before = byPath(r.local.entries)
	}
	disturbed := func(name string) error {
		return fmt.Errorf("%w: %q was changed during the restore", ErrInUse, path.Join(r.Path, name))
	}
	for i := range now {
		e, was := &now[i], before[now[i].Path]
		if was != nil && (was.inode != e.inode || was.Kind != e.Kind) || e.Kind != kindFolder && (was == nil || was.stamp != e.stamp) {
			return disturbed(e.Path)
		}
		delete(before, e.Path)
	}
	for gone := range before {
		return disturbed(gone)
	}
	return nil
}

func (r *restore) recordRestored(ctx context.Context) error {
	restored, err := scanIn(ctx, r.place.parent, r.place.name)
	if err != nil {
		return err
	}
	defer restored.close()
	// A file that is written from here on must not pass for the checkpoint's.
	stored := byPath(r.index.entries)
	for i := range restored.entries {
		if e := &restored.entries[i]; stored[e.Path] == nil || !e.Modified.Equal(stored[e.Path].Modified) {
			e.stamp = 0
		}
	}
	return r.record(restored)
}
