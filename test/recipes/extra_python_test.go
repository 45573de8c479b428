//go:build recipes

package recipes

import (
	"os"
	"path/filepath"
	"testing"

	"spot-agent/test/internal/harness"
)

// python has the libraries that `make setup-recipes-extra` installs.
func python() string { return os.Getenv("RECIPE_PYTHON") }

func TestExtraTrainersFinishOnAnotherVM(t *testing.T) {
	t.Parallel()
	torchrun := filepath.Join(filepath.Dir(python()), "torchrun")
	for _, job := range []steppedJob{
		trainer("lightning", python(), example("lightning/train.py")),
		trainer("huggingface", python(), example("huggingface/train.py")),
		trainer("torchrun", torchrun, "--nproc-per-node", "2", example("torchrun/train.py")),
	} {
		job.stride = 80 // each VM's share is longer than half an epoch
		job.keepsInterval = job.recipe == "huggingface"
		t.Run(job.recipe, func(t *testing.T) { onHost(t, job.recipe, job.wholeRound) })
	}
}

func TestExtraHuggingFaceResumesFromTheSaveBeforeAHalfWrittenOne(t *testing.T) {
	t.Parallel()
	job := trainer("huggingface", python(), example("huggingface/train.py"))
	for name, c := range map[string]struct {
		fate, result string
		keepsDisk    bool
	}{
		"hangs":             {fate: "hangs", result: "timeout"},
		"dies":              {fate: "dies", result: "failed"},
		"dies-on-kept-disk": {fate: "dies", result: "failed", keepsDisk: true},
	} {
		t.Run(name, func(t *testing.T) {
			onHost(t, job.recipe, func(h *host) {
				h.restore("nothing_saved")
				broken := h.start(python(), testdata("half_save/train.py"), c.fate, example("huggingface/train.py"), job.folder, "100", "20")
				awaitMatch(t, broken, `^half way`)
				const half = "/srv/huggingface/checkpoint-60"
				if !exists(half+"/model.safetensors") || exists(half+"/trainer_state.json") {
					t.Fatalf("the save is not half written:\n%s", h.run("find", job.folder))
				}
				h.preempt("huggingface=" + c.result)
				if c.keepsDisk {
					h.Reboot()
					h.Run(0, "restore")
				} else {
					h.replaceVM(broken)
				}

				if exists(half) {
					t.Errorf("the half-written save is there after the restore:\n%s", h.run("find", job.folder))
				}
				if from := job.finish(h, 100); from != 40 {
					t.Errorf("it resumed after step %d, want 40", from)
				}
			})
		})
	}
}

// startCelery returns a worker that is in the task "first", with "second" queued.
func startCelery(h *host) *harness.Process {
	startRedis(h)
	h.Env = append(h.Env, "PYTHONPATH="+testdata(""), "PYTHONDONTWRITEBYTECODE=1")
	worker := h.start(filepath.Join(filepath.Dir(python()), "celery"), "-A", "tasks", "worker", "--concurrency=1", "--without-mingle", "--without-gossip")
	h.run(python(), "-c", "from tasks import work; work.delay('first'); work.delay('second')")
	h.AwaitFile("first.started")
	return worker
}

func TestExtraCeleryFinishesItsTask(t *testing.T) {
	onHost(t, "celery", func(h *host) {
		worker := startCelery(h)
		harness.WantText(t, h.run(harness.Binary(), "init"), "from these recipes: celery, redis, disks.")
		agent := h.Daemon("--once", "--json")
		h.Metadata.Preempt()
		awaitMatch(t, worker, "Warm shutdown")
		h.Write("release", "")
		harness.WantResults(t, agent.Report(), "celery=ok celery-abort=skipped")
		h.AwaitFile("first.done")
		if queued := h.run("redis-cli", "LLEN", "celery"); queued != "1" {
			t.Errorf("%s tasks are queued, want the one that had not started", queued)
		}
	})
}

func TestExtraCeleryHandsALongTaskBack(t *testing.T) {
	onHost(t, "celery", func(h *host) {
		startCelery(h)
		h.preempt("celery=timeout celery-abort=ok")
		if queued := h.run("redis-cli", "LLEN", "celery"); queued != "2" {
			t.Errorf("%s tasks are queued, want both", queued)
		}
	})
}
