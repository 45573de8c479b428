//go:build bench

package storage

import (
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"spot-agent/test/internal/harness"
	"spot-agent/test/internal/target"
)

const (
	databaseSize = 100 * mib
	// savesInARow are a first upload and later ones.
	savesInARow = 3
	// aloneTime is how long a job runs with no agent, to show the gaps that it has anyway.
	aloneTime = 2 * time.Second
)

// held is no less than the time for which the job was stopped, since each stop lies within a gap.
func (s stretch) held() (total time.Duration) {
	for _, gap := range s.Gaps[:min(s.Stops, len(s.Gaps))] {
		total += gap
	}
	return total
}

// runAlone returns the longest gap that the job has with no agent.
func (j *busyJob) runAlone() time.Duration {
	syscall.Sync()
	j.ask()
	time.Sleep(aloneTime)
	alone := j.ask()
	if alone.Stops > 0 {
		j.t.Fatalf("the job counts %d stops with no agent", alone.Stops)
	}
	return alone.Gaps[0]
}

// savePeriodically has a new daemon save the folder to a new prefix, and returns what the job noticed of each save.
func savePeriodically(b *bench, busy *busyJob) (saves []stretch) {
	j := b.newJob(current, busy.folder)
	defer j.drop()
	j.configure("every: 1s")
	busy.ask()
	daemon := j.sender.Daemon()
	for len(saves) < savesInARow {
		harness.Eventually(b, "a periodic save", func() bool {
			log := daemon.Stderr.String()
			if strings.Contains(log, "fell short") {
				b.Fatal("a periodic save fell short")
			}
			return strings.Count(log, "periodic checkpoint saved") > len(saves)
		})
		saves = append(saves, busy.ask())
	}
	daemon.Stop(syscall.SIGTERM)

	copied := filepath.Join(b.TempDir(), "data")
	j.newVM(copied).restore(0)
	output, err := python(b.T, "busy.py", "check", copied, busy.kind, busy.size).CombinedOutput()
	if steps, _ := strconv.Atoi(strings.TrimSpace(string(output))); err != nil || steps < saves[0].Steps {
		b.Fatalf("the restored folder must be sound, and hold %d steps or more: %v\n%s", saves[0].Steps, err, output)
	}
	return saves
}

func TestSpeedOfPausingADatabase(t *testing.T) {
	b := newBench(t)
	for _, mode := range []string{"wal", "rollback"} {
		busy := startBusyJob(t, t.TempDir(), mode, databaseSize)
		alone, began, before := busy.runAlone(), time.Now(), busy.ask().Steps
		var first, later times
		var stops []int
		for range rounds {
			for i, save := range savePeriodically(b, busy) {
				if stops = append(stops, save.Stops); i == 0 {
					first = append(first, save.held())
				} else {
					later = append(later, save.held())
				}
			}
		}
		what := "SQLite of 100 MiB, " + mode
		fmt.Printf("%s: %.0f commits a second, longest gap with no agent %.1f ms, stops in each save %d\n",
			what, float64(busy.ask().Steps-before)/time.Since(began).Seconds(), milliseconds(alone), stops)
		busy.Stop(syscall.SIGKILL)
		fmt.Printf("%-36s %s\n%-36s %s\n", "held in a first upload", first, "held in a later one", later)
		target.AtMost(b, what+", longest held in a first upload", milliseconds(slices.Max(first)), 250, "ms")
		target.AtMost(b, what+", longest held in a later one", milliseconds(slices.Max(later)), 250, "ms")
	}
}

func TestSpeedOfAJobThatNeedsNoPause(t *testing.T) {
	b := newBench(t)
	for _, c := range []struct{ kind, name string }{
		{"rest", "an open database at rest"}, {"logs", "two logs in a tight loop"}, {"outputs", "two logs and renamed outputs"},
	} {
		busy := startBusyJob(t, t.TempDir(), c.kind, databaseSize)
		alone, undisturbed := busy.runAlone(), 0
		var gaps times
		var stops []int
		for _, save := range savePeriodically(b, busy) {
			if gaps, stops = append(gaps, save.Gaps[0]), append(stops, save.Stops); save.Stops == 0 {
				undisturbed++
			}
		}
		busy.Stop(syscall.SIGKILL)
		fmt.Printf("%-36s stops in each save %d, longest gap %s, with no agent %.1f ms\n", c.name, stops, gaps, milliseconds(alone))
		target.AtLeast(b, c.name+", saves with no pause", 100*float64(undisturbed)/savesInARow, 100, "%")
	}
}
