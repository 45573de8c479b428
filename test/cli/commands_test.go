package cli

import (
	"net/http"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"spot-agent/shutdown"
	"spot-agent/test/internal/harness"
	"spot-agent/watcher/gce"
)

// run runs a command that takes no config.
func run(t *testing.T, m *harness.Machine, status int, args ...string) *harness.Process {
	t.Helper()
	p := harness.Start(t, m.Command(harness.Binary(), args...))
	expect(t, "exit status of "+strings.Join(args, " "), p.Wait(), status)
	return p
}

func TestTheDemoSavesWhatItsTwinLoses(t *testing.T) {
	out := run(t, newMachine(t, ""), 0, "demo").Stdout.String()
	if !regexp.MustCompile(`steps lost +0 +[1-9]\d*\n`).MatchString(out) {
		t.Errorf("no steps were saved:\n%s", out)
	}
	harness.WantText(t, out, "3 ok;", "On vm-2 the job is finished; survived 1 preemption", "Web requests that failed: 0")
}

func TestEveryCommandShowsExamples(t *testing.T) {
	m := newMachine(t, "")
	_, list, _ := strings.Cut(run(t, m, 0, "--help").Stdout.String(), "Available Commands:\n")
	list, _, _ = strings.Cut(list, "\n\n")
	harness.WantText(t, list, "rehearse")
	for line := range strings.Lines(list) {
		if name := strings.Fields(line)[0]; name != "help" {
			harness.WantText(t, run(t, m, 0, name, "--help").Stdout.String(), "Examples:", "spot-agent "+name)
		}
	}
	harness.WantText(t, run(t, m, 0, "completion", "bash").Stdout.String(), "__start_spot-agent")
	harness.WantText(t, run(t, m, 0, "version").Stdout.String(), "spot-agent ", "linux/")
}

func TestBadUsageAndBadConfigGiveStatus2(t *testing.T) {
	m := newMachine(t, "")
	for _, args := range []string{"chek", "check extra", "check --confg x", "check --config absent.yaml", "completion csh", "simulate --preempt-after soon"} {
		p := run(t, m, 2, strings.Fields(args)...)
		expect(t, args+" explains itself on stderr alone", p.Stdout.String() == "" && p.Stderr.String() != "", true)
	}
	m.Run(2, "run", "--log-format", "xml")
	m.Run(2, "rehearse", "--reason", "boredom")
	m.Configure("handlers: [{name: a, comand: x}, {name: a, command: x}]")
	for _, command := range []string{"check", "run", "doctor", "rehearse", "save"} {
		harness.WantText(t, m.Run(2, command).Stderr.String(), `config.yaml:1: handler "a": unknown key "comand"`, "the name is repeated")
	}
}

func TestTheSimulatorIsSteeredWhileItRuns(t *testing.T) {
	m := newMachine(t, "handlers: {name: a, command: 'true'}")
	simulator := harness.Start(t, m.Command(harness.Binary(), "simulate", "--listen", "127.0.0.1:0"))
	harness.Eventually(t, "its address", func() bool { return strings.HasSuffix(simulator.Stdout.String(), "\n") })
	m.Env = strings.Fields(simulator.Stdout.String())[1:]
	steer := func(route string) {
		resp, err := http.Post("http://"+m.MetadataHost()+"/simulate/"+route, "", nil)
		harness.Must(t, err)
		_ = resp.Body.Close()
	}
	daemon := m.Daemon("--once")
	steer("fault/503")
	daemon.AwaitLog("answered 503")
	steer("preempt")
	steer("fault/none")
	expect(t, "the daemon's exit status", daemon.Wait(), 0)
	harness.WantText(t, daemon.Stdout.String(), "1 ok;")
	expect(t, "the simulator's", simulator.Stop(syscall.SIGINT), 0)
}

func TestWaitPrintsTheReasonAndPassesOverAMigration(t *testing.T) {
	m := newMachine(t, "")
	m.Metadata.Migrate()
	expect(t, "asked for", m.Run(0, "wait", "--when", "migration").Stdout.String(), "migration\n")
	waiter := m.Start("wait")
	harness.Eventually(t, "its second look at the migration", func() bool {
		total, waiting := m.Metadata.Requests(gce.Maintenance)
		return total >= 3 && waiting > 0
	})
	m.Metadata.Preempt()
	expect(t, "exit status", waiter.Wait(), 0)
	expect(t, "reason", waiter.Stdout.String(), "preemption\n")
}

func TestStatusAndMetricsTellTheSameStory(t *testing.T) {
	m := newMachine(t, patient+"handlers: {name: a, command: 'true', resume: 'exit 7'}")
	harness.WantText(t, m.Run(1, "status").Stderr.String(), "not running")
	harness.WantText(t, m.Run(1, "status", "--json").Stdout.String(), `"running":false`)
	daemon := m.Daemon()
	m.Metadata.Preempt()
	awaitPhase(t, m, shutdown.Ended)
	m.Metadata.Spare()
	daemon.AwaitLog("resume ended")
	harness.WantText(t, m.Run(0, "status").Stdout.String(), "watching since", "a (hook)", "resume failed after 3 attempts: exit status 7")

	harness.WantText(t, m.Metrics(), "spot_agent_watching 1\n", `spot_agent_events_total{reason="preemption",rehearsal="false"} 1`,
		`spot_agent_handler_results_total{handler="a",result="ok"} 1`, `spot_agent_last_resume_successful{handler="a"} 0`, "spot_agent_last_handler_duration_seconds{")
	refused, err := http.Post("http://"+m.Status().Listen+"/metrics", "", nil)
	harness.Must(t, err)
	defer refused.Body.Close()
	expect(t, "a POST", refused.StatusCode, http.StatusMethodNotAllowed)
}

func TestThePlanLinesUpHoweverAnAccentIsTyped(t *testing.T) {
	m := newMachine(t, "")
	plan := func(name string) string {
		m.Configure("handlers: {name: " + name + ", command: 'true'}")
		_, table, _ := strings.Cut(m.Run(0, "check").Stdout.String(), "HANDLER")
		return table
	}
	harness.WantText(t, plan("de\u0301cha\u0302rge"), plan("d\u00e9ch\u00e2rge"), "d\u00e9ch\u00e2rge  hook")
}
