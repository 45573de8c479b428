package cli

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"spot-agent/test/internal/harness"
	"spot-agent/watcher/gce"
)

func TestEachResultIsOutBeforeTheLastHandlerEnds(t *testing.T) {
	config := patient + `console: console
guest_attribute: true
handlers:
  - {name: hangs, command: 'until [ -e release ]; do sleep 0.1; done'}
  - {name: talks, command: 'echo hunter2; exit 1'}
`
	results := []string{"talks=failed"}
	for i := range 254 {
		config += fmt.Sprintf("  - {name: a-handler-with-a-long-name-%d, until: {gone: absent}}\n", i)
		results = append(results, fmt.Sprintf("a-handler-with-a-long-name-%d=ok", i))
	}
	m := newMachine(t, config)
	m.Write("console", "")
	attribute := func() string { return m.Metadata.Value(gce.GuestAttributes + "spot-agent/last-event") }
	m.Daemon()
	m.Metadata.Preempt()
	harness.Eventually(t, "a line for each result", func() bool { return strings.Count(m.Read("console"), "=") == len(results) })
	harness.Eventually(t, "results in the attribute", func() bool { return strings.Contains(attribute(), "=ok") })
	harness.WantText(t, m.Read("console"), results...)

	m.Write("release", "")
	harness.Eventually(t, "the last line", func() bool { return strings.Contains(attribute(), "before the deadline") })
	harness.WantText(t, attribute(), append(results, "hangs=ok")...)
	if told := m.Read("console") + attribute(); strings.Contains(told, "hunter2") {
		t.Errorf("a command's output got out:\n%s", told)
	}
}

func TestAUsersLinkDoesNotSteerTheConsole(t *testing.T) {
	if os.Geteuid() != 0 && os.Getenv("CI") == "" {
		t.Skip("needs root")
	}
	m := newMachine(t, "console: console\nhandlers: {name: a, command: 'true'}")
	m.Write("roots", "")
	harness.Must(t, os.Symlink("roots", m.Path("console")))
	harness.Must(t, os.Lchown(m.Path("console"), 65534, 65534))
	daemon := m.Daemon()
	m.Metadata.Preempt()
	daemon.AwaitLog("cannot write to the console")
	if text := m.Read("roots"); text != "" {
		t.Errorf("root's file holds %q", text)
	}
}
