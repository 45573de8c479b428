package openfiles

import (
	"slices"
	"sync"
	"time"

	"spot-agent/internal/proc"

	"golang.org/x/sys/unix"
)

// maxKept bounds the files that are remembered. Any one of them makes way for the next.
const maxKept = 4096

// keptFile is one that the looks have shown to be long held, or updated in place.
type keptFile struct {
	// born tells it from a later file with the same inode.
	born      unix.StatxTimestamp
	size      int64
	isUpdated bool
	knownAt   time.Time
}

// kept outlives the writers: a job may end before a save can see what it has open.
var kept = struct {
	sync.Mutex
	files map[ID]keptFile
}{files: map[ID]keptFile{}}

// noteKept follows a look. before is the last look's sighting by the same holder, or nil.
func noteKept(id ID, s, before *sighting, now time.Time) {
	kept.Lock()
	defer kept.Unlock()
	file, isKnown := kept.files[id]
	isUpdated := slices.ContainsFunc(s.descriptors, func(d descriptor) bool { return d.canRead })
	switch {
	case s.isTruncated || before == nil:
		delete(kept.files, id)
		return
	case isKnown && file.born == s.born:
	case now.Sub(s.seenSince) >= longHeld || isUpdated && s.size > 0 && s.size == before.size && s.modified != before.modified:
		file = keptFile{born: s.born, isUpdated: isUpdated, knownAt: now}
		for other := range kept.files {
			if len(kept.files) < maxKept {
				break
			}
			delete(kept.files, other)
		}
	default:
		return
	}
	file.size = s.size
	kept.files[id] = file
}

// noteClosed forgets a file that its job has closed of its own accord, as it does a save.
func noteClosed(id ID, last *sighting) {
	kept.Lock()
	defer kept.Unlock()
	isAlive := func(d descriptor) bool {
		holder, err := proc.Find(d.pid)
		return err == nil && !holder.Dying() && !holder.Exited()
	}
	if _, isKnown := kept.files[id]; isKnown && slices.ContainsFunc(last.descriptors, isAlive) {
		delete(kept.files, id)
	}
}

// WasStanding reports whether a file was known for a database or a log of text before a time, and has not shrunk since.
func WasStanding(path string, id ID, before time.Time, readAt func(into []byte, offset int64) bool) bool {
	kept.Lock()
	file, isKnown := kept.files[id]
	kept.Unlock()
	var stat unix.Statx_t
	if !isKnown || !file.knownAt.Before(before) || unix.Statx(unix.AT_FDCWD, path, unix.AT_SYMLINK_NOFOLLOW, unix.STATX_BASIC_STATS|unix.STATX_BTIME, &stat) != nil {
		return false
	}
	size := int64(stat.Size)
	return idOf(&stat) == id && stat.Btime == file.born && size >= file.size && (file.isUpdated || size > 0 && endsInLines(readAt, size))
}
