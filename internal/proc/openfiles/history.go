package openfiles

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"spot-agent/internal/async"
	"spot-agent/internal/proc"
)

// The kernel does not say when a file was opened, so an idle agent looks now and then. Its looks take
// one part in observeShare of a core, but come more often at first, when it knows nothing.
const (
	observeShare      = 5000
	leastObservePause = 500 * time.Millisecond
)

// sighting is what the looks so far show of a file that is open for writing.
type sighting struct {
	descriptors    []descriptor
	size           int64
	born, modified unix.StatxTimestamp
	// It was opened after notBefore, which may be zero, and has been open in every look since seenSince.
	notBefore, seenSince time.Time
	isTruncated          bool
}

// Census is one look at the machine. It does not change.
type Census struct {
	at   time.Time
	open map[ID]*sighting
	// idleFiles counts those that a process could update, and has not lately.
	idleFiles map[holderOn]int
}

type holderOn struct {
	pid    int
	device uint64
}

var history struct {
	sync.Mutex
	last Census
	// observing is held by the one Observe that does the work.
	observing chan struct{}
}

func init() { history.observing = make(chan struct{}, 1) }

// Look finds the files that are open for writing, by a look that began no earlier than since.
func Look(since time.Time) Census {
	history.Lock()
	defer history.Unlock()
	last := history.last
	if !last.at.Before(since) {
		return last
	}
	now := Census{at: time.Now(), open: make(map[ID]*sighting, len(last.open)), idleFiles: map[holderOn]int{}}
	sweep(func(d descriptor, stat *unix.Statx_t) {
		id := idOf(stat)
		if d.canRead && now.at.Sub(time.Unix(stat.Mtime.Sec, 0)) > stalled {
			now.idleFiles[holderOn{d.pid, id.Device}]++
		}
		if now.open[id] == nil {
			now.open[id] = &sighting{size: int64(stat.Size), born: stat.Btime, modified: stat.Mtime, notBefore: last.at, seenSince: time.Now()}
		}
		now.open[id].descriptors = append(now.open[id].descriptors, d)
	})
	for id, s := range now.open {
		before := last.open[id]
		isSameHolder := before != nil && slices.ContainsFunc(s.descriptors, func(d descriptor) bool { return slices.Contains(before.descriptors, d) })
		// A log that is emptied under its writer goes on being that log.
		if before != nil && s.size < before.size && (!isSameHolder || !s.descriptors[0].appends()) {
			s.isTruncated = true
		} else if isSameHolder {
			s.notBefore, s.seenSince, s.isTruncated = before.notBefore, before.seenSince, before.isTruncated
		} else {
			before = nil
		}
		noteKept(id, s, before, now.at)
	}
	for id, s := range last.open {
		if now.open[id] == nil {
			noteClosed(id, s)
		}
	}
	history.last = now
	return now
}

// Observe looks at the machine until ctx ends, so that Role knows how long a file has been open.
// Several calls cost no more than one.
func Observe(ctx context.Context) {
	select {
	case history.observing <- struct{}{}:
		defer func() { <-history.observing }()
	case <-ctx.Done():
		return
	}
	cost := time.Hour
	for began := time.Now(); ; {
		look := time.Now()
		Look(look)
		cost = min(time.Since(look), 2*cost) // one look that had to wait for a core says little
		if async.Sleep(ctx, max(leastObservePause, min(time.Since(began)/4, observeShare*cost))) != nil {
			return
		}
	}
}

// Has reports whether the file was open for writing.
func (c Census) Has(id ID) bool { return c.open[id] != nil }

// Holders returns the processes that had the file open for writing, and still live.
func (c Census) Holders(id ID) (holders []proc.Process) {
	if s := c.open[id]; s != nil {
		for _, d := range s.descriptors {
			if p, err := proc.Find(d.pid); err == nil && !slices.Contains(holders, p) {
				holders = append(holders, p)
			}
		}
	}
	return holders
}

// Below returns the open files that are the file or lie in the folder top, which has no symlink in it.
func (c Census) Below(top string) (paths []string) {
	for id, s := range c.open {
		// A process in a container knows the file by another path, which ends in the same way.
		link, _ := os.Readlink(s.descriptors[0].path("fd"))
		candidates := []string{top}
		for rest := link; rest != ""; _, rest, _ = strings.Cut(rest, "/") {
			candidates = append(candidates, filepath.Join(top, rest))
		}
		if i := slices.IndexFunc(candidates, func(path string) bool {
			var stat unix.Statx_t
			return unix.Statx(unix.AT_FDCWD, path, unix.AT_SYMLINK_NOFOLLOW|unix.AT_STATX_DONT_SYNC, unix.STATX_INO, &stat) == nil && idOf(&stat) == id
		}); i >= 0 {
			paths = append(paths, candidates[i])
		}
	}
	slices.Sort(paths)
	return paths
}
