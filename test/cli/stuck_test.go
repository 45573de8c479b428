package cli

import (
	"net"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"spot-agent/internal/daemon/control"
	"spot-agent/shutdown"
	"spot-agent/test/internal/harness"
)

// deadMount is a FUSE filesystem whose server never answers.
const deadMount = `exec 9<>/dev/fuse; mount -i -t fuse -o fd=9,rootmode=40000,user_id=0,group_id=0 dead "$0"`

// daemonWithMount runs the daemon in a mount namespace of its own, after a script
// has mounted something on the folder $0.
func daemonWithMount(t *testing.T, m *harness.Machine, folder, mount string) {
	harness.Must(t, os.MkdirAll(folder, 0o755))
	inNamespace := func(then ...string) *exec.Cmd {
		cmd := m.Command("/bin/sh", append([]string{"-ec", mount + `; exec "$@"`, folder}, then...)...)
		cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
		return cmd
	}
	if os.Getenv("CI") == "" && inNamespace("true").Run() != nil {
		t.Skip("needs the right to mount")
	}
	harness.Start(t, inNamespace(m.Agent("run").Args...)).AwaitWatching()
}

func preemptAndWant(t *testing.T, m *harness.Machine, results string) {
	t.Helper()
	m.Metadata.Preempt()
	awaitPhase(t, m, shutdown.Ended)
	harness.WantResults(t, m.Status().LastEvent, results)
}

func TestABadStateDiskCostsOnlyTheRecord(t *testing.T) {
	for name, mount := range map[string]string{
		"full":      `mount -t tmpfs -o size=4k full "$0"; head -c 4096 /dev/zero >"$0/filler"`,
		"read-only": `mount -t tmpfs -o ro read-only "$0"`,
		"stuck":     deadMount,
	} {
		t.Run(name, func(t *testing.T) {
			m := newMachine(t, patient+"handlers: [{name: a, command: 'true'}, {name: b, command: 'true', after: a}, {name: c, type: checkpoint, command: 'true', every: 1h, when: migration}]")
			daemonWithMount(t, m, m.StateDir, mount)
			preemptAndWant(t, m, "a=ok b=ok c=skipped")
		})
	}
}

func TestHandlersThatStickInASystemCallCostNoOtherItsTurn(t *testing.T) {
	m := newMachine(t, patient+`
handlers:
  - {name: program, command: [$DIR/dead/save], timeout: 100ms}
  - {name: folder, command: 'true', dir: dead, timeout: 100ms}
  - {name: evidence, type: checkpoint, command: 'true', until: {file: dead/*}, timeout: 100ms}
  - {name: pidfile, signal: TERM, process: {pidfile: dead/pid}, timeout: 100ms}
  - {name: sync, type: flush, paths: [dead, .], timeout: 100ms}
  - {name: next, command: 'true', after: sync}`)
	daemonWithMount(t, m, m.Path("dead"), deadMount)
	preemptAndWant(t, m, "program=timeout folder=timeout evidence=timeout pidfile=timeout sync=timeout next=ok")
}

func TestABlockedLogAndConsoleAndSlowClientsHoldNoHandler(t *testing.T) {
	m := newMachine(t, patient+`console: console
handlers: [{name: a, command: 'yes $(seq -s x 300) | head -n 200'}, {name: b, command: 'true', after: a}]`)
	harness.Must(t, syscall.Mkfifo(m.Path("console"), 0o600))
	unread, log, err := os.Pipe()
	harness.Must(t, err)
	defer unread.Close()
	cmd := m.Agent("run")
	cmd.Stderr = log
	harness.Start(t, cmd)
	awaitStatus(t, m, "the listener", func(s control.Status) bool { return s.Listen != "" })
	address := m.Status().Listen
	for range 300 {
		client, err := net.Dial("tcp", address)
		harness.Must(t, err)
		defer client.Close()
	}
	preemptAndWant(t, m, "a=ok b=ok")
}
