package recipes

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"spot-agent/internal/config"
)

// mustLoad also refuses a warning, such as one that a handler may get no time.
func mustLoad(t *testing.T, text string) {
	t.Helper()
	loaded, err := config.Parse("init", []byte(text))
	if err != nil {
		t.Fatalf("%v\n%s", err, text)
	} else if len(loaded.Warnings) > 0 {
		t.Fatalf("%v\n%s", loaded.Warnings, text)
	}
}

func TestEachRecipeIsPrintedWhole(t *testing.T) {
	for _, recipe := range all {
		mustLoad(t, recipe.text())
		printed := Combine([]Recipe{recipe}, "gs://mine")
		mustLoad(t, printed)
		for line := range strings.Lines(recipe.text()) {
			if strings.HasPrefix(line, "    upload:") {
				line = `    upload: "gs://mine/` + recipe.Name + "\"\n"
			}
			if !strings.Contains(printed, line) {
				t.Errorf("%s: init leaves out %q", recipe.Name, line)
			}
		}
		if recipe.sample != "" && strings.Count(recipe.text(), recipe.sample) != 1 {
			t.Errorf("%s: %s must stand in it once", recipe.Name, recipe.sample)
		}
		if _, err := Named(recipe.serves...); err != nil {
			t.Errorf("%s: %v", recipe.Name, err)
		}
	}
}

func TestAnyRecipesCombine(t *testing.T) {
	mustLoad(t, Combine(nil, ""))
	mustLoad(t, Combine(all, ""))
	mustLoad(t, Combine(all, "file:///mnt/my disk #2/"))
	random := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		mustLoad(t, Combine(slices.DeleteFunc(All(), func(Recipe) bool { return random.IntN(2) == 0 }), "gs://mine/${SPOT_INSTANCE}"))
	}
}

func TestNoBucketIsUsedUntilTheUserNamesOne(t *testing.T) {
	printed := Combine(all, "")
	if live := regexp.MustCompile(`(?m)^[^#]*(gs://|upload:|restore:).*`).FindString(printed); live != "" {
		t.Errorf("init prints %q", live)
	}
	uncommented := regexp.MustCompile(`# (upload|restore):`).ReplaceAllString(printed, "$1:")
	if _, err := config.Parse("init", []byte(uncommented)); err == nil || !strings.Contains(err.Error(), `"YOUR_BUCKET" is not a bucket name`) {
		t.Errorf("with the placeholder left in: %v", err)
	}
	mustLoad(t, strings.ReplaceAll(uncommented, "YOUR_BUCKET", "mine"))
}

func TestAStoreOutlastsItsClients(t *testing.T) {
	recipes, err := Named("Redis", "celery", "nginx", "redis", "python")
	if err != nil {
		t.Fatal(err)
	}
	if text := Combine(recipes, ""); !strings.Contains(text, "- name: redis\n    after: [nginx, celery-abort]") {
		t.Error(text)
	}
}

func TestAnUnknownNameGetsAHint(t *testing.T) {
	if _, err := Named("nginx", "postgres"); err == nil || !strings.Contains(err.Error(), `did you mean "postgresql"`) {
		t.Error(err)
	}
}

func TestDetection(t *testing.T) {
	dir := t.TempDir()
	for name, source := range map[string]string{
		"fit.py": "import lightning as L\n", "sft.py": "from transformers import Trainer\nTrainer(model).train()\n",
		"loop.py": "loss.backward()\n", "serve.py": "from transformers import pipeline\n",
		"shard.py": "import torch.distributed.checkpoint as dcp\nloss.backward()\n", "convert.py": "from torch.distributed.checkpoint import load\n",
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(source), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	for lines, want := range map[string]string{
		"nginx|postgres -D x|redis-server":                                                       "nginx redis postgresql",
		"vim train.py|less nginx|python3|python3 -m pytest train.py":                             "",
		"python3 $DIR/serve.py|python3 train'\x1b.py":                                            "",
		"python3.12 -u $DIR/fit.py --lr 1|python $DIR/sft.py":                                    `lightning:fit\.py huggingface:sft\.py`,
		"python $DIR/loop.py|python $DIR/loop.py|python /Train.py":                               `python:(loop\.py|Train\.py)`,
		"python /venv/bin/torchrun $DIR/shard.py|python -u $DIR/shard.py|python $DIR/convert.py": `torchrun:shard\.py`,
		"mpirun -np 2 lmp_mpi -in in.melt|/opt/bin/lmp_mpi -in in.melt":                          "lammps",
		"perl /usr/bin/parallel -j4 --joblog log --resume-failed gzip":                           "parallel",
		"/usr/bin/perl /usr/bin/parallel --jl=log gzip":                                          "parallel",
		"perl /usr/bin/parallel gzip|parallel -j4 gzip -- --joblog|sqlite3 app.db|less lmp":      "",
		"python /venv/bin/celery -A app worker":                                                  "celery",
		"python -X dev -W ignore $DIR/loop.py|python lint.py train.py":                           `python:loop\.py`,
		"python -m accelerate.commands.launch train.py":                                          "",
		"python constraints.py|python pretrain.py":                                               `python:pretrain\.py`,
		"python /venv/bin/celery -A worker beat":                                                 "",
		"slurmd|nomad agent|gitlab-runner run|buildkite-agent start":                             "gitlab-runner buildkite slurm nomad",
	} {
		m := &machine{}
		for line := range strings.SplitSeq(strings.ReplaceAll(lines, "$DIR", dir), "|") {
			args := strings.Fields(line)
			m.processes = append(m.processes, process{name: args[0], args: args})
		}
		var got []string
		found := m.recipes(t.Context())
		for _, recipe := range found {
			got = append(got, strings.TrimSuffix(recipe.Name+":"+recipe.found, ":"))
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%q: found %q, want %q", lines, got, want)
		}
		mustLoad(t, Combine(found, ""))
	}
}

func TestAnEngineThatCannotBeAskedIsReported(t *testing.T) {
	t.Setenv("DOCKER_HOST", "unix://"+filepath.Join(t.TempDir(), "none.sock"))
	m := &machine{processes: []process{{name: "dockerd", args: []string{"dockerd"}}}}
	if found := m.recipes(t.Context()); len(m.doubts) != 1 || !strings.Contains(Combine(found, ""), "container: [web, worker]") {
		t.Errorf("doubts %v with:\n%s", m.doubts, Combine(found, ""))
	}
}
