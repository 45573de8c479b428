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

const (
	// censusAge is how old a look at the machine's open files may be, for evidence that is polled.
	censusAge = 100 * time.Millisecond
	// Nothing that a job younger than youngJob holds can be long held.
	youngJob = 10 * time.Second
)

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

// describeOpen is nil for a file that has no writer.
func describeOpen(path string, census openfiles.Census) *openfiles.File {
	found, err := confine.Resolve(path, confine.Read)
	if err != nil {
		return nil
	}
	defer found.Close()
	if !found.IsRegular() {
		return nil
	}
	f, err := found.Open(os.O_RDONLY | unix.O_NONBLOCK)
	if err != nil {
		return nil
	}
	defer f.Close()
	id := openfiles.ID{Device: found.Stat.Dev, Inode: found.Stat.Ino}
	isOpen := func() bool {
		hasWriter, canTell := openfiles.HasWriter(f)
		return hasWriter || !canTell && census.Has(id)
	}
	if !isOpen() {
		return nil
	} else if !census.Has(id) {
		census = openfiles.Look(time.Now())
	}
	// The search for its writer takes a while.
	if open := census.Describe(f, found.Real, time.Time{}); isOpen() {
		return open
	}
	return nil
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
		open := describeOpen(path, openfiles.Look(time.Now().Add(-censusAge)))
		isStanding := open != nil && open.Role(since, time.Now(), true) == openfiles.Standing
		known[path] = verdict{isStanding, time.Now()}
		return isStanding
	}
}

// firstSaving returns a file in a folder that may belong to a save under way, or "". Unless isLate, it is only not known for a log yet.
func firstSaving(folder string, began time.Time) (file string, isLate bool) {
	census := openfiles.Look(time.Now())
	for _, path := range census.Below(folder) {
		open := describeOpen(path, census)
		if open == nil || open.IsPlaceholder(time.Now()) || open.Role(began, time.Now(), true) != openfiles.Saving {
			continue
		} else if open.IsLate(began) || began.Sub(open.OpenedAfter()) < youngJob {
			return path, true
		}
		file = path
	}
	return file, false
}
