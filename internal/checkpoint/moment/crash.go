package moment

import (
	"slices"
	"time"

	"spot-agent/internal/checkpoint/format/index"
	"spot-agent/internal/proc"
)

const (
	// crashTime is how soon after a file's closing the death of its writer casts doubt on it.
	crashTime = 2 * time.Second
	// maxCrashWatches bounds their cost beside a job that starts a process for each output.
	maxCrashWatches = 8
)

// crashWatch notices a save that is closed only because its writer has failed.
type crashWatch struct {
	watches []*writerWatch
	crashed []*index.Entry
}

type writerWatch struct {
	holders []proc.Process
	exits   *proc.Family
	// files has the path under which each was being written.
	files    map[*file]string
	lastOpen time.Time
}

func (c *crashWatch) note(known *file) {
	holders := known.open.Holders
	i := slices.IndexFunc(c.watches, func(w *writerWatch) bool { return slices.Equal(w.holders, holders) })
	if i < 0 {
		if len(holders) == 0 || len(c.watches) == maxCrashWatches {
			return
		}
		i, c.watches = len(c.watches), append(c.watches, &writerWatch{holders: holders, exits: proc.WatchFamily(holders), files: map[*file]string{}})
	}
	c.watches[i].files[known], c.watches[i].lastOpen = known.entry.Path, time.Now()
}

func (w *writerWatch) hasFailed() bool {
	return slices.ContainsFunc(w.holders, func(p proc.Process) bool {
		status, known := w.exits.Status(p)
		return known && status != 0
	})
}

// Crashed lists the files that were last written by a save whose writer then failed.
func (f *Folder) Crashed() []*index.Entry {
	c := &f.crashes
	c.watches = slices.DeleteFunc(c.watches, func(w *writerWatch) bool {
		hasFailed := w.hasFailed()
		for known, name := range w.files {
			// One that was renamed, or closed long before, was finished.
			if e := f.Tree.Entry(name); hasFailed && e != nil && idOf(e) == idOf(known.entry) && (known.open != nil || w.lastOpen.Sub(f.LastChange(e)) < crashTime) {
				c.crashed = append(c.crashed, e)
			}
		}
		isOver := hasFailed || time.Since(w.lastOpen) > crashTime && !slices.ContainsFunc(f.present(), func(known *file) bool { return known.open != nil && w.files[known] != "" })
		if isOver {
			w.exits.Close()
		}
		return isOver
	})
	return c.crashed
}

func (c *crashWatch) close() {
	for _, w := range c.watches {
		w.exits.Close()
	}
}
