package keeper

import (
	"context"
	"maps"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"spot-agent/internal/async"
	"spot-agent/internal/fsutil/confine"
	"spot-agent/internal/fsutil/durable"
	"spot-agent/internal/job"
	"spot-agent/internal/job/jobdir"
	"spot-agent/internal/job/runner"
	"spot-agent/internal/proc"
)

// On SIGTERM make deletes a half-written target, unless it is precious or a folder. After any other end it takes
// that for finished, since it goes by the date alone. So the keeper notes what is being written, for outdateTorn.
// What begins between two glances is in a log that make itself writes.

const (
	glancePeriod = 2 * time.Second
	// noteLife allows for a slow disk. What is later than that is no work of the job's.
	noteLife = 5 * glancePeriod
	// writeback is how long Linux keeps written data from the disk, by default.
	writeback = 35 * time.Second
)

func isMake(p proc.Process) bool { return p.Name == "make" || p.Name == "gmake" }

// makeWatch follows one run of the job.
type makeWatch struct {
	*keeper
	folder  string
	began   time.Time
	isNoted bool
	// bare has when each target with no prerequisite was last seen at work.
	bare map[string]time.Time
	// synced is set while the work of a make that has ended goes to the disk, and logged is the size of its log.
	synced chan error
	logged int64
	// outermost is the last make that a script of the job's was seen to run. If it has failed, its note stays.
	outermost *proc.ExitWatch
}

// followMake returns once the job has ended, and the note is gone unless it is needed.
func (k *keeper) followMake(run *runner.Run, began time.Time) {
	w := makeWatch{keeper: k, folder: confine.RealPath(k.Job.Folder()), began: began, bare: map[string]time.Time{}}
	for hasEnded := false; !hasEnded; _, hasEnded = async.Await(context.Background(), run.Done, time.Now().Add(glancePeriod)) {
		w.glance(run)
	}
	w.outermost.Close()
	wasKilled := run.Exit.WasKilled || run.Exit.IsLost || run.Exit.Status == 128+int(syscall.SIGKILL)
	switch cutShort := k.cutShort.Load(); {
	case wasKilled && w.isOutstanding():
	case cutShort != nil:
		w.noteLeftovers(*cutShort)
	case run.Exit.Status == 0:
		_ = k.ownDir().SetUnfinished(nil) // at worst, a recipe runs once more
		k.ownDir().ClearMaking()
	}
}

// forget is for a make that has ended with no recipe cut short.
func (w *makeWatch) forget() {
	dir := w.ownDir()
	if folders, _ := dir.Unfinished(); len(folders) > 0 { // what cannot be read is reported at the next start
		begun, _ := dir.Begun()
		began := lastBegun(begun, w.folder)
		_ = dir.SetUnfinished(slices.DeleteFunc(folders, func(name string) bool { return !began[name].IsZero() }))
	}
	dir.ClearMaking()
	w.isNoted = false
}

func (w *makeWatch) isOutstanding() bool { return w.isNoted || w.ownDir().BegunSize() > 0 }

func (w *makeWatch) newNote() jobdir.Making {
	return jobdir.Making{Began: w.began, Boot: proc.BootID(), At: time.Now()}
}

func (w *makeWatch) glance(run *runner.Run) {
	note, logged := w.newNote(), w.ownDir().BegunSize()
	children := proc.ListChildren()
	processes := children.Below(run.Init)
	first := slices.IndexFunc(processes, isMake)
	if first < 0 {
		if w.isMaking.Store(false); len(processes) > 0 && w.isOutstanding() && !w.outermost.HasFailed() {
			w.clearOnceDurable(logged)
		}
		return
	}
	if maker := processes[first]; maker.PID != run.PID && (w.outermost == nil || w.outermost.Process != maker) {
		w.outermost.Close()
		w.outermost = proc.WatchExit(maker)
	}
	for _, p := range processes {
		for _, file := range p.Writing(w.folder) {
			name, _ := filepath.Rel(w.folder, file)
			note.Open = append(note.Open, name)
		}
	}
	for name, isBare := range targetsAtWork(w.folder, processes, children) {
		if note.Open = append(note.Open, name); isBare {
			w.bare[name] = note.At
		}
	}
	maps.DeleteFunc(w.bare, func(_ string, seen time.Time) bool { return note.At.Sub(seen) > writeback+noteLife })
	note.Bare = slices.Sorted(maps.Keys(w.bare))
	w.isNoted, w.synced, _ = true, nil, w.ownDir().SetMaking(note) // without it, the job is as after any crash
	w.isMaking.Store(true)
}

// clearOnceDurable does not wait for the sync, since another make may begin meanwhile.
func (w *makeWatch) clearOnceDurable(logged int64) {
	if w.synced == nil {
		synced := make(chan error, 1)
		w.synced, w.logged = synced, logged
		go func() { synced <- durable.Trees(w.folder) }()
	}
	if err, isDone := async.Await(context.Background(), w.synced, time.Now().Add(glancePeriod/2)); isDone {
		if w.synced = nil; err == nil && w.ownDir().BegunSize() == w.logged && !w.outermost.HasFailed() {
			w.forget()
		}
	}
}

// sendSIGTERM first looks which recipes that will cut short.
func (k *keeper) sendSIGTERM(run *runner.Run, grace time.Duration) {
	if k.Job.EndsWithSIGTERM() && k.cutShort.Load() == nil {
		children := proc.ListChildren()
		targets := targetsAtWork(confine.RealPath(k.Job.Folder()), children.Below(run.Init), children)
		k.cutShort.Store(&targets)
	}
	run.Terminate(grace)
}

// noteLeftovers is for the targets that make has not deleted on SIGTERM.
func (w *makeWatch) noteLeftovers(cutShort map[string]bool) {
	note := w.newNote()
	for _, name := range slices.Sorted(maps.Keys(cutShort)) {
		if confine.LookUp(filepath.Join(w.folder, name)) != nil {
			continue
		}
		if note.Open = append(note.Open, name); cutShort[name] {
			note.Bare = append(note.Bare, name)
		}
	}
	if note.OnlyOpen = true; len(note.Open) == 0 {
		w.forget()
	} else {
		_ = w.ownDir().SetMaking(note) // the earlier note names them too
	}
}

// targetsAtWork has the targets below folder whose recipes are running, with true for those that have no prerequisite.
func targetsAtWork(folder string, processes []proc.Process, children proc.Children) map[string]bool {
	targets := map[string]bool{}
	for _, maker := range processes {
		if !isMake(maker) {
			continue
		}
		for _, recipe := range children[maker.PID] {
			target, isBare := job.MakeTarget(maker, recipe)
			if name, isBelow := nameBelow(folder, target); isBelow {
				targets[name] = isBare
			}
		}
	}
	return targets
}

func nameBelow(folder, target string) (name string, isBelow bool) {
	if !filepath.IsAbs(target) {
		return "", false
	}
	name, err := filepath.Rel(folder, confine.RealPath(target))
	return name, err == nil && filepath.IsLocal(name)
}
