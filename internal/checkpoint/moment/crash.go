package moment

import (
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"spot-agent/internal/checkpoint/format/index"
	"spot-agent/internal/proc"
)

const (
	// crashTime is how long a writer has to outlive the closing of its file for that to count as finished.
	crashTime = time.Second
	// statusTime is how long the status of a writer that is on its way out is waited for.
	statusTime = time.Second
	// maxCrashWatches bounds their cost beside a job that starts a process for each output.
	maxCrashWatches = 8
)

// crashWatch notices a save that is closed only because its writer has failed.
type crashWatch struct {
	watches []*writerWatch
	crashed []Crash
}

// Crash is a file that was last written by a save whose writer then failed.
type Crash struct {
	*index.Entry
	Status unix.WaitStatus
}

type writerWatch struct {
	holders []proc.Process
	exits   *proc.Family
	files   map[*file]*watchedFile
}

type watchedFile struct {
	// path is the one under which it was being written.
	path string
	// closedAt is when it was first seen closed while its writers lived.
	closedAt time.Time
}

func (c *crashWatch) note(known *file) {
	holders := known.open.Holders
	i := slices.IndexFunc(c.watches, func(w *writerWatch) bool { return slices.Equal(w.holders, holders) })
	if i < 0 {
		if len(holders) == 0 || len(c.watches) == maxCrashWatches {
			return
		}
		i, c.watches = len(c.watches), append(c.watches, &writerWatch{holders: holders, exits: proc.WatchFamily(holders), files: map[*file]*watchedFile{}})
	}
	c.watches[i].files[known] = &watchedFile{path: known.entry.Path}
}

// fate gives the status of a writer that has failed, if any has, and says whether all have ended.
func (w *writerWatch) fate() (failure unix.WaitStatus, hasEnded bool) {
	hasEnded = true
	for _, p := range w.holders {
		if !p.Dying() && !p.Exited() {
			hasEnded = false
			continue
		}
		status, isKnown := w.exits.Status(p)
		for giveUp := time.Now().Add(statusTime); !isKnown && time.Now().Before(giveUp); status, isKnown = w.exits.Status(p) {
			if time.Sleep(time.Millisecond); p.Exited() && time.Until(giveUp) > statusTime/20 {
				giveUp = time.Now().Add(statusTime / 20) // the kernel tells at once, or never
			}
		}
		if isKnown && failure == 0 {
			failure = status
		}
	}
	return failure, hasEnded
}

// judgeWriters follows a look.
func (f *Folder) judgeWriters() {
	c := &f.crashes
	c.watches = slices.DeleteFunc(c.watches, func(w *writerWatch) bool {
		failure, hasEnded := w.fate()
		for known, watched := range w.files {
			switch e := f.Tree.Entry(watched.path); {
			case e == nil || idOf(e) != idOf(known.entry): // it was renamed into place
				delete(w.files, known)
			case known.open != nil:
			case failure != 0:
				c.crashed = append(c.crashed, Crash{e, failure})
				delete(w.files, known)
			case watched.closedAt.IsZero() && !hasEnded:
				watched.closedAt, f.habitOf(e.Path).last = time.Now(), time.Now()
			case hasEnded || time.Since(watched.closedAt) > crashTime:
				delete(w.files, known)
			}
		}
		if len(w.files) == 0 {
			w.exits.Close()
		}
		return len(w.files) == 0
	})
}

// Crashed lists those that it has seen.
func (f *Folder) Crashed() []Crash {
	f.judgeWriters()
	return f.crashes.crashed
}

func (c *crashWatch) close() {
	for _, w := range c.watches {
		w.exits.Close()
	}
}
