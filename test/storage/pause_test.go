package storage

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"spot-agent/internal/testutil/needs"
	"spot-agent/test/internal/harness"
)

// python prepares a program of testdata. Its session is its own, so the agent takes no other process for a part of its job.
func python(t *testing.T, program string, args ...string) *exec.Cmd {
	needs.Program(t, "python3")
	cmd := exec.Command("python3", append([]string{filepath.Join("testdata", program)}, args...)...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	return cmd
}

// busyJob is testdata/busy.py at work in a folder.
type busyJob struct {
	*harness.Process
	t                  *testing.T
	folder, kind, size string
	questions, answers *os.File
}

// stretch is what a busyJob has noticed since it was last asked.
type stretch struct {
	// Steps counts all that it has done so far.
	Steps int
	// Stops counts the times that it was held, and Gaps are the longest between two ticks, longest first.
	Stops int
	Gaps  []time.Duration
}

// startBusyJob returns once the job has made its first step.
func startBusyJob(t *testing.T, folder, kind string, databaseSize int) *busyJob {
	needs.ToPause(t)
	j := &busyJob{t: t, folder: folder, kind: kind, size: strconv.Itoa(databaseSize / mib)}
	harness.Must(t, os.MkdirAll(folder, 0o755))
	cmd := python(t, "busy.py", "run", folder, kind, j.size)
	cmd.Stdin, j.questions = pipe(t)
	j.answers, cmd.Stdout = pipe(t)
	j.Process = harness.Start(t, cmd)
	j.awaitSteps(1)
	return j
}

func pipe(t *testing.T) (r, w *os.File) {
	r, w, err := os.Pipe()
	harness.Must(t, err)
	t.Cleanup(func() { _, _ = r.Close(), w.Close() })
	return r, w
}

func (j *busyJob) ask() (s stretch) {
	j.t.Helper()
	_, err := fmt.Fprintln(j.questions)
	harness.Must(j.t, err)
	harness.Must(j.t, j.answers.SetReadDeadline(time.Now().Add(harness.Patience)))
	harness.Must(j.t, json.NewDecoder(j.answers).Decode(&s))
	return s
}

func (j *busyJob) awaitSteps(count int) {
	j.t.Helper()
	harness.Eventually(j.t, "the job's next step", func() bool { return j.ask().Steps >= count })
}

// threadStates has a letter for each thread, as ps shows it, or none once the process has gone.
func threadStates(pid int) (states []string) {
	threads, _ := procfs.AllThreads(pid)
	for _, thread := range threads {
		if stat, err := thread.Stat(); err == nil {
			states = append(states, stat.State)
		}
	}
	return states
}

func isAllIn(state string, pid int) bool {
	return slices.Equal(slices.Compact(threadStates(pid)), []string{state})
}

// stopInPause stops the agent while it holds the job. It reports false if the agent was quicker, and has ended.
func stopInPause(t *testing.T, agent, job *harness.Process) bool {
	const stopped, traced = "T", "t"
	for giveUp := time.Now().Add(harness.Patience); !agent.Exited(); time.Sleep(100 * time.Microsecond) {
		if time.Now().After(giveUp) {
			t.Fatal("the agent neither pauses the job nor ends")
		} else if !isAllIn(traced, job.PID()) {
			continue
		}
		agent.Signal(syscall.SIGSTOP)
		harness.Eventually(t, "the agent to stop", func() bool { return agent.Exited() || isAllIn(stopped, agent.PID()) })
		if isAllIn(traced, job.PID()) {
			return true
		}
		agent.Signal(syscall.SIGCONT)
	}
	return false
}

// In an event a pause may last for half of the budget. That is longer than the test waits, so only the kill can end it.
func TestKillingTheAgentDuringAPauseFreesTheJob(t *testing.T) {
	v := newVM(t, start(t), upload)
	job := startBusyJob(t, v.data, "wal", 16*mib)
	var agent *harness.Process
	harness.Eventually(t, "an event whose pause is caught", func() bool {
		v.Reboot()
		agent = v.Daemon("--once")
		v.Metadata.Preempt()
		return stopInPause(t, agent, job.Process)
	})
	agent.Stop(syscall.SIGKILL)

	freed := job.ask()
	if freed.Stops == 0 {
		t.Error("the job has noticed no stop")
	}
	job.awaitSteps(freed.Steps + 2)
	harness.Eventually(t, "every thread to be let go", func() bool {
		return !slices.ContainsFunc(threadStates(job.PID()), func(state string) bool { return state == "t" || state == "T" })
	})
}
