//go:build tools

package cli

import (
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"spot-agent/internal/store/gcs"
	"spot-agent/internal/store/gcs/gcstest"
	"spot-agent/test/internal/harness"
)

func promtool(t *testing.T, input string, args ...string) {
	cmd := exec.Command("promtool", args...)
	cmd.Stdin = strings.NewReader(input)
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("promtool %v: %v\n%s", args, err, out)
	}
}

func TestAlertRulesFireOnMetricsThatExist(t *testing.T) {
	const rules = "../../examples/alerts.yml"
	promtool(t, "", "check", "rules", rules)
	promtool(t, "", "test", "rules", "testdata/alerts_test.yml")

	m := newMachine(t, patient+"handlers: {name: a, type: checkpoint, command: 'true', resume: 'true', every: 50ms, path: data, upload: gs://"+gcstest.Bucket+"/run}")
	m.Env = append(m.Env, gcs.EmulatorEnv+"="+gcstest.Start(t, gcstest.Options{}).Host, "HOME="+m.Dir, "GOOGLE_APPLICATION_CREDENTIALS=")
	m.Write("data/model", "step 1")
	m.Daemon()
	m.Run(0, "rehearse", "--yes")
	harness.Eventually(t, "a periodic checkpoint", func() bool { return strings.Contains(m.Metrics(), "spot_agent_last_periodic_result") })
	page := m.Metrics()
	promtool(t, page, "check", "metrics")
	text, err := os.ReadFile(rules)
	harness.Must(t, err)
	for _, name := range regexp.MustCompile(`spot_agent_\w+`).FindAllString(string(text), -1) {
		harness.WantText(t, page, "# TYPE "+name+" ")
	}
}
