//go:build vm

package vm

import (
	"testing"

	"spot-agent/test/internal/harness"
)

func TestExtraAPidfileOutlivesAStepOfTheClock(t *testing.T) {
	g := start(t, unhurried+`
handlers:
  - {name: trainer, type: checkpoint, signal: USR1, process: {pidfile: /data/trainer.pid}, until: {file: /data/trainer.ckpt}}`+summary("trainer"))
	g.Run("date -s '+1 hour'")
	simulate(g, "preempt")
	g.Button()
	wantStory(t, g.Off().Read("/data/log"), "preemption trainer=ok")
}

// The save takes longer than systemd would wait by itself.
func TestExtraARestartLetsAPeriodicSaveEnd(t *testing.T) {
	g := start(t, `
handlers:
  - {name: save, type: checkpoint, every: 5s, command: 'test -e /data/once || { touch /data/once; note began; until test -e /data/go; do sleep 0.2; done; sleep 12; note ended; }'}`)
	g.Write("/etc/systemd/system/spot-agent.service.d/test.conf", "[Service]\nTimeoutStopSec=5\n")
	g.Run("systemctl daemon-reload")
	g.Await(noted("began"))
	g.Run("touch /data/go; systemctl restart spot-agent; note restarted")
	wantStory(t, g.Run("cat /data/log"), "began", "ended", "restarted")
	want(t, "systemd's kills", g.Run("journalctl -u spot-agent | grep -E 'timed out|Killing' || true"), "")
}

func TestExtraABootOnABrokenConfigIsArmedAndStartsItsWorkload(t *testing.T) {
	g := start(t, unhurried+"handlers: [{name: hook, command: note ran}]")
	g.Write("/etc/spot-agent/conf.d/typo.yaml", "handlerz:")
	g.Write("/etc/systemd/system/trainer.service.d/restore.conf",
		"[Unit]\nRequires=spot-agent-restore.service\nAfter=spot-agent-restore.service\n")
	g.Run("ln -s ../trainer.service /etc/systemd/system/multi-user.target.wants/; sync")
	g.Cut()
	g.Boot()
	awaitProtection(g)
	want(t, "the workload", g.Run("systemctl is-active trainer"), "active")
	harness.WantText(t, g.Run("spot-agent status"), "BROKEN", "typo.yaml:1")
	g.Button()
	wantStory(t, g.Off().Read("/data/log"), "ran", "trainer died")
}

func TestExtraARecipeResumesOnlyTheUnitThatItReached(t *testing.T) {
	g := start(t, `
handlers:
  - name: jobs
    signal: TERM
    process: {pidfile: /data/saver.pid}
    until: {exit: true}
    resume: note "resumed $SPOT_UNITS"; systemctl start $SPOT_UNITS
  - {name: down, signal: TERM, process: {unit: stubborn}, until: {exit: true}, resume: systemctl start stubborn}`)
	g.Run("systemctl start saver")
	g.Await("test -s /data/saver.pid")
	_, _ = g.Try("spot-agent rehearse --yes") // the second handler fails
	wantStory(t, g.Run("cat /data/log"), "saver asked", "resumed saver.service")
	want(t, "the units", g.Run("systemctl show -P ActiveState saver stubborn | xargs"), "active inactive")
}
