package storage

import (
	"encoding/json"
	"os"
	"slices"
	"testing"

	"spot-agent/internal/checkpoint/restore"
	"spot-agent/test/internal/harness"
)

func TestRestoreSaysWhatItDoesWithAnUnfinishedSave(t *testing.T) {
	server := start(t)
	text, asJSON := saved(t, server), newVM(t, server, restoring)
	text.write(files{"step-1/w": "whole"})
	text.Run(0, "save")
	asJSON.restore(0)
	half := files{"step-1/w": "half", "step-1/.incomplete": ""}
	text.write(half)
	asJSON.write(half)

	expectText(t, text.restore(0), `moved aside to \S+-unfinished\S+, because it is unfinished.*: data/step-1\n`,
		"put back from the checkpoint: data/step-1\n", "now matches checkpoint")
	var result restore.Result
	harness.Must(t, json.Unmarshal([]byte(asJSON.restore(0, "--json")), &result))
	u, want := result.Unfinished, []string{"data/step-1"}
	if u == nil || !slices.Equal(u.Names, want) || !slices.Equal(u.PutBack, want) || asJSON.Read("data/step-1/w") != "whole" {
		t.Fatalf("result: %+v", result)
	}
	if aside, err := os.ReadFile(u.Folder + "/data/step-1/w"); string(aside) != "half" {
		t.Errorf("moved aside %q, %v", aside, err)
	}
}
