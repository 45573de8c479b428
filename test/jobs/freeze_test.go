//go:build criu

package jobs

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"spot-agent/event"
	"spot-agent/internal/job"
	"spot-agent/internal/keeper"
	"spot-agent/test/internal/harness"
)

const frozenFolder = "work/.spot-job/sim/frozen/"

// frozen is plain.py, with the things that it is to hold.
func frozen(holdings ...string) string {
	return "freeze: true, run: [" + strings.Join(append([]string{python, "-B", "plain.py", "$GATES"}, holdings...), ", ") + "]"
}

func (v *vm) wantUnbroken() {
	v.t.Helper()
	v.finish()
	want(v.t, "the output", v.w.Read("work/out.txt"), everyStepOnce)
	if strings.Contains(v.keeper.Stdout.String(), "start") {
		v.t.Error("the job started from its beginning")
	}
}

func TestThreeFreezesInARowAndASecondVM(t *testing.T) {
	t.Parallel()
	for _, holdings := range [][]string{
		{"threads", "tcp", "unix", "inner-tcp"}, {"fork"}, {"spawn"}, {"tmp", "shm", "deleted", "system-v"}, {"flock", "sqlite", "mmap", "inotify", "fifo", "rewritten"},
	} {
		t.Run(strings.Join(holdings, ","), func(t *testing.T) {
			w := newWorld(t, frozen(holdings...)+uploaded+", exclude: ['*.img', '*.json', '.*']")
			first := w.newVM()
			first.exec()
			w.workTo(1)
			harness.WantText(t, first.preempt(event.OK).Detail, "froze ")
			first.Metadata.Spare()
			w.workTo(2)
			first.awaitStarts(2)
			first.preempt(event.OK)
			first.cut()
			first.exec()
			w.workTo(3)
			first.preempt(event.OK)
			first.cut()

			w.loseDisk()
			second := w.newVM()
			second.exec()
			want(t, "the preemptions", second.status().Preemptions, 3)
			second.wantUnbroken()
			want(t, "what it printed here", second.keeper.Stdout.String(), "step 4\nstep 5\n")
			want(t, "the image in the result", w.fetch(".spot-job/sim/frozen/image/image.json"), "")
		})
	}
}

func TestAThawedJobsStatusArrivesAndARetryThawsItAgain(t *testing.T) {
	w := newWorld(t, "freeze: true, retries: 1, run: [sh, -c, 'echo start; echo 0 >step; until [ -e $1/1 ]; do sleep 0.01; done; echo x >>log; exit 7', sh, $GATES]")
	v := w.newVM()
	v.exec()
	w.workTo(0)
	want(t, "the status after SIGTERM", v.keeper.Stop(syscall.SIGTERM), keeper.ExitStopped)
	w.allow(1)
	want(t, "the output after the thaws", v.Run(7, "job", "exec", "sim").Stdout.String(), "")
	want(t, "the log", w.Read("work/log"), "x")

	// The image outlives the failure.
	harness.WantText(t, v.Run(0, "job", "exec", "sim").Stdout.String(), "already finished", "--retry")
	p := v.Run(7, "job", "exec", "sim", "--retry")
	want(t, "the thaws after --retry", strings.Count(p.Stderr.String(), "the job is thawed"), 2)
}

// With no notice, the image and the folder come back from one moment, though the job has gone on.
func TestAPeriodicImageComesBackWithItsFolder(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		keys  string
		fresh bool
	}{"the same disk": {}, "the same disk and a store": {keys: uploaded}, "a fresh disk": {uploaded, true}} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, frozen("sqlite", "mmap", "rewritten", "inotify", "fork", "tmp")+c.keys)
			w.Write("work/input/a\xff", "kept")
			harness.Must(t, os.Link(w.Path("work/input/a\xff"), w.Path("work/linked")))
			v := w.newVM()
			v.exec()
			w.workTo(2)
			harness.WantText(t, v.Run(0, "save").Stdout.String(), "the job runs on")
			for range 2 { // the image is as good after a thaw
				w.workTo(4)
				harness.Must(t, os.RemoveAll(w.Path("work/input")))
				v.cut()
				for _, gate := range []string{"3", "4"} {
					harness.Must(t, os.Remove(w.Path("gates/"+gate)))
				}
				if c.fresh {
					w.loseDisk()
					v = w.newVM()
				}
				v.exec()
				want(t, "the step", w.Read("work/step"), "2")
				want(t, "the file that was deleted", w.Read("work/input/a\xff"), "kept")
			}
			if later, _ := filepath.Glob(w.Path("work/.spot-job/sim/.spot-agent-aside.*/out.txt")); !c.fresh && len(later) != 2 {
				t.Errorf("the later output was moved to %q", later)
			}
			v.wantUnbroken()
		})
	}
}

func TestAJobThatIsCutBeforeItsFirstImageStartsOverCleanly(t *testing.T) {
	w := newWorld(t, frozen())
	v := w.newVM()
	v.exec()
	w.workTo(2)
	v.cut()
	v.exec()
	v.finish()
	harness.WantText(t, v.keeper.Stderr.String(), "cut before its first image")
	want(t, "the output", w.Read("work/out.txt"), everyStepOnce)
}

func TestThePeriodicTimerDumpsAndTheJobRunsOn(t *testing.T) {
	w := newWorld(t, frozen()+", every: 200ms")
	v := w.newVM()
	v.exec()
	w.workTo(1)
	v.keeper.AwaitLog("periodic checkpoint saved")
	for starts := 2; starts < 8; starts++ { // some of these notices fall in a dump
		v.preempt(event.OK)
		v.Metadata.Spare()
		v.awaitStarts(starts)
	}
	v.finish()
	want(t, "what it printed", v.keeper.Stdout.String(), "start\nstep 1\nstep 2\nstep 3\nstep 4\nstep 5\n")
}

// useCriu puts a script before the real one, which it has as $criu.
func (v *vm) useCriu(script string) {
	real, err := exec.LookPath("criu")
	harness.Must(v.t, err)
	v.Write("bin/criu", "#!/bin/sh\ncriu='"+real+"'\n"+script+"\n")
	harness.Must(v.t, os.Chmod(v.Path("bin/criu"), 0o755))
	v.Env = append(v.Env, "PATH="+v.Path("bin")+":"+os.Getenv("PATH"))
}

func TestANoticeInAPeriodicDumpNeedsNoSecond(t *testing.T) {
	w := newWorld(t, frozen()+", every: 1h")
	v := w.newVM()
	v.useCriu(w.expand(`[ $1 = dump ] && echo >>$GATES/dumps dump && until [ -e $GATES/dump ]; do sleep 0.01; done; exec $criu "$@"`))
	v.exec()
	w.workTo(2)
	v.Start("save")
	w.AwaitText("gates/dumps")
	v.Metadata.Preempt()
	v.keeper.AwaitLog("ends with the dump that is under way")
	w.Write("gates/dump", "")
	v.preempt(event.OK)
	want(t, "the dumps", w.Read("gates/dumps"), "dump")
	v.cut()
	v.exec()
	v.wantUnbroken()
}

func TestARehearsalLeavesAFrozenJobRunning(t *testing.T) {
	w := newWorld(t, frozen())
	v := w.newVM()
	v.exec()
	w.workTo(1)
	harness.WantText(t, v.Run(0, "rehearse", "--yes").Stdout.String(), "froze 1 process", "runs on")
	v.finish()
	want(t, "the restarts", v.status().Restarts, 0)
}

func TestAFailedDumpLeavesTheJobRunningAndSavesItsFolder(t *testing.T) {
	t.Parallel()
	for cause, c := range map[string]struct{ holding, criu string }{
		"connected to a local service": {"outer-unix=$GATES/service", `exec $criu "$@"`},
		"such as D-Bus":                {"outer-unix=$GATES/busy", `exec $criu "$@"`},
		"uses io_uring":                {"io_uring", `exec $criu "$@"`},
		// The limit kills criu as it writes pages. A signal from outside could come later, while it runs code in the job.
		"died of SIGXFSZ": {"ballast=30", `ulimit -c 0; ulimit -f 20000; exec $criu "$@"`},
		"No space left":   {"ballast=8", `mount -t tmpfs -o size=1m full $3/. && set -- "$@" -D $3/../draft && exec $criu "$@"`},
	} {
		t.Run(cause, func(t *testing.T) {
			w := newWorld(t, frozen(c.holding)+uploaded)
			service, err := net.Listen("unix", w.Path("gates/service"))
			harness.Must(t, err)
			defer service.Close()
			neverAccepts, err := net.Listen("unix", w.Path("gates/busy"))
			harness.Must(t, err)
			defer neverAccepts.Close()
			go func() {
				if accepted, err := service.Accept(); err == nil {
					context.AfterFunc(t.Context(), func() { _ = accepted.Close() })
				}
			}()
			v := w.newVM()
			v.useCriu(c.criu)
			v.exec()
			w.workTo(2)
			harness.WantText(t, v.preempt(event.Failed).Error, "only its folder is saved", "not frozen", cause)
			want(t, "the uploaded step", w.fetch("step"), "2")
			v.Metadata.Spare()
			harness.Eventually(t, "the count", func() bool { return v.status().Preemptions == 1 })
			harness.WantText(t, v.Run(1, "job", "stop", "sim").Stderr.String(), "is left running")
			v.finish()
			want(t, "the restarts", v.status().Restarts, 0)
			want(t, "the output", w.Read("work/out.txt"), everyStepOnce)
		})
	}
}

func TestWhatAThawWillMissIsSaid(t *testing.T) {
	server, err := net.Listen("tcp", "127.0.0.1:0")
	harness.Must(t, err)
	defer server.Close()
	w := newWorld(t, frozen(fmt.Sprint("outer-tcp=", server.Addr().(*net.TCPAddr).Port), "writing=$GATES/log")+uploaded)
	v := w.newVM()
	v.exec()
	w.workTo(1)
	harness.WantText(t, v.preempt(event.Unconfirmed).Error, "is writing "+w.Path("gates/log"), "1 connection closed")
	v.cut()
	v.exec()
	v.wantUnbroken()
}

func TestDoctorProbesCriuAndPredictsTheDump(t *testing.T) {
	w := newWorld(t, frozen("ballast=100"))
	v := w.newVM()
	v.exec()
	w.workTo(1)
	doctor := func() string { p := v.Start("doctor"); p.Wait(); return p.Stdout.String() }
	harness.WantText(t, doctor(), "criu froze and thawed a small job", "MiB of memory takes about", "the disk takes")
	v.Run(0, "save")
	harness.WantText(t, doctor(), "its last dump ran at")

	// As on Ubuntu 22.04, where only the restore fails.
	v.useCriu(`[ $1 = restore ] && kill -SEGV $$; exec $criu "$@"`)
	harness.WantText(t, v.Run(1, "doctor").Stdout.String(), "a small job could not be thawed", "SIGSEGV")
	other := w.newVM()
	other.useCriu("exit 1")
	p := harness.Start(t, other.typed(w.Path("work"), nil, "--freeze", "--", "true"))
	want(t, "the status of job run", p.Wait(), 1)
	harness.WantText(t, p.Stderr.String(), "--freeze does not work here")
	want(t, "the job's config", other.Read("conf.d/sim.yaml"), "")
}

func TestAJobThatHadNoImageStartsOverInItsFirstFolder(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ losesDisk, hasNoCopy bool }{
		"the same VM": {}, "a fresh disk": {losesDisk: true}, "no copy could be made": {hasNoCopy: true},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, frozen("io_uring")+uploaded+", exclude: [/step]")
			if c.hasNoCopy {
				harness.Must(t, os.MkdirAll(w.Path(frozenFolder), 0o700))
				w.Write(frozenFolder+"copies", "in the way")
			}
			v := w.newVM()
			v.exec()
			w.workTo(2)
			v.preempt(event.Failed)
			if v.cut(); c.losesDisk {
				w.loseDisk()
				v = w.newVM()
			}
			v.exec()
			v.finish()
			want(t, "the result", w.fetch("out.txt"), everyStepOnce)
			aside, _ := filepath.Glob(w.Path("work/.spot-job/sim/.spot-agent-aside.*/out.txt"))
			want(t, "the outputs that lie aside", len(aside), 1)
		})
	}
}

func TestAJobThatHadNoImageKeepsFilesThatMayBeItsOwnCheckpoint(t *testing.T) {
	w := newWorld(t, frozen("io_uring"))
	v := w.newVM()
	v.exec()
	w.workTo(1)
	v.preempt(event.Failed)
	v.cut()
	v.exec()
	v.finish()
	aside, _ := filepath.Glob(w.Path("work/.spot-job/sim/.spot-agent-aside.*"))
	want(t, "the folders that lie aside", len(aside), 0)
	harness.WantText(t, v.Run(0, "job", "list").Stdout.String(), "finished", "began again from its start")
}

func TestAJobThatHasLostItsFirstFolderSaysThatItBeganAnew(t *testing.T) {
	w := newWorld(t, frozen())
	v := w.newVM()
	v.exec()
	w.workTo(1)
	v.cut()
	harness.Must(t, os.RemoveAll(w.Path(frozenFolder)))
	v.exec()
	v.finish()
	harness.WantText(t, v.Run(0, "job", "list").Stdout.String(), "finished", "began again from its start")
}

func TestTheAgentsOwnLogMayLieInTheJobsFolder(t *testing.T) {
	w := newWorld(t, frozen()+uploaded)
	for step := 1; step <= 2; step++ {
		w.loseDisk()
		harness.Must(t, os.Mkdir(w.Path("work"), 0o755))
		w.copyPrograms()
		log, err := os.Create(w.Path("work/run [1].log"))
		harness.Must(t, err)
		v := w.newVM()
		cmd := v.Agent("job", "exec", "sim")
		cmd.Stdout, cmd.Stderr = log, log
		v.keeper = harness.Start(t, cmd)
		harness.Must(t, log.Close())
		w.workTo(step)
		harness.Eventually(t, "the start", func() bool { return v.status().Phase == job.Running })
		v.preempt(event.OK)
		v.Metadata.Spare()
		harness.Eventually(t, "the thaw", func() bool { return strings.Count(w.Read("work/run [1].log"), "is thawed") == step })
		v.cut()
	}
}

func TestAnImageFollowsTheAgentsFolderWhenThatIsMoved(t *testing.T) {
	w := newWorld(t, frozen()+uploaded)
	v := w.newVM()
	v.exec()
	w.workTo(2)
	harness.Must(t, os.Rename(w.Path("work/.spot-job"), w.Path("moved")))
	v.preempt(event.OK)
	v.cut()
	w.loseDisk()
	v = w.newVM()
	v.exec()
	v.wantUnbroken()
}
