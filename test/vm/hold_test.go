//go:build vm

package vm

import (
	"strings"
	"testing"
	"time"

	"spot-agent/test/internal/harness"
)

// checkpoints saves trainer.service and the job that startTmuxJob starts.
const checkpoints = `
handlers:
  - name: trainer
    type: checkpoint
    signal: USR1
    process: {unit: trainer}
    until: {file: /data/trainer.ckpt}
  - name: tmux
    type: checkpoint
    signal: USR1
    process: {pidfile: /data/tmux.pid}
    until: {file: /data/tmux.ckpt}
`

// summary is a last handler that notes the reason and the others' results.
func summary(others string) string {
	return `
  - name: summary
    after: [` + others + `]
    command: note "$SPOT_REASON $SPOT_SUMMARY"
`
}

func startTmuxJob(t *testing.T, g *Guest) {
	g.Run("runuser -l alice -c 'tmux new -d job tmux'")
	g.Await("test -s /data/tmux.pid")
	harness.WantText(t, g.Run("cat /proc/$(cat /data/tmux.pid)/cgroup"), "/user.slice/", ".scope")
}

func TestExtraWorkIsLostWithoutTheAgent(t *testing.T) {
	g := start(t, checkpoints+summary("trainer, tmux"))
	g.Run("systemctl stop spot-agent")
	startTmuxJob(t, g)
	// What people do instead, and it even gets a head start.
	g.Write("/opt/test/shutdown-script", "kill -USR1 $(cat /data/*.pid); note asked; sleep 13")
	simulate(g, "preempt")
	g.Button()
	disk := g.CutAfter(budget)
	want(t, "the service's checkpoint", disk.Read("/data/trainer.ckpt"), "")
	want(t, "the tmux job's checkpoint", disk.Read("/data/tmux.ckpt"), "")
	log := disk.Read("/data/log")
	harness.WantText(t, log, "asked", "trainer died", "tmux died")
	if strings.Contains(log, "trainer=") {
		t.Errorf("an agent that was stopped ran its handlers:\n%s", log)
	}
}

func TestWorkIsKeptWithTheAgent(t *testing.T) {
	g := start(t, checkpoints+summary("trainer, tmux"))
	startTmuxJob(t, g)
	simulate(g, "preempt")
	g.Button()
	disk := g.CutAfter(budget)
	want(t, "the service's checkpoint", disk.Read("/data/trainer.ckpt"), "saved")
	want(t, "the tmux job's checkpoint", disk.Read("/data/tmux.ckpt"), "saved")
	wantStory(t, disk.Read("/data/log"), "preemption trainer=ok tmux=ok")
}

// gated has a handler that runs until the test notes "go on".
var gated = `
handlers:
  - name: slow
    command: note began; ` + after("go on") + summary("slow")

const awaitButton = "busctl get-property org.freedesktop.login1 /org/freedesktop/login1 org.freedesktop.login1.Manager PreparingForShutdown | grep -q true"

func TestExtraKeyThenButton(t *testing.T) {
	g := start(t, unhurried+gated)
	simulate(g, "preempt")
	g.Await(noted("began"))
	g.Button()
	g.Await(awaitButton)
	g.Run("sleep 6; note go on") // past logind's default limit
	wantStory(t, g.Off().Read("/data/log"), "began", "go on", "preemption slow=ok", "trainer died")
}

func TestExtraButtonThenKey(t *testing.T) {
	g := start(t, unhurried+gated)
	g.Button()
	g.Await(noted("began"))
	simulate(g, "preempt")
	g.Await("grep -q preemption /run/spot-agent/notice.json")
	g.Run("note go on")
	wantStory(t, g.Off().Read("/data/log"), "began", "go on", "preemption slow=ok", "trainer died")
}

// stallTheOS takes a second lock that is never released. systemd syncs the disks
// as it begins a shutdown, which would hide whether the agent did.
func stallTheOS(g *Guest) {
	g.Write("/etc/systemd/logind.conf.d/stall.conf", "[Login]\nInhibitDelayMaxSec=600\n")
	g.Run("systemctl kill -s HUP systemd-logind; systemd-run systemd-inhibit --mode=delay --what=shutdown --who=stall sleep 1000")
	awaitLimit(g, "600")
	g.Await("systemd-inhibit --list | grep -q stall")
}

// cutAfterRelease also shows that the cut loses what was written since.
func cutAfterRelease(t *testing.T, g *Guest, earliest time.Duration) *Disk {
	g.Await(`[ "$(systemd-inhibit --list --no-legend | cut -d' ' -f1)" = stall ]`)
	harness.WantText(t, g.Run("spot-agent status"), "State     ended", "not held")
	g.Run("echo late >/data/never-synced")
	disk := g.CutAfter(earliest)
	want(t, "what nothing synced", disk.Read("/data/never-synced"), "")
	return disk
}

// The test presses the button when the handlers have ended, not 120 s on.
func TestExtraKeyLongBeforeButton(t *testing.T) {
	g := start(t, "notice: 120s\nhandlers:\n  - {name: disks, type: flush}"+summary("disks"))
	stallTheOS(g)
	simulate(g, "preempt")
	g.Await(noted("preemption disks=ok"))
	g.Run("systemctl restart spot-agent")
	harness.WantText(t, g.Run("systemd-inhibit --list"), "spot-agent")
	g.Run("echo more >/data/since-the-flush")
	g.Button()
	g.Await(`[ "$(systemd-inhibit --list --no-legend | cut -d' ' -f1)" = stall ]`)
	g.Run("systemctl stop spot-agent; systemctl start spot-agent") // it leaves only once the sync is over
	disk := cutAfterRelease(t, g, 0)
	wantStory(t, disk.Read("/data/log"), "preemption disks=ok")
	want(t, "what was written between flush and button", disk.Read("/data/since-the-flush"), "more")
}

func TestHungHandlerStillGetsAFlush(t *testing.T) {
	g := start(t, `
handlers:
  - name: hung
    command: trap '' TERM; note began; sleep 5; echo precious >/data/unsynced; sleep 1000
  - {name: disks, type: flush, reserve: 4s}`)
	stallTheOS(g)
	simulate(g, "preempt")
	g.Await(noted("began"))
	g.Button()
	want(t, "the data", cutAfterRelease(t, g, budget).Read("/data/unsynced"), "precious")
}

// The guard is stopped, so that only the lock can be what holds the OS.
func TestHoldOutlivesTheAgentLogindAndTheBus(t *testing.T) {
	g := start(t, unhurried+gated)
	const ownLock = `systemd-inhibit --list | grep -q "spot-agent .* $(systemctl show -P MainPID spot-agent) "`
	for _, unit := range []string{"systemd-logind", "dbus systemd-logind"} {
		// Without its files, logind forgets the old lock.
		g.Run("rm /run/systemd/inhibit/*; systemctl restart " + unit)
		g.Await(ownLock)
	}
	g.Run("systemctl mask --now spot-agent-guard")
	// The restart must not queue behind the script, whose late trigger finds no daemon,
	// and an event that is an hour old.
	const ageEvent = `sed -i -E 's/"uptime_ms":[^,}]+/"uptime_ms":-3600000/' /run/spot-agent/event.jsonl`
	g.Write("/opt/test/shutdown-script", "note script began; "+after("trainer died")+
		"; while pgrep -x spot-agent; do sleep 0.2; done; "+ageEvent+" && spot-agent trigger; note trigger returned $?")
	g.Button()
	g.Await(noted("began") + " && " + noted("script began"))
	g.Run("systemctl kill --kill-who=main --signal=KILL spot-agent")
	g.Await("[ $(grep -cx began /data/log) = 2 ]") // a command in flight is run again
	g.Run("sleep 2; note go on")
	disk := g.Off()
	wantStory(t, disk.Read("/data/log"), "script began", "go on", "shutdown slow=ok", "trainer died", "trigger returned 0")
	if !disk.Clean {
		t.Error("the restarted agent did not release the lock")
	}
}

func TestBypassingTheLock(t *testing.T) {
	g := start(t, unhurried+checkpoints+"  - {name: database, stop: {unit: database}}"+summary("trainer, tmux, database"))
	startTmuxJob(t, g)
	g.Run("systemctl start database")
	g.Write("/opt/test/shutdown-script", "note script began; spot-agent trigger; note trigger returned $?; "+after("trainer died")+"; sleep 4; note script ended")
	g.Run("systemctl start --no-block poweroff.target")
	disk := g.Off()
	want(t, "the service's checkpoint", disk.Read("/data/trainer.ckpt"), "saved")
	want(t, "the tmux job's checkpoint", disk.Read("/data/tmux.ckpt"), "saved")
	const results = "shutdown trainer=ok tmux=ok database=ok"
	wantStory(t, disk.Read("/data/log"), "shard died", results, "trainer died")
	wantStory(t, disk.Read("/data/log"), "script began", results, "trigger returned 0", "script ended")
}

func TestExtraBypassWaitsForAStopThatOutlivesItsHandler(t *testing.T) {
	g := start(t, unhurried+"handlers: [{name: slow, stop: {unit: slow}, timeout: 10s}]")
	g.Write("/opt/test/slow", "note stop began; "+after("trainer died")+"; sleep 6; note stop ended")
	g.Run("systemd-run --unit slow -p ExecStop='/bin/sh /opt/test/slow' sleep 1000; systemctl start --no-block poweroff.target")
	wantStory(t, g.Off().Read("/data/log"), "stop began", "trainer died", "stop ended")
}

func TestExtraKillAtDeadlineLeavesACleanDisk(t *testing.T) {
	g := start(t, "budget: 20s\nkill_at_deadline: [stubborn, shard]\nhandlers: [{name: hook, command: note ran}]")
	// Its stop begins ahead of the button, since a slow guest may not get to it within the budget.
	g.Run("systemctl start stubborn")
	g.Await("test -s /data/stubborn.pid")
	g.Run("systemctl stop --no-block stubborn")
	g.Await(noted("stubborn ignored SIGTERM"))
	g.Button()
	disk := g.Off()
	wantStory(t, disk.Read("/data/log"), "stubborn ignored SIGTERM", "ran")
	if !disk.Clean {
		t.Error("the filesystem was not unmounted")
	}
}

func TestExtraCutInTheMiddleOfAHandler(t *testing.T) {
	g := start(t, unhurried+`
handlers:
  - {name: quick, command: "true"}
  - {name: slow, after: quick, command: note began; sleep 1000, resume: note slow resumed}
  - {name: late, after: slow, command: "true", resume: note late resumed}`)
	simulate(g, "preempt")
	g.Button()
	g.Await(noted("began"))
	g.Run("sleep 2") // the record is synced behind the handlers' backs
	g.Cut()
	g.Boot()
	g.Await(noted("slow resumed"))
	awaitProtection(g)
	g.Run("systemctl restart spot-agent")
	awaitProtection(g)
	want(t, "the story", g.Run("cat /data/log"), "began\nslow resumed")
	report, _ := g.Try("spot-agent report --json")
	want(t, "the report", results(t, report), "preemption quick=ok slow=interrupted late=interrupted")
	want(t, "units that failed to start at boot", g.Run("systemctl --failed --no-legend"), "")
}
