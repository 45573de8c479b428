//go:build vm

package vm

import (
	"testing"

	"spot-agent/test/internal/harness"
)

const (
	limit   = "busctl get-property org.freedesktop.login1 /org/freedesktop/login1 org.freedesktop.login1.Manager InhibitDelayMaxUSec"
	mainPID = "systemctl show -P MainPID spot-agent"
	// theLock names the lock that logind has now.
	theLock = "ls /run/systemd/inhibit"
)

func awaitLimit(g *Guest, seconds string) {
	g.t.Helper()
	g.Await(limit + " | grep -qx 't " + seconds + "000000'")
}

func TestExtraLifeOfThePackageRunsNoHandler(t *testing.T) {
	const config = "handlers: [{name: hook, command: note ran}]"
	g := start(t, config)
	g.Write("/opt/test/shutdown-script", "spot-agent trigger; note trigger returned $?")
	g.Run("systemctl restart google-shutdown-scripts") // as reinstalling Google's agent does
	g.Run("systemctl reload spot-agent; systemctl stop spot-agent")
	want(t, "locks of an agent that was stopped", g.Run(theLock), "")
	g.Run("systemctl start spot-agent")
	awaitProtection(g)

	before := g.Run(mainPID)
	// logind removes a lock's file as soon as its last copy is closed.
	g.Run("(while :; do ls /run/systemd/inhibit | grep -q ref || note unprotected; sleep 0.3; done) >/dev/null 2>&1 & " +
		"dpkg -i /opt/test/*.deb; sleep 1; kill $!")
	awaitProtection(g)
	if g.Run(mainPID) == before {
		t.Error("the upgrade left the old agent running")
	}
	want(t, "the config after an upgrade", g.Run("cat /etc/spot-agent/config.yaml"), config)

	g.Run("dpkg -r spot-agent")
	awaitLimit(g, "5")
	want(t, "what removal left", g.Run(leftovers), "")
	want(t, "the story", g.Run("cat /data/log"), "trigger returned 0")
}

// leftovers lists the agent's units, drop-ins, locks and processes.
const leftovers = "find /etc/systemd /run/systemd/logind.conf.d /usr/lib/systemd /usr/local -name '*spot-agent*' ! -type d 2>/dev/null || true; " +
	theLock + "; pgrep -x spot-agent || true"

func TestAsAService(t *testing.T) {
	g := start(t, unhurried+`
handlers:
  - name: look
    command: |
      echo hello from a handler
      cat /proc/self/oom_score_adj >/data/score; env >/data/env; ls -l /proc/self/fd/ >/data/fds
      cp /tmp/mine /home/alice/
      sh -c 'while :; do echo tick && echo >>/data/ticks; sleep 0.5; done' &
      note began; `+after("go on")+`
  - {name: trainer, after: look, stop: {unit: trainer}, timeout: 60s}`+summary("trainer"))
	g.Run("echo private >/tmp/mine")
	want(t, "the agent's OOM score", g.Run("cat /proc/$("+mainPID+")/oom_score_adj"), "-1000")
	want(t, "its CPU weight", g.Run("cat /sys/fs/cgroup/spot-agent.service/cpu.weight"), "1000")
	harness.WantText(t, g.Run("spot-agent status"), "held, and good for 3m15s")

	// A stop during an event, of the guard too as in a removal, lets the event finish.
	simulate(g, "preempt")
	g.Await(noted("began"))
	g.Run("systemctl stop --no-block spot-agent spot-agent-guard; sleep 2; note go on; systemctl stop spot-agent")
	wantStory(t, g.Run("cat /data/log"), "began", "go on", "trainer died", "preemption look=ok trainer=ok")

	want(t, "a command's OOM score", g.Run("cat /data/score"), "0")
	want(t, "systemd's variables in a command", g.Run("grep -E '^(NOTIFY|WATCHDOG|LISTEN|JOURNAL|INVOCATION)_' /data/env || true"), "")
	want(t, "the lock in a command", g.Run("grep inhibit /data/fds || true"), "")
	want(t, "/tmp and /home", g.Run("cat /home/alice/mine"), "private")
	g.Run("rm /data/ticks; sleep 2; rm -f /data/ticks")
	g.Await("test -e /data/ticks") // the service that the handler left, which prints
	harness.WantText(t, g.Run("journalctl -u spot-agent HANDLER=look -o cat"), "hello from a handler")
}

func TestExtraWatchdog(t *testing.T) {
	g := start(t, "")
	g.Write("/etc/systemd/system/spot-agent.service.d/test.conf", "[Service]\nWatchdogSec=8\n")
	g.Run("systemctl daemon-reload; systemctl restart spot-agent")
	pid := g.Run(mainPID)
	simulate(g, "fault/503")
	g.Await("systemctl show -P StatusText spot-agent | grep -q Blind")
	want(t, "the agent after an outage", g.Run("sleep 10; "+mainPID), pid)
	harness.WantText(t, g.Run("journalctl -u spot-agent -p warning -o cat"), "503")
	simulate(g, "fault/none")

	g.Run("kill -STOP " + pid)
	g.Await("! " + mainPID + " | grep -qxE '0|" + pid + "'")
	awaitProtection(g)
}

func TestExtraLimitAndDoctor(t *testing.T) {
	g := start(t, "")
	logind := g.Run("systemctl show -P MainPID systemd-logind")
	awaitLimit(g, "30")
	g.Run("spot-agent doctor")

	g.Run("echo InhibitDelayMaxSec=1min >>/etc/systemd/logind.conf; systemctl reload spot-agent")
	awaitLimit(g, "60")
	g.Write("/etc/spot-agent/config.yaml", "budget: 100s\nhandlers: [{name: typo, stop: {unit: trainr}}]")
	g.Run("systemctl reload spot-agent")
	awaitLimit(g, "95")

	g.Write("/etc/systemd/logind.conf.d/99-kubelet.conf", "[Login]\nInhibitDelayMaxSec=300\n")
	g.Run("systemctl reload spot-agent")
	awaitLimit(g, "300")

	g.Write("/etc/systemd/logind.conf.d/99-kubelet.conf", "[Login]\nInhibitDelayMaxSec=10\nHandlePowerKey=ignore\n")
	g.Run("systemctl kill -s HUP systemd-logind")
	awaitLimit(g, "10")
	harness.WantText(t, g.Run("spot-agent status"), "good for 10s")
	g.Await("journalctl -u spot-agent -p warning | grep -q 99-kubelet.conf")
	findings, err := g.Try("spot-agent doctor")
	if err == nil {
		t.Error("doctor found nothing wrong")
	}
	harness.WantText(t, findings, "99-kubelet.conf", "HandlePowerKey", "trainr.service")
	want(t, "logind's process", g.Run("systemctl show -P MainPID systemd-logind"), logind)

	g.Write("/etc/spot-agent/config.yaml", "handlerz:")
	if output, err := g.Try("systemctl reload spot-agent"); err == nil {
		t.Errorf("a bad config was reloaded: %s", output)
	}
	g.Await("spot-agent status --json | grep -q handlerz")
	g.Run("systemctl restart spot-agent")
	awaitProtection(g)
	status, _ := g.Try("spot-agent status")
	harness.WantText(t, status, "handlerz", "stop trainr.service")
	want(t, "complaints about the units", g.Run("journalctl -q _PID=1 -p warning | grep -iE 'cycle|dependency|unknown' || true"), "")
}

func TestExtraWaysToInstall(t *testing.T) {
	g := start(t, "")
	g.Run("dpkg -P spot-agent; tar -C /opt/test -xf /opt/test/*.tar.gz")
	const script, rpm = "/opt/test/spot-agent_*/install.sh", "rpm --quiet --force-debian --nodeps"
	for _, way := range []struct{ install, remove string }{
		{rpm + " -i /opt/test/*.rpm; " + rpm + " -U --replacepkgs /opt/test/*.rpm", rpm + " -e spot-agent"},
		{script, script + " --remove"},
		{script + " /var/lib/google/bin", script + " --remove /var/lib/google/bin"},
	} {
		g.Run(way.install + "; systemctl is-enabled spot-agent")
		awaitProtection(g)
		g.Await("! " + limit + " | grep -qx 't 5000000'")
		g.Run(way.remove)
		awaitLimit(g, "5")
		want(t, "what is left after "+way.remove, g.Run(leftovers), "")
	}

	// Removal keeps the state of the agents that ran above.
	g.Run("rm -r /var/lib/spot-agent")
	// A bind mount of / has nothing in /run or /proc, like the tree of an image build.
	g.Run("mount --bind / /mnt; mount --bind /dev /mnt/dev; chroot /mnt dpkg -i /opt/test/*.deb")
	want(t, "the service in an image", g.Run("systemctl is-enabled spot-agent; pgrep -x spot-agent || true"), "enabled")
	want(t, "state in an image", g.Run("ls -A /var/lib/spot-agent /mnt/run/spot-agent 2>/dev/null || true"), "")
}
