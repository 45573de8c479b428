//go:build recipes

package recipes

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"spot-agent/test/internal/harness"
)

func number(t *testing.T, text string) int {
	n, err := strconv.Atoi(text)
	harness.Must(t, err)
	return n
}

// trainer is one of the examples that take a folder, the steps and how often to save.
func trainer(recipe string, command ...string) steppedJob {
	return steppedJob{
		recipe:   recipe,
		folder:   "/srv/" + recipe,
		stepLine: regexp.MustCompile(`(?m)^step (\d+)\b.*\n`),
		stride:   10,
		start: func(h *host, folder string, steps, saveEvery int) *harness.Process {
			return h.start(command[0], slices.Concat(command[1:], []string{folder, strconv.Itoa(steps), strconv.Itoa(saveEvery)})...)
		},
		result: func(h *host, job *harness.Process, _ string) string {
			return awaitMatch(h.t, job, `^finished with .*\d.*\n`)[0]
		},
	}
}

func TestPythonFinishesOnAnotherVM(t *testing.T) {
	job := trainer("python", "/usr/bin/python3", example("train.py"))
	job.folder = "/srv/train"
	onHost(t, job.recipe, job.wholeRound)
}

func TestTrainingGoesOnWithItsWorkersAfterTheAsk(t *testing.T) {
	onHost(t, "python", func(h *host) {
		// A wrapper has the script in its command line too, and would die of the signal.
		job := h.start("sh", "-c", "/usr/bin/python3 "+example("train.py")+"; exit $?")
		awaitMatch(t, job, `^step 20 `)
		script := childrenOf(t, job.PID())[0]
		workers := childrenOf(t, script)

		h.preempt("python=ok")
		saved := number(t, awaitMatch(t, job, `^saved at step (\d+)\n`)[1])
		awaitMatch(t, job, fmt.Sprintf(`^step %d `, saved+20))
		if now := childrenOf(t, script); len(workers) != 2 || !slices.Equal(now, workers) {
			t.Errorf("workers were %v and are %v", workers, now)
		}
	})
}

// waitsForChild runs its arguments as a launcher does, and SIGUSR1 would kill it.
const waitsForChild = "import subprocess, sys\nsubprocess.run([sys.executable, '-u', *sys.argv[1:]])\n"

func TestOnlyTheScriptThatPythonRunsIsAsked(t *testing.T) {
	onHost(t, "python", func(h *host) {
		h.Write("accelerate/commands/launch.py", waitsForChild)
		h.Write("lint.py", "import time\nprint('linting', flush=True)\ntime.sleep(3600)\n")
		h.run("mkdir", "my job")
		h.run("cp", example("train.py"), "my job")
		launcher := h.start("/usr/bin/python3", "-X", "dev", "-m", "accelerate.commands.launch", "-W", "ignore", "my job/train.py")
		linter := h.start("/usr/bin/python3", "lint.py", "train.py")
		awaitMatch(t, launcher, `^step 1 `)
		awaitMatch(t, linter, `^linting`)
		h.preempt("python=ok")
		if launcher.Exited() || linter.Exited() {
			t.Errorf("the launcher has ended: %t; the linter: %t", launcher.Exited(), linter.Exited())
		}

		// A pattern that takes the launcher too still reaches only the rank.
		h.Reboot()
		before, _, _ := strings.Cut(h.Read("config.yaml"), "{match:")
		h.Configure(before + "{match: job/train}\n    until: {file: /srv/train/checkpoint.json}")
		h.preempt("python=ok")
		if launcher.Exited() {
			t.Error("the launcher has ended")
		}
	})
}
