package keeper

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"spot-agent/internal/checkpoint/format/index"
	"spot-agent/internal/checkpoint/tree"
	"spot-agent/internal/fsutil/confine"
	"spot-agent/internal/fsutil/durable"
	"spot-agent/internal/fsutil/filetime"
	"spot-agent/internal/job/jobdir"
	"spot-agent/internal/proc"
	"spot-agent/internal/ui/humanize"
)

// What make may have left half written is dated back before the next start. Those files stay, since a recipe may run a
// program that goes on from them. Only a file with no prerequisite is moved aside: make builds that again for no date.

// longAgo is late enough for a zip file.
var longAgo = time.Date(1981, time.January, 1, 0, 0, 0, 0, time.UTC)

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

// mayBeTorn picks the files that make may have left half written, and the folders that were targets at work.
func mayBeTorn(note jobdir.Making, begun []jobdir.Begun, hasLostCache bool) func(*index.Entry) bool {
	from, lastSeen, open := note.At, note.At, map[string]bool{}
	for _, entry := range begun {
		if entry.At.After(lastSeen) {
			lastSeen = entry.At
		}
	}
	if hasLostCache {
		from = from.Add(-writeback)
	}
	for _, name := range note.Open {
		open[asInJSON(name)] = true
	}
	return func(e *index.Entry) bool {
		isSince := func(t time.Time) bool { return e.Modified.After(t.Add(-filetime.Lag)) }
		isRecent := e.Kind == index.File && !note.OnlyOpen && isSince(from)
		return e.Kind != index.Symlink && isSince(note.Began) && !isSince(lastSeen.Add(noteLife)) && (isRecent || open[asInJSON(e.Path)])
	}
}

// lastBegun has when make last began each bare target, by its name in the note.
func lastBegun(begun []jobdir.Begun, folder string) map[string]time.Time {
	times := map[string]time.Time{}
	for _, entry := range begun {
		if name, isBelow := nameBelow(folder, entry.Target); isBelow {
			times[asInJSON(name)] = entry.At
		}
	}
	return times
}

// stillUnfinished leaves out the folders whose recipes make is known to have run to their end.
func stillUnfinished(folders []string, note jobdir.Making, began map[string]time.Time, hasLostCache bool) []string {
	lastSure := note.At.Add(-time.Second) // the log's times are rounded down
	if hasLostCache {
		lastSure = lastSure.Add(-writeback)
	}
	return slices.DeleteFunc(folders, func(name string) bool {
		at, isBegun := began[name]
		return isBegun && !slices.Contains(note.Open, name) && (note.OnlyOpen || at.Before(lastSure))
	})
}

// outdateTorn does nothing unless the folder is as a make at work has left it. It returns the folders with no
// prerequisite whose recipes were cut short.
func (k *keeper) outdateTorn() (unfinished []string, _ error) {
	note, err := k.ownDir().Making()
	begun, begunErr := k.ownDir().Begun()
	unfinished, unfinishedErr := k.ownDir().Unfinished()
	folder := confine.RealPath(k.Job.Folder())
	if note, err = withBegun(note, begun, folder), errors.Join(err, begunErr, unfinishedErr); note == nil || err != nil {
		return unfinished, err
	}
	hasLostCache := note.Boot != proc.BootID() && !k.wasRestored
	unfinished = stillUnfinished(unfinished, *note, lastBegun(begun, folder), hasLostCache)
	t, err := tree.Scan(context.Background(), k.Job.Folder(), func(name string, _ bool) bool { return name == tree.JobFolder })
	if err != nil {
		return nil, err
	}
	defer t.Close()
	root, err := os.OpenRoot(t.Top.Pinned())
	if err != nil {
		return nil, err
	}
	defer root.Close()
	var names, bare []string
	var outdated []*index.Entry
	slices.Sort(note.Bare)
	for _, e := range index.Select(t.Entries, mayBeTorn(*note, begun, hasLostCache)) {
		switch _, isBare := slices.BinarySearch(note.Bare, asInJSON(e.Path)); {
		case !isBare:
			outdated, names = append(outdated, e), append(names, e.Path)
		case e.Kind == index.File:
			bare = append(bare, e.Path)
		case !slices.Contains(unfinished, e.Path):
			unfinished = append(unfinished, e.Path) // it may be phony, and hold the work of other recipes
		}
	}
	// This comes first, since it gives the folders a new date.
	if len(bare) > 0 {
		var aside string
		if aside, err = jobdir.MoveAside(root, k.Job.Name(), int(t.Entries[0].UID), bare); err == nil {
			k.Log.WithField("files", humanize.Shorten(strings.Join(bare, " "), 500)).WithField("folder", filepath.Join(k.Job.Folder(), aside)).
				Warn("moved aside what make may have left half written, so that it is made again")
		}
	}
	for _, e := range outdated {
		// The order is turned round, so that a target is also older than a prerequisite that is dated back.
		err = errors.Join(err, root.Chtimes(e.Path, time.Time{}, longAgo.Add(note.At.Sub(e.Modified))))
	}
	if len(names) > 0 {
		k.Log.WithField("files", humanize.Shorten(strings.Join(names, " "), 500)).Warn("dated back what make may have left half written, so that it is made again")
	}
	if err = errors.Join(err, k.ownDir().SetUnfinished(unfinished), durable.Trees(k.Job.Folder())); err == nil {
		k.ownDir().ClearMaking()
	}
	return unfinished, err
}
