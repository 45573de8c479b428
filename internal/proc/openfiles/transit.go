package openfiles

import (
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"spot-agent/internal/fsutil/filetime"
	"spot-agent/internal/proc"
)

// The kernel counts a writer for a little longer than the job does: while a file is being opened or closed, and
// until a child that was forked meanwhile has started its program. On a loaded machine that can take transitTime.
const transitTime = 3 * time.Second

// unplaced has the files that had a writer whom no look could find, and since when.
var unplaced = struct {
	sync.Mutex
	spans map[ID]span
}{spans: map[ID]span{}}

type span struct{ first, last time.Time }

func unplacedSince(id ID) time.Time {
	unplaced.Lock()
	defer unplaced.Unlock()
	now := time.Now()
	maps.DeleteFunc(unplaced.spans, func(_ ID, s span) bool { return now.Sub(s.last) > transitTime })
	s, isKnown := unplaced.spans[id]
	if s.last = now; !isKnown {
		s.first = now
	}
	unplaced.spans[id] = s
	return s.first
}

// IsUnplaced reports whether the file may only have been in the middle of being opened or closed. It is worth
// describing again. One that stays so has a writer whom the agent cannot see.
func (file *File) IsUnplaced(now time.Time) bool {
	return !file.unplacedSince.IsZero() && now.Sub(file.unplacedSince) < briefLook && !file.latest.isState
}

// MayBeFinished reports whether the job has let go of the file, although the kernel still counts a writer.
func (file *File) MayBeFinished() bool {
	if len(file.descriptors) == 0 || slices.ContainsFunc(file.descriptors, file.isInUse) {
		return false
	}
	if s := Look(time.Now()).open[file.id]; s != nil && slices.ContainsFunc(s.descriptors, file.isInUse) {
		file.descriptors = s.descriptors
		return false
	} else if file.letGo.IsZero() {
		file.letGo = time.Now()
	}
	return time.Since(file.letGo) < transitTime && !file.isMapped()
}

// isInUse is false for a descriptor that is closed, or that a child has only inherited on its way to another program.
func (file *File) isInUse(d descriptor) bool {
	// A pause hides that a process was waiting, so that is remembered.
	if !slices.Contains(file.workers, d.pid) {
		holder, err := proc.Find(d.pid)
		if err != nil || holder.IsBareFork() && d.flags()&unix.O_CLOEXEC != 0 && startOf(holder).After(file.born.Add(-filetime.Lag)) {
			return false
		} else if !holder.IsBareFork() {
			file.workers = append(file.workers, d.pid)
		}
	}
	var stat unix.Statx_t
	return unix.Statx(unix.AT_FDCWD, d.path("fd"), unix.AT_STATX_DONT_SYNC, unix.STATX_INO, &stat) == nil && idOf(&stat) == file.id
}
