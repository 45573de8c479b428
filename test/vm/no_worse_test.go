//go:build vm

package vm

import (
	"fmt"
	"testing"

	"spot-agent/test/internal/harness"
)

const deadMount = `modprobe fuse; mkdir -p /mnt/dead
systemd-run -q -p DefaultDependencies=no sh -e /opt/test/dead-server
until test -e /run/dead-server-up; do sleep 0.2; done`

// survival is what is left of the bystanders after a preemption.
type survival struct{ saved, clean bool }

// scenario is a bad day for a VM. Its setup also runs where there is no package.
type scenario struct {
	config, setup string
	// restart restarts the agent after the setup.
	restart bool
	// record is part of the event's record, where there is a package.
	record string
}

var scenarios = map[string]scenario{
	"dead mount": {setup: deadMount, record: "/mnt/dead does not answer"},
	"hung handler": {record: "no file matches /data/trainer.ckpx", config: `
handlers:
  - {name: trainer, type: checkpoint, signal: USR1, process: {unit: trainer}, until: {file: /data/trainer.ckpx}}
  - {name: disks, type: flush}`},
	"slow handler": {setup: "systemctl start unix-store tcp-store", record: `"handler":"slow","outcome":{"result":"ok"`, config: `
handlers:
  - name: slow
    command: end=$(($(date +%s) + 19)); while [ $(date +%s) -lt $end ]; do query || exit; sleep 1; done; query`},
	"broken config": {setup: "mkdir -p /etc/spot-agent/conf.d; echo 'handlerz:' >/etc/spot-agent/conf.d/typo.yaml", restart: true,
		record: `"handler":"hook","outcome":{"result":"ok"`, config: "handlers: [{name: hook, command: 'true'}]"},
	"no metadata server": {setup: "systemctl stop simulator", restart: true, record: `"handler":"flush-all","outcome":{"result":"ok"`},
	// The bystander has set its own room aside.
	"full disk": {setup: "echo old >/data/saver.out; echo >>/data/log; " + fillTheDisk, record: `"handler":"flush-all","outcome":{"result":"ok"`},
}

const fillTheDisk = `for size in 64M 1M 4K; do while fallocate -l $size /filler.$size.$((n += 1)) 2>/dev/null; do :; done; done
! head -c 65536 /dev/zero >/filler 2>/dev/null`

// Each scenario gets the platform's real 30 s, so its guests run one at a time.
func TestExtraNeverWorseThanNoAgent(t *testing.T) {
	for name, s := range scenarios {
		t.Run(name, func(t *testing.T) {
			without, with := s.play(t, false), s.play(t, true)
			t.Logf("without the package: %+v; with it: %+v", without, with)
			if !without.saved {
				t.Error("the service loses its data with no agent too, so the scenario proves nothing")
			}
			if without.saved && !with.saved || without.clean && !with.clean {
				t.Error("the VM is worse off with the package")
			}
		})
	}
}

func (s scenario) play(t *testing.T, withPackage bool) survival {
	g := installed.Start(t)
	awaitProtection(g)
	if !withPackage {
		g.Run("dpkg -P spot-agent")
	} else if s.config != "" {
		g.Write("/etc/spot-agent/config.yaml", s.config)
		g.Run("systemctl restart spot-agent")
		awaitProtection(g)
	}
	g.Run("systemctl start saver")
	g.Await("test -s /data/saver.pid")
	g.Run("sync\n" + s.setup)
	if withPackage && s.restart {
		g.Run("systemctl restart spot-agent")
		g.Await("systemctl show -P StatusText spot-agent | grep -q 'lock held'")
	}
	_, _ = g.Try("curl -fsS -X POST 127.0.0.1:8169/simulate/preempt") // there may be no server
	g.Button()
	disk := g.CutAfter(budget)
	if withPackage {
		harness.WantText(t, disk.lastRecord(), s.record)
	}
	return survival{disk.Read("/data/saver.out") == "saved", disk.Clean}
}

// The handler ends only once the bystanders have gone, and needs its stores to the last.
func TestExtraOnlyWhatAHandlerUsesIsHeld(t *testing.T) {
	g := start(t, fmt.Sprintf(`
budget: 35s
os_reserve: 1s
handlers:
  - {name: typo, type: checkpoint, signal: USR1, process: {unit: trainer}, until: {file: /data/trainer.ckpx}}
  - name: slow
    uses: database
    command: until %s; do query || exit; sleep 1; done; query && note slow ended`, noted("saver asked")))
	g.Run("systemctl start saver unix-store tcp-store database")
	g.Await("test -s /data/saver.pid && query")
	doctor, _ := g.Try("GCE_METADATA_HOST=127.0.0.1:8169 spot-agent doctor")
	harness.WantText(t, doctor, "typo: these would wait until it ends: trainer.service\n",
		"slow: these would wait until it ends: database.service, shard.service\n", "before the power cut at most: ", "saver.service")
	g.Button()
	log := g.Off().Read("/data/log")
	for _, used := range []string{"unix-store", "tcp-store", "shard", "trainer"} {
		wantStory(t, log, "saver asked", "slow ended", used+" died")
	}
}

func TestExtraUnitsComeBackWhenTheShutdownIsCancelled(t *testing.T) {
	g := start(t, "budget: 30s\nhandlers: [{name: hung, command: sleep 1000}]")
	g.Button()
	g.Await(noted("trainer died"))
	g.Run("systemctl restart systemd-logind")
	g.Await("systemctl -q is-active trainer")
}

// With no agent, logind would give up on this lock after 5 s.
func TestExtraTheRaisedLimitGivesAnotherLockNoMoreTime(t *testing.T) {
	g := start(t, unhurried+"handlers: [{name: quick, command: 'true'}]")
	g.Run("systemd-run systemd-inhibit --mode=delay --what=shutdown --who=stall sleep 1000")
	g.Await("systemd-inhibit --list | grep -q stall")
	g.Write("/opt/test/shutdown-script", "note script ran")
	g.Button()
	disk := g.CutAfter(budget)
	harness.WantText(t, disk.Read("/data/log"), "script ran", "trainer died")
	if !disk.Clean {
		t.Error("the filesystem was not unmounted")
	}
}

func TestExtraTheOwnersLimitStands(t *testing.T) {
	g := start(t, "")
	g.Run("systemctl disable --now spot-agent; echo InhibitDelayMaxSec=90 >>/etc/systemd/logind.conf; systemctl restart systemd-logind")
	want(t, "the limit with the agent disabled", g.Run(limit), "t 90000000")
	g.Run("systemctl start spot-agent")
	awaitProtection(g)
	want(t, "the limit with the agent", g.Run(limit), "t 90000000")
}

func TestExtraLogindIsBroughtBackAfterDBusAloneRestarts(t *testing.T) {
	g := start(t, gated)
	before := g.Run("systemctl show -P MainPID systemd-logind")
	g.Run("systemctl restart dbus.service")
	g.Await(`[ "$(systemctl show -P MainPID systemd-logind)" != ` + before + " ] && systemd-inhibit --list | grep -q spot-agent")
	awaitProtection(g)
	g.Run("note go on")
	g.Button()
	wantStory(t, g.Off().Read("/data/log"), "shutdown slow=ok", "trainer died")
}
