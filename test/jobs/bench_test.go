//go:build bench && criu

package jobs

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"spot-agent/event"
	"spot-agent/internal/checkpoint/restore"
	"spot-agent/test/internal/harness"
	"spot-agent/test/internal/target"
)

const rounds = 15

// large holds 1 GiB that does not compress. At its second step it changes a tenth: in runs of argv[2] bytes, at random places.
const large = `
import mmap, os, random, sys
from steps import steps
size, run = 1 << 30, int(sys.argv[2])
memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
for at in range(0, size, 1 << 20):
    memory[at:at + (1 << 20)] = os.urandom(1 << 20)
for step in steps():
    for at in random.Random(1).sample(range(0, size - run + 1, run), size // run // 10) if step == 2 else []:
        memory[at:at + run] = os.urandom(run)
`

// busy computes, writes and prints.
const busy = `
total = 0
with open("out.txt", "w") as out:
    for step in range(3000):
        total += sum(i * i % 7 for i in range(250000))
        print(step, total, file=out, flush=True)
        print("step", step, flush=True)
`

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

// alone runs its part after the others, and not beside them.
func alone(t *testing.T, name, keys string, part func(*world)) {
	t.Run(name, func(t *testing.T) {
		t.Run("", func(t *testing.T) {
			w := newWorld(t, keys)
			w.Write("work/large.py", large)
			w.Write("work/busy.py", busy)
			unix.Sync()
			part(w)
		})
	})
}

func runsLarge(run int) string {
	return fmt.Sprintf("freeze: true, run: [%s, -B, large.py, $GATES, %d]", python, run)
}

func TestSpeedOfAFreeze(t *testing.T) {
	var agent, bare []float64
	for range rounds {
		alone(t, "agent", runsLarge(1<<20), func(w *world) {
			v := w.newVM()
			v.exec()
			w.workTo(1)
			noticed := time.Now()
			v.Metadata.Preempt()
			v.keeper.AwaitLog("handler ended")
			agent = append(agent, time.Since(noticed).Seconds())
			v.preempt(event.OK)
			v.cut()
		})
		alone(t, "bare", "", func(w *world) {
			job := exec.Command(python, "-B", "large.py", w.Path("gates"), "1")
			job.Dir, job.SysProcAttr = w.Path("work"), &syscall.SysProcAttr{Setsid: true}
			harness.Must(w.t, job.Start())
			go func() { _ = job.Wait() }()
			defer func() { _ = job.Process.Kill() }()
			w.workTo(1)
			harness.Must(w.t, os.Mkdir(w.Path("image"), 0o700))
			began := time.Now()
			if out, err := exec.Command("criu", "dump", "-t", strconv.Itoa(job.Process.Pid), "-D", w.Path("image"), "--manage-cgroups=ignore").CombinedOutput(); err != nil {
				w.t.Fatalf("%v: %s", err, out)
			}
			unix.Sync()
			bare = append(bare, time.Since(began).Seconds())
		})
	}
	t.Logf("seconds: agent %.2f, bare %.2f", agent, bare)
	target.AtMost(t, "notice to a durable image of 1 GiB", median(agent)/median(bare), 1.15, "x criu dump and sync")
}

func TestSpeedOfASecondImage(t *testing.T) {
	for _, run := range []int{100 << 20, 1 << 20, 4 << 10} {
		alone(t, fmt.Sprint(run), runsLarge(run)+", upload: $STORE", func(w *world) {
			v := w.newVM()
			v.exec()
			w.workTo(1)
			v.Run(0, "save")
			w.workTo(2)
			v.preempt(event.OK)
			var listing restore.Listing
			harness.Must(w.t, json.Unmarshal([]byte(v.Run(0, "restore", "--list", "--json").Stdout.String()), &listing))
			latest := listing.Checkpoints[0]
			share := 100 * float64(latest.NewBytes+latest.Index.Size) / (1 << 30)
			target.AtMost(w.t, fmt.Sprintf("a tenth of 1 GiB changed in runs of %d KiB", run>>10), share, 25, "% sent")
		})
	}
}

// A core's speed drifts by more than the agent costs. So the job runs with and without it on one core at
// once, and all that the agent's processes use counts as the job's, from its restore to its last upload.
func TestSpeedOfAJob(t *testing.T) {
	alone(t, "both", "freeze: true, run: ["+python+", busy.py], upload: $STORE", func(w *world) {
		v := w.newVM()
		bare := exec.Command("taskset", "-c", "0", python, w.Path("work/busy.py"))
		bare.Dir = w.Path("gates")
		// With a session each, they get equal shares of the core.
		bare.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
		var seconds []float64
		for _, p := range []*harness.Process{
			harness.Start(w.t, v.Command("taskset", append([]string{"-c", "0"}, v.Agent("job", "exec", "sim").Args...)...)), harness.Start(w.t, bare),
		} {
			for !p.Exited() {
				time.Sleep(time.Second)
			}
			want(w.t, "the status", p.Wait(), 0)
			seconds = append(seconds, (p.Cmd.ProcessState.UserTime() + p.Cmd.ProcessState.SystemTime()).Seconds())
		}
		w.t.Logf("seconds of CPU, with and without: %.2f", seconds)
		target.AtMost(w.t, "a job's CPU time with the agent's", 100*(seconds[0]/seconds[1]-1), 2, "% more than without")
	})
}
