package cli

import (
	"os"
	"strings"
	"testing"

	"spot-agent/test/internal/harness"
)

func TestInitPrintsRecipesAndWritesNothing(t *testing.T) {
	t.Parallel()
	m := harness.NewMachine(t, "")
	initialise := func(wantStatus int, args ...string) *harness.Process {
		p := harness.Start(t, m.Command(harness.Binary(), append([]string{"init"}, args...)...))
		if status := p.Wait(); status != wantStatus {
			t.Errorf("init %v: exit status %d, want %d", args, status, wantStatus)
		}
		return p
	}
	var names []string
	for line := range strings.Lines(initialise(0, "--list").Stdout.String()) {
		names = append(names, strings.Fields(line)[0])
	}
	before := m.Read("config.yaml")
	config := initialise(0, names...).Stdout.String()
	if files, _ := os.ReadDir(m.Dir); len(files) != 1 || m.Read("config.yaml") != before {
		t.Errorf("init wrote to its folder: %v", files)
	}
	m.Configure(config)
	if check := m.Run(0, "check"); check.Stderr.String() != "" || !strings.Contains(check.Stdout.String(), "postgresql") {
		t.Errorf("check said:\n%s%s", &check.Stderr, &check.Stdout)
	}
	harness.WantText(t, initialise(0, "nginx", "sqlite").Stderr.String(), "the saves of sqlite will stay on this VM's disk", "--upload")
	harness.WantText(t, initialise(0, "sqlite", "--upload=gs://mine/run/").Stdout.String(), "\n    upload: \"gs://mine/run/sqlite\"\n    restore: true\n")
	for _, args := range [][]string{{"nginx", "postgres"}, {"--list", "nginx"}, {"nginx", "--upload=gs://mine"}, {"sqlite", "--upload=mine"}} {
		if out := initialise(2, args...).Stdout.String(); out != "" {
			t.Errorf("init %v printed half a config:\n%s", args, out)
		}
	}
}
