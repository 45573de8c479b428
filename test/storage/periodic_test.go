package storage

import (
	"net/http"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"spot-agent/handlers/finding"
	"spot-agent/internal/checkpoint/format"
	"spot-agent/internal/store/gcs/gcstest"
	"spot-agent/test/internal/harness"
)

func TestPeriodicRunsNeverOverlapAndAreNoEvent(t *testing.T) {
	server := start(t)
	v := newVM(t, server, "")
	v.write(files{"model": ""})
	// Each run outlasts the interval.
	v.configure("listen: 127.0.0.1:0", upload+", every: 20ms, command: echo $SPOT_REASON >>log; sleep 0.1; echo end >>log; cp log data/model")
	daemon := v.Daemon()
	harness.Eventually(t, "three runs", func() bool {
		if status := v.Ready(); status != http.StatusOK {
			t.Fatalf("/ready answers %d", status)
		}
		return strings.Count(daemon.Stderr.String(), "periodic checkpoint saved") >= 3
	})
	expectText(t, v.Metrics(), `spot_agent_checkpoint_age_seconds{handler="job"} \d{1,2}\b`,
		`spot_agent_last_periodic_result{handler="job",result="ok"} 1`, `spot_agent_checkpoint_interval_seconds{handler="job"} 0.02`)
	if last := v.Status().LastEvent; last != nil {
		t.Errorf("an event: %+v", last)
	}
	daemon.Stop(syscall.SIGTERM)
	expectText(t, v.Read("log")+"\n", `^(periodic\nend\n){3,}$`)
	expectText(t, v.restore(0, "job", "--list"), "spot-sim +periodic .* latest")

	findings := v.expectFinding("periodic", finding.Pass, "this checkpoint takes at most")
	if slices.ContainsFunc(findings, func(f finding.Finding) bool { return strings.Contains(f.Message, "never timed") }) {
		t.Error("doctor calls it never timed")
	}
	v.configure("os_reserve: 599.95s\nmaintenance_lead: 1h", upload+", every: 20ms")
	v.expectFinding("periodic", finding.Fail, " and has 50ms")
}

func TestANoticeTakesOverAPeriodicUpload(t *testing.T) {
	server := start(t)
	v := newVM(t, server, upload+", every: 50ms, command: echo $SPOT_REASON >data/reason")
	v.write(files{"large": random(1, 3*mib)})
	// The index follows the packs, and gets through only in the event.
	var packsSent atomic.Bool
	server.SetHook(func(r gcstest.Request) gcstest.Fault {
		if r.Op != gcstest.Insert || !strings.Contains(r.Object, format.IndexFolder) || v.Read("data/reason") == "preemption" {
			return nil
		}
		packsSent.Store(true)
		return gcstest.Status(http.StatusServiceUnavailable, "")
	})
	daemon := v.Daemon("--once", "--json")
	harness.Eventually(t, "the periodic run's packs", packsSent.Load)
	v.Metadata.Preempt()
	report := daemon.Report()
	harness.WantResults(t, report, "job=ok")
	expectText(t, report.Handlers[0].Detail, `sent 11 B at .*, reused 3.0 MiB; checkpoint [^;]*; confirmed by the job$`)
	expectLatest(t, server, v.tree())
}

func TestTheAnswerToTheTimerIsNotTakenForTheAnswerToTheNotice(t *testing.T) {
	server := start(t)
	v := newVM(t, server, upload+", every: 20ms, signal: USR1, process: {pidfile: pid}, until: {file: data/model}")
	v.write(files{"model": "old"})
	// The test saves for a slow job, which takes the timer's ask and the notice's for one.
	harness.Start(t, v.Command("sh", "-c", "trap 'printf x >>asks' USR1; echo $$ >pid; while :; do sleep 0.01; done"))
	awaitAsks := func(asks string) {
		harness.Eventually(t, "the asks "+asks, func() bool { return v.Read("asks") == asks })
	}
	v.AwaitText("pid")
	daemon := v.Daemon("--once", "--json")
	awaitAsks("x")
	v.Metadata.Preempt()
	awaitAsks("xx")
	v.write(files{"model": "first answer"})
	awaitAsks("xxx")
	v.write(files{"model": "the second answer"})
	harness.WantResults(t, daemon.Report(), "job=ok")
	expectLatest(t, server, v.tree())
}

func TestANoticeEndsAPeriodicCommandThatHangs(t *testing.T) {
	server := start(t)
	v := newVM(t, server, "")
	v.configure("os_reserve: 590s\nmaintenance_lead: 1h", "every: 20ms, command: sh save.sh")
	v.write(files{"model": ""})
	v.Write("save.sh", `if [ $SPOT_REASON = periodic ]; then echo $$ >pid; touch begun; exec sleep 600; fi
		while kill -0 $(cat pid) && ! grep -q 'State:.Z' /proc/$(cat pid)/status; do sleep 0.01; done`)
	daemon := v.Daemon("--once", "--json")
	v.AwaitFile("begun")
	v.Metadata.Preempt()
	harness.WantResults(t, daemon.Report(), "job=ok")
	if strings.Contains(daemon.Stderr.String(), "fell short") {
		t.Error("giving way was logged as a failure")
	}
}

func TestAPeriodicRunThatFallsShortIsTriedAgain(t *testing.T) {
	v := newVM(t, start(t), "")
	v.write(files{"model": ""})
	v.configure("listen: 127.0.0.1:0", "every: 20ms, command: test -e mended")
	daemon := v.Daemon()
	daemon.AwaitLog("periodic checkpoint fell short")
	if page := v.Metrics(); strings.Contains(page, "checkpoint_age_seconds") {
		t.Errorf("an age with no good checkpoint:\n%s", page)
	}
	v.expectFinding("periodic", finding.Warn, "fell short: exit status 1")
	harness.Must(t, os.WriteFile(v.Path("mended"), nil, 0o600))
	daemon.AwaitLog("periodic checkpoint saved")

	v.configure("", "every: 20ms, timeout: 100ms, command: sleep 600")
	daemon.Signal(syscall.SIGHUP)
	daemon.AwaitLog("cut after 100ms")
	v.expectFinding("periodic", finding.Fail, "timed out")
}
