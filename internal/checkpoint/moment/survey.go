package moment

import (
	"cmp"
	"io"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"spot-agent/internal/checkpoint/format/index"
	"spot-agent/internal/checkpoint/tree"
	"spot-agent/internal/fsutil/scratch"
	"spot-agent/internal/proc/openfiles"
)

const (
	// maxHeld is how many of the newest unsent files are kept open, so that the job can rotate them away.
	maxHeld = 256
	// Up to maxBackups files of up to maxBackupSize are copied at once, so that it can overwrite them too.
	maxBackups, maxBackupSize = 32, 256 << 10
	// longIdle is when a write that has set an open file's times has surely ended.
	longIdle = time.Minute
)

// file is one that has changed since the last commit, and is kept open.
type file struct {
	handle *os.File
	// entry is the file as the last look found it, in tree.
	entry *index.Entry
	tree  *tree.Tree
	// open is nil while it has no writer, and closedAt is when that was last seen.
	open     *openfiles.File
	role     openfiles.Role
	closedAt time.Time
	// draft is what was sent of it while it was being written.
	draft []tree.Part
	// isJudged says that its role goes by all that is to be known.
	isTruncated, isJudged bool
	// entries counts how often it has grown after another file was finished. It last did at this size and count of those.
	entries, finished int
	size              int64
}

func idOf(e *index.Entry) openfiles.ID { return openfiles.ID{Device: e.Device, Inode: e.Inode} }

func (known *file) noteTruncation() {
	if known.open != nil && known.role == openfiles.Standing && known.open.IsLikeState() {
		return // a log that is emptied, or a database that shrinks
	}
	known.isTruncated, known.draft = true, nil
	if known.open != nil {
		known.open.IsTruncated = true
	}
}

// surveyor finds out which files have a writer. It asks the kernel about each, and goes through
// the processes only for those that have one, or where the kernel cannot tell.
type surveyor struct {
	*Folder
	census  func() openfiles.Census
	mapped  func(*index.Entry) bool
	cursor  *tree.Cursor
	mayHold bool
}

func (f *Folder) newSurveyor() *surveyor {
	began, mappers := time.Now(), sync.OnceValue(openfiles.Mappers)
	return &surveyor{
		Folder: f, census: func() openfiles.Census { return openfiles.Look(began) },
		mapped: func(e *index.Entry) bool { return mappers()[idOf(e)] != nil },
	}
}

func (s *surveyor) hasWriter(known *file) bool {
	hasWriter, canTell := openfiles.HasWriter(known.handle)
	return hasWriter || !canTell && s.isListed(known.entry)
}

func (s *surveyor) isListed(e *index.Entry) bool { return s.census().Has(idOf(e)) || s.mapped(e) }

// isFresh reports whether e is a version of a file that may be being written.
func (f *Folder) isFresh(e *index.Entry) bool {
	return e != nil && e.Kind == index.File && !e.IsHardLink() && !f.Job.IsCommitted(f.Tree, e) && !f.closed[tree.VersionKey(e)]
}

func (f *Folder) entriesAt(paths []string) (fresh []*index.Entry) {
	for _, name := range slices.Compact(slices.Sorted(slices.Values(paths))) {
		if e := f.Tree.Entry(name); f.isFresh(e) {
			fresh = append(fresh, e)
		}
	}
	return fresh
}

func (f *Folder) survey(fresh []*index.Entry) {
	if len(fresh) == 0 {
		return
	}
	slices.SortFunc(fresh, func(a, b *index.Entry) int { return cmp.Compare(b.Changed, a.Changed) })
	s := f.newSurveyor()
	s.cursor, s.mayHold = f.Tree.NewCursor(), f.hasRoomToHold(fresh)
	defer s.cursor.Close()
	// The kernel is asked about all of the newest first, since the job may end while its processes are searched.
	probes := make([]probe, min(len(fresh), maxHeld))
	for i := range probes {
		probes[i] = s.probe(fresh[i])
	}
	for i, e := range fresh {
		if i < len(probes) {
			s.inspect(probes[i])
		} else if f.files[idOf(e)] != nil || s.isListed(e) {
			s.inspect(s.probe(e))
		} else {
			f.noteClosed(e)
		}
	}
}

// hasRoomToHold is false where the job may need the space of a file that it deletes for its next save.
func (f *Folder) hasRoomToHold(fresh []*index.Entry) bool {
	var size int64
	for _, e := range fresh {
		size += e.Size
	}
	for _, known := range f.files {
		size += known.entry.Size
	}
	var disk unix.Statfs_t
	return unix.Statfs(f.Path, &disk) == nil && int64(disk.Bavail)*disk.Bsize > 2*size
}

// probe is the kernel's word on a file at a time. known is nil if the file could not be opened.
type probe struct {
	known     *file
	at        time.Time
	hadWriter bool
}

func (s *surveyor) probe(e *index.Entry) probe {
	known := s.files[idOf(e)]
	if known == nil {
		handle, err := s.Tree.OpenAsItIs(s.cursor, e)
		if err != nil {
			return probe{} // the next look, or the reading of it, says why
		}
		known = &file{handle: handle}
		s.files[idOf(e)] = known
	}
	known.entry, known.tree = e, s.Tree
	if h := s.habits[e.Path]; h != nil && !h.truncatedAfter.IsZero() {
		known.closedAt, known.isTruncated, h.truncatedAfter = h.truncatedAfter, true, time.Time{}
	}
	return probe{known, time.Now(), s.hasWriter(known)}
}

func (s *surveyor) inspect(p probe) {
	known := p.known
	if known == nil || s.files[idOf(known.entry)] != known || p.hadWriter && s.judge(known, p.at) {
		return
	}
	e := known.entry
	known.open, known.role, known.closedAt, known.isTruncated = nil, 0, p.at, false
	if now := *e; tree.Restat(known.handle, &now) != nil || now.Stamp != e.Stamp {
		s.closed[tree.VersionKey(e)], s.halfWay[tree.VersionKey(e)] = true, true
	} else {
		s.noteClosed(e)
	}
	s.backUp(known)
	// On a file server, a file that is deleted while it is open keeps its folder from being removed.
	if !s.isRestless(known) && (!s.mayHold || len(s.files) > 2*maxHeld || !openfiles.IsLocal(known.handle)) {
		if known.draft != nil {
			s.drafts[idOf(e)] = known.draft
		}
		known.handle.Close()
		delete(s.files, idOf(e))
	}
}

// judge gives a file that has a writer its role. It returns false if that makes no difference.
func (s *surveyor) judge(known *file, seenOpen time.Time) (isOpen bool) {
	name := filepath.Join(s.Path, known.entry.Path)
	if !s.Tree.Top.IsDir() {
		name = filepath.Join(filepath.Dir(s.Path), s.Tree.NameOf(known.entry))
	}
	switch {
	case known.open != nil && known.role == openfiles.Standing && known.open.IsLikeState() && known.isJudged:
		return true
	case known.open != nil && !known.open.IsUnplaced(time.Now()):
		known.open.Inspect(known.handle, name)
	default:
		open := s.census().Describe(known.handle, name, known.closedAt)
		if open.IsTruncated = open.IsTruncated || known.isTruncated; !s.hasWriter(known) {
			return false
		}
		known.open = open
		s.noteWriters(open.Holders)
	}
	known.isJudged = s.Job.KnowsLastCommit()
	if known.role = s.Job.Role(known.entry, known.open); s.logsOtherFiles(known) {
		known.role = openfiles.Standing
	}
	switch known.role {
	case openfiles.Saving:
		s.habitOf(known.entry.Path).wasStanding = false
		s.habitOf(known.entry.Path).lastOpen = seenOpen
		s.crashes.note(known)
	case openfiles.Unsure:
		h := s.habitOf(known.entry.Path)
		h.wasEmpty = h.wasEmpty || known.entry.Size == 0
		h.wasStanding = h.wasStanding || known.entry.Size > 0 && !known.open.IsTruncated && !known.open.IsUnplaced(time.Now()) &&
			(known.open.IsLines() || h.first.IsZero() && !h.wasEmpty)
	case openfiles.Standing:
		s.habitOf(known.entry.Path).wasStanding = true
		return !known.isJudged || !known.open.IsLikeState() || time.Since(time.Unix(0, known.entry.Changed)) < longIdle || s.mapped(known.entry) || len(known.open.Holders) == 0
	}
	return true
}

// logsOtherFiles reports whether an open file gains a line whenever another is finished. That shows
// a task log for what it is, however lately it was opened.
func (f *Folder) logsOtherFiles(known *file) bool {
	const enough = 4
	if known.entry.Size > known.size && f.finished > known.finished {
		known.entries, known.finished = known.entries+1, f.finished
	}
	known.size = known.entry.Size
	return known.entries >= enough && known.open.IsLines() && !known.open.IsTruncated
}

// Finished counts the new files that have been closed since the first look.
func (f *Folder) Finished() int { return f.finished }

func (f *Folder) noteClosed(e *index.Entry) {
	f.closed[tree.VersionKey(e)] = true
	if h := f.habits[e.Path]; h != nil {
		if h.versions++; h.versions == 1 && !h.last.IsZero() {
			f.finished++
		}
	} else if time.Since(time.Unix(0, e.Changed)) < longIdle && len(f.habits) < maxHeld {
		f.habitOf(e.Path).versions++
	}
}

// isRestless reports whether a closed file is likely to change in place before it could be read.
func (f *Folder) isRestless(known *file) bool {
	h := f.habits[known.entry.Path]
	return h != nil && h.isRestless
}

// backUp copies a small file whose times would show any change meanwhile.
func (f *Folder) backUp(known *file) {
	e := known.entry
	if len(f.backups) >= maxBackups || e.Size == 0 || e.Size > maxBackupSize || tree.TickLeft(e.Changed) > 0 {
		return
	}
	backup, err := scratch.InMemory()
	if err != nil {
		return
	}
	after := *e
	if _, err = io.Copy(backup, io.NewSectionReader(known.handle, 0, e.Size)); err != nil || tree.Restat(known.handle, &after) != nil || after.Stamp != e.Stamp {
		backup.Close()
		return
	}
	f.backups[tree.VersionKey(e)] = &tree.Version{Entry: e, Tree: f.Tree, Held: backup, IsCopy: true}
}

// Open is a file that has a writer.
type Open struct {
	*index.Entry
	*openfiles.File
	Role openfiles.Role
}

// present returns the files that Tree still has, each with its entry there.
func (f *Folder) present() (files []*file) {
	for id, known := range f.files {
		if e := f.Tree.Entry(known.entry.Path); e != nil && idOf(e) == id {
			known.entry, known.tree, files = e, f.Tree, append(files, known)
		}
	}
	slices.SortFunc(files, func(a, b *file) int { return index.ComparePaths(a.entry.Path, b.entry.Path) })
	return files
}

// Open lists the changed files that had a writer at the last look.
func (f *Folder) Open() (open []Open) {
	for _, known := range f.present() {
		if known.open != nil {
			open = append(open, Open{known.entry, known.open, known.role})
		}
	}
	return open
}

// IsSteady reports whether a file of Tree can be read where it is.
func (f *Folder) IsSteady(e *index.Entry) bool {
	known := f.files[idOf(e)]
	return f.closed[tree.VersionKey(e)] && (known == nil || !f.isRestless(known))
}

// Version says where the bytes of a file of t are to be had.
func (f *Folder) Version(t *tree.Tree, e *index.Entry) *tree.Version {
	v := &tree.Version{Entry: e, Tree: t}
	if backup := f.backups[tree.VersionKey(e)]; backup != nil {
		v.Held, v.IsCopy = backup.Held, true
	} else if known := f.files[idOf(e)]; known != nil {
		v.Held, v.Parts, v.MayDiffer = known.handle, known.draft, true
	} else {
		v.Parts, v.MayDiffer = f.drafts[idOf(e)], true
	}
	return v
}

// Release lets go of the closed files that are not needed any more, and of open ones that have gone.
func (f *Folder) Release(isNeeded func(*index.Entry) bool) {
	present := f.present()
	for id, known := range f.files {
		if isAlive := (known.open != nil || f.isRestless(known)) && slices.Contains(present, known); !isAlive && (known.open != nil || !isNeeded(known.entry)) {
			known.handle.Close()
			delete(f.files, id)
		}
	}
	for key, backup := range f.backups {
		if !isNeeded(backup.Entry) {
			backup.Held.Close()
			delete(f.backups, key)
		}
	}
}
