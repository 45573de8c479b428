// Package moment follows a folder that is alive, and takes it as it stands at one moment.
//
// If two looks at the folder agree, there was a moment between them, and nothing is disturbed.
// A file that was only appended to needs only its length. If the folder never rests, its writers
// are paused while what has changed is copied.
package moment

import (
	"context"
	"errors"
	"io/fs"
	"path"
	"path/filepath"
	"time"

	"spot-agent/internal/checkpoint/format/index"
	"spot-agent/internal/checkpoint/tree"
	"spot-agent/internal/fsutil/confine"
	"spot-agent/internal/proc"
	"spot-agent/internal/proc/openfiles"
)

const (
	// hotLooks is for how many looks that find a change a path counts as likely to change again.
	hotLooks = 4
	// newFileTime is how long a new file may take to be written in several goes.
	newFileTime = time.Second
)

// Job is what the caller knows of the folder's job and its checkpoints.
type Job interface {
	// IsCommitted reports whether the last commit has this very version of a file.
	IsCommitted(t *tree.Tree, e *index.Entry) bool
	// KnowsLastCommit says that Role can go by the last commit too.
	KnowsLastCommit() bool
	// Role judges a file that is open for writing.
	Role(e *index.Entry, open *openfiles.File) openfiles.Role
}

// Folder is for one goroutine. Close it after use.
type Folder struct {
	Path    string
	Exclude tree.Excluder
	// ScratchDir is for copies that do not fit in memory.
	ScratchDir string
	Job        Job

	// Tree is the latest look. It is nil while Path does not exist.
	Tree *tree.Tree
	// Paused is for how long the job has been held, in all.
	Paused time.Duration

	parent *confine.Path
	scans  []*tree.Tree
	// recent has the paths that the last looks found changed, oldest first.
	recent [][]string
	habits map[string]*habit
	files  map[openfiles.ID]*file
	// closed has the versions that were seen with no writer, and backups copies of small ones.
	closed  map[uint64]bool
	backups map[uint64]*tree.Version
	// halfWay has those of closed that a look met in the middle of a write, and so are no versions of their own.
	halfWay  map[uint64]bool
	finished int
	// drafts has what was sent of closed files that are not kept open.
	drafts map[openfiles.ID][]tree.Part
	// writers have been seen to write here.
	writers []proc.Process
	crashes crashWatch
}

// habit is how a path has changed since the first look.
type habit struct {
	// versions counts those that were seen closed.
	versions int
	// isRewritten says that it did more than grow. isRestless says that it changed in place too often to be read where it is.
	isRewritten, isRestless bool
	// hasGrown says that it was made longer after it had been closed with something in it.
	// wasEmpty says that it was seen open with nothing in it, as a save is at its start.
	hasGrown, wasStanding, wasEmpty bool
	// The looks saw it come at first, if it is new, change at last, and being saved at lastOpen.
	first, last, lastOpen time.Time
	// truncatedAfter is set if it has shrunk since a look, and has not been looked into since.
	truncatedAfter time.Time
}

// Look brings Tree up to date, and returns the paths that came, went or changed.
func (f *Folder) Look(ctx context.Context) (changed []string, err error) {
	if changed, err = f.refresh(ctx, nil); err == nil && f.Tree != nil {
		f.survey(index.Select(f.Tree.Entries, f.isFresh))
		f.judgeWriters()
	}
	return changed, err
}

func (f *Folder) refresh(ctx context.Context, only tree.Paths) (changed []string, err error) {
	before := f.Tree
	if err = tree.ErrReplaced; before != nil && (only != nil || f.hasSameParent()) {
		f.Tree, changed, err = before.Refresh(ctx, f.parent, only)
	}
	if errors.Is(err, tree.ErrReplaced) {
		err = f.scan(ctx)
		if f.habits != nil {
			changed = append(pathsOf(before), pathsOf(f.Tree)...)
		}
	}
	if err != nil {
		f.Tree = before
		return nil, err
	}
	if f.habits == nil {
		f.drafts, f.halfWay = map[openfiles.ID][]tree.Part{}, map[uint64]bool{}
		f.habits, f.files, f.closed, f.backups = map[string]*habit{}, map[openfiles.ID]*file{}, map[uint64]bool{}, map[uint64]*tree.Version{}
	}
	f.noteChanges(before, changed)
	return changed, nil
}

func (f *Folder) hasSameParent() bool {
	now, err := tree.ResolveParent(f.Path)
	if err != nil {
		return false
	}
	defer now.Close()
	return now.Stat.Dev == f.parent.Stat.Dev && now.Stat.Ino == f.parent.Stat.Ino
}

func (f *Folder) scan(ctx context.Context) error {
	f.Tree = nil
	parent, err := tree.ResolveParent(f.Path)
	if err != nil {
		return confine.UnlessGone(err)
	}
	if f.parent != nil {
		_ = f.parent.Close()
	}
	f.parent = parent
	t, err := tree.ScanIn(ctx, parent, filepath.Base(f.Path), f.Exclude)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, tree.ErrChanged) {
		return nil
	} else if err != nil {
		return err
	}
	if !t.Top.IsDir() {
		_ = t.Top.Close() // or the job could not free the file's space by deleting it
	}
	f.Tree, f.scans = t, append(f.scans, t)
	return nil
}

func pathsOf(t *tree.Tree) (paths []string) {
	for i := 0; t != nil && i < len(t.Entries); i++ {
		paths = append(paths, t.Entries[i].Path)
	}
	return paths
}

func (f *Folder) noteChanges(before *tree.Tree, changed []string) {
	if len(changed) == 0 {
		return
	}
	f.recent = append(f.recent[max(0, len(f.recent)+1-hotLooks):], changed)
	for _, name := range changed {
		was, is := before.Entry(name), f.Tree.Entry(name)
		if is == nil || is.Kind == index.Folder {
			continue
		}
		h := f.habitOf(name)
		if h.last = time.Now(); h.first.IsZero() && was == nil {
			h.first = h.last
		}
		if was == nil || was.Stamp == is.Stamp {
			continue
		}
		h.hasGrown = h.hasGrown || was.Size > 0 && is.Size > was.Size && f.closed[tree.VersionKey(was)] && !f.halfWay[tree.VersionKey(was)]
		h.isRewritten = h.isRewritten || was.Inode != is.Inode || is.Size <= was.Size && !is.Modified.Equal(was.Modified)
		if known := f.files[idOf(is)]; known != nil && was.Inode == is.Inode && is.Size < was.Size {
			known.noteTruncation()
		} else if was.Inode == is.Inode && is.Size < was.Size {
			h.truncatedAfter = before.Taken
		}
	}
}

func (f *Folder) habitOf(name string) *habit {
	if f.habits[name] == nil {
		f.habits[name] = &habit{}
	}
	return f.habits[name]
}

// hot returns the paths that are likely to change next, and their folders.
func (f *Folder) hot() tree.Paths {
	hot := tree.Paths{}
	for _, changed := range f.recent {
		addWithFolders(hot, changed...)
	}
	return hot
}

func addWithFolders(set tree.Paths, names ...string) {
	for _, name := range names {
		set[name], set[path.Dir(name)] = true, true
	}
}

// IsHabitual reports whether the job keeps writing this file as it works, as it does a log, a database or a status.
func (f *Folder) IsHabitual(name string) bool {
	h := f.habits[name]
	return h != nil && (h.wasStanding || h.versions > 2 && h.last.Sub(h.first) > newFileTime)
}

// IsStanding reports whether the file has been seen as the job's standing state.
func (f *Folder) IsStanding(name string) bool {
	return f.habits[name] != nil && f.habits[name].wasStanding
}

// IsRapid reports whether a file is rewritten several times a second, as a status is and a save is not.
func (f *Folder) IsRapid(name string) bool {
	const perSecond = 3
	h := f.habits[name]
	return f.IsHabitual(name) && float64(h.versions-1) > perSecond*time.Since(f.scans[0].Taken).Seconds()
}

// HasOnlyGrown reports whether the file has been seen to change, and only by getting longer.
func (f *Folder) HasOnlyGrown(name string) bool {
	h := f.habits[name]
	return h != nil && h.hasGrown && !h.isRewritten
}

// LastChange is when a file last changed, as far as both its own times and the looks tell.
func (f *Folder) LastChange(e *index.Entry) time.Time {
	if h := f.habits[e.Path]; h != nil && !h.last.IsZero() {
		return h.last
	} else if changed := time.Unix(0, e.Changed); changed.Before(f.scans[0].Taken.Add(time.Second)) {
		return changed
	}
	return time.Time{} // by another clock than this one
}

// LastOpen is when a file was last seen being saved, or else the start of Unix time.
func (f *Folder) LastOpen(e *index.Entry) time.Time {
	if h := f.habits[e.Path]; h != nil && !h.lastOpen.IsZero() {
		return h.lastOpen
	}
	return time.Unix(0, 0)
}

// Spoiled notes that a file of a moment changed before it could be read. The next moment copies it.
func (f *Folder) Spoiled(e *index.Entry) {
	if now := f.Tree.Entry(e.Path); now != nil {
		f.habitOf(e.Path).isRestless = true
		delete(f.closed, tree.VersionKey(now))
	}
}

// Forget is for a version that may have been written through a mapping since it was looked at.
func (f *Folder) Forget(e *index.Entry) {
	key := tree.VersionKey(e)
	if h := f.habits[e.Path]; h != nil && f.closed[key] {
		h.versions-- // the next look counts it again
	}
	delete(f.closed, key)
	if backup := f.backups[key]; backup != nil {
		backup.Held.Close()
		delete(f.backups, key)
	}
}

// Close ends the use of every Tree and Version that it gave.
func (f *Folder) Close() {
	for _, known := range f.files {
		known.handle.Close()
	}
	for _, backup := range f.backups {
		backup.Held.Close()
	}
	for _, t := range f.scans {
		t.Close()
	}
	if f.crashes.close(); f.parent != nil {
		_ = f.parent.Close()
	}
}
