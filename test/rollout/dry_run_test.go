package rollout

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"spot-agent/internal/config"
	"spot-agent/internal/simulator"
	"spot-agent/internal/store/gcs/gcstest"
	"spot-agent/internal/systemd/manager"
	"spot-agent/internal/testutil/fakebus"
	"spot-agent/test/internal/harness"
	"spot-agent/watcher/gce"
)

const touching = `handlers:
- {name: data, type: checkpoint, command: 'echo data >>$DIR/ran', resume: 'echo resume >>$DIR/ran', path: $DIR/data, watch: $DIR/data/*, every: 1s}
- {name: sim, type: job, dir: $DIR/work, run: 'echo sim >>$DIR/ran'}`

func (v *vm) addBus() *fakebus.Bus {
	bus := fakebus.Start(v.t)
	v.Env = append(v.Env, "DBUS_SYSTEM_BUS_ADDRESS="+bus.Address)
	bus.SetUnit(manager.ShutdownScripts, fakebus.Unit{State: "active"})
	return bus
}

func TestADryRunSeesAndRecordsAndDoesNothing(t *testing.T) {
	v := newVM(t, reportTo+"dry_run: true\nlisten: 127.0.0.1:0\n"+touching)
	bus := v.addBus()
	daemon := v.Daemon()
	v.Write("data/save", "")
	harness.WantText(t, v.Run(0, "status").Stdout.String(), "DRY RUN", "not held: this is a dry run")
	harness.WantText(t, v.Run(0, "check").Stdout.String(), "DRY RUN")
	for status, args := range map[int][]string{2: {"save"}, 1: {"rehearse", "--yes"}, 75: {"job", "exec", "sim"}} {
		harness.WantText(t, v.Run(status, args...).Stderr.String(), "dry run")
	}

	v.preempt("data=skipped sim=skipped")
	want(t, "/ready", v.Ready(), http.StatusOK)
	harness.WantText(t, v.Metrics(), "spot_agent_dry_run 1")
	bus.Prepare(true)
	daemon.AwaitLog("the shutdown may go on")
	if _, err := os.Stat(filepath.Join(v.RuntimeDir, "notice.json")); err == nil {
		t.Error("notice.json tells the workloads to stop")
	}
	if _, granted := bus.Locks(); granted > 0 || len(bus.History()) > 0 {
		t.Errorf("%d locks were taken, and this was done to units: %q", granted, bus.History())
	}
	want(t, "what ran", v.Read("ran"), "")
	awaitFile(v, "events/"+v.Status().LastEvent.ID+".jsonl", "finished")
	harness.WantText(t, v.Run(0, "report").Stdout.String(), "dry run of preemption")
	if report := v.awaitReport("the end", hasEnded); !report.Config.DryRun || !report.Handlers[0].Saves {
		t.Errorf("the report is %+v", report)
	}
}

func TestAnAttributeSwitchesARunningVM(t *testing.T) {
	v := newVM(t, "metadata_config: true\nhandlers: {name: work, command: 'echo work >>$DIR/ran'}")
	bus := v.addBus()
	daemon := v.Daemon()
	bus.Await("the lock", bus.Held)
	// The switch works even while the config is refused.
	v.set(config.ConfigAttribute, "{")
	daemon.AwaitLog("reload refused")
	v.Metadata.Set(gce.ProjectAttributes+config.DryRunAttribute, "true")
	bus.Await("the lock's release", func() bool { return !bus.Held() })
	v.preempt("work=skipped")

	// The notice still stands, so the handlers have their turn after all.
	v.set(config.DryRunAttribute, "false")
	bus.Await("the lock", bus.Held)
	v.AwaitText("ran")
}

func TestAStoreThatHangsKeepsNoShutdownWaitingForGood(t *testing.T) {
	v := newVM(t, reportTo+"handlers: {name: work, command: 'true'}")
	bus := v.addBus()
	v.Daemon()
	bus.Await("the lock", bus.Held)
	v.awaitNote("the boot", anyNote)
	v.bucket.SetHook(func(gcstest.Request) gcstest.Fault { return gcstest.Stall })
	bus.Prepare(true)
	bus.Await("the release, though the store hangs", func() bool { return !bus.Held() })
	v.bucket.SetHook(nil)
	want(t, "the result", v.awaitReport("the end", hasEnded).Handlers[0].Result, "ok")
}

func TestAJobOutlastsADryRun(t *testing.T) {
	v, daemon, keeper := startShard(t)
	v.Metadata.Set(gce.ProjectAttributes+config.DryRunAttribute, "true")
	daemon.AwaitLog("this is a dry run")
	harness.WantText(t, v.Run(1, "job", "stop", "sim").Stderr.String(), "left running")
	v.Write("go", "")
	keeper.AwaitLog("once the dry run is over")

	// A sick server must not pass for the switch.
	v.Metadata.SetFault(gce.ProjectAttributes, "404")
	asked, _ := v.Metadata.Requests(gce.ProjectAttributes)
	v.set("ssh-keys", "new")
	harness.Eventually(t, "more tries", func() bool { total, _ := v.Metadata.Requests(gce.ProjectAttributes); return total > asked+4 })
	want(t, "dry run", v.Status().DryRun, true)

	v.Metadata.Delete(gce.ProjectAttributes + config.DryRunAttribute)
	v.Metadata.SetFault(gce.ProjectAttributes, simulator.Healthy)
	want(t, "the job's status", keeper.Wait(), 0)
	want(t, "its result", v.resultOf("first"), "first")
	log := keeper.Stderr.String()
	want(t, "errors and notices of the wait", [2]int{strings.Count(log, "trying again"), strings.Count(log, "once the dry run is over")}, [2]int{0, 1})
}
