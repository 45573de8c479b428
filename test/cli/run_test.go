package cli

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"spot-agent/internal/daemon/control"
	"spot-agent/internal/record"
	"spot-agent/internal/simulator"
	"spot-agent/shutdown"
	"spot-agent/test/internal/harness"
	"spot-agent/watcher/gce"
)

func TestAPreemptionSavesARealProcess(t *testing.T) {
	m := newMachine(t, patient+`
handlers:
  - {name: train, type: checkpoint, signal: usr1, process: {pidfile: job.pid}, until: {file: ckpt/*, exit: true}}
  - {name: absent, signal: TERM, process: {pidfile: absent.pid}, optional: true}
  - {name: broken, command: 'echo no such bucket; exit 1', needs: train, reserve: 1}
  - {name: hung, command: 'trap "" TERM; sleep 1000 & wait', timeout: 100ms}
  - {name: disks, type: flush, paths: .}
  - {name: tell, command: 'echo $SPOT_INSTANCE $SPOT_ZONE $SPOT_SUMMARY >$DIR/told', after: disks, reserve: 1}`)
	startJob(t, m, `trap 'mkdir ckpt; echo 42 >ckpt/step; exit' USR1`)
	daemon := m.Daemon("--once", "--json", "--log-format", "json")
	harness.Eventually(t, "the VM's name", func() bool { return m.Status().Instance.Zone != "" })
	m.Metadata.Preempt()
	const results = "train=ok absent=skipped broken=failed hung=timeout disks=ok"
	harness.WantResults(t, daemon.Report(), results+" tell=ok")
	expect(t, "the last handler was told", m.Read("told"), "spot-sim us-central1-a "+results)
	for line := range strings.Lines(daemon.Stderr.String()) {
		expect(t, "JSON in "+line, json.Valid([]byte(line)), true)
	}
	harness.WantText(t, daemon.Stderr.String(), `{"handler":"broken","level":"info","line":"no such bucket"`)
	harness.WantText(t, m.Run(1, "report").Stdout.String(), "preempted: notice of preemption", "| no such bucket", "cut at its timeout")
}

func TestANoticeThatIsThereAtStartHasNoHeadStart(t *testing.T) {
	m := newMachine(t, "notice: 120s\nhandlers: {name: a, command: 'true'}")
	m.Metadata.Preempt()
	report := m.Start("run", "--once", "--json").Report()
	expect(t, "window", report.Deadline.Sub(report.NoticedAt), 25*time.Second)
}

func TestTheAttributeOverridesTheNotice(t *testing.T) {
	m := newMachine(t, "handlers: {name: a, command: 'true'}")
	m.Metadata.Set(gce.NoticeAttribute, "120")
	daemon := m.Daemon("--once", "--json")
	awaitStatus(t, m, "the attribute", func(s control.Status) bool { return s.NoticeSeconds == 120 })
	m.Metadata.Preempt()
	report := daemon.Report()
	expect(t, "window", report.Deadline.Sub(report.NoticedAt), 145*time.Second)
}

func TestNoFaultIsANoticeAndNoneBlindsForGood(t *testing.T) {
	m := newMachine(t, "handlers: {name: a, command: 'echo run >>$DIR/runs'}")
	daemon := m.Daemon("--once", "--json")
	for _, fault := range []simulator.Fault{"403", "404", "429", "500", simulator.Reset, simulator.Empty, simulator.Garbage, simulator.CutOff, simulator.Oversized, simulator.NoWait} {
		m.Metadata.SetFault("", fault)
		before, _ := m.Metadata.Requests(gce.Preempted)
		harness.Eventually(t, "requests during "+string(fault), func() bool {
			total, _ := m.Metadata.Requests(gce.Preempted)
			return total >= before+2
		})
		if fault == "500" {
			harness.WantText(t, m.Run(1, "status").Stdout.String(), "BLIND since")
		}
	}
	expect(t, "runs", m.Read("runs"), "")
	m.Metadata.Preempt()
	harness.WantResults(t, daemon.Report(), "a=ok")
	expect(t, "complaints", strings.Count(daemon.Stderr.String(), "blind: "), 1)
}

func TestTheWatcherIgnoresAProxy(t *testing.T) {
	m := newMachine(t, "handlers: {name: a, command: 'true'}")
	proxy := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("the proxy was asked") }))
	defer proxy.Close()
	// Go spares "localhost" a proxy, but only in this spelling.
	m.Env = []string{strings.Replace(m.Env[0], "127.0.0.1", "LOCALHOST", 1), "HTTP_PROXY=" + proxy.URL, "NO_PROXY=", "no_proxy="}
	harness.WantResults(t, m.Preempt(), "a=ok")
}

func TestReadyAndNoticeFileFollowAnEvent(t *testing.T) {
	m := newMachine(t, patient+`handlers: {name: a, dir: $DIR, command: 'cp $RUN/notice.json seen', resume: 'until [ -e go ] || [ ! -d $DIR ]; do sleep 0.01; done'}`)
	m.Env = append(m.Env, "RUN="+m.RuntimeDir)
	m.Daemon()
	m.Metadata.Migrate()
	awaitPhase(t, m, shutdown.Ended)
	expect(t, "/ready in a migration", m.Ready(), http.StatusOK)
	m.Metadata.Preempt()
	awaitStatus(t, m, "the result", func(s control.Status) bool { return s.LastEvent.Summary() == "a=ok" })
	expect(t, "/ready in a preemption", m.Ready(), http.StatusServiceUnavailable)
	var notice record.Notice
	harness.Must(t, json.Unmarshal([]byte(m.Read("seen")), &notice))
	expect(t, "the notice that the handler saw", string(notice.Reason)+" "+notice.Deadline.Sub(notice.NoticedAt).String(), "preemption 9m55s")

	m.Metadata.Spare()
	awaitPhase(t, m, shutdown.Resuming)
	expect(t, "/ready during the resume", m.Ready(), http.StatusServiceUnavailable)
	m.Write("go", "")
	awaitPhase(t, m, shutdown.Armed)
	expect(t, "/ready afterwards", m.Ready(), http.StatusOK)
	_, err := record.ReadNotice(m.RuntimeDir)
	expect(t, "notice.json is gone", os.IsNotExist(err), true)
}

func TestAGracefulStopIsAShutdownWithTheAnnouncedTime(t *testing.T) {
	m := newMachine(t, "handlers: {name: a, command: 'test $SPOT_REASON = shutdown -a $SPOT_SECONDS_LEFT -gt 3000'}")
	daemon := m.Daemon("--once", "--json")
	m.Metadata.Stop(time.Hour)
	harness.WantResults(t, daemon.Report(), "a=ok")
}

func TestStoppingRunsNoHandlerAndLetsRunningOnesFinish(t *testing.T) {
	m := newMachine(t, patient+"handlers: "+gated)
	expect(t, "exit status", m.Daemon().Stop(syscall.SIGTERM), 0)
	expect(t, "runs", m.Read("runs"), "")

	daemon := m.Daemon()
	m.Metadata.Preempt()
	m.AwaitText("runs")
	daemon.Signal(syscall.SIGTERM)
	daemon.AwaitLog("the handlers finish first")
	m.Write("go", "")
	expect(t, "exit status", daemon.Wait(), 0)
	harness.WantResults(t, m.Start("report", "--json").Report(), "gated=ok")
}

func TestReload(t *testing.T) {
	m := newMachine(t, patient+"handlers: {name: first, command: 'true'}")
	daemon := m.Daemon()
	reload := func(handlers, logs string) {
		m.Configure(patient + "handlers: " + handlers)
		daemon.Signal(syscall.SIGHUP)
		daemon.AwaitLog(logs)
	}
	reload(gated, "reloaded")
	reload("{name: typo, comand: x}", "the old plan stays")
	harness.WantText(t, m.Run(0, "status").Stdout.String(), "reload refused", `did you mean "command"`, "gated (hook)")

	m.Metadata.Preempt()
	m.AwaitText("runs")
	reload("{name: last, command: 'true'}", "the reload waits")
	expect(t, "the plan during the event", m.Status().Plan[0].Name, "gated")
	m.Write("go", "")
	awaitStatus(t, m, "the new plan", func(s control.Status) bool { return s.Plan[0].Name == "last" })
	harness.WantResults(t, m.Status().LastEvent, "gated=ok")
	expect(t, "outages", m.Status().Outages, 0)
}

func TestASecondDaemonRefusesToStart(t *testing.T) {
	m := newMachine(t, "")
	first := m.Daemon()
	harness.WantText(t, m.Run(1, "run").Stderr.String(), "already running")
	expect(t, "the daemon that answers", m.Status().PID, first.PID())
}

func TestTheSummaryReachesTheConsoleAndTheGuestAttribute(t *testing.T) {
	m := newMachine(t, "console: console\nguest_attribute: yes\nhandlers: {name: a, command: 'true'}")
	m.Write("console", "")
	m.Daemon()
	m.Metadata.Preempt()
	harness.Eventually(t, "both summaries", func() bool {
		return strings.HasSuffix(m.Read("console"), ": a=ok") && strings.HasSuffix(m.Metadata.Value(gce.GuestAttributes+"spot-agent/last-event"), ": a=ok")
	})
	harness.WantText(t, m.Read("console"), "spot-agent: preemption ", "handlers running\n")
}
