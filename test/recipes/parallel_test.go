//go:build recipes

package recipes

import (
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"spot-agent/test/internal/harness"
)

// slowTask writes its output in two halves, so some task is always half way.
const slowTask = `echo {} >>"$STARTED"; (seq {} 7 9000; sleep 0.1; seq {} 11 9000)`

// taskRunner is GNU parallel with its options and task.
type taskRunner []string

func (r taskRunner) start(h *host, folder string, tasks int) *harness.Process {
	harness.Must(h.t, os.MkdirAll(folder, 0o755))
	script := `seq "$0" | parallel --will-cite --jobs 3 --joblog joblog --resume-failed "$@"`
	cmd := h.Command("sh", append([]string{"-c", script, strconv.Itoa(tasks)}, r...)...)
	cmd.Dir, cmd.Env = folder, append(cmd.Env, "STARTED="+h.Path("started"), "HOME="+h.Dir)
	return harness.Start(h.t, cmd)
}

var succeededTask = regexp.MustCompile(`(?m)^(\d+)(?:\t[^\t]+){5}\t0\t0\t.*\n`)

func loggedTasks(t *testing.T) (tasks []int) {
	log, _ := os.ReadFile("/srv/parallel/joblog")
	for _, line := range succeededTask.FindAllSubmatch(log, -1) {
		tasks = append(tasks, number(t, string(line[1])))
	}
	return tasks
}

func TestParallelFinishesOnAnotherVM(t *testing.T) {
	t.Parallel()
	for name, runner := range map[string]taskRunner{
		"renamed":    {slowTask + " >{#}.tmp && mv {#}.tmp {#}.out"},
		"redirected": {slowTask + " >{#}.out"},
		"results":    {"--results", "{#}.out", slowTask},
	} {
		t.Run(name, func(t *testing.T) { onHost(t, "parallel", runner.wholeRound) })
	}
}

func (r taskRunner) wholeRound(h *host) {
	h.edit("\nhandlers:", "\nbudget: 10m\nhandlers:") // so that a loaded machine cuts no save
	h.restore("nothing_saved")
	var restored []int
	for _, save := range []func(){
		func() { h.preempt("parallel=ok") },
		func() { h.Run(0, "save") }, // as the timer does, before a failure with no notice
	} {
		job := r.start(h, "/srv/parallel", never)
		harness.Eventually(h.t, "more tasks to end", func() bool { return len(loggedTasks(h.t)) > len(restored)+10 })
		harness.WantText(h.t, h.init(), "from these recipes: parallel, disks.")
		ended := loggedTasks(h.t)
		save()
		h.replaceVM(job)
		if restored = loggedTasks(h.t); len(restored) < len(ended) {
			h.t.Fatalf("the tasks %v had ended before the save, and %v came back", ended, restored)
		}
	}

	tasks := slices.Max(restored) + 10
	mustSucceed(h.t, r.start(h, "/srv/parallel", tasks))
	for task := range strings.FieldsSeq(h.Read("started")) {
		if slices.Contains(restored, number(h.t, task)) {
			h.t.Errorf("task %s ran again", task)
		}
	}
	mustSucceed(h.t, r.start(h, "/srv/unbroken", tasks))
	h.run("diff", "--recursive", "--brief", "--exclude=joblog", "/srv/parallel", "/srv/unbroken")
	h.t.Logf("the last VM resumed with %d of %d tasks done", len(restored), tasks)
}
