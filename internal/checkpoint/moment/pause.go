package moment

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"spot-agent/internal/async"
	"spot-agent/internal/checkpoint/format/index"
	"spot-agent/internal/proc"
	"spot-agent/internal/proc/openfiles"
	"spot-agent/internal/proc/pause"
	"spot-agent/internal/proc/witness"
	"spot-agent/internal/ui/humanize"
)

const (
	// searchTime is how long the agent looks out for a writer that holds nothing open.
	searchTime = 50 * time.Millisecond
	// maxWatched bounds the folders that it watches for one.
	maxWatched = 64
)

// unpausable is a writer that cannot be held.
type unpausable struct{ error }

func (f *Folder) noteWriters(processes []proc.Process) {
	f.writers = slices.DeleteFunc(f.writers, proc.Process.Exited)
	for _, p := range processes {
		if p.PID != 0 && !slices.Contains(f.writers, p) {
			f.writers = append(f.writers, p)
		}
	}
}

// whilePaused runs look, with the folder's writers held if it has come to that.
func (t *taking) whilePaused(ctx context.Context, live []*file, look func(context.Context) error) (err error) {
	if !t.isPausing {
		return look(ctx)
	}
	if t.pauser == nil {
		if t.pauser, err = pause.Start(); err != nil {
			return unpausable{err}
		}
		t.findHolders(live)
	}
	t.pauses++
	ctx, cancel := context.WithTimeout(ctx, t.PauseLimit)
	defer cancel()
	if err := t.pauser.Pause(ctx, t.writers, true, t.PauseLimit); err != nil {
		return unpausable{err}
	}
	err = look(ctx)
	held, lapsed := t.pauser.Resume()
	if t.paused += held; lapsed != nil || errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("%w in a pause of %s", ErrTooMuch, humanize.Duration(t.PauseLimit))
	}
	return err
}

// findHolders adds all who have a live file open or mapped now.
func (t *taking) findHolders(live []*file) {
	census, mappers := openfiles.Look(time.Now()), openfiles.Mappers()
	for _, known := range live {
		holders := slices.Concat(census.Holders(idOf(known.entry)), mappers[idOf(known.entry)])
		if t.noteWriters(holders); known.open != nil {
			known.open.Holders = holders
		}
	}
}

// isHeldStill reports whether the pause holds all who are known to write a file. Any other would change its times.
func (t *taking) isHeldStill(known *file) bool {
	return known.open == nil || len(known.open.Holders) > 0 && !slices.ContainsFunc(known.open.Holders, pause.Exempt)
}

// findWriters follows a pause under which the folder moved. It looks for those who write without keeping
// a file open, and takes in the whole job of each, since that may start another at any time.
func (t *taking) findWriters(ctx context.Context) {
	var folders []string
	for name := range t.hot() {
		if e := t.Tree.Entry(name); e != nil && e.Kind == index.Folder && len(folders) < maxWatched {
			folders = append(folders, filepath.Join(t.Path, name))
		}
	}
	if t.Tree != nil && !t.Tree.Top.IsDir() {
		folders = []string{filepath.Dir(t.Path)}
	}
	var found []proc.Process
	if watch, err := witness.Watch(folders); err == nil {
		defer watch.Close()
		_ = async.Sleep(ctx, searchTime)
		for _, write := range watch.Writes() {
			if t.isInTree(write.Name) {
				if found = append(found, write.Process); (write.Process.PID == 0 || write.Process.Exited()) && !pause.Exempt(write.Parent) {
					found = append(found, write.Parent)
				}
			}
		}
	}
	for until := time.Now().Add(searchTime); len(found) == 0 && time.Now().Before(until); {
		census := openfiles.Look(time.Now())
		for name := range t.hot() {
			if e := t.Tree.Entry(name); e != nil {
				found = append(found, census.Holders(idOf(e))...)
			}
		}
	}
	t.noteWriters(found)
	for _, writer := range slices.Clone(t.writers) {
		t.noteWriters([]proc.Process{pause.Job(writer)})
	}
}

// isInTree keeps the writers of excluded files, and of a single file's neighbours, out of a pause.
func (t *taking) isInTree(name string) bool {
	below, err := filepath.Rel(t.Path, name)
	if t.Tree != nil && !t.Tree.Top.IsDir() {
		return name == t.Path || slices.ContainsFunc(index.Companions, func(ending string) bool { return name == t.Path+ending })
	}
	return err == nil && (t.Exclude == nil || !t.Exclude(below, false))
}
