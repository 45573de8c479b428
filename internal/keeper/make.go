package keeper

import (
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"spot-agent/internal/async"
	"spot-agent/internal/checkpoint/format/index"
	"spot-agent/internal/checkpoint/tree"
	"spot-agent/internal/fsutil/confine"
	"spot-agent/internal/fsutil/durable"
	"spot-agent/internal/fsutil/filetime"
	"spot-agent/internal/job"
	"spot-agent/internal/job/jobdir"
	"spot-agent/internal/job/runner"
	"spot-agent/internal/proc"
	"spot-agent/internal/ui/humanize"
)

// On SIGTERM make deletes a half-written target. After any other end it takes that for finished, since
// it goes by the date alone. So the keeper notes what is being written, and dates that back before the
// next start. Those files stay, since a recipe may run a program that goes on from them. Only a target with
// no prerequisite is moved aside: make builds that again for no date. What begins between two glances
// is in a log that make itself writes.

const (
	glancePeriod = 2 * time.Second
	// noteLife allows for a slow disk. What is later than that is no work of the job's.
	noteLife = 5 * glancePeriod
	// writeback is how long Linux keeps written data from the disk, by default.
	writeback = 35 * time.Second
)

// longAgo is late enough for a zip file.
var longAgo = time.Date(1981, time.January, 1, 0, 0, 0, 0, time.UTC)

func isMake(p proc.Process) bool { return p.Name == "make" || p.Name == "gmake" }

// followMake returns once the job has ended, and the note is gone unless it is needed.
func (k *keeper) followMake(run *runner.Run, began time.Time) {
	folder, isNoted := confine.RealPath(k.Job.Folder()), false
	bare := map[string]time.Time{}
	for hasEnded := false; !hasEnded; _, hasEnded = async.Await(context.Background(), run.Done, time.Now().Add(glancePeriod)) {
		note := jobdir.Making{Began: began, Boot: proc.BootID(), At: time.Now()}
		logged := k.ownDir().BegunSize()
		children := proc.ListChildren()
		processes := children.Below(run.Init)
		if slices.ContainsFunc(processes, isMake) {
			for _, p := range processes {
				for _, file := range p.Writing(folder) {
					name, _ := filepath.Rel(folder, file)
					note.Open = append(note.Open, name)
				}
			}
			for name, isBare := range targetsAtWork(folder, processes, children) {
				if note.Open = append(note.Open, name); isBare {
					bare[name] = note.At
				}
			}
			maps.DeleteFunc(bare, func(_ string, seen time.Time) bool { return note.At.Sub(seen) > writeback+noteLife })
			note.Bare = slices.Sorted(maps.Keys(bare))
			isNoted, _ = true, k.ownDir().SetMaking(note) // without it, the job is as after any crash
		} else if (isNoted || logged > 0) && len(processes) > 0 && durable.Trees(folder) == nil && k.ownDir().BegunSize() == logged {
			k.ownDir().ClearMaking()
			isNoted = false
		}
		k.isMaking.Store(isNoted)
	}
	if exit := run.Exit; !exit.WasKilled && !exit.IsLost && exit.Status != 128+int(syscall.SIGKILL) {
		k.ownDir().ClearMaking()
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

// withBegun adds what make has logged to the keeper's note, which is nil if no glance has seen that make.
func withBegun(note *jobdir.Making, begun []jobdir.Begun, folder string) *jobdir.Making {
	if note == nil && len(begun) > 0 {
		note = &jobdir.Making{Began: begun[0].At, At: begun[len(begun)-1].At}
	}
	for _, entry := range begun {
		if note.At.Sub(entry.At) > writeback+noteLife {
			continue // it is long done, or in the note
		} else if name, isBelow := nameBelow(folder, entry.Target); isBelow {
			note.Bare = append(note.Bare, asInJSON(name))
		}
	}
	return note
}

// asInJSON gives a name as the note has it: with U+FFFD for each byte that is not UTF-8.
func asInJSON(name string) string { return string([]rune(name)) }

// mayBeTorn picks the files that make may have left half written.
func mayBeTorn(note jobdir.Making, hasLostCache bool) func(*index.Entry) bool {
	from, open := note.At, map[string]bool{}
	if hasLostCache {
		from = from.Add(-writeback)
	}
	for _, name := range note.Open {
		open[asInJSON(name)] = true
	}
	return func(e *index.Entry) bool {
		isSince := func(t time.Time) bool { return e.Modified.After(t.Add(-filetime.Lag)) }
		return e.Kind == index.File && isSince(note.Began) && !isSince(note.At.Add(noteLife)) && (isSince(from) || open[asInJSON(e.Path)])
	}
}

// outdateTorn does nothing unless the folder is as a make at work has left it.
func (k *keeper) outdateTorn() error {
	note, err := k.ownDir().Making()
	begun, begunErr := k.ownDir().Begun()
	if note = withBegun(note, begun, confine.RealPath(k.Job.Folder())); note == nil || err != nil || begunErr != nil {
		return errors.Join(err, begunErr)
	}
	t, err := tree.Scan(context.Background(), k.Job.Folder(), func(name string, _ bool) bool { return name == tree.JobFolder })
	if err != nil {
		return err
	}
	defer t.Close()
	root, err := os.OpenRoot(t.Top.Pinned())
	if err != nil {
		return err
	}
	defer root.Close()
	var names, bare []string
	slices.Sort(note.Bare)
	for _, e := range index.Select(t.Entries, mayBeTorn(*note, note.Boot != proc.BootID() && !k.wasRestored)) {
		if _, isBare := slices.BinarySearch(note.Bare, asInJSON(e.Path)); isBare {
			bare = append(bare, e.Path)
			continue
		}
		// The order is turned round, so that a target is also older than a prerequisite that is dated back.
		err = errors.Join(err, root.Chtimes(e.Path, time.Time{}, longAgo.Add(note.At.Sub(e.Modified))))
		names = append(names, e.Path)
	}
	if len(names) > 0 {
		k.Log.WithField("files", humanize.Shorten(strings.Join(names, " "), 500)).Warn("dated back what make may have left half written, so that it is made again")
	}
	if len(bare) > 0 {
		aside, moveErr := jobdir.MoveAside(root, k.Job.Name(), int(t.Entries[0].UID), bare)
		if err = errors.Join(err, moveErr); moveErr == nil {
			k.Log.WithField("files", humanize.Shorten(strings.Join(bare, " "), 500)).WithField("folder", filepath.Join(k.Job.Folder(), aside)).
				Warn("moved aside what make may have left half written, so that it is made again")
		}
	}
	if err = errors.Join(err, durable.Trees(k.Job.Folder())); err == nil {
		k.ownDir().ClearMaking()
	}
	return err
}
