package rollout

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"syscall"
	"testing"

	"spot-agent/internal/config"
	"spot-agent/internal/fleet/format"
	"spot-agent/internal/fleet/summary"
	"spot-agent/internal/simulator"
	"spot-agent/shutdown"
	"spot-agent/test/internal/harness"
	"spot-agent/watcher/gce"
)

const image = "metadata_config: true\nhandlers: {name: baked, command: 'true'}"

func TestAChangeReloadsAndABadValueKeepsThePlan(t *testing.T) {
	v := newVM(t, image)
	daemon := v.Daemon()
	v.awaitPlan("baked")
	// JSON makes six bytes of each of these.
	padding := "\n#" + strings.Repeat("<", 255<<10)
	v.set(config.ConfigAttribute, "handlers: {name: first, command: 'touch $DIR/first'}"+padding)
	v.awaitPlan("baked first")

	v.set(config.ConfigAttribute, "handlers:\n- name: second\n  comand: x")
	daemon.AwaitLog("attribute spot-agent-config:3")
	harness.WantText(t, v.Run(0, "status").Stdout.String(), "BROKEN", "attribute spot-agent-config:3")
	harness.WantText(t, v.Run(2, "check").Stderr.String(), "attribute spot-agent-config:3")
	v.preempt("baked=ok first=ok")

	v.Metadata.Delete(gce.InstanceAttributes + config.ConfigAttribute)
	v.awaitPlan("baked")
	harness.Eventually(t, "a sound config", func() bool { return v.Status().ReloadError == "" })
}

func TestOtherAttributesBringInNoFileThatIsHalfEdited(t *testing.T) {
	v := newVM(t, image)
	daemon := v.Daemon()
	key := gce.InstanceAttributes
	harness.Eventually(t, "the watch", func() bool { _, waiting := v.Metadata.Requests(key); return waiting > 0 })
	v.Write("conf.d/draft.yaml", "handlers: {name: draft, command: 'true'}")
	for i := range 2 { // the second look begins only when the first has had its effect
		before, _ := v.Metadata.Requests(gce.ProjectAttributes)
		v.set("ssh-keys", fmt.Sprint(i))
		harness.Eventually(t, "another look", func() bool { total, _ := v.Metadata.Requests(gce.ProjectAttributes); return total > before })
	}
	want(t, "the handlers", len(v.Status().Plan), 1)
	daemon.Signal(syscall.SIGHUP)
	v.awaitPlan("baked draft")
}

func TestASickServerTakesNoHandlerAway(t *testing.T) {
	v := newVM(t, image)
	v.set(config.ConfigAttribute, "handlers: {name: job, command: 'true'}")
	daemon := v.Daemon()
	v.awaitLastGood("name: job")
	daemon.Stop(syscall.SIGTERM)
	for _, fault := range []simulator.Fault{"404", simulator.Garbage, simulator.Silent} {
		v.Metadata.SetFault(gce.InstanceAttributes, fault)
		harness.WantText(t, v.Run(0, "trigger", "--force").Stdout.String(), "job ")
		v.Reboot()
	}
}

func TestASlowBootRunsTheLastGoodPlanAndThenThePresentOne(t *testing.T) {
	v := newVM(t, image)
	v.set(config.ConfigAttribute, "handlers: {name: old, command: 'true'}")
	daemon := v.Daemon()
	v.awaitLastGood("name: old")
	daemon.Stop(syscall.SIGKILL)
	v.Reboot()

	v.set(config.ConfigAttribute, "handlers: {name: new, command: 'true'}")
	v.Metadata.SetFault(gce.InstanceAttributes, "503")
	daemon = v.Daemon()
	daemon.AwaitLog("attribute spot-agent-config: the metadata server has not given it")
	want(t, "the fallback", v.Status().Fallback, config.LastGood)
	v.preempt("baked=ok old=ok")
	v.Metadata.SetFault(gce.InstanceAttributes, simulator.Healthy)
	v.awaitPlan("baked new")
	want(t, "the fallback", v.Status().Fallback, "")
}

func TestAnotherVMsPlanGoesOnceTheServerAnswers(t *testing.T) {
	v := newVM(t, image)
	v.set(config.ConfigAttribute, "handlers: {name: builders, command: 'true'}")
	daemon := v.Daemon()
	v.awaitLastGood("builders")
	daemon.Stop(syscall.SIGKILL)
	v.Reboot()

	v.Metadata.Set(gce.Name, "from-the-image")
	v.Metadata.Set(gce.ID, "2")
	v.set(config.ConfigAttribute, "{")
	v.Metadata.SetFault(gce.InstanceAttributes, "503")
	v.Daemon()
	v.Metadata.SetFault(gce.InstanceAttributes, simulator.Healthy)
	v.awaitPlan("baked")
	want(t, "the fallback", v.Status().Fallback, config.Partial)
}

func TestEveryCommandSeesTheAttributesHandlers(t *testing.T) {
	v := newVM(t, "metadata_config: true")
	v.Metadata.Set(gce.ProjectAttributes+"store", "file://"+v.Path("store"))
	v.set(config.ConfigAttribute, `handlers:
- {name: data, type: checkpoint, path: $DIR/data, upload: '${attr:store}/data', restore: true}
- {name: sim, type: job, dir: $DIR/work, run: 'echo done >out'}`)
	v.Write("data/file", "kept")
	for _, args := range [][]string{{"check"}, {"restore", "data", "--keep-local"}, {"save", "data"}, {"rehearse", "--yes"}, {"trigger", "--force"}, {"restore", "--list"}} {
		harness.WantText(t, v.Run(0, args...).Stdout.String(), "data")
	}
	v.Reboot()
	harness.WantText(t, v.Run(1, "doctor").Stdout.String(), "data: "+v.Path("store/data"))
	v.Run(0, "job", "exec", "sim")
	harness.WantText(t, v.Run(0, "job", "list").Stdout.String(), "sim", "finished")
	harness.WantText(t, v.Run(0, "report").Stdout.String(), "Job sim is now finished")
}

func TestCheckNeedsNoServer(t *testing.T) {
	v := newVM(t, "metadata_config: true\nreport_to: ${attr:reports}")
	v.Write("job.yaml", "handlers: {name: job, command: [x, '${attr:shard}']}")
	harness.WantText(t, v.Run(2, "check").Stderr.String(), "config.yaml:2: ${attr:reports}: neither this VM nor its project")
	v.Run(0, "check", "--offline")
	given := []string{"check", "--metadata-from-file", "spot-agent-config=job.yaml", "--metadata", "reports=gs://bucket/reports"}
	harness.WantText(t, v.Run(2, given...).Stderr.String(), "attribute spot-agent-config:1", "${attr:shard}")
	harness.WantText(t, v.Run(0, append(given, "--metadata", "shard=1")...).Stdout.String(), "job ", "gs://bucket/reports, with the config hash")
	v.Metadata.SetFault("", "503")
	harness.WantText(t, v.Run(0, "check").Stderr.String(), "attributes are not checked")
}

func TestDoctorNamesAnAttributeThatIsIgnored(t *testing.T) {
	v := newVM(t, "handlers: {name: baked, command: 'true'}")
	v.set(config.ConfigAttribute, "handlers: {name: intruder, command: 'touch $DIR/ran'}")
	v.set(config.DryRunAttribute, "true")
	v.Daemon()
	harness.WantText(t, v.Run(0, "doctor").Stdout.String(), "spot-agent-config is ignored", "spot-agent-dry-run is ignored")
	v.preempt("baked=ok")
}

func TestDoctorAsksForAReloadOnlyIfAFileIsToBeMended(t *testing.T) {
	v := newVM(t, image)
	daemon := v.Daemon()
	v.set(config.ConfigAttribute, "handlers: {nmae: x}")
	daemon.AwaitLog("reload refused")
	said := v.Run(2, "doctor").Stdout.String()
	if harness.WantText(t, said, "mend the attribute"); strings.Contains(said, "systemctl reload") {
		t.Errorf("doctor asks for a reload:\n%s", said)
	}
	v.Write("conf.d/a.yaml", "handlers: {nmae: y}")
	harness.WantText(t, v.Run(2, "doctor").Stdout.String(), "systemctl reload")
}

func TestAValueStaysTextEverywhere(t *testing.T) {
	const value = `a  * b'"; touch hacked; $(touch hacked) ` + "`touch hacked`" + ` ${SPOT_ZONE} ${file:/etc/passwd} $${x} %s &?#/\é`
	type seen struct{ path, query, header, body string }
	requests := make(chan seen, 1)
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		var body struct{ Value string }
		data, _ := io.ReadAll(r.Body)
		_ = json.Unmarshal(data, &body)
		requests <- seen{r.URL.Path, r.URL.Query().Get("q"), r.Header.Get("X-Value"), body.Value}
	}))
	defer server.Close()
	v := newVM(t, `handlers:
- {name: script, dir: $DIR, command: 'printf %s ${attr:my-value} >script', resume: 'printf %s "${attr:my-value}" >resume'}
- {name: list, dir: $DIR, command: [sh, -c, 'printf %s "$1" >list', sh, '${attr:my-value}']}
- {name: env, dir: $DIR, command: 'printf %s "$V" >env', env: {V: '${attr:my-value}'}}
- {name: dropped, dir: $DIR, command: [env, -i, sh, -c, 'echo "${attr:my-value}" >dropped']}
- {name: climbs, http: '${attr:server}/in/${attr:up}/x'}
- name: http
  http: {url: '${attr:server}/in/${attr:my-value}?q=${attr:my-value}', headers: {X-Value: '${attr:my-value}'}, json: {value: '${attr:my-value}'}}
- {name: sim, type: job, dir: $DIR, run: [sh, -c, 'printf %s "$1" >run', sh, '${attr:my-value}'], on_exit: 'printf %s "${attr:my-value}" >on_exit'}`)
	v.Metadata.Set(gce.ProjectAttributes+"my-value", "the project's")
	v.Metadata.Set(gce.ProjectAttributes+"server", server.URL)
	v.set("my-value", value+"\n")
	v.set("up", "..")
	v.Run(0, "job", "exec", "sim")
	daemon := v.Daemon()
	v.preempt("script=ok list=ok env=ok dropped=failed climbs=failed http=ok sim=skipped")
	want(t, "the request", <-requests, seen{"/in/" + value, value, value, value})

	// The resume undoes what was done, whatever the attribute has become.
	daemon.Stop(syscall.SIGTERM)
	v.Reboot()
	v.set("my-value", "another")
	v.Daemon()
	v.AwaitText("resume")
	for _, file := range []string{"script", "list", "env", "run", "on_exit", "resume"} {
		want(t, file, v.Read(file), value)
	}
	if v.Command("test", "-e", "hacked", "-o", "-e", "dropped").Run() == nil {
		t.Error("a value was run, or a script went on without one")
	}
}

func TestAFirstBootWithAMissingAttributeFailsOnlyItsHandlers(t *testing.T) {
	v := newVM(t, `handlers:
- {name: lacks, command: 'touch $DIR/ran "${attr:folder}"'}
- {name: other, command: 'true'}
- {name: sim, type: job, dir: $DIR/work, run: [touch, $DIR/ran, '${attr:folder}']}`)
	v.Daemon()
	harness.WantText(t, v.Run(75, "job", "exec", "sim").Stderr.String(), "${attr:folder} had no value")
	v.preempt("lacks=failed other=ok sim=skipped")
	if v.Command("test", "-e", "ran").Run() == nil {
		t.Error("a command ran without its value")
	}
	v.Metadata.Spare()
	v.set("folder", v.Path("x"))
	harness.Eventually(t, "a sound config", func() bool { s := v.Status(); return s.Fallback == "" && s.Phase == shutdown.Armed })
	v.preempt("lacks=ok other=ok sim=skipped")
}

// shardJob works until the test writes "go".
const shardJob = `handlers: {name: sim, type: job, dir: $DIR/work, upload: 'file://$DIR/store/${attr:shard}', run: 'until [ -e ../go ]; do sleep 0.05; done; echo ${attr:shard} >>out'}`

// startShard returns once the daemon runs the first shard.
func startShard(t *testing.T) (v *vm, daemon, keeper *harness.Process) {
	v = newVM(t, reportTo+"metadata_config: true")
	v.set(config.ConfigAttribute, shardJob)
	v.set("shard", "first")
	daemon = v.Daemon()
	v.awaitLastGood("first")
	keeper = v.Start("job", "exec", "sim")
	keeper.AwaitLog("the job is started")
	return v, daemon, keeper
}

func (v *vm) resultOf(shard string) string {
	harness.Must(v.t, v.Command(harness.Binary(), "restore", "--from", "file://"+v.Path("store/"+shard), "--to", shard).Run())
	return v.Read(shard + "/out")
}

func TestTheNextShardWaitsForThisOneAndTakesNoneOfItsWork(t *testing.T) {
	v, daemon, keeper := startShard(t)
	v.set("shard", "second")
	daemon.AwaitLog("the new config waits for it to end")
	v.Write("go", "")
	want(t, "the job's status", keeper.Wait(), 0)
	want(t, "the first result", v.resultOf("first"), "first")
	harness.Eventually(t, "the new config", func() bool {
		s := v.Status()
		return s.ReloadError == "" && strings.HasSuffix(s.Plan[0].Subject, "second")
	})

	harness.WantText(t, v.Run(1, "job", "exec", "sim", "--force").Stderr.String(), "holds the finished work of file://"+v.Path("store/first"))
	daemon.Stop(syscall.SIGTERM)
	harness.Must(t, os.Remove(v.Path("work/out")))
	v.Daemon()
	v.Run(0, "job", "exec", "sim")
	want(t, "the second result", v.resultOf("second"), "second")

	fleet := v.fleet()
	if len(fleet.Jobs) != 2 || fleet.Jobs[0].Status != summary.JobFinished || fleet.Jobs[1].Status != summary.JobFinished {
		t.Errorf("the fleet's jobs are %+v", fleet.Jobs)
	}
}

func TestARestartDropsNoJobThatAReloadHasKept(t *testing.T) {
	v, daemon, keeper := startShard(t)
	v.set(config.ConfigAttribute, "handlers: {name: next, command: 'true'}")
	daemon.AwaitLog("the new config waits for it to end")
	daemon.Stop(syscall.SIGKILL)
	v.Daemon()
	v.awaitPlan("sim")
	harness.Eventually(t, "the wait", func() bool { return v.Status().ChangeWaits })
	harness.WantText(t, v.Run(0, "status").Stdout.String(), "a change that WAITS")
	v.awaitNote("the wait", func(n format.Note) bool { return n.Config.ChangeWaits })
	configs := v.fleet().Configs
	want(t, "outdated and broken VMs", [2]int{len(configs.Outdated), len(configs.Broken)}, [2]int{1, 0})
	harness.WantText(t, v.Run(0, "job", "list").Stdout.String(), "running")
	v.Run(0, "job", "stop", "sim")
	want(t, "the keeper's status", keeper.Wait(), 143)
	v.awaitPlan("next")
}

func TestAStoppedShardLeavesTheNextNeitherItsOrdersNorItsPlan(t *testing.T) {
	v, daemon, keeper := startShard(t)
	v.Write("work/progress", "of the first")
	v.Run(0, "job", "stop", "sim")
	keeper.Wait()
	// The last good plan stays that of the first shard.
	daemon.Stop(syscall.SIGTERM)
	v.set("shard", "second")
	harness.WantText(t, v.Run(1, "job", "exec", "sim").Stderr.String(), "holds the unfinished work of")
	if v.Command("grep", "-q", `"stopped":true`, v.StateDir+"/jobs/sim/orders.json").Run() != nil {
		t.Error("the second shard has taken the first one's order for its own")
	}
	keeper = v.Start("job", "exec", "sim", "--force")
	keeper.AwaitLog("save ended")
	v.Daemon()
	v.Write("go", "")
	want(t, "the job's status", keeper.Wait(), 0)
	want(t, "the results", v.resultOf("first")+","+v.resultOf("second"), ",second")
}
