package cli

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"spot-agent/test/internal/harness"
)

func TestTheAskGoesOutThoughItsEvidenceIsOnADeadMount(t *testing.T) {
	m := newMachine(t, patient+`
handlers:
  - {name: file, type: checkpoint, command: 'touch $DIR/asked', until: {file: dead/*}}
  - {name: gone, signal: USR1, process: {pidfile: job.pid}, until: {gone: dead/lock}}`)
	startJob(t, m, `trap 'touch signalled' USR1`)
	daemonWithMount(t, m, m.Path("dead"), deadMount)
	m.Metadata.Preempt()
	m.AwaitFile("asked")
	m.AwaitFile("signalled")
}

func TestACommandGetsNoneOfWhatIsTheAgentsAlone(t *testing.T) {
	if os.Geteuid() != 0 && os.Getenv("CI") == "" {
		t.Skip("needs root")
	}
	m := newMachine(t, patient+`
handlers:
  - {name: root, command: 'test "$AGENT_KEY,${SPOT_UNITS-unset}" = k,unset'}
  - {name: user, user: nobody, env: {OWN: o}, command: 'test "${AGENT_KEY-unset},$OWN,$USER,$LANG,$SPOT_HANDLER" = unset,o,nobody,C.UTF-8,user && ls /'}`)
	m.Env = append(m.Env, "AGENT_KEY=k", "SPOT_UNITS=inherited.service", "LANG=C.UTF-8")
	harness.WantResults(t, m.Preempt(), "root=ok user=ok")
}

func TestATracedSecretIsInNoLogRecordOrReport(t *testing.T) {
	const secret = "kq7Zw9xJ"
	m := harness.NewMachineWithQuickDisk(t, patient+`handlers: {name: a, env: {TOKEN: '${file:$DIR/token}'}, command: 'set -x; false "$TOKEN"'}`)
	m.Write("token", secret)
	daemon := m.Daemon("--once", "--json")
	m.Metadata.Preempt()
	harness.WantResults(t, daemon.Report(), "a=failed")
	shown := map[string]string{"the log": daemon.Stderr.String(), "the report": m.Run(1, "report").Stdout.String()}
	harness.Must(t, filepath.WalkDir(m.StateDir, func(path string, _ fs.DirEntry, err error) error {
		data, _ := os.ReadFile(path)
		shown["the record"] += string(data)
		return err
	}))
	for where, text := range shown {
		if strings.Contains(text, secret) || !strings.Contains(text, "[redacted]") {
			t.Errorf("%s is:\n%s", where, text)
		}
	}
}

func TestPeriodicRunsSpareAJobUntilItHasItsHandler(t *testing.T) {
	m := newMachine(t, patient+"handlers: {name: job, type: checkpoint, every: 50ms, signal: USR1, process: {pidfile: job.pid}, until: {file: saved}}")
	startJob(t, m, `echo $$ >job.pid; until [ -e loaded ]; do sleep 0.01; done; trap 'echo 1 >saved' USR1`)
	daemon := m.Daemon()
	logged := func(text string) {
		harness.Eventually(t, text, func() bool { return strings.Contains(daemon.Stderr.String(), text) })
	}
	logged("has no handler for it")
	m.Write("loaded", "")
	logged("periodic checkpoint saved")
	daemon.Stop(syscall.SIGTERM)
}
