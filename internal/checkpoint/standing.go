package checkpoint

import (
	"context"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"spot-agent/handlers"
	"spot-agent/internal/fsutil/confine"
	"spot-agent/internal/proc/openfiles"
)

// censusAge is how old a look at the machine's open files may be, for evidence that is polled.
const censusAge = 100 * time.Millisecond

// observeFiles and observeRoom learn between events what a save cannot find out when it begins.
func (s *Saver) observeFiles(ctx context.Context, _ handlers.Host) {
	if s.Upload != "" || s.Watch != "" {
		openfiles.Observe(ctx)
	}
}

func (s *Saver) observeRoom(ctx context.Context, _ handlers.Host) {
	if s.Upload != "" {
		// On a dead mount a look never returns, and Serve must.
		go s.room.Observe(ctx, string(s.Path))
	}
}

// roleOf is zero for a file that has no writer.
func roleOf(path string, census openfiles.Census, began time.Time) openfiles.Role {
	found, err := confine.Resolve(path, confine.Read)
	if err != nil {
		return 0
	}
	defer found.Close()
	if !found.IsRegular() {
		return 0
	}
	f, err := found.Open(os.O_RDONLY | unix.O_NONBLOCK)
	if err != nil {
		return 0
	}
	defer f.Close()
	if hasWriter, canTell := openfiles.HasWriter(f); !hasWriter && (canTell || !census.Has(openfiles.ID{Device: found.Stat.Dev, Inode: found.Stat.Ino})) {
		return 0
	} else if hasWriter && !census.Has(openfiles.ID{Device: found.Stat.Dev, Inode: found.Stat.Ino}) {
		census = openfiles.Look(time.Now())
	}
	return census.Describe(f, found.Real, time.Time{}).Role(began, time.Now(), true)
}

// standingFiles tells a save that began at that time, or at each call if it is zero, which files are logs and databases.
func standingFiles(began time.Time) func(path string) bool {
	type verdict struct {
		isStanding bool
		at         time.Time
	}
	const maxRemembered = 1024
	var mu sync.Mutex
	known := map[string]verdict{}
	return func(path string) bool {
		mu.Lock()
		defer mu.Unlock()
		if last, found := known[path]; found && (last.isStanding && !began.IsZero() || time.Since(last.at) < censusAge) {
			return last.isStanding
		} else if len(known) == maxRemembered {
			clear(known)
		}
		since := began
		if since.IsZero() {
			since = time.Now()
		}
		isStanding := roleOf(path, openfiles.Look(time.Now().Add(-censusAge)), since) == openfiles.Standing
		known[path] = verdict{isStanding, time.Now()}
		return isStanding
	}
}

// firstSaving returns a file in a folder that belongs to a save under way, or "".
func firstSaving(folder string, began time.Time) string {
	census := openfiles.Look(time.Now())
	for _, file := range census.Below(folder) {
		if roleOf(file, census, began) == openfiles.Saving {
			return file
		}
	}
	return ""
}
