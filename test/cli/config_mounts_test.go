package cli

import (
	"os"
	"syscall"
	"testing"

	"spot-agent/internal/config"
	"spot-agent/test/internal/harness"
)

func TestAConfigMapLoadsThoughAnyoneMayWriteItsFolder(t *testing.T) {
	m := newMachine(t, goodPlan)
	daemonWithMount(t, m, m.Dir, `[ -e ..v1 ] || { mkdir -m 2775 ..v1; mv config.yaml ..v1; ln -s ..v1 ..data; ln -s ..data/config.yaml; }
chgrp -R 4321 .; chmod 777 .; mount --bind -o ro "$0" "$0"`)
	preemptAndWant(t, m, "save=ok")
}

func TestAStuckDiskDoesNotKeepTheDaemonUnarmed(t *testing.T) {
	t.Run("the copy's", func(t *testing.T) {
		m := newMachine(t, goodPlan)
		m.Env = append(m.Env, "SPOT_AGENT_STATE_DIR="+m.Path("dead"))
		daemonWithMount(t, m, m.Path("dead"), deadMount)
		preemptAndWant(t, m, "save=ok")
	})
	t.Run("the config's", func(t *testing.T) {
		m := newMachine(t, goodPlan)
		runOnceGood(t, m)
		daemonWithMount(t, m, m.Path("conf.d"), deadMount)
		expect(t, "fallback", m.Status().Fallback, config.LastGood)
		preemptAndWant(t, m, "save=ok")
	})
}

func TestCheckNeedsNoProcAsInAnImagesChroot(t *testing.T) {
	if os.Geteuid() != 0 && os.Getenv("CI") == "" {
		t.Skip("needs the right to mount")
	}
	m := newMachine(t, goodPlan)
	m.Write("conf.d/a.yaml", "handlers: {name: added, command: 'true'}")
	cmd := m.Command("/bin/sh", append([]string{"-ec", `mount -t tmpfs empty /proc; exec "$@"`, "sh"}, m.Agent("check").Args...)...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
	check := harness.Start(t, cmd)
	expect(t, "exit status", check.Wait(), 0)
	harness.WantText(t, check.Stdout.String(), "2 handlers")
}
