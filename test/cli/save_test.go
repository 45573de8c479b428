package cli

import (
	"encoding/json"
	"net/http"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"spot-agent/event"
	"spot-agent/test/internal/harness"
)

// saveBothWays runs test on a machine whose checkpoint "job" saves once the file go is there.
func saveBothWays(t *testing.T, test func(t *testing.T, m *harness.Machine, start func())) {
	t.Parallel()
	for _, name := range []string{"alone", "in the daemon"} {
		t.Run(name, func(t *testing.T) {
			m := gatedSave(t, "job", "")
			test(t, m, func() {
				if name != "alone" {
					m.Daemon()
				}
			})
		})
	}
}

// savedBy waits for `save --json`, and returns the result of its first handler.
func savedBy(t *testing.T, save *harness.Process, status int) event.SaveResult {
	t.Helper()
	expect(t, "exit status", save.Wait(), status)
	var report event.SaveReport
	harness.Must(t, json.Unmarshal([]byte(save.Stdout.String()), &report))
	return report.Handlers[0]
}

func TestASaveRunsOnlyCheckpointsAndSaysWhatItSaved(t *testing.T) {
	saveBothWays(t, func(t *testing.T, m *harness.Machine, start func()) {
		m.Configure(patient + `handlers:
- {name: job, type: checkpoint, dir: $DIR, command: 'echo $SPOT_REASON-$SPOT_REHEARSAL- >>log; touch model', until: {file: model}, resume: 'echo resume-$SPOT_REASON >>log'}
- {name: bad, type: checkpoint, command: 'printf "no \033[2J room\n"; exit 3'}
- {name: absent, type: checkpoint, optional: true, signal: USR1, process: {pidfile: none.pid}, until: {file: none}}
- {name: web, type: drain, dir: $DIR, command: 'echo drained >>log'}`)
		start()
		harness.WantText(t, m.Run(0, "save", "JOB").Stdout.String(), "job: ok after ", "model was written and synced", "job: resumed")
		expect(t, "steps", logOf(m), "save-- resume-save")
		harness.WantText(t, m.Run(1, "save", "absent").Stdout.String(), "absent: skipped")
		all := m.Run(1, "save").Stdout.String()
		harness.WantText(t, all, "job: ok", "bad: failed", "exit status 3", "  | no ")
		expect(t, "an escape got through", strings.Contains(all, "\x1b"), false)
		harness.WantText(t, m.Run(2, "save", "job", "jbo").Stderr.String(), `did you mean "job"?`)
		harness.WantText(t, m.Run(2, "save", "web").Stderr.String(), "of type drain")
		m.Run(2, "save", "--timeout", "0")
		expect(t, "steps", logOf(m), "save-- resume-save save-- resume-save")
		harness.WantText(t, m.Run(0, "report").Stderr.String(), "No event")
		completions := run(t, m, 0, "__complete", "save", "--config", m.Path("config.yaml"), "bad", "").Stdout.String()
		expect(t, "completions", completions, "job\nabsent\n:4\n")
	})
}

func TestASaveEndsAJobOnlyWhenForced(t *testing.T) {
	saveBothWays(t, func(t *testing.T, m *harness.Machine, start func()) {
		m.Configure(patient + "handlers: {name: job, type: checkpoint, signal: USR1, process: {pidfile: job.pid}, until: {exit: true}}")
		start()
		job := startJob(t, m, "trap 'echo saved >model; exit 0' USR1")
		harness.WantText(t, m.Run(2, "save").Stderr.String(), "would end its job", "--force")
		expect(t, "the job was asked", m.Read("model"), "")
		m.Run(0, "save", "--force")
		expect(t, "the job's exit status", job.Wait(), 0)
	})
}

func TestASaveSendsNoSignalThatWouldKill(t *testing.T) {
	m := newMachine(t, patient+"handlers: {name: job, type: checkpoint, signal: USR1, process: {pidfile: job.pid}, until: {file: model}}")
	job := startJob(t, m, "")
	harness.WantText(t, m.Run(1, "save").Stdout.String(), "SIGUSR1 was not sent")
	expect(t, "the job has exited", job.Exited(), false)
}

func TestSavesTakeTurns(t *testing.T) {
	saveBothWays(t, func(t *testing.T, m *harness.Machine, start func()) {
		start()
		first := m.Start("save", "--json")
		m.AwaitFile("paused")
		second := m.Start("save", "--json")
		second.AwaitLog("waiting for a save")
		late := m.Run(1, "save", "--timeout", "50ms")
		if said := late.Stdout.String() + late.Stderr.String(); !regexp.MustCompile("no time was left|has not ended").MatchString(said) {
			t.Errorf("a save whose time ran out said %s", said)
		}
		m.Write("go", "")
		savedBy(t, first, 0)
		expect(t, "resumed", savedBy(t, second, 0).Resume != nil, true)
		expect(t, "steps", logOf(m), "begin-save end-save resume begin-save end-save resume")
	})
}

func TestASaveFollowsAPeriodicRunWithOneOfItsOwn(t *testing.T) {
	t.Parallel()
	m := gatedSave(t, "job", "every: 20ms")
	m.Daemon()
	m.AwaitFile("paused")
	save := m.Start("save")
	save.AwaitLog("waiting for a periodic save")
	expect(t, "/ready", m.Ready(), http.StatusOK)
	m.Write("go", "")
	expect(t, "exit status", save.Wait(), 0)
	awaitLogFile(t, m, "begin-periodic end-periodic resume begin-save end-save resume")
}

func TestCtrlCLetsTheCommandEndAndResumes(t *testing.T) {
	saveBothWays(t, func(t *testing.T, m *harness.Machine, start func()) {
		configureSave(m, "job", "until: {file: never}")
		start()
		save := m.Start("save", "--json")
		m.AwaitFile("paused")
		save.Signal(syscall.SIGINT)
		save.AwaitLog("Ctrl-C again")
		m.Write("go", "")
		expect(t, "result", savedBy(t, save, 1).Result, event.Interrupted)
		expect(t, "steps", logOf(m), "begin-save end-save resume")
	})
}

func TestASecondCtrlCOrATimeoutKillsTheCommandAndResumes(t *testing.T) {
	saveBothWays(t, func(t *testing.T, m *harness.Machine, start func()) {
		start()
		save := m.Start("save", "--json")
		m.AwaitFile("paused")
		save.Signal(syscall.SIGINT)
		save.AwaitLog("Ctrl-C again")
		save.Signal(syscall.SIGINT)
		expect(t, "result", savedBy(t, save, 1).Result, event.Interrupted)
		expect(t, "steps", logOf(m), "begin-save resume")
		expect(t, "result", savedBy(t, m.Start("save", "--json", "--timeout", "300ms"), 1).Result, event.Timeout)
		expect(t, "left paused", strings.HasSuffix(logOf(m), "resume"), true)
	})
}

func TestTheDaemonResumesASaveWhoseCallerWasKilled(t *testing.T) {
	t.Parallel()
	m := gatedSave(t, "job", "until: {file: never}")
	m.Daemon()
	save := m.Start("save")
	m.AwaitFile("paused")
	save.Stop(syscall.SIGKILL)
	m.Write("go", "")
	awaitLogFile(t, m, "begin-save end-save resume")
}

func TestTheNextDaemonResumesASaveThatWasKilled(t *testing.T) {
	t.Parallel()
	m := gatedSave(t, "job", "")
	save := m.Start("save")
	m.AwaitFile("paused")
	awaitRecord(t, m, `"key":"leader"`, 1)
	save.Stop(syscall.SIGKILL)
	m.Daemon().AwaitLog("had not been resumed")
	m.Write("go", "")
	awaitLogFile(t, m, "begin-save end-save resume")
}

// waitingSave has its evidence only in an event.
const waitingSave = patient + `handlers: {name: job, type: checkpoint, dir: $DIR, command: 'echo $SPOT_REASON >>log',
  until: {command: 'touch waiting; test $SPOT_REASON != save'}, resume: 'echo resume >>log'}`

func TestANoticeTakesOverFromASave(t *testing.T) {
	t.Parallel()
	for _, daemonFirst := range []bool{true, false} {
		m := harness.NewMachineWithQuickDisk(t, waitingSave)
		if daemonFirst {
			m.Daemon()
		}
		save := m.Start("save", "--json")
		m.AwaitFile("waiting")
		if !daemonFirst {
			m.Daemon()
		}
		preemptAndWant(t, m, "job=ok")
		if got := savedBy(t, save, 1); got.Result != event.Interrupted || !got.ResumeOwed {
			t.Errorf("the save ended %+v", got)
		}
		harness.WantText(t, m.Run(1, "save").Stdout.String(), "gave way to an event")
		expect(t, "steps", logOf(m), "save preemption")
		m.Metadata.Spare()
		awaitLogFile(t, m, "save preemption resume")
	}
}

func TestWithNoDaemonASaveGoesOnAfterANoticeAndLeavesTheJobPaused(t *testing.T) {
	t.Parallel()
	m := gatedSave(t, "job", "")
	m.Write("go", "")
	m.Metadata.Preempt()
	harness.WantText(t, m.Run(0, "save").Stdout.String(), "job: ok", "not resumed")
	expect(t, "steps", logOf(m), "begin-save end-save")
}

func TestASaveNeedsNoMetadataServer(t *testing.T) {
	m := newMachine(t, patient+"handlers: {name: job, type: checkpoint, command: 'sleep 0.2', resume: 'true'}")
	m.Env = append(m.Env, "GCE_METADATA_HOST=127.0.0.1:1")
	save := m.Run(0, "save")
	harness.WantText(t, save.Stdout.String(), "job: ok", "job: resumed")
	expect(t, "the log", save.Stderr.String(), "")
}

func TestWhatStartsBesideASaveWithNoDaemonWaitsForIt(t *testing.T) {
	t.Parallel()
	for reason, args := range map[string][]string{"periodic": {"run"}, "preemption": {"rehearse", "--yes"}} {
		m := gatedSave(t, "job", "every: 20ms")
		save := m.Start("save")
		m.AwaitFile("paused")
		m.Start(args...).AwaitLog("waiting for a save")
		m.Write("go", "")
		expect(t, "exit status", save.Wait(), 0)
		awaitLogFile(t, m, "begin-save end-save resume begin-"+reason)
	}
}

func TestAStoppingDaemonEndsItsSaveAndBeginsNoOther(t *testing.T) {
	t.Parallel()
	m := gatedSave(t, "job", "")
	daemon := m.Daemon()
	first := m.Start("save", "--json")
	m.AwaitFile("paused")
	second := m.Start("save", "--json")
	second.AwaitLog("waiting for a save")
	daemon.Signal(syscall.SIGTERM)
	expect(t, "the second", savedBy(t, second, 1).Error, "the agent is stopping")
	m.Write("go", "")
	savedBy(t, first, 0)
	expect(t, "steps", logOf(m), "begin-save end-save resume")
}

func TestASaveUsesThePlanInForceAndNoOtherConfigs(t *testing.T) {
	t.Parallel()
	m := gatedSave(t, "job", "")
	m.Write("go", "")
	m.Write("other.yaml", m.Read("config.yaml"))
	daemon := m.Daemon()
	harness.WantText(t, run(t, m, 2, "save", "--config", "other.yaml").Stderr.String(), "nothing was saved", "config.yaml, not ")
	m.Configure("handlers: {name: job, type: checkpoint, comand: x}")
	harness.WantText(t, m.Run(0, "save").Stderr.String(), "the plan that it has loaded")
	daemon.Stop(syscall.SIGTERM)
	harness.WantText(t, m.Run(2, "save").Stderr.String(), `unknown key "comand"`)
	expect(t, "steps", logOf(m), "begin-save end-save resume")
}

func TestWithNoUploadStatusClaimsNothingOfTheContent(t *testing.T) {
	m := newMachine(t, patient+"handlers: [{name: job, type: checkpoint, command: 'true', every: 1h}, {name: plain, type: checkpoint, command: 'true'}]")
	m.Daemon()
	harness.WantText(t, m.Run(0, "status").Stdout.String(), "Saved     job: not yet on this VM\nEvent")
	m.Run(0, "save")
	harness.WantText(t, m.Run(0, "status").Stdout.String(), "ago); its content was not compared")
	page := m.Metrics()
	harness.WantText(t, page, `spot_agent_checkpoint_age_seconds{handler="job"}`)
	expect(t, "a content age", strings.Contains(page, "content_age"), false)
	expect(t, "the save passes for a periodic run", strings.Contains(page, "last_periodic"), false)
}
