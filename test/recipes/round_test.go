//go:build recipes

package recipes

import (
	"net/http/httptest"
	"net/http/httputil"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/prometheus/procfs"

	"spot-agent/internal/store/gcs"
	"spot-agent/internal/store/gcs/gcstest"
	"spot-agent/test/internal/harness"
)

const sampleBucket = "my-bucket"

// startBucket serves the recipes' bucket on the host's loopback, for all that the test starts.
func startBucket(t *testing.T) {
	server := gcstest.Start(t, gcstest.Options{})
	rename := strings.NewReplacer("/b/"+sampleBucket, "/b/"+gcstest.Bucket).Replace
	front := httptest.NewServer(&httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
		url := r.Out.URL
		url.Scheme, url.Host, url.Path, url.RawPath = "http", server.Host, rename(url.Path), rename(url.RawPath)
	}})
	t.Cleanup(front.Close)
	harness.Must(t, os.Setenv(gcs.EmulatorEnv, front.Listener.Addr().String())) // the test has this process to itself
}

// restore runs what a VM runs at its boot, and checks the result that --json gives.
func (h *host) restore(want string) {
	h.t.Helper()
	harness.WantText(h.t, h.Run(0, "restore", "--json").Stdout.String(), `"`+want+`"`)
}

// replaceVM cuts the power of these programs, and restores on a VM that shares only the bucket.
func (h *host) replaceVM(running ...*harness.Process) {
	h.t.Helper()
	for _, p := range running {
		cutPowerOfTree(h.t, p)
	}
	for _, pattern := range []string{"/srv/*", "/run/*.STOP"} {
		paths, _ := filepath.Glob(pattern)
		for _, path := range paths {
			harness.Must(h.t, os.RemoveAll(path))
		}
	}
	h.boot()
	h.restore("restored")
}

// cutPowerOfTree also kills the descendants that have a group of their own, as torchrun's ranks and
// parallel's tasks do.
func cutPowerOfTree(t *testing.T, p *harness.Process) {
	var tree []int
	if !p.Exited() {
		tree = []int{p.PID()}
	}
	for i := 0; i < len(tree); i++ {
		_ = syscall.Kill(tree[i], syscall.SIGSTOP) // so that it starts no more
		harness.Eventually(t, "a process to stop", func() bool { return !mayFork(tree[i]) })
		tree = append(tree, childrenOf(t, tree[i])...)
	}
	for _, pid := range tree {
		_ = syscall.Kill(pid, syscall.SIGKILL)
	}
	p.Wait()
	harness.Eventually(t, "the end of the job", func() bool {
		return !slices.ContainsFunc(tree, func(pid int) bool { return syscall.Kill(pid, 0) == nil })
	})
}

// mayFork is false once a process has stopped or ended. One that was in a fork finishes that first.
func mayFork(pid int) bool {
	process, _ := procfs.NewProc(pid)
	stat, err := process.Stat()
	return err == nil && !strings.Contains("TtZX", stat.State)
}

var checkpointID = regexp.MustCompile(`\d{8}T\d{6}Z-[0-9a-f]+`)

// checkpoints lists those in the bucket.
func (h *host) checkpoints() []string {
	list, _ := h.Agent("restore", "--list").Output()
	return checkpointID.FindAllString(string(list), -1)
}

// init returns the config that `spot-agent init` prints.
func (h *host) init(args ...string) string {
	h.t.Helper()
	config, err := h.Command(harness.Binary(), append([]string{"init"}, args...)...).Output()
	harness.Must(h.t, err)
	return string(config)
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func mustSucceed(t *testing.T, job *harness.Process) {
	t.Helper()
	if status := job.Wait(); status != 0 {
		t.Fatalf("%v: exit status %d", job.Cmd.Args, status)
	}
}

// never is a number of steps that no job reaches, so it is still running whenever its notice comes.
const never = 100_000_000

// steppedJob is a program that computes step by step, and can save and resume.
type steppedJob struct {
	recipe, folder string
	start          func(h *host, folder string, steps, saveEvery int) *harness.Process
	// stepLine holds the number of a step that the job has printed.
	stepLine *regexp.Regexp
	// printsStart is whether the first such line is the step that it resumed at, and not the next.
	printsStart bool
	// stride is how many steps a VM gets done at least, and how often the job saves by itself.
	stride int
	// keepsInterval is whether a resumed job saves as often as its checkpoint says, whatever it is told.
	keepsInterval bool
	// result is what a finished job has computed.
	result func(h *host, job *harness.Process, folder string) string
}

// wholeRound takes the job over four VMs, and compares its result with an unbroken run's.
func (j steppedJob) wholeRound(h *host) {
	h.edit("\nhandlers:", "\nbudget: 10m\nhandlers:") // so that a loaded machine cuts no save
	h.restore("nothing_saved")
	saveEvery := never // so that only the ask can have saved on the first VM
	if j.keepsInterval {
		saveEvery = j.stride
	}
	reached := j.preempted(h, 0, saveEvery)
	reached = j.lostWithNoNotice(h, reached)
	// On the third, the ask and the upload meet the job's own saves.
	reached = j.preempted(h, reached.saved, j.stride)
	if from := j.finish(h, (reached.last/j.stride+2)*j.stride); from < reached.saved {
		h.t.Errorf("the last VM resumed after step %d, want %d or later", from, reached.saved)
	}
}

// progress is what a VM has left: a checkpoint of a step between these two.
type progress struct{ saved, last int }

func (j steppedJob) preempted(h *host, earliest, saveEvery int) progress {
	agent := h.Daemon("--once", "--json")
	job, from := j.resume(h, earliest, saveEvery)
	j.awaitStep(h, job, from+2*j.stride)
	harness.WantText(h.t, h.init(), "from these recipes: "+j.recipe+", disks.")
	atNotice := j.lastStep(h, job)
	h.Metadata.Preempt()
	harness.WantResults(h.t, agent.Report(), j.recipe+"=ok")
	saved := atNotice
	if strings.Contains(h.recipe, "exit: true") {
		job.Wait()
		saved = j.lastStep(h, job) - 1 // Hugging Face may save as a step begins, and still do that step
	}
	h.replaceVM(job)
	if log := job.Stderr.String(); strings.Contains(log, "DataLoader worker") {
		h.t.Errorf("a data loader was harmed:\n%s", log)
	}
	h.t.Logf("a VM resumed after step %d, and had its notice at step %d", from, atNotice)
	return progress{saved: saved, last: j.lastStep(h, job)}
}

// lostWithNoNotice cuts the power once one of the job's own saves is in the bucket.
func (j steppedJob) lostWithNoNotice(h *host, before progress) progress {
	agent := h.Daemon()
	job, from := j.resume(h, before.saved, j.stride)
	j.awaitStep(h, job, from+2*j.stride)
	// The first new upload may have begun before the job's first save.
	seen := h.checkpoints()
	known := len(seen)
	harness.Eventually(h.t, "two uploads of saves that nobody asked for", func() bool {
		seen = append(seen, h.checkpoints()...)
		slices.Sort(seen)
		seen = slices.Compact(seen)
		return len(seen) >= known+2
	})
	h.replaceVM(agent, job)
	h.t.Logf("a VM resumed after step %d, and failed with no notice", from)
	return progress{saved: from + 1, last: j.lastStep(h, job)}
}

// resume starts a run that has no end, and checks that the steps up to earliest are not done again.
func (j steppedJob) resume(h *host, earliest, saveEvery int) (job *harness.Process, from int) {
	h.t.Helper()
	job = j.start(h, j.folder, never, saveEvery)
	if from = j.resumedAfter(h, job); from < earliest {
		h.t.Fatalf("it resumed after step %d, want %d or later", from, earliest)
	}
	return job, from
}

// finish runs the job to its end, compares it with an unbroken run, and returns the step after which it resumed.
func (j steppedJob) finish(h *host, steps int) (from int) {
	h.t.Helper()
	job, unbroken := j.start(h, j.folder, steps, never), j.start(h, "/srv/unbroken", steps, never)
	from = j.resumedAfter(h, job)
	mustSucceed(h.t, job)
	mustSucceed(h.t, unbroken)
	if got, want := j.result(h, job, j.folder), j.result(h, unbroken, "/srv/unbroken"); got != want {
		h.t.Errorf("the result is\n%s\nand that of an unbroken run\n%s", got, want)
	}
	h.t.Logf("a VM resumed after step %d, and finished at step %d", from, steps)
	return from
}

func (j steppedJob) resumedAfter(h *host, job *harness.Process) int {
	h.t.Helper()
	first := number(h.t, awaitMatch(h.t, job, j.stepLine.String())[1])
	if j.printsStart {
		return first
	}
	return first - 1
}

func (j steppedJob) lastStep(h *host, job *harness.Process) int {
	lines := j.stepLine.FindAllStringSubmatch(job.Stdout.String(), -1)
	return number(h.t, lines[len(lines)-1][1])
}

func (j steppedJob) awaitStep(h *host, job *harness.Process, step int) {
	h.t.Helper()
	harness.Eventually(h.t, "the job to get further", func() bool { return j.lastStep(h, job) >= step })
}
