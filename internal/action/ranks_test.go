package action_test

import (
	"fmt"
	"path/filepath"
	"testing"

	"spot-agent/event"
	"spot-agent/internal/action"
)

// ranks starts a process for each of the traps, and returns the keys that ask them all.
func (r *trial) ranks(traps ...string) (keys string) {
	name := filepath.Base(r.dir)
	setup := "cp /bin/sh " + name + "\n"
	for i, trap := range traps {
		r.write(fmt.Sprint("rank", i), fmt.Sprintf("trap '%s' USR1; echo $$ >%d.pid; while :; do sleep 0.02; done", trap, i))
		setup += fmt.Sprintf("./%s <rank%d &\n", name, i)
	}
	r.workload(setup)
	for i := range traps {
		r.awaitPID(fmt.Sprint(i, ".pid"))
	}
	return "type: saver, signal: USR1, process: {name: " + name + "}, "
}

func TestOneRanksFileDoesNotSpeakForAnother(t *testing.T) {
	const slow = untilGo + "; echo 1 >rank1.pt"
	for name, first := range map[string]string{"the first lives on": "echo 1 >rank0.pt", "the first exits": "echo 1 >rank0.pt; exit 0"} {
		t.Run(name, func(t *testing.T) {
			r := newTrial(t)
			r.start(r.ranks(first, slow) + "until: {file: '*.pt'}")
			r.stillWaits("may not be all that they save")
			r.write("go", "")
			r.ends(event.OK, "2 files were written")
		})
	}
	t.Run("and the time runs short", func(t *testing.T) {
		r := newTrial(t)
		hurry := r.cutComesForward()
		r.start(r.ranks("echo 1 >rank0.pt", slow) + "until: {file: '*.pt'}")
		r.stillWaits("may not be all that they save")
		hurry()
		r.ends(event.Unconfirmed, "`count`")
		r.wantFlags(true, false)
	})
}

func TestAJobInWhichOneRankSaves(t *testing.T) {
	for name, c := range map[string]struct{ old, file, other, until string }{
		"a literal name":    {"", "model.pt", ":", "file: model.pt"},
		"a count":           {"", "model.pt", ":", "file: '*.pt', count: 1"},
		"a step's number":   {"", "step-1.pt", ":", "file: 'step-*.pt'"},
		"as the last time":  {"a1.pt", "a2.pt", ":", "file: '*.pt'"},
		"the other exits 0": {"", "model.pt", "exit 0", "file: '*.pt'"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newTrial(t)
			if c.old != "" {
				r.write(c.old, "1")
			}
			r.start(r.ranks("echo 1 >.new; sleep 0.05; mv .new "+c.file, c.other) + "until: {" + c.until + "}")
			r.ends(event.OK, c.file+" was written")
		})
	}
}

func TestWhichNamesStandForAWholeSave(t *testing.T) {
	for _, c := range []struct {
		pattern, file string
		want          bool
	}{
		{"/d/model.pt", "/d/model.pt", true},
		{"/d/checkpoint-*/trainer_state.json", "/d/checkpoint-1/trainer_state.json", true},
		{"/d/*/done", "/d/1200/done", true},
		{"/d/step-*.pt", "/d/step-0.pt", true},
		{"/d/*.ckpt", "/d/epoch=1-step=50.ckpt", true},
		{"/d/model_*.pt", "/d/model_step7.pt", true},
		{"/d/ckpt-*.pt", "/d/ckpt-500.pt", true},
		{"/d/ckpt-*.pt", "/d/ckpt-1.pt", false},
		{"/d", "/d/step-7.pt", false},
		{"/d/*/model.pt", "/d/1/model.pt", false},
		{"/d/rank*/model.pt", "/d/rank0/model.pt", false},
		{"/d/step-*.pt", "/d/step-7-rank0.pt", false},
		{"/d/step-*/*.pt", "/d/step-7/a.pt", false},
		{"/d/shard-*.pt", "/d/shard-4711.pt", false},
	} {
		if got := action.NamesWholeSave(c.pattern, c.file, 2); got != c.want {
			t.Errorf("%s in %s: got %t", c.file, c.pattern, got)
		}
	}
}

func TestWritersAreCountedByTheNumbersInNames(t *testing.T) {
	for _, c := range []struct {
		files []string
		want  int
	}{
		{[]string{"/d/s7/model-0.pt", "/d/s7/optim-0.pt"}, 1},
		{[]string{"/d/s7/meta.json", "/d/s7/rank0.pt"}, 1},
		{[]string{"/d/rank0/model.pt", "/d/rank0/optim.pt"}, 1},
		{[]string{"/d/rank0/model.pt", "/d/rank1/model.pt"}, 2},
		{[]string{"/d/s7/meta.json", "/d/s7/rank0.pt", "/d/s7/rank1.pt"}, 2},
		{[]string{"/d/s7/actor.pt", "/d/s7/critic.pt"}, 2},
	} {
		if got := action.CountWriters(c.files); got != c.want {
			t.Errorf("%q: got %d, want %d", c.files, got, c.want)
		}
	}
}
