package rollout

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"spot-agent/event"
	"spot-agent/internal/config"
	"spot-agent/internal/fleet/format"
	"spot-agent/internal/store/gcs/gcstest"
	"spot-agent/test/internal/harness"
	"spot-agent/watcher/gce"
)

// halfWay has one handler that ends, and a checkpoint that does not.
const halfWay = reportTo + `handlers:
- {name: quick, command: 'true'}
- {name: slow, type: checkpoint, after: quick, command: 'echo $$ >$DIR/slow; while [ -e $DIR/slow ] && kill -0 $PPID; do sleep 0.05; done'}`

func deny(gcstest.Request) gcstest.Fault { return gcstest.Status(http.StatusForbidden, "no") }

func TestAVMThatIsCutHalfWayShowsAsSuch(t *testing.T) {
	v := newVM(t, halfWay)
	v.Metadata.Set(gce.CreatedBy, "projects/1/regions/us-central1/instanceGroupManagers/workers")
	daemon := v.Daemon()
	note := v.awaitNote("the boot", anyNote)
	want(t, "the VM", note.VM, format.VM{
		Instance: event.Instance{Name: "spot-sim", Zone: "us-central1-a", ID: "1234567890123456789", Project: "123456789"},
		Image:    "projects/simulated/global/images/spot-sim", MachineType: "n2-standard-4", Group: "workers",
	})
	want(t, "the note's agent and config", note.AgentVersion+" "+note.Config.Hash, v.Status().Version+" "+v.Status().ConfigHash)
	harness.WantText(t, v.Run(0, "doctor").Stdout.String(), "reports")

	v.Metadata.Preempt()
	report := v.awaitReport("the first result", func(r format.Report) bool {
		return r.Handlers[0].Result == event.OK && r.Handlers[1].Started && r.Handlers[1].AtRiskMS != nil
	})
	daemon.Stop(syscall.SIGKILL)
	want(t, "the report's origin", report.Origin, note.Origin)
	if slow := report.Handlers[1]; report.Ended || slow.Result != "" || !slow.Saves || slow.AtRiskMS == nil || report.Handlers[0].CutMS != report.DeadlineMS {
		t.Errorf("the report is %+v", report)
	}
}

func TestAStoreThatHangsDelaysNoHandlerAndTheNextBootSends(t *testing.T) {
	v := newVM(t, halfWay)
	v.bucket.SetHook(func(gcstest.Request) gcstest.Fault { return gcstest.Stall })
	daemon := v.Daemon()
	first := v.Status().ConfigHash
	awaitFile(v, "reports/outbox.json", "boots/")
	v.Metadata.Preempt()
	v.AwaitText("slow")
	awaitFile(v, "events/"+v.Status().LastEvent.ID+".jsonl", `"assessed"`, `"handler":"slow"`)
	daemon.Stop(syscall.SIGKILL)
	want(t, "objects", len(v.bucket.Names("")), 0)

	v.Reboot()
	v.Configure(reportTo + "handlers: {name: another, command: 'true'}")
	v.bucket.SetHook(nil)
	v.Daemon()
	report := v.awaitReport("the cut", func(r format.Report) bool { return r.Closed == event.Rebooted })
	if slow := report.Handlers[1]; report.Ended || slow.Result != event.Interrupted || slow.AtRiskMS == nil || report.Config.Hash != first {
		t.Errorf("the report is %+v", report)
	}
	v.awaitNote("the first boot", func(n format.Note) bool { return n.Boot == report.Boot })
	v.awaitNote("the second", func(n format.Note) bool { return n.Boot != report.Boot })
	fleet := v.fleet()
	want(t, "preemptions, cut ones, losses and running VMs", [4]int{fleet.Counts.Preemptions, fleet.Counts.Cut, len(fleet.Work.Lost), len(fleet.Running)}, [4]int{1, 1, 1, 1})
}

// awaitFile waits for a file of state_dir to hold all the parts.
func awaitFile(v *vm, name string, parts ...string) {
	v.t.Helper()
	for _, part := range parts {
		harness.Eventually(v.t, part+" in "+name, func() bool { return v.Command("grep", "-qF", part, v.StateDir+"/"+name).Run() == nil })
	}
}

func TestAVMFromAnImageSendsNothingOfTheOneThatMadeIt(t *testing.T) {
	v := newVM(t, reportTo+"handlers: {name: quick, command: 'true'}")
	v.bucket.SetHook(deny)
	daemon := v.Daemon()
	daemon.AwaitLog("cannot send to report_to")
	harness.WantText(t, v.Run(0, "status").Stdout.String(), "NOT SENT")
	harness.WantText(t, v.Run(0, "doctor").Stdout.String(), "storage.objects.create")
	v.preempt("quick=ok")
	daemon.Stop(syscall.SIGTERM)

	v.Reboot()
	v.Metadata.Set(gce.Name, "from-the-image")
	v.Metadata.Set(gce.ID, "2")
	v.bucket.SetHook(nil)
	daemon = v.Daemon()
	harness.Eventually(t, "an outbox with no note", func() bool { return v.Command("grep", "-q", "boots/", v.StateDir+"/reports/outbox.json").Run() != nil })
	daemon.Stop(syscall.SIGTERM)
	v.awaitNote("the stop", func(n format.Note) bool { return n.Stopped && n.VM.ID == "2" })
	want(t, "boots and events", [2]int{len(v.latest(format.Notes)), len(v.latest(format.Reports))}, [2]int{1, 0})
}

func TestAReportHoldsNoOutput(t *testing.T) {
	v := newVM(t, reportTo+`handlers:
- {name: fails, command: 'echo PRIVATE; exit 3'}
- {name: dies, command: 'echo PRIVATE; kill -9 $$'}
- {name: until-fails, timeout: 3s, until: {command: 'echo PRIVATE; false'}}
- {name: until-prints, timeout: 3s, until: {command: 'echo PRIVATE', output: ready}}
- {name: saves, type: checkpoint, command: 'echo PRIVATE; exit 4', path: $DIR/data, upload: 'file://$DIR/store'}
- {name: works, command: 'echo PRIVATE'}`)
	v.Write("data/file", "x")
	// With no daemon, too, it is sent before the exit.
	harness.WantText(t, v.Run(1, "trigger", "--force").Stdout.String(), "exit status 3: PRIVATE", "killed: PRIVATE")
	report := v.awaitReport("the end", hasEnded)
	want(t, "a cause", report.Handlers[0].Cause, "exit status 3")
	for _, name := range v.bucket.Names("") {
		if text := string(v.bucket.Get(name)); strings.Contains(text, "PRIVATE") {
			t.Errorf("%s holds output: %s", name, text)
		}
	}
}

func TestWorkAtRiskCountsFromTheLastGoodCheckpoint(t *testing.T) {
	v := newVM(t, reportTo+`handlers:
- {name: data, type: checkpoint, path: $DIR/data, upload: 'file://$DIR/store'}
- {name: sim, type: job, dir: $DIR/work, run: 'true'}
- {name: elsewhen, type: checkpoint, command: 'true', when: migration}`)
	v.Write("data/file", "x")
	v.Daemon()
	v.awaitNote("the boot", anyNote)
	before := time.Now()
	v.Run(0, "save", "data")
	after := time.Now()
	v.preempt("data=ok sim=skipped elsewhen=skipped")
	report := v.awaitReport("the risk", func(r format.Report) bool { return r.Ended && r.Handlers[0].AtRiskMS != nil })
	if saved := report.NoticedAt.Add(-report.Handlers[0].AtRiskMS.Duration()); saved.Before(before) || saved.After(after) {
		t.Errorf("the work counts from %v, and the save ran from %v to %v", saved, before, after)
	}
	if report.Handlers[1].Saves || report.Handlers[2].Saves {
		t.Errorf("a handler with no work counts as one that saves: %+v", report.Handlers)
	}
}

// on_exit may delete the VM.
func TestAJobsEndIsReportedBeforeOnExit(t *testing.T) {
	v := newVM(t, `report_to: file://$DIR/reports
handlers: {name: sim, type: job, dir: $DIR/work, run: 'true', on_exit: 'grep -rh finished ../reports >../seen'}`)
	v.Daemon()
	v.Run(0, "job", "exec", "sim")
	harness.WantText(t, v.Read("seen"), `"name":"sim","state":"finished"`, `"exit_status":0`)
}

func TestTheNoteFollowsTheConfig(t *testing.T) {
	v := newVM(t, reportTo+"metadata_config: true")
	v.Daemon()
	first := v.awaitNote("the boot", anyNote)
	v.set(config.ConfigAttribute, "handlers: {nmae: x}")
	broken := v.awaitNote("the mistake", func(n format.Note) bool { return n.Config.Problem != "" })
	harness.WantText(t, broken.Config.Problem, "attribute spot-agent-config:1")
	want(t, "the config that runs", broken.Config.Hash, first.Config.Hash)
	v.set(config.ConfigAttribute, "handlers: {name: x, command: 'true'}")
	v.awaitNote("the new config", func(n format.Note) bool { return n.Config.Problem == "" && n.Config.Hash != first.Config.Hash })
	want(t, "boots", len(v.latest(format.Notes)), 1)
}

func TestTheRightToCreateIsEnoughEvenIfAnAnswerIsLost(t *testing.T) {
	v := newVM(t, reportTo+"handlers: {name: quick, command: 'true'}")
	var tried sync.Map
	v.bucket.SetHook(func(request gcstest.Request) gcstest.Fault {
		if request.Op != gcstest.Insert {
			return deny(request)
		} else if _, isRepeat := tried.LoadOrStore(request.Object, true); !isRepeat {
			return gcstest.LoseReply
		}
		return nil
	})
	v.Daemon()
	harness.Eventually(t, "the note's arrival", func() bool { return !v.Status().ReportedAt.IsZero() })
}

func TestAVMOnABrokenConfigMakesNoOtherOutdated(t *testing.T) {
	v := newVM(t, reportTo+"metadata_config: true\nhandlers: {name: baked, command: 'true'}")
	v.Metadata.Set(gce.CreatedBy, "projects/1/zones/z/instanceGroupManagers/workers")
	for name, value := range []string{"handlers: {name: job, command: 'true'}", "handlers: {nmae: job}"} {
		v.Metadata.Set(gce.Name, fmt.Sprint("vm-", name))
		v.Metadata.Set(gce.ID, fmt.Sprint(name))
		v.set(config.ConfigAttribute, value)
		daemon := v.Daemon()
		v.awaitNote("the boot", func(n format.Note) bool { return n.VM.ID == fmt.Sprint(name) })
		daemon.Stop(syscall.SIGKILL)
		v.Reboot()
	}
	configs := v.fleet().Configs
	if len(configs.Outdated) > 0 || len(configs.Broken) != 1 || configs.Broken[0].VM.Name != "vm-1" {
		t.Errorf("the fleet has %+v", configs)
	}
}

func TestAMistakeInAFileTakesNoValueToTheStore(t *testing.T) {
	v := newVM(t, reportTo)
	daemon := v.Daemon()
	for line, keys := range []string{
		"http: {url: 'http://127.0.0.1:1', headers: {Authorization Bearer PRIVATE}}", "command: x, timeout: PRIVATE",
		"command: x, env: {A: a,PRIVATE}", "command: [x, PRIVATE, '${attr:absent}']",
	} {
		v.Write("conf.d/a.yaml", strings.Repeat("\n", line)+"handlers: {name: a, "+keys+"}")
		daemon.Signal(syscall.SIGHUP)
		note := v.awaitNote("the mistake", func(n format.Note) bool { return strings.Contains(n.Config.Problem, fmt.Sprint("a.yaml:", line+1)) })
		if strings.Contains(note.Config.Problem, "PRIVATE") || strings.Contains(keys, "absent") != strings.Contains(note.Config.Problem, "${attr:absent}") {
			t.Errorf("the note has %s", note.Config.Problem)
		}
	}
}

func TestAJobsWorkCountsFromItsStartAndNotTheBoot(t *testing.T) {
	v := newVM(t, reportTo+"handlers: {name: sim, type: job, dir: $DIR/work, run: 'exec sleep 600'}")
	v.Daemon()
	v.awaitNote("the boot", anyNote)
	before := time.Now()
	v.Start("job", "exec", "sim").AwaitLog("the job is started")
	v.preempt("sim=ok")
	report := v.awaitReport("the risk", func(r format.Report) bool { return r.Handlers[0].AtRiskMS != nil })
	if since := report.NoticedAt.Add(-report.Handlers[0].AtRiskMS.Duration()); since.Before(before) || since.After(report.NoticedAt) {
		t.Errorf("the work counts from %v, and the job was started after %v", since, before)
	}
}

func TestACheckpointThatFailsWhenTakenAgainLeavesTheFirstSaved(t *testing.T) {
	v := newVM(t, reportTo+"maintenance_lead: 1h\nhandlers: {name: data, type: checkpoint, command: 'mkdir $DIR/once'}")
	v.Daemon()
	v.Metadata.Terminate()
	v.awaitReport("the first turn", func(r format.Report) bool { return r.Ended && r.Handlers[0].Result == event.OK })
	v.Metadata.Preempt()
	v.awaitReport("the second", func(r format.Report) bool { return r.Ended && r.Handlers[0].Result == event.Failed })
	risk := v.fleet().Work.AtRisk
	want(t, "saved and lost", [2]int{risk.Saved.Saves, risk.Lost.Saves}, [2]int{1, 1})
}

func TestTheNoteSaysWhenMaintenanceWasAnnounced(t *testing.T) {
	v := newVM(t, reportTo+"handlers: {name: quick, command: 'true'}")
	v.Daemon()
	v.awaitNote("the boot", anyNote)
	v.Metadata.ScheduleMaintenance(48 * time.Hour)
	v.Metadata.Terminate()
	report := v.awaitReport("the announcement", func(r format.Report) bool { return r.DueMS.Duration() > 24*time.Hour })
	v.awaitNote("its time", func(n format.Note) bool { return n.AnnouncedAt.Equal(report.NoticedAt) })
	want(t, "pending", v.fleet().Counts.Pending, 1)
}
