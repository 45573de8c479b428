package keeper

import (
	"context"
	"fmt"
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
	"spot-agent/internal/fsutil/filetime"
	"spot-agent/internal/job/jobdir"
	"spot-agent/internal/job/runner"
	"spot-agent/internal/proc"
	"spot-agent/internal/ui/humanize"
)

// A job with no way to save goes on from the files in its folder. On SIGTERM it tidies them. If it is
// killed instead, or the power goes, it would take a half-written file for finished work. So the
// keeper notes what it is writing, and moves that aside before the next start.

const glancePeriod, maxGlanceSize = 2 * time.Second, 16 << 20

// builders go by a file's date alone.
var builders = []string{"make", "gmake", "ninja"}

// glance is what the job was writing at one time. Its paths are below the job's folder.
type glance struct {
	At      time.Time `json:"at"`
	IsBuild bool      `json:"build,omitempty"`
	// Outputs are written from their start, and Logs appended to.
	Outputs []string `json:"outputs,omitempty"`
	Logs    []string `json:"logs,omitempty"`
}

func takeGlance(init int, folder string) (g glance) {
	g.At = time.Now()
	processes := proc.ListChildren().Below(init)
	g.IsBuild = slices.ContainsFunc(processes, func(p proc.Process) bool { return slices.Contains(builders, p.Name) })
	for _, p := range processes {
		for file, flags := range p.Writing(folder) {
			// What is read too is a database, unless a build has it open.
			if name, _ := filepath.Rel(folder, file); flags&os.O_APPEND != 0 {
				g.Logs = append(g.Logs, name)
			} else if flags&os.O_RDWR == 0 || g.IsBuild {
				g.Outputs = append(g.Outputs, name)
			}
		}
	}
	g.Outputs, g.Logs = slices.Compact(slices.Sorted(slices.Values(g.Outputs))), slices.Compact(slices.Sorted(slices.Values(g.Logs)))
	return g
}

func (k *keeper) glanceFile() string {
	return filepath.Join(k.Job.LocalDir(k.stateDir), "writing.json")
}

// noteWriting returns once the job has ended, and the note is gone unless it is needed.
func (k *keeper) noteWriting(run *runner.Run) {
	var noted glance
	var before []string
	for {
		g := takeGlance(run.Init, confine.RealPath(k.Job.Folder()))
		// Outside a build, a file that is open only for a moment may be the job's one record of its progress.
		if open := g.Outputs; !g.IsBuild {
			g.Outputs, before = slices.DeleteFunc(slices.Clone(open), func(name string) bool { return !slices.Contains(before, name) }), open
		}
		if g.IsBuild || noted.IsBuild || !slices.Equal(g.Outputs, noted.Outputs) {
			noted, _ = g, confine.WriteJSON(k.glanceFile(), g, true) // without it, the job is as after any crash
		}
		if _, hasEnded := async.Await(context.Background(), run.Done, time.Now().Add(glancePeriod)); hasEnded {
			break
		}
	}
	if exit := run.Exit; !exit.WasKilled && !exit.IsLost && exit.Status != 128+int(syscall.SIGKILL) {
		_ = os.Remove(k.glanceFile())
	}
}

// torn lists what the job may have left half written.
func (g glance) torn(t *tree.Tree) (names []string) {
	var lastLogged time.Time
	for _, name := range g.Logs {
		if e := t.Entry(name); e != nil && e.Modified.After(g.At) && e.Modified.After(lastLogged) {
			lastLogged = e.Modified
		}
	}
	for _, e := range index.Select(t.Entries, func(e *index.Entry) bool { return e.Kind == index.File && !slices.Contains(g.Logs, e.Path) }) {
		switch wasOpen := slices.Contains(g.Outputs, e.Path); {
		// A build makes again whatever is missing. What is much later than the note is no work of that life's.
		case g.IsBuild && (wasOpen || e.Modified.After(g.At.Add(-filetime.Lag)) && e.Modified.Before(g.At.Add(2*glancePeriod))):
		// A log such as GNU parallel's may name it as done since.
		case !g.IsBuild && wasOpen && e.Modified.After(lastLogged):
		default:
			continue
		}
		names = append(names, e.Path)
	}
	return names
}

// moveTornAside does nothing unless the job's last life here was cut.
func (k *keeper) moveTornAside() error {
	k.glancing.Wait()
	k.tidying.Lock()
	defer k.tidying.Unlock()
	var g glance
	if confine.ReadJSON(k.glanceFile(), maxGlanceSize, &g) != nil {
		return nil //nolint:nilerr // there is no note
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
	if names := g.torn(t); len(names) > 0 {
		aside, err := jobdir.MoveAside(root, k.Job.Name(), int(t.Entries[0].UID), names)
		if err != nil {
			return fmt.Errorf("moving aside what it was writing when it was cut: %w", err)
		}
		k.Log.WithField("files", humanize.Shorten(strings.Join(names, " "), 500)).WithField("folder", filepath.Join(k.Job.Folder(), aside)).
			Warn("moved aside what the job was writing when it was cut, lest it pass for finished work")
	}
	return os.Remove(k.glanceFile())
}
