//go:build vm && dist

package vm

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"spot-agent/test/internal/harness"
)

// logindSignal is a PropertiesChanged signal, as "busctl monitor --json" prints it.
type logindSignal struct {
	Payload struct {
		// Data is the interface, the changed properties, and the invalidated ones.
		Data [3]json.RawMessage
	}
}

type logindChange struct {
	DelayInhibited *struct{ Data string }
}

// shutdownDelayedDuring runs a script, and returns whether a shutdown would have been delayed
// after each change of the delay locks. logind announces every change, so no gap is too short to show.
func shutdownDelayedDuring(t *testing.T, g *Guest, script string) []bool {
	t.Helper()
	const signals = "/run/logind-signals"
	// Signals keep their order, so two locks of other kinds show that none between them was missed.
	mark := func(kind string) {
		g.Await("systemd-inhibit --what=" + kind + " true && grep -qs " + kind + " " + signals)
	}
	g.Run("rm -f " + signals + "; systemd-run --quiet --unit=logind-signals -p StandardOutput=file:" + signals +
		` busctl monitor --json=short --match "type=signal,member=PropertiesChanged,path=/org/freedesktop/login1"`)
	mark("handle-lid-switch")
	g.Run(script)
	awaitProtection(g)
	mark("handle-suspend-key")

	var delayed []bool
	for line := range strings.Lines(g.Run("systemctl stop logind-signals; grep '^{' " + signals)) {
		var signal logindSignal
		var change logindChange
		harness.Must(t, json.Unmarshal([]byte(line), &signal))
		harness.Must(t, json.Unmarshal(signal.Payload.Data[1], &change))
		if change.DelayInhibited != nil {
			delayed = append(delayed, strings.Contains(change.DelayInhibited.Data, "shutdown"))
		}
	}
	return delayed
}

// wantHeldThroughout runs a script that replaces the agent, and checks that neither
// the lock nor the guard was ever away.
func wantHeldThroughout(t *testing.T, g *Guest, script string) {
	t.Helper()
	// A logind that restarts announces nothing meanwhile.
	const runs = "systemctl show -P InvocationID systemd-logind spot-agent-guard"
	runsBefore, limitBefore := g.Run(runs), g.Run(limit)
	delayed := shutdownDelayedDuring(t, g, script)
	t.Logf("a shutdown was delayed after each change of the locks: %v", delayed)
	if len(delayed) == 0 {
		t.Error("no new agent took a lock")
	}
	if slices.Contains(delayed, false) {
		t.Error("for a moment, nothing held the lock")
	}
	want(t, "the runs of logind and the guard", g.Run(runs), runsBefore)
	want(t, "logind's limit", g.Run(limit), limitBefore)
}

// upgradeWithAGap shows that the check can fail. Another program's lock would hide every gap.
func upgradeWithAGap(t *testing.T, released *Snapshot) {
	g := startReleased(t, released, byDeb, "handlers: [{name: disks, type: flush}]")
	delayed := shutdownDelayedDuring(t, g, "systemctl stop spot-agent; "+byDeb.upgrade)
	if !slices.Contains(delayed, false) {
		t.Errorf("logind announced no gap: %v", delayed)
	}
}
