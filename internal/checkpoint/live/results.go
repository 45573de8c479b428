package live

import (
	"cmp"
	"path"
	"path/filepath"
	"regexp"
	"slices"

	"spot-agent/internal/checkpoint/format/index"
	"spot-agent/internal/checkpoint/unfinished"
	"spot-agent/internal/fsutil/filetime"
	"spot-agent/internal/fsutil/sqlitefile"
	"spot-agent/internal/proc/openfiles"
)

var shardName = regexp.MustCompile(`(?i)(rank|shard|worker|node|gpu)[-_=.]?\d|model|weights|optim|state|ckpt|checkpoint|\d-of-\d|\.distcp$`)

// isRecord reports whether a file is a log or a database, and so no part of a save. Its job may have
// ended before the first look, so it goes by content: such a file begins with its committed version, or says what it is.
func (q *inquiry) isRecord(e *index.Entry) bool {
	if _, isKnown := q.records[e.Path]; !isKnown {
		q.records[e.Path] = q.readsAsRecord(e)
	}
	return q.records[e.Path]
}

func (q *inquiry) readsAsRecord(e *index.Entry) bool {
	if e.Stamp == 0 || q.spellsOut(e.Path) {
		return false
	} else if q.openState()[e.Path] {
		return true
	}
	old := unfinished.Find(q.committed(), e.Path)
	hasShrunk := old != nil && e.Size < old.Size
	if !hasShrunk && q.wasStanding(e) || old != nil && e.Size > old.Size && q.store.IsAppended(q.Version(e), old) {
		return true
	}
	if q.job.IsEvidence(e) && old == nil || unfinished.IsNamedAsSave(path.Dir(e.Path)) || isDraft(e.Path) {
		return false
	}
	return openfiles.HasLogName(e.Path) && !hasShrunk || slices.ContainsFunc(q.newest(), func(other *index.Entry) bool { return other.Path == e.Path }) &&
		sqlitefile.Is(filepath.Join(q.Top.Real, e.Path), q.Version(e).ReadAt) && !sqlitefile.LacksPages(e.Size, q.Version(e).ReadAt)
}

// wasStanding goes by what the daemon had seen before the save, or the ask that it stands for.
func (q *inquiry) wasStanding(e *index.Entry) bool {
	before := q.began
	if asked := q.Ask.SentAt(); !asked.IsZero() && asked.Before(before) {
		before = asked
	}
	name, id := index.TopOf(q.Top.Real, q.Entries).Join(e.Path), openfiles.ID{Device: e.Device, Inode: e.Inode}
	return openfiles.WasStanding(name, id, before, q.Version(e).ReadAt)
}

// mayBeLogged is true of a closed file that may be a result which a log or a database has noted as done. To hold one back
// would lose it without a trace. Such a file is new, one of a numbered series and no shorter than those, and no part of a save.
func (q *inquiry) mayBeLogged(e *index.Entry) bool {
	series := q.series()[unfinished.Family(e.Path)]
	if len(series) < 2 || q.lastLogged() < max(e.Changed, q.folder.LastOpen(e).Add(-filetime.Lag).UnixNano()) || q.job.IsEvidence(e) ||
		q.isInSaveFolder(q.Options.Evidence, e.Path) || unfinished.IsNamedAsSave(unfinished.NumberedFolder(e.Path)) || unfinished.Find(q.committed(), e.Path) != nil {
		return false
	}
	// A few shards that all came with the ask are one save, if one of them breaks off.
	if len(series) <= manyResults && q.isSinceAsk(series[0]) && shardName.MatchString(path.Base(e.Path)) {
		return !slices.ContainsFunc(series, func(other *index.Entry) bool { return breaksOff(other, series) })
	}
	return !breaksOff(e, series)
}

// breaksOff reports whether a file is shorter than those before it in a series, which are all of about one size.
func breaksOff(e *index.Entry, series []*index.Entry) bool {
	const compared = 8
	end, _ := slices.BinarySearchFunc(series, e, inOrderWritten)
	if end == 0 {
		return false
	}
	earlier := series[max(0, end-compared):end]
	bySize := func(a, b *index.Entry) int { return cmp.Compare(a.Size, b.Size) }
	least, most := slices.MinFunc(earlier, bySize).Size, slices.MaxFunc(earlier, bySize).Size
	return most <= least*3/2 && e.Size < least*9/10
}

// inOrderWritten goes by name within one tick of the clock.
func inOrderWritten(a, b *index.Entry) int {
	return cmp.Or(a.Modified.Compare(b.Modified), index.ComparePaths(a.Path, b.Path))
}
