package live

import (
	"cmp"
	"maps"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"sync"
	"syscall"
	"time"

	"spot-agent/internal/checkpoint/format/index"
	"spot-agent/internal/checkpoint/unfinished"
)

// clockTick is more than file times lag behind the clock.
const clockTick = 20 * time.Millisecond

// inquiry finds the files and folders that must not be committed as a moment has them.
type inquiry struct {
	*save
	*plan
	job       unfinished.Job
	committed func() []index.Entry
	// changed has the files that are not committed as they are, and are no standing state.
	changed []*index.Entry
	// newest has the last of those to change, newest first. They are few enough to be read.
	newest func() []*index.Entry
	found  map[string]unfinished.Cause
	// series has the files of each family, oldest first, and lastLogged is when a log or a database last changed.
	series     func() map[string][]*index.Entry
	lastLogged func() int64
	// smallest has the size of the smallest committed file of each family.
	smallest func() map[string]int64
}

func (s *save) newInquiry(p *plan, committed func() []index.Entry) *inquiry {
	q := &inquiry{save: s, plan: p, job: s.rules(), committed: committed, found: map[string]unfinished.Cause{}}
	var lastStanding int64
	for i := range p.Entries {
		if e := &p.Entries[i]; e.Kind != index.File || s.store.IsCommitted(p.Tree, e) {
			continue
		} else if q.job.IsStanding(e.Path) {
			lastStanding = max(lastStanding, e.Changed)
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

func (s *save) causes(p *plan, committed func() []index.Entry) map[string]unfinished.Cause {
	q, isConfirmed := s.newInquiry(p, committed), s.isConfirmedBy(p.Moment)
	q.hold(unfinished.UnderWay, p.Saving...)
	q.hold(unfinished.UnderWay, s.unfinishedFolders(p.Tree)...)
	q.hold(unfinished.Unsteady, p.Unsteady...)
	if p.Moment == s.fallback {
		q.hold(unfinished.Unconfirmed, s.overwritten...)
	}
	q.hold(unfinished.Request, s.requests(p.Tree)...)
	if !isConfirmed || s.answer.Files == nil {
		for _, e := range slices.DeleteFunc(s.sinceLastFile(p.Tree, committed), q.isRecord) {
			q.hold(unfinished.UnderWay, e.Path)
		}
	}
	q.holdByRoom()
	q.holdCutShort()
	q.holdCrashed(isConfirmed)
	if !isConfirmed && p.At.After(s.Ask.SentAt()) {
		q.holdByAsk()
	}
	// After a whole save, what an earlier one has left does no harm.
	if !isConfirmed || slices.ContainsFunc(slices.Collect(maps.Values(q.found)), func(c unfinished.Cause) bool { return c != unfinished.Request }) {
		p.inherited = q.stillMarked()
		q.hold(unfinished.Failed, slices.Collect(maps.Keys(p.inherited))...)
	}
	return q.found
}

func (q *inquiry) holdCrashed(isConfirmed bool) {
	for _, crash := range q.folder.Crashed() {
		// A job that has confirmed its save may end as it was asked to.
		status := crash.Status
		isAsked := slices.Contains(q.ExitCodes, status.ExitStatus()) || status.ExitStatus() > 128 ||
			status.Signaled() && slices.Contains([]syscall.Signal{syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP, syscall.SIGUSR1, syscall.SIGUSR2}, status.Signal())
		if e := q.plan.Entry(crash.Path); e != nil && isSameVersion(e, crash.Entry) && !(isConfirmed && isAsked) && !q.mayBeLogged(e) {
			q.hold(unfinished.Failed, e.Path)
		}
	}
}

// holdByAsk is for a job that has not confirmed its save. If that has failed, all that it wrote since the ask is in doubt, as it
// is while a command or request may be saving. Otherwise only what could be a part of a save is: a job that does not answer goes on with its work.
func (q *inquiry) holdByAsk() {
	if q.answer != nil && !q.answer.IsWhole && !q.isFailure() { // the job has ended well, or was never reached
		return
	}
	_, isDelivered := q.Ask.requestFiles()
	sinceAsk := slices.DeleteFunc(slices.Clone(q.changed), func(e *index.Entry) bool {
		return !q.isSinceAsk(e) || q.job.IsHabitual(e.Path) || q.found[e.Path] == unfinished.Request || q.isRecord(e)
	})
	wholeUpTo := q.lastWholeSave(sinceAsk)
	for _, e := range slices.DeleteFunc(sinceAsk, q.followedSaves()) {
		cause, isNew := unfinished.Unconfirmed, q.first.Entry(e.Path) == nil && unfinished.Find(q.committed(), e.Path) == nil
		if q.isFailure() {
			cause = unfinished.Failed
		} else if e.Changed <= wholeUpTo || q.isInSaveFolder(q.Watch, e.Path) || isDelivered && isNew && !q.job.IsEvidence(e) {
			continue
		}
		isResult := q.found[e.Path] == 0 && q.mayBeLogged(e)
		if q.lacksAnswer = q.lacksAnswer || q.found[e.Path] != unfinished.UnderWay && (!isResult || q.isFailure()); !isResult {
			q.hold(cause, e.Path)
		}
	}
}

var draftEnding = regexp.MustCompile(`(?i)[._-](te?mp|part|partial|incomplete|new)$`)

// followedSaves returns a test for the files of a save that has ended, since the next has begun. After a
// failure that takes a draft of the next, which shows that the job renames only whole saves into place.
func (q *inquiry) followedSaves() func(*index.Entry) bool {
	saveOf := func(e *index.Entry) (name, series string, isDraft bool) {
		if folder := unfinished.NumberedFolder(e.Path); unfinished.IsNamedAsSave(folder) {
			return folder, unfinished.Family(draftEnding.ReplaceAllString(folder, "")), draftEnding.MatchString(folder)
		}
		return e.Path, draftEnding.ReplaceAllString(e.Path, ""), draftEnding.MatchString(e.Path)
	}
	latest := map[string]*index.Entry{}
	for _, e := range q.changed {
		if _, series, isDraft := saveOf(e); (isDraft || !q.isFailure()) && (latest[series] == nil || e.Changed > latest[series].Changed) {
			latest[series] = e
		}
	}
	return func(e *index.Entry) bool {
		name, series, isDraft := saveOf(e)
		if next := latest[series]; next != nil && !isDraft {
			nextName, _, _ := saveOf(next)
			return nextName != name && next.Changed > e.Changed
		}
		return false
	}
}

// lastWholeSave returns the change time of the latest evidence that is all there and has come to rest, or 0.
// It may not be the answer, but it is as whole as any save on the disk.
func (q *inquiry) lastWholeSave(files []*index.Entry) (changed int64) {
	counts, newest := map[string]int{}, map[string]*index.Entry{}
	for _, e := range files {
		if folder := path.Dir(e.Path); q.job.IsEvidence(e) && q.found[e.Path] == 0 && q.found[folder] == 0 {
			if q.Count <= 1 {
				folder = e.Path
			}
			if counts[folder]++; newest[folder] == nil || e.Changed > newest[folder].Changed {
				newest[folder] = e
			}
		}
	}
	for folder, e := range newest {
		before := q.first.Entry(e.Path)
		isReplaced := q.Count <= 1 && before != nil && before.Inode != e.Inode
		if counts[folder]%max(q.Count, 1) == 0 && (isReplaced || q.At.Sub(q.folder.LastChange(e)) > quietTime/2) {
			changed = max(changed, e.Changed)
		}
	}
	return changed
}

func (q *inquiry) isShorter(e *index.Entry) bool {
	return e.Size < q.smallest()[unfinished.Family(e.Path)]
}

// holdByRoom finds the files that a full disk has cut short. Writing stops at the end of a block.
func (q *inquiry) holdByRoom() {
	var newest *index.Entry
	looked := map[uint64]bool{}
	for _, e := range q.changed {
		if !looked[e.Device] {
			looked[e.Device] = true
			q.Room.Look(filepath.Join(q.Top.Real, filepath.Dir(e.Path)))
		}
		if newest == nil || e.Changed > newest.Changed {
			newest = e
		}
	}
	for _, e := range q.changed {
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
	return s.firstSeen.After(asked) && e.Changed > asked.Add(-clockTick).UnixNano()
}
