// Package witness sees who writes in a folder, also where a file is open for only
// microseconds, or comes by a rename. It uses fanotify, and so needs root.
package witness

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"

	"github.com/prometheus/procfs"

	"spot-agent/internal/fsutil/confine"
	"spot-agent/internal/proc"
)

const (
	// maxWrites bounds the record. Beyond half of it, only a new process adds to it.
	maxWrites = 1 << 15
	// maxDepth bounds a climb through parents, in which reused PIDs can form a loop.
	maxDepth = 64
)

// Write says that a process made, changed, touched, renamed or removed a file.
type Write struct {
	// Name is the full path, which starts as the folder was given. It is "" if unknown.
	Name string
	// PID is 0 for a process outside the agent's PID namespace.
	PID int
	// Process and Parent are zero if they had gone before they could be identified.
	Process, Parent proc.Process
	// Content says that it wrote or truncated the file. Entry says that it made, renamed or removed the name.
	Content, Entry bool
}

// Witness records writes from its start until Close.
type Witness struct {
	births *proc.Births
	queues []*queue
	close  sync.Once

	mu      sync.Mutex
	writes  []Write
	places  map[fileAndPID]int
	writers map[int]writer
}

type fileAndPID struct {
	name string
	pid  int
}

type writer struct{ process, parent proc.Process }

// Watch watches these folders' own entries, and passes over a folder that is not there.
// It fails where fanotify is not to be had.
func Watch(folders []string) (*Witness, error) { return watch(folders, false) }

// WatchTrees also watches all folders below these, old and new, apart from other mounts.
// It costs no more for a large tree, but hears and discards the rest of each filesystem.
func WatchTrees(folders []string) (*Witness, error) { return watch(folders, true) }

func watch(folders []string, trees bool) (*Witness, error) {
	w := &Witness{births: proc.WatchBirths(), places: map[fileAndPID]int{}, writers: map[int]writer{}}
	// Names need Linux 5.9, and a filesystem that has file handles.
	byName, byFile := &queue{named: true, trees: trees}, &queue{trees: trees}
	w.queues = []*queue{byName, byFile}
	for _, name := range folders {
		folder, err := confine.Resolve(name+"/", confine.Read)
		if confine.IsAbsent(err) {
			continue
		} else if err == nil {
			if err = byName.add(name, folder); err != nil && !errors.Is(err, os.ErrPermission) {
				err = byFile.add(name, folder)
			}
			_ = folder.Close()
		}
		if err != nil {
			w.Close()
			return nil, fmt.Errorf("watching who writes in %s: %w", name, err)
		}
	}
	for _, q := range w.queues {
		q.follow(w.record)
	}
	return w, nil
}

// Watches reports whether a folder that was given was there to be watched.
func (w *Witness) Watches(folder string) bool {
	return slices.ContainsFunc(w.queues, func(q *queue) bool {
		return slices.ContainsFunc(q.roots, func(r root) bool { return r.name == folder })
	})
}

// Writes returns the writes so far, in order, with each pair of a file and a PID once.
// The agent's own are left out.
func (w *Witness) Writes() []Write {
	for _, q := range w.queues {
		q.catchUp(w.record)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.writes)
}

// IsBelow reports whether the writer is known to be the process with that PID, or below it.
func (w *Witness) IsBelow(write Write, pid int) bool {
	for at, left := write.PID, maxDepth; at > 1 && left > 0; left-- {
		if at == pid {
			return true
		}
		parent := w.births.Parent(at)
		if parent == 0 && at == write.PID {
			parent = write.Parent.PID
		} else if parent == 0 {
			_, parent = identify(at)
		}
		at = parent
	}
	return false
}

// Close returns at once, though the kernel takes a while to take a watch down.
func (w *Witness) Close() {
	w.close.Do(func() {
		w.births.Close()
		for _, q := range w.queues {
			go q.close()
		}
	})
}

// record reports whether the write was news.
func (w *Witness) record(write Write) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	key := fileAndPID{write.Name, write.PID}
	if i, seen := w.places[key]; seen {
		earlier := &w.writes[i]
		earlier.Content, earlier.Entry = earlier.Content || write.Content, earlier.Entry || write.Entry
		return false
	}
	who, known := w.writers[write.PID]
	if len(w.writes) >= maxWrites || known && len(w.writes) >= maxWrites/2 {
		return false
	}
	if !known {
		var parent int
		who.process, parent = identify(write.PID)
		who.parent, _ = identify(cmp.Or(parent, w.births.Parent(write.PID)))
		w.writers[write.PID] = who
	}
	write.Process, write.Parent = who.process, who.parent
	w.places[key], w.writes = len(w.writes), append(w.writes, write)
	return true
}

// identify takes a zombie too, which a short-lived writer often is by now.
func identify(pid int) (_ proc.Process, parent int) {
	if process, err := procfs.NewProc(pid); err == nil {
		if stat, err := process.Stat(); err == nil {
			return proc.Process{PID: pid, Start: stat.Starttime, Name: stat.Comm}, stat.PPID
		}
	}
	return proc.Process{}, 0
}
