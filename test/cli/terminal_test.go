package cli

import (
	"strings"
	"syscall"
	"testing"

	"spot-agent/test/internal/harness"
)

func TestNoCommandPrintsAControlRaw(t *testing.T) {
	const controls, escaped = "\u009b\u007f\u202e", `\u009b\u007f\u202e`
	m := newMachine(t, patient+`handlers: {name: a, dir: "$DIR/`+escaped+`", command: "echo `+escaped+`; exit 1"}`)
	m.Write(controls+"/file", "")
	check := func(p *harness.Process, want ...string) {
		t.Helper()
		p.Wait()
		out := p.Stdout.String() + p.Stderr.String()
		if strings.ContainsAny(out, controls) {
			t.Errorf("%q printed %q", p.Cmd.Args[1:], out)
		}
		harness.WantText(t, p.Stdout.String(), want...)
	}
	check(m.Start("rehearse", "--yes", "--json", "--log-format", "json"), escaped)
	check(m.Start("rehearse", "--yes"))
	daemon := m.Daemon("--json", "--log-format", "json")
	check(m.Start("trigger", "--force", "--json"), escaped)
	harness.Eventually(t, "the daemon's results", func() bool { return daemon.Stdout.String() != "" })
	for _, command := range []string{"status", "doctor", "report"} {
		check(m.Start(command, "--json"), escaped)
		check(m.Start(command), `\u009b`)
	}
	daemon.Signal(syscall.SIGTERM)
	check(daemon, escaped)
	check(m.Start("check"))
	check(m.Start("check", "--"+controls))
}
