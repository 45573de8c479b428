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

// lastStep returns the last step that a training program has printed.
func lastStep(t *testing.T, job *harness.Process) int {
	steps := regexp.MustCompile(`(?m)^step (\d+)\b.*\n`).FindAllStringSubmatch(job.Stdout.String(), -1)
	if len(steps) == 0 {
		t.Fatal("it has printed no step")
	}
	return number(t, steps[len(steps)-1][1])
}

func number(t *testing.T, text string) int {
	n, err := strconv.Atoi(text)
	harness.Must(t, err)
	return n
}

func TestTrainingResumesAtTheStepOfTheNotice(t *testing.T) {
	onHost(t, "python", func(h *host) {
		// A wrapper has the script in its command line too, and would die of the signal.
		job := h.start("sh", "-c", "/usr/bin/python3 "+example("train.py")+"; exit $?")
		awaitMatch(t, job, `^step 20 `)
		trainer := childrenOf(t, job.PID())[0]
		workers := childrenOf(t, trainer)

		agent := h.Daemon("--once", "--json")
		atNotice := lastStep(t, job)
		h.Metadata.Preempt()
		harness.WantResults(t, agent.Report(), "python=ok")
		saved := number(t, awaitMatch(t, job, `^saved at step (\d+)\n`)[1])
		nextLine := awaitMatch(t, job, fmt.Sprintf(`^step %d .*\n`, saved+1))[0]
		awaitMatch(t, job, fmt.Sprintf(`^step %d `, saved+20))
		if now := childrenOf(t, trainer); len(workers) != 2 || !slices.Equal(now, workers) || saved < atNotice {
			t.Errorf("workers were %v and are %v; it saved at step %d after a notice at %d", workers, now, saved, atNotice)
		}
		cutPower(job)

		job = h.start("/usr/bin/python3", example("train.py"))
		awaitMatch(t, job, `^step \d+ .*\n`)
		harness.WantText(t, job.Stdout.String(), fmt.Sprintf("resumed at step %d\n%s", saved, nextLine))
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
