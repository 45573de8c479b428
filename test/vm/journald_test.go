//go:build vm

package vm

import (
	"strings"
	"testing"
)

// lastLineSurvives logs a line, gives the notice, and cuts the power once the
// handlers have ended. It reads the journal's file from outside.
func lastLineSurvives(t *testing.T, config string) bool {
	const line = "the last line before the notice"
	g := start(t, unhurried+config)
	g.Run("mkdir -p /var/log/journal; journalctl --flush; journalctl --sync")
	// The text is not in the command, which the guest's own agent logs.
	g.Write("/opt/test/line", line)
	g.Run("systemd-cat </opt/test/line")
	simulate(g, "preempt")
	g.Await("GCE_METADATA_HOST=127.0.0.1:8169 spot-agent status --json | grep -q '\"phase\":\"ended\"'")
	journal := g.Cut().Read("/var/log/journal/0123456789abcdef0123456789abcdef/system.journal")
	if !strings.HasPrefix(journal, "LPKSHHRH") {
		t.Fatal("the disk has no journal")
	}
	return strings.Contains(journal, "MESSAGE="+line)
}

func TestExtraJournaldKeepsTheLastLine(t *testing.T) {
	if !lastLineSurvives(t, recipe(t, "journald")) {
		t.Error("the line is not on the disk")
	}
}

func TestExtraJournaldLosesTheLastLineWithoutItsRecipe(t *testing.T) {
	if lastLineSurvives(t, "handlers: [{name: nothing, command: 'true'}]") {
		t.Error("the line is on the disk anyway, so the test with the recipe proves nothing")
	}
}
