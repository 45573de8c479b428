package moment

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"time"

	"spot-agent/internal/checkpoint/format/index"
	"spot-agent/internal/checkpoint/tree"
	"spot-agent/internal/fsutil/scratch"
	"spot-agent/internal/proc/openfiles"
)

const (
	// A file of up to smallFile is read twice in less time than most jobs leave between two writes.
	smallFile = 1 << 20
	// lengthTries is how often the lengths of the growing files are asked for, which takes microseconds.
	lengthTries = 500
)

// window is the short time in which a moment is looked for. Only what is likely to change is looked at in
// it. For the rest, the whole looks before and after it agree.
type window struct {
	*taking
	*Moment
	// looked is nil for everything.
	looked       tree.Paths
	live, saving []*file
	// taken has each live file's entry at the moment.
	taken map[openfiles.ID]*index.Entry
	// unverified are the captures that have to be compared with their files once more.
	unverified []*capture
}

func (t *taking) try(ctx context.Context) (*Moment, error) {
	w := &window{taking: t, Moment: &Moment{folder: t.Folder}, taken: map[openfiles.ID]*index.Entry{}}
	if err := w.prepare(ctx); err != nil {
		return nil, err
	}
	if err := t.whilePaused(ctx, w.live, w.look); err != nil {
		return nil, err
	}
	if err := w.verify(ctx, w.unverified); err != nil {
		return nil, err
	}
	if err := w.lookAtTheRest(ctx); err != nil {
		return nil, err
	}
	return w.Moment, w.handOver()
}

// sort tells the files that have to be copied from those of a save under way.
func (w *window) sort() error {
	w.live, w.saving = nil, nil
	for _, known := range w.present() {
		if w.isLive(known) {
			w.live = append(w.live, known)
		} else if known.open != nil {
			w.saving = append(w.saving, known)
		}
	}
	// What is rewritten all the time is worth another try, for a moment between two writes.
	isMidWrite := func(known *file) bool { return w.isRestless(known) && known.entry.Size <= quickCopy }
	if i := slices.IndexFunc(w.saving, isMidWrite); i >= 0 && w.doubt == nil && w.pausingTries < maxPauses/2 {
		return &moved{w.saving[i].entry.Path, midWrite}
	}
	return nil
}

// prepare copies the live files as they are, so that the window has only the latest changes to take.
func (w *window) prepare(ctx context.Context) error {
	w.survey(w.entriesAt(w.lively()))
	if err := w.sort(); err != nil {
		return err
	}
	for _, known := range w.live {
		if w.PauseLimit == 0 && known.entry.Size-sizeOf(known.draft) > quickCopy {
			return ErrBusy
		}
		// A file that shrinks under this reading is taken in the pause all the same.
		if err := w.update(ctx, known, false); !w.isPausing || !errors.Is(err, errDiffers) {
			if err = w.tolerate(known, err); err != nil {
				return err
			}
		} else {
			w.habitOf(known.entry.Path).isRewritten = true
		}
	}
	if w.surprises < wholeTries || !w.isPausing {
		w.looked = w.hot()
		for _, known := range slices.Concat(w.live, w.saving) {
			addWithFolders(w.looked, known.entry.Path)
		}
	}
	return nil
}

// lively lists the paths that have changed lately, or are kept open.
func (f *Folder) lively() (paths []string) {
	for _, changed := range f.recent {
		paths = append(paths, changed...)
	}
	for _, known := range f.present() {
		paths = append(paths, known.entry.Path)
	}
	return paths
}

// update brings a file's capture up to date. With isFinal, the file is not expected to change meanwhile.
func (w *window) update(ctx context.Context, known *file, isFinal bool) (err error) {
	c, now := w.captures[known], *known.entry
	if c == nil {
		if c, err = newCapture(known, w.budget); err != nil {
			return err
		}
		w.captures[known] = c
	}
	if err := tree.Restat(known.handle, &now); err != nil {
		return err
	}
	switch {
	case isFinal:
	case w.isPausing && now.Size > quickCopy && w.mayRewrite(known) && (c.isClone || c.becomeClone(w.Folder.Tree)):
		return c.spool.Truncate(0)
	case !w.mayRewrite(known):
		return c.extend(ctx, now.Size) // what it has, or its draft, is a first reading
	}
	hadContent := c.size > 0
	if differed, err := c.update(ctx, now.Size); err != nil || !differed || !hadContent {
		return err
	}
	if w.habitOf(known.entry.Path).isRewritten = true; now.Size > smallFile && !w.isPausing && w.doubt == nil {
		return errDiffers
	}
	return nil
}

// tolerate explains a failure to capture a file or, once there is a doubt anyway, notes it.
func (w *window) tolerate(known *file, err error) error {
	name := w.Folder.Tree.NameOf(known.entry)
	switch {
	case err == nil:
		return nil
	case !errors.Is(err, errDiffers) && !errors.Is(err, scratch.ErrNoRoom):
		return fmt.Errorf("%q: %w", name, err)
	case w.doubt != nil:
		w.Unsteady, w.Doubt = append(w.Unsteady, known.entry.Path), w.doubt
		return nil
	case errors.Is(err, scratch.ErrNoRoom):
		return fmt.Errorf("%q: %w", name, err)
	}
	w.habitOf(known.entry.Path).isRewritten = true
	if known.entry.Size > smallFile {
		return &moved{name, rewrittenLarge}
	}
	return &moved{name, rewritten}
}

// look finds the moment between two looks. The job is paused meanwhile, if it has to be.
func (w *window) look(ctx context.Context) error {
	if w.looked != nil && len(w.looked) == 0 {
		w.Tree, w.At = w.Folder.Tree, time.Now()
		return nil
	}
	changed, err := w.refresh(ctx, w.looked)
	if err != nil {
		return err
	}
	if w.looked != nil {
		addWithFolders(w.looked, changed...)
	}
	// What has changed may also show one of those to be no save.
	for i := 0; i < len(w.saving) && len(changed) > 0; i++ {
		changed = append(slices.Clip(changed), w.saving[i].entry.Path)
	}
	w.survey(w.entriesAt(changed))
	if err := w.sort(); err != nil {
		return err
	}
	w.Tree = w.Folder.Tree
	if err := w.capture(ctx); err != nil {
		return err
	}
	for _, known := range w.live {
		if known.role == openfiles.Unsure && known.entry.Size == 0 {
			w.Blank = append(w.Blank, known.entry.Path)
		}
	}
	// A save that has ended meanwhile may be in a log that was taken.
	s := w.newSurveyor()
	for _, known := range w.saving {
		w.Saving = append(w.Saving, known.entry.Path)
		how := lettingGo
		if !s.hasWriter(known) {
			how = grew
		} else if !w.mindsHeirs() || !known.open.MayBeFinished() {
			continue
		}
		if err := w.unlessInDoubt(&moved{known.entry.Path, how}); err != nil {
			return err
		}
	}
	if changed, err = w.refresh(ctx, w.looked); err != nil {
		return err
	}
	return w.checkStill(changed)
}

// capture takes the live files at one moment.
func (w *window) capture(ctx context.Context) error {
	var small, read []*capture
	for _, known := range w.live {
		isRead := w.isPausing && w.mayRewrite(known)
		if isRead || w.captures[known] == nil || known.entry.Size <= smallFile {
			if err := w.tolerate(known, w.update(ctx, known, true)); err != nil {
				return err
			}
		}
		switch c := w.captures[known]; {
		case c == nil || slices.Contains(w.Unsteady, known.entry.Path):
		case known.entry.Size <= smallFile:
			small = append(small, c)
		case isRead && (c.isClone || w.isHeldStill(known)):
			read = append(read, c)
		case isRead:
			small = append(small, c) // whoever writes it may be running
		default:
			w.unverified = append(w.unverified, c)
		}
	}
	if err := w.measure(); err != nil {
		return err
	}
	s := w.newSurveyor()
	for _, c := range slices.Concat(small, w.unverified) {
		err := c.extend(ctx, w.taken[idOf(c.of.entry)].Size)
		if err == nil && c.of.open == nil && w.mayRewrite(c.of) && s.hasWriter(c.of) {
			err = errDiffers
		}
		if err = w.tolerate(c.of, err); err != nil {
			return err
		}
	}
	for _, c := range read {
		if taken := w.taken[idOf(c.of.entry)]; taken.Stamp != c.of.entry.Stamp || taken.Size != c.size {
			return w.tolerate(c.of, errDiffers)
		}
	}
	return w.verify(ctx, small)
}

// measure finds a moment at which it knows the length of every live file. It asks for them in one order
// and then in the other, so the last, which is the busiest, need not hold still at all.
func (w *window) measure() error {
	files, entries := slices.Clone(w.live), make([]index.Entry, len(w.live))
	for try := 0; ; try++ {
		for i, known := range files {
			if entries[i] = *known.entry; tree.Restat(known.handle, &entries[i]) != nil {
				return &moved{known.entry.Path, grew}
			}
		}
		w.At = time.Now()
		mover := len(files) - 2
		for ; mover >= 0; mover-- {
			if again := entries[mover]; tree.Restat(files[mover].handle, &again) != nil || again.Size != entries[mover].Size {
				break
			}
		}
		if mover < 0 {
			break
		} else if try == lengthTries {
			if err := w.unlessInDoubt(&moved{files[mover].entry.Path, grew}); err != nil {
				return err
			}
			break
		}
		busy := files[mover]
		files = append(slices.Delete(files, mover, mover+1), busy)
	}
	for i := range entries {
		w.taken[idOf(&entries[i])] = &entries[i]
	}
	return nil
}

func (w *window) verify(ctx context.Context, captures []*capture) error {
	for _, c := range slices.SortedFunc(slices.Values(captures), func(a, b *capture) int { return cmp.Compare(a.size, b.size) }) {
		if err := w.tolerate(c.of, c.verify(ctx)); err != nil {
			return err
		}
	}
	return nil
}

// checkStill allows only the changes that the moment has taken account of.
func (w *window) checkStill(changed []string) error {
	for _, name := range changed {
		was, is := w.Entry(name), w.Folder.Tree.Entry(name)
		if was == nil || is == nil || idOf(was) != idOf(is) || was.Kind != index.File {
			return w.unlessInDoubt(&moved{name, grew})
		} else if known := w.files[idOf(is)]; w.taken[idOf(is)] == nil && (known == nil || known.open == nil) {
			w.Spoiled(is)
			return w.unlessInDoubt(&moved{name, grew})
		}
	}
	return nil
}

func (w *window) unlessInDoubt(move *moved) error {
	if w.doubt != nil {
		w.Doubt = w.doubt
		return nil
	}
	return move
}

// lookAtTheRest makes sure that what the window did not look at is as it was before.
func (w *window) lookAtTheRest(ctx context.Context) error {
	if w.looked == nil {
		return nil
	}
	changed, err := w.refresh(ctx, nil)
	for _, name := range changed {
		was, is := w.Entry(name), w.Folder.Tree.Entry(name)
		if w.looked[name] || was != nil && was.Kind == index.File && w.taken[idOf(was)] != nil {
			continue
		} else if was != nil && is != nil && idOf(was) == idOf(is) && w.closed[tree.VersionKey(was)] && w.IsHabitual(name) {
			w.Spoiled(is)
		}
		// The window knew the names in the folders that it looked at.
		folder := path.Dir(name)
		for folder != index.RootPath && (w.Entry(folder) == nil || w.Folder.Tree.Entry(folder) == nil) {
			folder = path.Dir(folder)
		}
		if was != nil && is != nil || !w.looked[folder] {
			err = cmp.Or(err, w.unlessInDoubt(&moved{name, surprised}))
		}
	}
	return err
}

// handOver gives the moment its live files, as they were captured.
func (w *window) handOver() error {
	if len(w.live) == 0 {
		return nil
	}
	w.copies = map[uint64]*tree.Version{}
	for _, known := range w.live {
		taken := w.taken[idOf(known.entry)]
		if slices.Contains(w.Unsteady, known.entry.Path) {
			continue
		}
		v, err := w.captures[known].version()
		if err != nil {
			w.Close()
			return err
		}
		delete(w.captures, known)
		tree.Distrust(taken)
		w.copies[tree.VersionKey(taken)] = v
	}
	entries := slices.Clone(w.Entries)
	for i := range entries {
		if e, taken := &entries[i], w.taken[idOf(&entries[i])]; taken != nil && e.Kind == index.File {
			e.Size, e.Modified, e.Changed, e.Stamp = taken.Size, taken.Modified, taken.Changed, taken.Stamp
		}
	}
	w.Tree = w.With(entries)
	return nil
}
