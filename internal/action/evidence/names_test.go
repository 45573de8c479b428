package evidence

import "testing"

func TestNames(t *testing.T) {
	for _, c := range []struct {
		pattern, path string
		want          bool
	}{
		{"/tmp/k/state.json", "/tmp/k/state.json", true},
		{"/k/state.json", "/k/notes.txt", false},
		{"/k/step-*", "/k/step-2/model", true},
		{"/k/step-*", "/k/step-2.tmp/model", false},
		{"/k/step-*/done", "/k/step-2", false},
		{"/k", "/k/.hidden", false},
		{"/k/.done-*", "/k/.done-2", true},
		{"/runs/*/state.cpt", "/runs/temp_300/state.cpt", true},
		{"/runs", "/runs/tmp_sweep/.cache/new.part-3/temp_300.cpt", true},
		{"/k/*/state", "/k/tmp-checkpoint-500/state", false},
		{"/k/*/state", "/k/5.orbax-checkpoint-tmp/state", false},
		{"/k/*", "/k/ckpt.tmp", false},
		{"/k[1]/done", "/k[1]/done", true},
	} {
		if got := Names(c.pattern, c.path); got != c.want {
			t.Errorf("Names(%q, %q) = %v", c.pattern, c.path, got)
		}
	}
}
