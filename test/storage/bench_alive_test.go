//go:build bench

package storage

import (
	"fmt"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"spot-agent/internal/store/gcs/gcstest"
	"spot-agent/test/internal/harness"
)

// idleTime lets a new daemon finish what it does at its start.
const idleTime = 500 * time.Millisecond

func releasedProgram(t *testing.T) string {
	program := os.Getenv("SPOT_AGENT_RELEASED")
	if program == "" {
		t.Fatal("SPOT_AGENT_RELEASED must name the released build: use `make bench-storage`")
	}
	return program
}

// times are those of several runs of one thing.
type times []time.Duration

func (runs times) median() time.Duration { return slices.Sorted(slices.Values(runs))[len(runs)/2] }

// String shows the median, and each run so that the noise can be seen.
func (runs times) String() string {
	var each []float64
	for _, took := range runs {
		each = append(each, milliseconds(took))
	}
	return fmt.Sprintf("%6.1f ms %.0f", milliseconds(runs.median()), each)
}

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }

// configure adds keys to the job's handler.
func (j *job) configure(keys string) {
	j.sender.Configure(fmt.Sprintf("budget: 10m\nhandlers:\n- {name: job, type: checkpoint, path: %q, upload: gs://%s/%s, %s}",
		j.source, gcstest.Bucket, j.prefix, keys))
}

// preempt gives the notice to a new daemon that has gone idle.
func (j *job) preempt() (daemon *harness.Process, noticed time.Time) {
	daemon = j.sender.Daemon("--once", "--json")
	j.sender.AwaitPoll()
	settle()
	noticed = time.Now()
	j.sender.Metadata.Preempt()
	return daemon, noticed
}

// settle keeps a run from paying for the dirty pages or the garbage of the one before.
func settle() {
	syscall.Sync()
	runtime.GC()
	time.Sleep(idleTime)
}

// The manners in which a copier writes a file.
const inPlace, renamed = "in-place", "renamed"

// copier is testdata/copy_at_signal.py, a job whose save takes a set time and little CPU.
type copier struct {
	*harness.Process
	t *testing.T
}

func startCopier(t *testing.T, folder string, saveTime time.Duration, manner string, sources ...string) copier {
	args := append([]string{folder, fmt.Sprint(saveTime.Seconds()), manner}, sources...)
	c := copier{harness.Start(t, python(t, "copy_at_signal.py", args...)), t}
	c.line(0)
	return c
}

func (c copier) hasLine(n int) bool { return strings.Count(c.Stdout.String(), "\n") > n }

// line waits for one of the lines that it prints.
func (c copier) line(n int) string {
	harness.Eventually(c.t, "the job's output", func() bool { return c.hasLine(n) })
	return strings.Split(c.Stdout.String(), "\n")[n]
}

func (c copier) clockAt(line int) time.Time {
	nanoseconds, err := strconv.ParseInt(c.line(line), 10, 64)
	harness.Must(c.t, err)
	return time.Unix(0, nanoseconds)
}

func (c copier) asked() time.Time { return c.clockAt(1) }
func (c copier) saved() time.Time { return c.clockAt(2) }

// askOf returns the keys of an ask that goes to the copier.
func (j *job) askOf(c copier) string {
	j.sender.Write("pid", strconv.Itoa(c.PID()))
	return "signal: USR1, process: {pidfile: pid}"
}
