package containers

import (
	"syscall"
	"testing"
	"time"

	"spot-agent/event"
	"spot-agent/test/internal/harness"
)

func TestStopTakesNamesAndLabelsInParallel(t *testing.T) {
	a := &box{name: "a", labels: map[string]string{"tier": "web", "spot": ""}}
	b := &box{name: "b", labels: map[string]string{"tier": "web", "spot": "yes"}, leavesWith: a}
	a.leavesWith = b
	bystanders := []*box{{name: "db-2"}, {name: "c", labels: map[string]string{"tier": "web"}}, {name: "d", labels: map[string]string{"tier": "webs", "spot": ""}}}
	m, e := newMachine(t, `handlers:
  - {name: web, stop: {container: {label: [tier=web, spot]}}}
  - {name: db, stop: {container: /db}}`, append(bystanders, a, b, &box{name: "db"})...)
	report := m.Preempt()
	harness.WantResults(t, report, "web=ok db=ok")
	harness.WantText(t, report.Handlers[0].Detail, "stopped a, b")
	for _, bystander := range bystanders {
		if !e.look(bystander).State.Running {
			t.Errorf("%s was stopped", bystander.name)
		}
	}
}

func TestTheExitStatusDecides(t *testing.T) {
	for name, c := range map[string]struct {
		keys, stopSignal string
		status           int
		want             event.Result
		text             string
	}{
		"clean":           {want: event.OK},
		"obeyed":          {status: 143, want: event.OK},
		"own signal":      {stopSignal: "SIGQUIT", status: 131, want: event.OK},
		"crashed":         {status: 1, want: event.Failed, text: "container app: it exited with status 1"},
		"listed":          {keys: "until: {exit: true, exit_codes: 3}", status: 3, want: event.OK},
		"killed":          {keys: "until: {exit: true, exit_codes: 137}", stopSignal: "SIGKILL", status: 137, want: event.Failed, text: "killed"},
		"saved":           {keys: "type: checkpoint", want: event.OK},
		"may have saved":  {keys: "type: checkpoint", status: 143, want: event.Unconfirmed, text: "does not show that it saved"},
		"optional failed": {keys: "optional: true", status: 1, want: event.Failed},
	} {
		t.Run(name, func(t *testing.T) {
			app := &box{name: "app", status: c.status}
			app.Config.StopSignal, app.HostConfig.AutoRemove = c.stopSignal, true
			m, _ := newMachine(t, "handlers: [{name: app, stop: {container: app}, "+c.keys+"}]", app)
			report := m.Preempt()
			harness.WantResults(t, report, "app="+string(c.want))
			harness.WantText(t, report.Handlers[0].Error, c.text)
		})
	}
}

func TestGraceIsCutToTheTimeLeft(t *testing.T) {
	plain, patient, endless, hasty := &box{name: "plain"}, &box{name: "patient"}, &box{name: "endless"}, &box{name: "hasty", deaf: true}
	patient.Config.StopTimeout, endless.Config.StopTimeout, hasty.Config.StopTimeout = new(600), new(-1), new(1)
	m, e := newMachine(t, "handlers: [{name: all, stop: {container: [plain, patient, endless, hasty]}}]", plain, patient, endless, hasty)
	report := m.Preempt()
	harness.WantResults(t, report, "all=failed")
	harness.WantText(t, report.Handlers[0].Error, "container hasty: it was killed")
	for _, b := range []*box{plain, patient, endless} {
		if grace := e.look(b).grace; grace <= 10 || grace > 23 {
			t.Errorf("%s got a grace of %d s out of 25", b.name, grace)
		}
	}
	if grace := e.look(hasty).grace; grace != 1 {
		t.Errorf("a container's own limit of 1 s became %d", grace)
	}
}

func TestAnEarlierCutShortensTheGrace(t *testing.T) {
	app := &box{name: "app", deaf: true}
	m, e := newMachine(t, "notice: 120s\nbudget: 4s\nos_reserve: 1s\nhandlers: [{name: app, stop: {container: app}}]", app)
	daemon := m.Daemon("--once", "--json")
	m.Metadata.Preempt()
	harness.Eventually(t, "the stop", func() bool { return e.look(app).grace > 100 })
	m.Metadata.Stop(0)
	if result := daemon.Report().Handlers[0].Result; !result.FellShort() || e.look(app).status != 137 {
		t.Errorf("result %s, and the container's status is %d", result, e.look(app).status)
	}
}

func TestAbsentContainers(t *testing.T) {
	a, b := &box{name: "a"}, &box{name: "b"}
	m, e := newMachine(t, `handlers:
  - {name: none, stop: {container: off}}
  - {name: optional, stop: {container: {label: x}}, optional: true}
  - {name: some, stop: {container: [a, typo]}}
  - {name: enough, stop: {container: [b, off]}, optional: true}`, a, b, &box{name: "off", stopped: true})
	report := m.Preempt()
	harness.WantResults(t, report, "none=failed optional=skipped some=failed enough=ok")
	harness.WantText(t, report.Handlers[2].Error, "no running container is named typo")
	if e.look(a).State.Running {
		t.Error("one wrong name kept the other container from its stop")
	}
}

func TestWithoutAnEngine(t *testing.T) {
	t.Parallel()
	m := harness.NewMachine(t, "handlers: [{name: a, stop: {container: a}}, {name: b, stop: {container: b}, optional: true}]")
	m.Env = append(m.Env, "DOCKER_HOST=unix://"+m.Path("none.sock"))
	report := m.Preempt()
	harness.WantResults(t, report, "a=failed b=skipped")
	harness.WantText(t, report.Handlers[0].Error, "no Docker engine listens on "+m.Path("none.sock"))
	m.Env = append(m.Env, "DOCKER_HOST=tcp://127.0.0.1:1")
	harness.WantText(t, m.Run(1, "doctor").Stdout.String(), "DOCKER_HOST must name a socket")
}

func TestASparedVMStartsWhatItStopped(t *testing.T) {
	labels := map[string]string{"spot": ""}
	app, off := &box{name: "app", labels: labels}, &box{name: "off", labels: labels, stopped: true}
	m, e := newMachine(t, "handlers: [{name: app, stop: {container: {label: spot}}}]", app, off)
	m.Run(0, "rehearse", "--yes")
	if e.look(app).grace == 0 || e.look(app).starts != 1 || e.look(off).starts != 0 {
		t.Errorf("app: %+v\noff: %+v", e.look(app), e.look(off))
	}
}

func TestTheNextBootStartsWhatTheStopHoldsDown(t *testing.T) {
	service, job, retired := &box{name: "service"}, &box{name: "job"}, &box{name: "retired", stopped: true}
	service.HostConfig.RestartPolicy.Name, retired.HostConfig.RestartPolicy.Name = "unless-stopped", "unless-stopped"
	retired.State.FinishedAt = time.Now().Add(-time.Hour)
	m, e := newMachine(t, "handlers: [{name: all, stop: {container: [retired, job, service]}, optional: true}]", retired, job, service)
	harness.WantResults(t, m.Preempt(), "all=ok")
	m.Reboot()
	daemon := m.Daemon()
	harness.Eventually(t, "the start", func() bool { return e.look(service).starts == 1 })
	daemon.Stop(syscall.SIGTERM)
	if e.look(job).starts+e.look(retired).starts != 0 {
		t.Error("a container was started that Docker would have left down")
	}
}

func TestDoctor(t *testing.T) {
	app := &box{name: "app"}
	app.HostConfig.AutoRemove = true
	m, e := newMachine(t, "handlers: [{name: all, stop: {container: [app, typo]}}]", app)
	harness.WantText(t, m.Run(1, "doctor").Stdout.String(), "no running container is named typo", "it would stop app", "app is removed when it stops")
	if !e.look(app).State.Running {
		t.Error("doctor stopped the container")
	}
}

func TestMistakes(t *testing.T) {
	t.Parallel()
	m := harness.NewMachine(t, `handlers:
  - {name: a, stop: {container: "web, db"}}
  - {name: b, stop: {container: {name: a, label: b}}}
  - {name: c, stop: {container: []}}
  - {name: d, stop: {container: {label: "=x"}}}
  - {name: e, stop: {container: a, unit: a}}
  - {name: f, signal: TERM, process: {container: {lable: a}}}`)
	harness.WantText(t, m.Run(2, "check").Stderr.String(), `:2: handler "a": "web, db" is not a container's name`, `:3: handler "b": container takes either`,
		`:4: handler "c": container takes either`, `:5: handler "d": label "=x"`, `:6: handler "e": stop needs exactly one`, `:7: handler "f": unknown key "lable"`)
}
