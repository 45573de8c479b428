//go:build vm

package vm

import (
	"testing"

	"spot-agent/test/internal/harness"
)

func TestExtraCommandsUseSystemctlInABypass(t *testing.T) {
	g := start(t, unhurried+`
handlers:
  - {name: restart, command: systemctl restart tcp-store}
  - {name: stop, command: systemctl stop database shard}
  - name: slow
    after: [restart, stop]
    command: `+after("script ended")+"; sleep 3"+summary("slow"))
	g.Run("systemctl start database unix-store tcp-store")
	g.Write("/opt/test/shutdown-script", "systemctl stop unix-store && note script ended")
	g.Run("systemctl start --no-block poweroff.target")
	disk := g.Off()
	const results = "shutdown restart=ok stop=ok slow=ok"
	wantStory(t, disk.Read("/data/log"), "shard died", results, "trainer died")
	wantStory(t, disk.Read("/data/log"), "unix-store died", "script ended", results)
	if !disk.Clean {
		t.Error("the shutdown did not go on")
	}
}

// The key comes first, as on Compute Engine, so one stop is under way when the queue fills.
func TestExtraBypassLetsAStopFinishThatHadBegun(t *testing.T) {
	g := start(t, unhurried+`
handlers:
  - {name: early, command: systemctl stop slow}
  - name: late
    command: `+after("go on")+"; systemctl stop database shard; note late ended"+summary("early, late"))
	g.Write("/opt/test/slow", "note stop began; "+after("late ended"))
	g.Run("systemctl start database; systemd-run --unit slow -p ExecStop='/bin/sh /opt/test/slow' sleep 1000")
	simulate(g, "preempt")
	g.Await(noted("stop began"))
	g.Run("systemctl start --no-block poweroff.target")
	g.Await("journalctl -u spot-agent | grep -q 'the OS is shutting down'")
	g.Run("note go on")
	wantStory(t, g.Off().Read("/data/log"), "shard died", "preemption early=ok late=ok", "trainer died")
}

func TestExtraAPostponedShutdownOutlivesTheAgentAndTheGuard(t *testing.T) {
	g := start(t, unhurried+gated)
	g.Run("systemctl start --no-block poweroff.target")
	g.Await(noted("began"))
	g.Run("pkill -KILL -x spot-agent")
	g.Await("[ $(grep -cx began /data/log) = 2 ]")
	g.Run("note go on")
	disk := g.Off()
	wantStory(t, disk.Read("/data/log"), "shutdown slow=ok", "trainer died")
	if !disk.Clean {
		t.Error("the shutdown did not go on")
	}
}

// The rule stands in for RHEL 8's, whose "shutdown -h now" goes past logind.
func TestExtraAcpidTakesTheButton(t *testing.T) {
	g := start(t, unhurried+gated)
	g.Write("/etc/acpi/events/power", "event=button/power.*\naction=systemctl start --no-block --job-mode=replace-irreversibly poweroff.target\n")
	g.Run("systemctl start acpid")
	doctor, _ := g.Try("GCE_METADATA_HOST=127.0.0.1:8169 spot-agent doctor")
	harness.WantText(t, doctor, "WARN  power-key   acpid takes the power button")
	g.Button()
	g.Await(noted("began") + " && test -e /run/spot-agent/postponed")
	g.Run("sleep 3; note go on")
	disk := g.Off()
	wantStory(t, disk.Read("/data/log"), "go on", "shutdown slow=ok", "trainer died")
	if !disk.Clean {
		t.Error("the shutdown did not go on")
	}
}
