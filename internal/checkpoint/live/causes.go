package live

import (
	"cmp"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"time"

	"spot-agent/internal/checkpoint/format/index"
	"spot-agent/internal/checkpoint/unfinished"
	"spot-agent/internal/fsutil/filetime"
	"spot-agent/internal/proc"
)

// inquiry finds the files and folders that must not be committed as a moment has them.
type inquiry struct {
	*save
	*plan
	job       unfinished.Job
	committed func() []index.Entry
	// changed has the files that are not committed as they are, and are no standing state.
	changed []*index.Entry
	// grown has those that count as standing state only because they have done nothing but grow.
	grown []*index.Entry
	// newest has the last of those to change, newest first. They are few enough to be read.
	newest func() []*index.Entry
	found  map[string]unfinished.Cause
	// records has the answers of isRecord, which reads the file.
	records map[string]bool
	// openState has the files that are open as standing state right now.
	openState func() map[string]bool
	// series has the files of each family, oldest first, and lastLogged is when a log or a database last changed.
	series     func() map[string][]*index.Entry
	lastLogged func() int64
	// smallest has the size of the smallest committed file of each family.
	smallest func() map[string]int64
}

func (s *save) newInquiry(p *plan, committed func() []index.Entry) *inquiry {
	q := &inquiry{save: s, plan: p, job: s.rules(), committed: committed, found: map[string]unfinished.Cause{}, records: map[string]bool{}}
	q.job.IsRecord, q.openState = q.isRecord, sync.OnceValue(s.openState)
	var lastStanding int64
	for i := range p.Entries {
		if e := &p.Entries[i]; e.Kind != index.File || s.store.IsCommitted(p.Tree, e) || isAgents(e.Path) {
			continue
		} else if q.job.IsStanding(e.Path) {
			if lastStanding = max(lastStanding, e.Changed); !s.folder.IsStanding(e.Path) {
				q.grown = append(q.grown, e)
			}
		} else {
			q.changed = append(q.changed, e)
		}
	}
	q.newest = sync.OnceValue(func() []*index.Entry {
		const maxRead = 64
		return slices.SortedFunc(slices.Values(q.changed), func(a, b *index.Entry) int { return cmp.Compare(b.Changed, a.Changed) })[:min(len(q.changed), maxRead)]
	})
	q.lastLogged = sync.OnceValue(func() int64 {
		if i := slices.IndexFunc(q.newest(), q.isRecord); i >= 0 {
			return max(lastStanding, q.newest()[i].Changed)
		}
		return lastStanding
	})
	q.series = sync.OnceValue(func() map[string][]*index.Entry {
		series := map[string][]*index.Entry{}
		files := index.Select(p.Entries, func(e *index.Entry) bool { return e.Kind == index.File })
		for _, e := range slices.SortedFunc(slices.Values(files), inOrderWritten) {
			series[unfinished.Family(e.Path)] = append(series[unfinished.Family(e.Path)], e)
		}
		return series
	})
	q.smallest = sync.OnceValue(func() map[string]int64 {
		sizes := map[string]int64{}
		for _, e := range index.Select(committed(), func(e *index.Entry) bool { return e.Kind == index.File }) {
			if size, found := sizes[unfinished.Family(e.Path)]; !found || e.Size < size {
				sizes[unfinished.Family(e.Path)] = e.Size
			}
		}
		return sizes
	})
	return q
}

func (q *inquiry) hold(cause unfinished.Cause, names ...string) {
	for _, name := range names {
		q.found[name] = max(q.found[name], cause)
	}
}

// findCauses fills in the causes of a plan, and returns the rules by which to spread them.
func (s *save) findCauses(p *plan, committed func() []index.Entry) unfinished.Job {
	q, isConfirmed := s.newInquiry(p, committed), s.isConfirmedBy(p.Moment)
	q.hold(unfinished.UnderWay, p.Saving...)
	q.hold(unfinished.Unsteady, p.Unsteady...)
	if p.causes = q.found; s.IsExact {
		return q.job
	}
	q.holdBlank()
	q.hold(unfinished.UnderWay, s.unfinishedFolders(p.Tree)...)
	if p.Moment == s.fallback {
		q.hold(unfinished.Unconfirmed, s.overwritten...)
	}
	q.hold(unfinished.Request, s.requests(p.Tree)...)
	if s.goesByWatchedFile(p.Moment) {
		p.half, p.brokenOff = s.halfSave(p.Tree, committed, q.isRecord), q.brokenOff()
		for _, e := range p.half.files {
			q.hold(unfinished.UnderWay, e.Path)
		}
	}
	q.holdByRoom()
	q.holdCutShort()
	q.holdHollow()
	q.holdCrashed(isConfirmed)
	if !isConfirmed && p.At.After(s.Ask.SentAt()) {
		q.holdByAsk()
	}
	// After a whole save, what an earlier one has left does no harm.
	if !isConfirmed || slices.ContainsFunc(slices.Collect(maps.Values(q.found)), func(c unfinished.Cause) bool { return c != unfinished.Request }) {
		p.inherited = q.stillMarked()
		q.hold(unfinished.Failed, slices.Collect(maps.Keys(p.inherited))...)
	}
	return q.job
}

// holdBlank judges the files that were open and empty by what has become of them since the moment.
func (q *inquiry) holdBlank() {
	for _, name := range q.Blank {
		then, now := q.Entry(name), q.folder.Tree.Entry(name)
		if then != nil && then.Size == 0 && (now == nil || !isSameVersion(then, now)) && !q.folder.IsStanding(name) && !q.isRecord(then) {
			q.hold(unfinished.UnderWay, name)
		}
	}
}

func (q *inquiry) holdCrashed(isConfirmed bool) {
	for _, crash := range q.folder.Crashed() {
		// A job that has confirmed its save may end as it was asked to.
		status := crash.Status
		isAsked := slices.Contains(q.ExitCodes, status.ExitStatus()) || status.ExitStatus() > 128 ||
			status.Signaled() && slices.Contains([]syscall.Signal{syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP, syscall.SIGUSR1, syscall.SIGUSR2}, status.Signal())
		if e := q.Entry(crash.Path); e != nil && isSameVersion(e, crash.Entry) && (!isConfirmed || !isAsked) && !q.mayBeLogged(e) {
			q.hold(unfinished.Failed, e.Path)
		}
	}
}

func (q *inquiry) isShorter(e *index.Entry) bool {
	return e.Size < q.smallest()[unfinished.Family(e.Path)]
}

// holdByRoom finds the files that a full disk has cut short. Writing stops at the end of a block.
func (q *inquiry) holdByRoom() {
	var newest *index.Entry
	looked, files := map[uint64]bool{}, slices.Concat(q.changed, q.grown)
	for _, e := range files {
		if !looked[e.Device] {
			looked[e.Device] = true
			q.Room.Look(filepath.Join(q.Top.Real, filepath.Dir(e.Path)))
		}
		if newest == nil || e.Changed > newest.Changed {
			newest = e
		}
	}
	for _, e := range files {
		disk, blockSize := q.Room.of(e.Device, e.UID)
		wasFull, isCutOff := q.Room.WasFull(e.Device, e.UID, time.Unix(0, e.Changed)), blockSize > 0 && e.Size%blockSize == 0
		isUnseen := disk.isFull && disk.lastRoomy.IsZero()
		if !wasFull && !isUnseen && (!isCutOff || disk.free > q.store.CommittedSize()+leftOver) {
			continue
		}
		before, hasBefore := q.smallest()[unfinished.Family(e.Path)]
		series := q.series()[unfinished.Family(e.Path)]
		isAsBefore := e.Size > 0 && (hasBefore && e.Size == before || !isCutOff && series[0] != e && series[0].Size == e.Size)
		switch {
		case isAsBefore || q.isRecord(e) || !isCutOff && q.mayBeLogged(e):
			continue
		case wasFull && (isCutOff || e.Size < before || !hasBefore && e.Changed >= q.began.UnixNano()):
		// Where nobody saw the disk fill up, the room that there is may be what the job made by deleting its last save.
		case e.Size < before && disk.free <= before+leftOver, isUnseen && isCutOff && !hasBefore && e == newest:
		default:
			continue
		}
		q.hold(unfinished.DiskFull, e.Path)
	}
}

// holdCutShort finds the files that are shorter than before, and lack the ending of their format. That
// shows a save which failed while nobody watched.
func (q *inquiry) holdCutShort() {
	for _, e := range q.newest() {
		if q.found[e.Path] == 0 && q.folder.IsSteady(e) && unfinished.LacksEnding(e.Path, e.Size, q.Version(e).ReadAt) && q.isShorter(e) {
			q.hold(unfinished.CutShort, e.Path)
		}
	}
}

// holdHollow is for a run that comes before the restore at boot, or with none.
func (q *inquiry) holdHollow() {
	if !slices.ContainsFunc(q.changed, func(e *index.Entry) bool { return e.Size == 0 }) {
		return
	}
	for _, e := range unfinished.Hollow(q.Entries, q.committed, time.Now().Add(-proc.SinceBoot()), q.job.IsEvidence) {
		q.hold(unfinished.CutShort, e.Path)
	}
}

func isSameVersion(a, b *index.Entry) bool {
	return a.Inode == b.Inode && a.Size == b.Size && a.Changed == b.Changed
}

// isSinceAsk reports whether a file was written after the ask went out.
func (s *save) isSinceAsk(e *index.Entry) bool {
	asked := s.Ask.SentAt()
	if asked.IsZero() {
		return false
	} else if before := s.first.Entry(e.Path); before == nil || !isSameVersion(before, e) {
		return true
	}
	return s.firstSeen.After(asked) && e.Changed > asked.Add(-filetime.Lag).UnixNano()
}
