package cli

import (
	"testing"

	"spot-agent/internal/config"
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
