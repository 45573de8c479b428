package jobs

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"spot-agent/event"
	"spot-agent/internal/testutil/needs"
	"spot-agent/test/internal/harness"
)

func (w *world) awaitMaking(file string) {
	harness.Eventually(w.t, "the keeper's note", func() bool { return strings.Contains(w.Read("work/.spot-job/sim/making.json"), file) })
}

// make deletes a half-written target on SIGTERM, and takes it for finished after any other end.
func TestMakeKeepsNoHalfTargetWhenThereIsNoNotice(t *testing.T) {
	t.Parallel()
	needs.Program(t, "make")
	for name, next := range map[string]func(*world, *vm) *vm{
		"the same VM":            func(_ *world, v *vm) *vm { return v },
		"the disk on another VM": func(w *world, _ *vm) *vm { return w.newVM() },
		"a fresh disk":           func(w *world, _ *vm) *vm { w.loseDisk(); return w.newVM() },
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, "run: [make, -s, GATES=$GATES]"+uploaded)
			v := w.newVM()
			v.exec()
			w.workTo(2)
			w.awaitMaking("part-3")
			v.Run(0, "save")
			v.cut()
			v = next(w, v)
			v.exec()
			v.finish()
			want(t, "the result", w.fetch("out.txt"), everyStepOnce)
		})
	}
}

// No date would make it build this one again, nor one that is between two steps of its recipe.
func TestMakeKeepsNoHalfTargetThatHasNoPrerequisite(t *testing.T) {
	t.Parallel()
	needs.Program(t, "make")
	const wait = "echo 1 >$(WORK)/step; until [ -e $(GATES)/2 ]; do sleep 0.01; done"
	for name, c := range map[string]struct {
		recipe    string
		losesDisk bool
	}{
		"it is open":           {recipe: "{ echo first half; " + wait + "; echo second half; } >$@"},
		"it is closed for now": {recipe: "echo first half >>$@\n\t" + wait + "\n\techo second half >>$@"},
		"a fresh disk":         {recipe: "echo first half >>$@; " + wait + "; echo second half >>$@", losesDisk: true},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, "run: [make, -s, -f, top.mk, GATES=$GATES, WORK=$WORK]"+uploaded)
			w.Write("work/top.mk", "all:\n\techo $(MAKEFLAGS); test $(MAKEFILE_LIST) = top.mk\n\t$(MAKE) -C data $(MAKEOVERRIDES)\n")
			w.Write("work/data/Makefile", "all: earlier download\nearlier:\n\techo whole >$@; echo $@ >>begun\ndownload:\n\t"+c.recipe+"\n")
			v := w.newVM()
			v.exec()
			w.workTo(1)
			w.awaitNoteAfter("work/step")
			w.awaitNoteAfter("work/.spot-job/sim/making.json")
			v.Run(0, "save")
			if v.cut(); c.losesDisk {
				w.loseDisk()
				v = w.newVM()
			}
			v.exec()
			v.finish()
			want(t, "the result", w.fetch("data/download"), "first half\nsecond half")
			want(t, "what else was made", w.fetch("data/begun"), "earlier")
			aside, _ := filepath.Glob(w.Path("work/.spot-job/sim/.spot-agent-aside.*/data/*"))
			if len(aside) != 1 || filepath.Base(aside[0]) != "download" {
				t.Errorf("%q lie aside", aside)
			}
		})
	}
}

// The keeper is held still, so no glance can have seen the target.
func TestMakeKeepsNoHalfTargetThatItHadOnlyJustBegun(t *testing.T) {
	t.Parallel()
	needs.Program(t, "make")
	const recipe = "echo first half >>\"$@\"; echo 1 >step; until [ -e $(GATES)/2 ]; do sleep 0.01; done; echo second half >>\"$@\""
	for name, run := range map[string]string{
		"make was running": "exec make -s -f own.mk GATES=$0 pause all",
		"make too was new": "until [ -e $0/1 ]; do sleep 0.01; done; make -s -f own.mk GATES=$0 all",
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, "run: [sh, -c, 'touch waiting; "+run+"', $GATES]"+uploaded)
			w.Write("work/own.mk", "SHELL = /bin/bash\n.SHELLFLAGS = -eu -c\nall: it's,new with-source\nit's,new:\n\t"+recipe+
				"\nwith-source: own.mk\n\ttouch $@\npause:\n\tuntil [ -e $(GATES)/1 ]; do sleep 0.01; done\n")
			v := w.newVM()
			v.exec()
			w.AwaitFile("work/waiting")
			if strings.Contains(run, "pause") {
				w.awaitMaking("pause")
			}
			v.keeper.Signal(syscall.SIGSTOP)
			w.workTo(1)
			v.cut()
			v.exec()
			v.finish()
			want(t, "the result", w.fetch("it's,new"), "first half\nsecond half")
		})
	}
}

// make leaves these even on SIGTERM.
func TestMakeFinishesATargetThatItDoesNotDelete(t *testing.T) {
	t.Parallel()
	needs.Program(t, "make")
	const wait = "echo 1 >step; until [ -e $(GATES)/2 ]; do sleep 0.01; done"
	for name, c := range map[string]struct{ flags, rule, result string }{
		"a precious one":                   {"-s", "out: own.mk\n\techo first half >$@; " + wait + "; echo second half >>$@", "out"},
		"a precious one, with no source":   {"-s", "out:\n\techo first half >>$@; " + wait + "; echo second half >>$@", "out"},
		"the same in a sub-make, under -e": {"-se", "out:\n\techo first half >>$@; " + wait + "; echo second half >>$@", "out"},
		"a folder, with no source":         {"-s", "out:\n\ttest -z '$^'; mkdir -p $@; echo first half >$@/a; " + wait + "; echo second half >>$@/a", "out/a"},
		"a folder":                         {"-s", "out: own.mk\n\tmkdir -p $@; echo first half >$@/a; " + wait + "; echo second half >>$@/a", "out/a"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, "run: [make, "+c.flags+", -f, own.mk, GATES=$GATES]"+uploaded)
			w.Write("work/own.mk", ".PRECIOUS: out\nall: earlier\n\t$(MAKE) -f own.mk out\nearlier:\n\ttouch $@; echo $@ >>begun\n"+c.rule+"\n")
			v := w.newVM()
			v.exec()
			w.workTo(1)
			v.preempt(event.OK)
			v.cut()
			w.loseDisk()
			v = w.newVM()
			v.exec()
			v.finish()
			want(t, "the result", w.fetch(c.result), "first half\nsecond half")
			want(t, "what else was made", w.fetch("begun"), "earlier")
		})
	}
}

func TestMakeFinishesAFolderOnceThroughAnyNumberOfPreemptions(t *testing.T) {
	t.Parallel()
	needs.Program(t, "make")
	// Each recipe waits for the preemption in the starts that it is given.
	const rules = `stay = $(if $(filter $1,$(SPOT_RESTARTS)),touch in-$(SPOT_RESTARTS); sleep 600,true)
all: before out after
before after:
	$(call stay,$($@))
out:
	mkdir -p $@; echo first half >$@/a; $(call stay,$(during)); echo second half >>$@/a; echo $(SPOT_RESTARTS) >>ended
`
	for name, c := range map[string]struct {
		starts, ended string
		preemptions   int
	}{
		"twice in its recipe":     {"during = 0 1\n", "2", 2},
		"then before its recipe":  {"during = 0\nbefore = 1\n", "2", 2},
		"then after it has ended": {"during = 0\nafter = 1 2\n", "1", 3},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, "run: [make, -s, -f, own.mk]"+uploaded)
			w.Write("work/own.mk", c.starts+rules)
			for start := range c.preemptions {
				v := w.newVM()
				v.exec()
				w.AwaitFile(fmt.Sprint("work/in-", start))
				v.preempt(event.OK)
				v.cut()
				w.loseDisk()
			}
			w.newVM().Run(0, "job", "exec", "sim")
			want(t, "the result", w.fetch("out/a"), "first half\nsecond half")
			want(t, "the starts in which its recipe ended", w.fetch("ended"), c.ended)
		})
	}
}

func TestAFolderStaysOutOfDateWhenAFileIsMovedOutOfIt(t *testing.T) {
	needs.Program(t, "make")
	w := newWorld(t, "run: [make, -s, -f, own.mk, GATES=$GATES]"+uploaded)
	w.Write("work/own.mk", "out: own.mk\n\tmkdir -p $@; $(MAKE) -f own.mk out/a\nout/a:\n"+
		"\techo first half >$@; echo 1 >step; until [ -e $(GATES)/2 ]; do sleep 0.01; done; echo second half >>$@\n")
	v := w.newVM()
	v.exec()
	w.workTo(1)
	w.awaitMaking("out/a")
	v.cut()
	v.exec()
	v.finish()
	want(t, "the result", w.fetch("out/a"), "first half\nsecond half")
}

func TestARetryMakesTheTargetThatFailedAgain(t *testing.T) {
	t.Parallel()
	needs.Program(t, "make")
	const rule = "out:\n\techo first half >>$@; test -e tried || { touch tried; exit 1; }; echo second half >>$@\n"
	// The script outlasts two of the keeper's looks.
	const failsLate = "make -s -f own.mk || { sleep 5; exit 1; }"
	t.Run("by itself", func(t *testing.T) {
		// A make that is this quick is seldom seen, and is then forgotten by the time that the job fails.
		w := newWorld(t, "run: '"+failsLate+"', retries: 1"+uploaded)
		w.Write("work/own.mk", rule)
		v := w.newVM()
		v.exec()
		v.finish()
		want(t, "the result", w.fetch("out"), "first half\nsecond half")
	})
	for _, file := range []string{"out", "out/part"} {
		t.Run("after a script that outlived make, for "+file, func(t *testing.T) {
			w := newWorld(t, "run: '"+failsLate+"'"+uploaded)
			w.Write("work/own.mk", w.expand(fmt.Sprintf("out:\n\tmkdir -p $(dir %[1]s); echo first half >%[1]s; until [ -e $GATES/1 ]; do sleep 0.01; done; "+
				"test -e tried || { touch tried; exit 1; }; echo second half >>%[1]s\n", file)))
			v := w.newVM()
			v.exec()
			w.awaitMaking("out")
			w.allow(1)
			want(t, "the status", v.keeper.Wait(), 1)
			v.Run(0, "job", "exec", "sim", "--retry")
			want(t, "the result", w.fetch(file), "first half\nsecond half")
		})
	}
	t.Run("when told to", func(t *testing.T) {
		w := newWorld(t, "run: [make, -s, -f, own.mk]"+uploaded)
		w.Write("work/own.mk", rule)
		v := w.newVM()
		v.Run(2, "job", "exec", "sim")
		want(t, "what the failure has left", w.Read("work/out"), "first half")
		v.Run(0, "job", "exec", "sim", "--retry")
		want(t, "the result", w.fetch("out"), "first half\nsecond half")
	})
}

func (w *world) awaitNoteAfter(file string) {
	written, err := os.Stat(w.Path(file))
	harness.Must(w.t, err)
	harness.Eventually(w.t, "the keeper's next note", func() bool {
		note, err := os.Stat(w.Path("work/.spot-job/sim/making.json"))
		return err == nil && note.ModTime().After(written.ModTime())
	})
}

func TestAProgramWithItsOwnRecordOfProgressKeepsItsOpenOutput(t *testing.T) {
	t.Parallel()
	needs.Program(t, "make")
	for name, run := range map[string]string{"alone": "[sh, rows.sh, $GATES]", "under make": "[make, -s, -f, rows.mk, GATES=$GATES]", "as make's target": "[make, -s, -f, rows.mk, out.csv, GATES=$GATES]"} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, "run: "+run+uploaded)
			w.Write("work/rows.mk", "rows:\n\tsh rows.sh $(GATES)\nout.csv: rows.sh\n\tsh rows.sh $(GATES)\n")
			w.Write("work/rows.sh", `if n=$(cat step); then exec >>out.csv; else n=0; exec >out.csv; fi
			for i in $(seq $((n + 1)) 5); do until [ -e $1/$i ]; do sleep 0.01; done; echo row $i; echo $i >next; mv next step; done`)
			v := w.newVM()
			v.exec()
			w.workTo(3)
			if strings.Contains(run, "make") {
				w.awaitMaking("out.csv")
			}
			v.Run(0, "save")
			v.cut()
			w.loseDisk()
			v = w.newVM()
			v.exec()
			v.finish()
			want(t, "the result", w.fetch("out.csv"), "row 1\nrow 2\nrow 3\nrow 4\nrow 5")
		})
	}
}

func TestOutputThatAShellAppendsInTheFolderIsKeptFromEachVM(t *testing.T) {
	w := newWorld(t, savesOften)
	exec := func() *vm {
		harness.Must(t, os.MkdirAll(w.Path("work"), 0o755))
		log, err := os.OpenFile(w.Path("work/run.log"), os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o644)
		harness.Must(t, err)
		defer log.Close()
		v := w.newVM()
		cmd := v.Agent("job", "exec", "sim")
		cmd.Stdout = log
		v.keeper = harness.Start(t, cmd)
		v.keeper.AwaitLog("save ended")
		v.AwaitPoll()
		return v
	}
	v := exec()
	w.workTo(2)
	v.preempt(event.OK)
	v.cut()
	first := w.Read("work/run.log")
	harness.WantText(t, first, "start 0 after 0")
	w.loseDisk()
	exec().finish()
	earlier, _ := filepath.Glob(w.Path("work/.spot-job/sim/earlier.*/run.log"))
	if len(earlier) != 1 {
		t.Fatalf("the earlier logs are %q", earlier)
	}
	name, _ := filepath.Rel(w.Path("work"), earlier[0])
	want(t, "the first VM's log, in the result", w.fetch(name), first)
}

func TestAJobThatRestartsOnHalfASaveIsNotOK(t *testing.T) {
	w := newWorld(t, "run: [sh, own.sh], watch: $WORK/done"+uploaded)
	w.Write("work/own.sh", w.expand(`test -e $GATES/3 && exec sleep 1000
save() { for file in weights done; do echo $1 >$file; sleep 0.05; done; }
until [ -e $GATES/1 ]; do save $((n += 1)); sleep 2; done
save last; until [ -e $GATES/2 ]; do sleep 0.01; done
echo torn >weights; touch $GATES/3; exec sleep 1000`))
	v := w.newVM()
	v.exec()
	v.keeper.AwaitLog(`files=weights`)
	w.allow(1)
	harness.Eventually(t, "the last save", func() bool { return w.Read("work/done") == "last" })
	v.Run(0, "save")
	w.allow(2)
	w.AwaitFile("gates/3")
	v.cut()
	time.Sleep(10 * time.Second) // or the first upload would hold the file back
	v.exec()
	harness.WantText(t, v.preempt(event.Unconfirmed).Error, "may mix two saves")
}
