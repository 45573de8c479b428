package storage

import (
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"spot-agent/handlers/finding"
	"spot-agent/internal/async"
	"spot-agent/internal/checkpoint/format"
	"spot-agent/internal/store/gcs/gcstest"
	"spot-agent/test/internal/harness"
)

const (
	watching     = ", watch: data/step-*/done"
	watchedSaved = "watch checkpoint saved"
)

// saveStep writes a save's last file last.
func (v vm) saveStep(step string) {
	v.write(files{"step-" + step + "/model": "model " + step})
	v.write(files{"step-" + step + "/done": ""})
}

func (v vm) awaitLines(daemon *harness.Process, text string, count int) {
	v.t.Helper()
	harness.Eventually(v.t, text, func() bool { return strings.Count(daemon.Stderr.String(), text) >= count })
}

func (v vm) expectLines(daemon *harness.Process, text string, want int) {
	v.t.Helper()
	if got := strings.Count(daemon.Stderr.String(), text); got != want {
		v.t.Errorf("the log has %q %d times, want %d", text, got, want)
	}
}

func TestEachWatchedSaveLeavesTheVMWithNoAsk(t *testing.T) {
	server := start(t)
	v := newVM(t, server, "")
	v.configure("listen: 127.0.0.1:0", restoring+watching+", keep: 1, command: touch asked, resume: touch resumed")
	daemon := v.Daemon() // before the folder exists
	v.expectFinding("watch", finding.Pass, "matches nothing yet")
	v.write(files{"step-1/model": "model 1"})
	v.expectFinding("watch", finding.Warn, "step-1 has no done")
	v.expectLines(daemon, "watch checkpoint", 0)

	v.saveStep("1")
	v.awaitLines(daemon, watchedSaved, 1)
	expectLatest(t, server, v.tree())
	harness.Must(t, os.Rename(v.data, v.Path("earlier"))) // as a restore swaps it
	v.saveStep("2")
	v.awaitLines(daemon, watchedSaved, 2)
	expectLatest(t, server, v.tree())

	expectText(t, v.restore(0, "job", "--list"), "spot-sim +watch .* latest")
	expectText(t, v.Metrics(), `spot_agent_checkpoint_age_seconds{handler="job"}`, `spot_agent_last_periodic_result{handler="job",result="ok"} 1`)
	expectText(t, v.Run(0, "status").Stdout.String(), `also at each new .*/data/step-\*/done`, "its content last changed")
	findings := v.expectFinding("periodic", finding.Pass, "this checkpoint takes at most")
	if !slices.ContainsFunc(findings, func(f finding.Finding) bool { return strings.Contains(f.Message, "never timed") }) {
		t.Error("doctor takes the ask for timed")
	}
	v.expectFinding("watch", finding.Pass, "the newest is "+v.data+"/step-2/done")
	harness.Eventually(t, "a prune", func() bool { return len(server.Names("run/"+format.IndexFolder)) == 1 })
	daemon.Stop(syscall.SIGTERM)
	if left, _ := filepath.Glob(v.Path("*[km]ed")); len(left) > 0 {
		t.Errorf("a command ran: %v", left)
	}
}

func TestSavesDuringAWatchRunShareTheNext(t *testing.T) {
	server := start(t)
	v := newVM(t, server, upload+watching)
	v.saveStep("1")
	// The run ends no sooner than the three saves count as whole.
	var once sync.Once
	inflict(server, gcstest.Insert, format.ManifestName, gcstest.Then(func() {
		once.Do(func() { v.saveStep("2"); v.saveStep("3"); v.saveStep("4"); time.Sleep(300 * time.Millisecond) })
	}))
	daemon := v.Daemon()
	v.awaitLines(daemon, watchedSaved, 2)
	expectLatest(t, server, v.tree())
	daemon.Stop(syscall.SIGTERM)
	v.expectLines(daemon, "watch checkpoint", 2)
}

func TestAWatchRunThatFellShortIsTriedAgainWithNoNewSave(t *testing.T) {
	server := start(t)
	v := newVM(t, server, upload+watching)
	v.saveStep("1")
	inflict(server, gcstest.Insert, "", gcstest.Status(http.StatusForbidden, ""))
	daemon := v.Daemon()
	daemon.AwaitLog("watch checkpoint fell short")
	inflict(server, gcstest.Insert, "", nil)
	daemon.AwaitLog(watchedSaved)
	expectLatest(t, server, v.tree())
}

func TestAReloadOrASparedVMLooksAgainAndMakesNoNewCheckpoint(t *testing.T) {
	server := start(t)
	v := newVM(t, server, upload+watching)
	v.saveStep("1")
	daemon := v.Daemon()
	v.awaitLines(daemon, watchedSaved, 1)
	daemon.Signal(syscall.SIGHUP)
	v.awaitLines(daemon, "unchanged since", 1)
	if indexes := server.Names("run/" + format.IndexFolder); len(indexes) != 1 {
		t.Errorf("got %v", indexes)
	}
	v.Metadata.Preempt()
	harness.Eventually(t, "the event's end", func() bool { return v.Status().Phase == "ended" })
	v.saveStep("2")
	v.Metadata.Spare()
	v.awaitLines(daemon, watchedSaved, 3)
	expectLatest(t, server, v.tree())
}

func TestAnOldSaveWaitsForTheRestoreAndANewOneDoesNot(t *testing.T) {
	server := start(t)
	first := newVM(t, server, restoring)
	first.saveStep("7")
	first.Run(0, "save")
	boot := func() (vm, *harness.Process) {
		v := newVM(t, server, restoring+watching)
		v.saveStep("0") // from the image
		daemon := v.Daemon()
		daemon.AwaitLog("is not uploaded yet")
		daemon.AwaitLog("this VM has not restored")
		return v, daemon
	}

	v, daemon := boot()
	v.restore(0, "--force")
	daemon.AwaitLog(watchedSaved, "unchanged since")
	daemon.Stop(syscall.SIGTERM)
	v.expectLines(daemon, "fell short", 0)
	if listed := v.restore(0, "job", "--list"); strings.Contains(listed, "watch") {
		t.Errorf("the boot made a checkpoint:\n%s", listed)
	}

	v, daemon = boot()
	v.saveStep("1")
	daemon.AwaitLog("watch checkpoint fell short")
	daemon.AwaitLog("set aside")
	expectLatest(t, server, first.tree())
}

func TestWatchIsTheEvidenceOfAnAskWhoseAnswerIsUploadedOnce(t *testing.T) {
	server := start(t)
	v := newVM(t, server, upload+watching+", command: touch asked")
	v.saveStep("0")
	daemon := v.Daemon()
	daemon.AwaitLog(watchedSaved)
	save := v.Start("save")
	v.AwaitFile("asked")
	v.saveStep("1")
	if status := save.Wait(); status != 0 {
		t.Fatalf("save: exit status %d", status)
	}
	expectLatest(t, server, v.tree())
	v.saveStep("2")
	harness.Eventually(t, "the second save", func() bool { return len(packsWith(server, "model 2")) > 0 })
	daemon.Stop(syscall.SIGTERM)
	v.expectLines(daemon, "watch checkpoint", 2)
}

func TestANoticeTakesOverAWatchedUpload(t *testing.T) {
	server := start(t)
	v := newVM(t, server, upload+watching)
	v.write(files{"step-1/model": random(1, 3*mib), "step-1/done": ""})
	var packsSent atomic.Bool
	server.SetHook(func(r gcstest.Request) gcstest.Fault {
		if r.Op != gcstest.Insert || !strings.Contains(r.Object, format.IndexFolder) || v.Status().LastEvent != nil {
			return nil
		}
		packsSent.Store(true)
		return gcstest.Status(http.StatusServiceUnavailable, "")
	})
	daemon := v.Daemon("--once", "--json")
	harness.Eventually(t, "the watch run's packs", packsSent.Load)
	v.Metadata.Preempt()
	report := daemon.Report()
	harness.WantResults(t, report, "job=ok")
	expectText(t, report.Handlers[0].Detail, `reused 3.0 MiB`)
	expectLatest(t, server, v.tree())
}

func TestWithoutAnUploadEachWatchedSaveIsSynced(t *testing.T) {
	v := newVM(t, startUnused(t), "watch: data/model")
	daemon := v.Daemon()
	for i, content := range []string{"first", "the second"} {
		v.Write("next", content)
		harness.Must(t, os.MkdirAll(v.data, 0o755))
		harness.Must(t, os.Rename(v.Path("next"), v.data+"/model"))
		v.awaitLines(daemon, watchedSaved, i+1)
	}
	daemon.AwaitLog("data is on disk")
	expectText(t, v.Run(0, "status").Stdout.String(), "Saved +job: .*its content was not compared")
}

func TestATimerAndASaveLeaveAJobThatTheAskWouldEnd(t *testing.T) {
	server := start(t)
	v := newVM(t, server, upload+", every: 20ms, command: touch asked, process: {pidfile: job.pid}, until: {exit: true}, resume: touch resumed")
	v.write(files{"model": "whole"})
	expectText(t, v.Run(0, "check").Stdout.String(), "also every 20ms; the timer saves without asking")
	expectText(t, v.Run(0, "save").Stdout.String(), "job: ok .*without asking, since `until: {exit: true}` would end the job")
	v.write(files{"model": "whole, and newer"})
	daemon := v.Daemon()
	daemon.AwaitLog("periodic checkpoint saved")
	daemon.AwaitLog("without asking")
	daemon.Stop(syscall.SIGTERM)
	expectLatest(t, server, v.tree())
	if left, _ := filepath.Glob(v.Path("*[km]ed")); len(left) > 0 {
		t.Errorf("a command ran: %v", left)
	}
}

func TestAWatchedSaveWaitsWhileARestoreRuns(t *testing.T) {
	server := start(t)
	first := newVM(t, server, restoring)
	first.saveStep("7")
	first.Run(0, "save")
	v := newVM(t, server, restoring+watching)
	fetching, release := make(chan struct{}, 1), make(chan struct{})
	letGo := sync.OnceFunc(func() { close(release) })
	defer letGo()
	server.SetHook(func(r gcstest.Request) gcstest.Fault {
		if strings.Contains(r.Object, format.PackFolder) {
			async.Nudge(fetching)
			<-release
		}
		return nil
	})
	v.saveStep("0")
	restore := v.Start("restore", "--force")
	harness.Eventually(t, "the restore's fetch", func() bool { return len(fetching) > 0 })
	daemon := v.Daemon()
	daemon.AwaitLog("is not uploaded yet")
	daemon.AwaitLog("a restore is running")
	letGo()
	restore.Wait()
	daemon.AwaitLog(watchedSaved, "unchanged since")
	v.expectLines(daemon, "fell short", 0)
}
