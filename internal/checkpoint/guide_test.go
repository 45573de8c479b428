package checkpoint

import (
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"spot-agent/internal/action/evidence"
)

func TestThePatternsOfTheGuideFindEachProgramsLastFile(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile("../../docs/reference/checkpoints.md")
	if err != nil {
		t.Fatal(err)
	}
	// The first file of each ends a whole save. The others belong to it, or to a save under way.
	layouts := map[string]string{
		"Hugging Face `Trainer`":         "checkpoint-5/trainer_state.json checkpoint-5/optimizer.pt checkpoint-10/model.safetensors",
		"Lightning":                      "epoch=1-step=50.ckpt hparams.yaml",
		"`torch.distributed.checkpoint`": "step-5/.metadata step-5/__0_0.distcp step-6/.metadata.tmp",
		"Orbax":                          "5/_CHECKPOINT_METADATA 6.orbax-checkpoint-tmp/_CHECKPOINT_METADATA 7.orbax-checkpoint-tmp-0/_CHECKPOINT_METADATA",
		"Keras 3":                        "training_metadata.json latest.weights.h5",
		"GROMACS":                        "state.cpt state_prev.cpt md.log",
		"LAMMPS":                         "restart.1000 log.lammps",
	}
	rows := regexp.MustCompile("(?m)^\\| (.*?) \\| `/out/(.*?)` \\|").FindAllStringSubmatch(string(page), -1)
	if len(rows) != len(layouts) {
		t.Fatalf("the guide has %d programs, and the test %d", len(rows), len(layouts))
	}
	for _, row := range rows {
		out, names := t.TempDir(), strings.Fields(layouts[row[1]])
		for _, name := range names {
			file := filepath.Join(out, name)
			if err := errors.Join(os.MkdirAll(filepath.Dir(file), 0o700), os.WriteFile(file, []byte(name), 0o600)); err != nil {
				t.Fatal(err)
			}
		}
		watcher := evidence.Watcher{Pattern: filepath.Join(out, row[2])}
		found := watcher.Next()
		for giveUp := time.Now().Add(time.Minute); len(found) == 0 && time.Now().Before(giveUp); found = watcher.Next() {
			time.Sleep(20 * time.Millisecond)
		}
		if len(found) != 1 || found[0] != filepath.Join(out, names[0]) {
			t.Errorf("%s: found %v", row[1], found)
		}
	}
}
