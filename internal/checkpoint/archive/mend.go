package archive

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"spot-agent/internal/checkpoint/format/index"
	"spot-agent/internal/checkpoint/tree"
	"spot-agent/internal/fsutil/confine"
)

// Unfinished is what a restore took out of Path because it was known to be no whole save.
type Unfinished struct {
	MovedAside
	// PutBack names what came from the checkpoint into a Path that was otherwise kept.
	PutBack []string `json:"put_back,omitempty"`
}

// leftoversPrefix is not that of the other aside folders, so nothing warns of these.
func (p *place) leftoversPrefix() string { return tree.AsideName + "-unfinished." + p.tag()[:8] + "." }

// keepWithoutCheckpoint keeps Path, less its leftovers, when the store has nothing for it.
func (r *restore) keepWithoutCheckpoint(ctx context.Context) error {
	r.index = &index.Index{}
	if err := r.findLeftovers(ctx); err != nil {
		return err
	}
	return r.mend(ctx)
}

// mend takes the leftovers out of a Path that is kept, and puts in what the checkpoint has instead.
// It sets no marker, which would cost the newer work its place: the next restore goes on from any cut.
func (r *restore) mend(ctx context.Context) error {
	if len(r.leftovers) == 0 {
		return nil
	}
	if err := r.checkReach(r.allButLeftovers()); err != nil {
		return err
	}
	r.deleteOldLeftovers(ctx)
	s := &swap{stage: &stage{place: r.place}, beforeMove: r.beforeMove}
	if s.ix, s.stays = r.partToPutBack(); len(s.ix.Entries) > 0 {
		if err := r.fetchPart(ctx, s.ix, s.stays); err != nil {
			return err
		}
		s.stage = r.stage
	}
	if err := r.checkLeftoversStill(ctx); err != nil {
		return err
	}
	incoming := topmost(s.ix.Entries, s.stays)
	strays := r.strayCompanions(incoming)
	for _, e := range r.leftoversIn(r.local) {
		s.local = append(s.local, *e)
	}
	s.leftovers, s.leftoversAside = r.leftovers, r.place.planAside(index.ByPath(r.local.Entries), (*place).leftoversPrefix)
	err := s.mend(strays, incoming, r.holdsEvidence)
	if r.closeLeftovers(s, append(strays, r.leftovers.tops()...)); err != nil {
		return fmt.Errorf("moving aside what is unfinished: %w", err)
	}
	for _, e := range incoming {
		r.result.Unfinished.PutBack = append(r.result.Unfinished.PutBack, path.Join(r.place.name, e.Path))
	}
	slices.Sort(r.result.Unfinished.PutBack)
	return nil
}

// partToPutBack returns what is wanted of the checkpoint, and the folders above that which Path has already.
func (r *restore) partToPutBack() (part *index.Index, stays map[string]bool) {
	wanted, stays := map[string]bool{}, map[string]bool{}
	for _, e := range index.Select(r.index.Entries, func(e *index.Entry) bool { return r.isMended(e.Path) }) {
		markWithFolders(wanted, e.Path)
	}
	if len(wanted) == 0 {
		return &index.Index{}, stays
	}
	for name := range wanted {
		stays[name] = r.local.Folder(name) != nil && !r.leftovers.covers(name)
	}
	part = new(*r.index)
	part.Entries = slices.Clone(part.Entries)
	part.Narrow(func(e *index.Entry) bool { return wanted[e.Path] })
	return part, stays
}

func (r *restore) fetchPart(ctx context.Context, part *index.Index, stays map[string]bool) error {
	whole := r.index
	defer func() { r.index = whole }()
	r.index = part
	return r.fill(ctx, stays)
}

// strayCompanions returns those that Path has of a database which is about to come back.
func (r *restore) strayCompanions(incoming []*index.Entry) (names []string) {
	for _, e := range incoming {
		for _, ending := range besideEndings {
			name := e.Path + ending
			if at, exists := r.local.Find(name); exists && e.Kind == index.File && r.local.Entries[at].Kind == index.File && !r.leftovers[name] {
				names = append(names, name)
			}
		}
	}
	return names
}

func (r *restore) holdsEvidence(top *index.Entry) bool {
	if top.Kind != index.Folder {
		return r.isEvidence(top)
	}
	below := subtrees{top.Path: true}
	return slices.ContainsFunc(r.index.Entries, func(e index.Entry) bool { return below.covers(e.Path) && r.isEvidence(&e) })
}

// mend brings a save's evidence after its other files, and a database after its companions.
// The leftovers that nothing replaces go last, since they are what makes a restore look for a lost save.
func (s *swap) mend(strays []string, incoming []*index.Entry, holdsEvidence func(*index.Entry) bool) error {
	s.makeFoldersWritable()
	for _, name := range strays {
		if err := s.moveOutTo(s.leftoversAside, name); err != nil {
			return err
		}
	}
	var first, last []*index.Entry
	for _, e := range slices.Backward(incoming) {
		if holdsEvidence(e) {
			last = append(last, e)
		} else {
			first = append(first, e)
		}
	}
	isReplaced := map[string]bool{}
	for _, e := range append(first, last...) {
		isReplaced[e.Path] = true
		if err := s.putBack(e); err != nil {
			return err
		}
	}
	for _, name := range slices.DeleteFunc(s.leftovers.tops(), func(name string) bool { return isReplaced[name] }) {
		if err := s.moveOutTo(s.leftoversAside, name); err != nil {
			return err
		}
	}
	came := slices.DeleteFunc(slices.Clone(s.ix.Entries), func(e index.Entry) bool { return s.stays[e.Path] })
	return errors.Join(s.finishFolders(came), s.sync())
}

// putBack replaces a leftover in one step, or a cut could leave a gap that passes for the job's own deletion.
func (s *swap) putBack(e *index.Entry) error {
	staged, live := s.staged(e), s.live(e.Path)
	if !s.leftovers[e.Path] {
		return s.do(move{staged, live})
	}
	aside, err := s.leftoversAside[mountOf(s.mounts, e.Path)].makeRoom(e.Path)
	if err != nil {
		return err
	}
	if err := s.do(move{staged, aside}); err != nil {
		return err
	}
	s.beforeMove()
	if err = (move{live, aside}).with(renameExchange); err == nil {
		return nil
	} else if undoErr := s.do(move{aside, staged}); undoErr != nil || !errors.Is(err, unix.EINVAL) {
		return errors.Join(err, undoErr)
	}
	// NFS has no such step.
	if err := s.do(move{live, aside}); err != nil {
		return err
	}
	return s.do(move{staged, live})
}

func renameExchange(from *confine.Path, oldName string, to *confine.Path, newName string) error {
	return unix.Renameat2(from.Fd(), oldName, to.Fd(), newName, unix.RENAME_EXCHANGE)
}

// deleteOldLeftovers comes before the download, which may need their room.
func (r *restore) deleteOldLeftovers(ctx context.Context) {
	for _, p := range r.place.withMounts() {
		for _, folder := range p.foldersNamed(p.leftoversPrefix()) {
			save, err := r.mayBeWholeIn(ctx, p, filepath.Base(folder))
			if save != "" {
				r.warn("kept %s, since %s in it may be a whole save: if it is, correct `watch`", folder, save)
			} else if err == nil {
				err = p.deleteLeftovers(filepath.Base(folder))
			}
			if err != nil {
				r.warn("could not delete %s, which holds an earlier unfinished save: %v", folder, err)
			}
		}
	}
}

// mayBeWholeIn returns a save in a folder of earlier leftovers that nothing but `watch` calls unfinished, or "".
func (r *restore) mayBeWholeIn(ctx context.Context, p *place, name string) (save string, _ error) {
	if r.Watch == "" {
		return "", nil
	}
	folder, err := p.dir.Below(name, confine.Look)
	if err != nil {
		return "", err
	}
	defer folder.Close()
	t, err := tree.ScanIn(ctx, folder, p.name, r.exclude)
	if err != nil {
		return "", confine.UnlessGone(err)
	}
	defer t.Close()
	if saves := r.watched().MayBeWhole(t.Entries, r.local.Entries); len(saves) > 0 {
		return saves[0], nil
	}
	return "", nil
}

// deleteLeftovers takes only a folder that is still private, since anyone who may write beside Path could give another that name.
func (p *place) deleteLeftovers(name string) error {
	folder, err := p.dir.Below(name, confine.Look)
	if err != nil {
		return err
	}
	defer folder.Close()
	if !folder.IsPrivate() {
		return errors.New("it is no longer this user's alone")
	} else if err := p.dir.AllowsRemoving(folder.Stat.Uid); err != nil {
		return err
	} else if err := removeTree(folder, p.name); err != nil {
		return err
	}
	return pathRef{p.dir, name}.remove(index.Folder)
}

// closeLeftovers says which of these paths were moved, and where to.
func (r *restore) closeLeftovers(s *swap, names []string) {
	for _, mount := range slices.SortedFunc(maps.Keys(s.leftoversAside), index.ComparePaths) {
		a := s.leftoversAside[mount]
		if a.folder == nil {
			continue
		}
		moved := MovedAside{Folder: a.folder.Real}
		for _, name := range names {
			if _, exists := a.at(name).lstat(); exists {
				moved.Names = append(moved.Names, a.at(name).name)
			}
		}
		switch _ = a.folder.Close(); {
		case len(moved.Names) == 0:
			_ = a.deleteLeftovers(filepath.Base(moved.Folder)) // the next restore with leftovers tries again
		case r.result.Unfinished == nil:
			r.result.Unfinished = &Unfinished{MovedAside: moved}
		default:
			r.result.Unfinished.Others = append(r.result.Unfinished.Others, moved)
		}
	}
}
