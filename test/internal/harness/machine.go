package harness

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"spot-agent/event"
	"spot-agent/internal/daemon/control"
	"spot-agent/internal/simulator"
	"spot-agent/watcher/gce"
)

// Machine stands for one VM: a folder, a config and a metadata server.
type Machine struct {
	Metadata *simulator.Server
	// Dir is every command's working folder, and holds the config.
	Dir string
	// StateDir does not exist until the agent makes it.
	StateDir string
	// RuntimeDir is in memory, as /run is.
	RuntimeDir string
	// Program, if set, is a custom agent to run in place of Binary.
	Program string
	// Env is added to each command's environment.
	Env []string

	t testing.TB
}

// NewMachine writes config, in which $DIR stands for the machine's folder.
func NewMachine(t testing.TB, config string) *Machine {
	t.Helper()
	m := &Machine{Metadata: simulator.New(), Dir: tempDir(t, ""), RuntimeDir: tempDir(t, "/dev/shm"), t: t}
	m.StateDir = m.Path("state")
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	Must(t, err)
	go func() { _ = m.Metadata.Serve(listener) }()
	t.Cleanup(func() { _ = m.Metadata.Close() })
	m.Env = []string{"GCE_METADATA_HOST=" + listener.Addr().String()}
	m.Configure(config)
	return m
}

// NewMachineWithQuickDisk is for tests that read what an agent recorded just before
// it exited. The agent waits only briefly for a disk, and a busy one can take longer.
func NewMachineWithQuickDisk(t testing.TB, config string) *Machine {
	t.Helper()
	m := NewMachine(t, "")
	m.StateDir = filepath.Join(tempDir(t, "/dev/shm"), "state")
	m.Configure(config)
	return m
}

// MetadataHost is the address of the machine's metadata server.
func (m *Machine) MetadataHost() string { return strings.TrimPrefix(m.Env[0], "GCE_METADATA_HOST=") }

// tempDir is open to other users, unlike the testing package's.
func tempDir(t testing.TB, parent string) string {
	dir, err := os.MkdirTemp(parent, "spot-agent-test-")
	Must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	Must(t, os.Chmod(dir, 0o755))
	return dir
}

// Configure replaces the config, and adds the machine's own folders to it.
func (m *Machine) Configure(config string) {
	m.Write("config.yaml", fmt.Sprintf("%s\nstate_dir: %s\nruntime_dir: %s\n", config, m.StateDir, m.RuntimeDir))
}

// Path returns the full path of a file in the machine's folder.
func (m *Machine) Path(name string) string { return filepath.Join(m.Dir, name) }

// Write creates a file, in which $DIR stands for the machine's folder.
func (m *Machine) Write(name, content string) {
	m.t.Helper()
	Must(m.t, os.MkdirAll(filepath.Dir(m.Path(name)), 0o755))
	Must(m.t, os.WriteFile(m.Path(name), []byte(strings.ReplaceAll(content, "$DIR", m.Dir)), 0o644))
}

// Read returns a file's content without the space around it, or "".
func (m *Machine) Read(name string) string {
	data, _ := os.ReadFile(m.Path(name))
	return strings.TrimSpace(string(data))
}

// AwaitFile waits for a file to exist.
func (m *Machine) AwaitFile(name string) {
	m.t.Helper()
	Eventually(m.t, "the file "+name, func() bool {
		_, err := os.Stat(m.Path(name))
		return err == nil
	})
}

// AwaitText waits for a file to hold something. A shell creates it before it writes.
func (m *Machine) AwaitText(name string) {
	m.t.Helper()
	Eventually(m.t, "text in "+name, func() bool { return m.Read(name) != "" })
}

// Command prepares any program to run on the machine.
func (m *Machine) Command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Env = m.Dir, append(os.Environ(), m.Env...)
	return cmd
}

// Agent prepares a spot-agent command with the machine's config.
func (m *Machine) Agent(args ...string) *exec.Cmd {
	return m.Command(cmp.Or(m.Program, Binary()), append(args, "--config", m.Path("config.yaml"))...)
}

// Start starts a spot-agent command with the machine's config.
func (m *Machine) Start(args ...string) *Process {
	m.t.Helper()
	return Start(m.t, m.Agent(args...))
}

// Run runs a spot-agent command to its end, and checks its exit status.
func (m *Machine) Run(wantStatus int, args ...string) *Process {
	m.t.Helper()
	p := m.Start(args...)
	if status := p.Wait(); status != wantStatus {
		m.t.Fatalf("spot-agent %v: exit status %d, want %d", args, status, wantStatus)
	}
	return p
}

// Daemon starts `run` with args, and returns once it has read the preempted key.
func (m *Machine) Daemon(args ...string) *Process {
	m.t.Helper()
	p := m.Start(append([]string{"run"}, args...)...)
	p.AwaitWatching()
	return p
}

// AwaitPoll waits until a long poll of the preempted key is open.
func (m *Machine) AwaitPoll() {
	m.t.Helper()
	Eventually(m.t, "a long poll", func() bool {
		_, waiting := m.Metadata.Requests(gce.Preempted)
		return waiting > 0
	})
}

// Preempt runs a daemon through one preemption, and returns its results.
func (m *Machine) Preempt() *event.Report {
	m.t.Helper()
	daemon := m.Daemon("--once", "--json")
	m.Metadata.Preempt()
	return daemon.Report()
}

// Reboot forgets what a reboot would. End the daemon first.
func (m *Machine) Reboot() {
	Must(m.t, os.RemoveAll(m.RuntimeDir))
	m.Metadata.Spare()
}

// Status asks the daemon. It is the zero value while there is none.
func (m *Machine) Status() control.Status {
	status, _ := control.AskStatus(m.t.Context(), m.RuntimeDir)
	return status
}

// Ready returns the status with which /ready answers.
func (m *Machine) Ready() int {
	m.t.Helper()
	status, _ := m.get("/ready")
	return status
}

// Metrics returns the page of /metrics.
func (m *Machine) Metrics() string {
	m.t.Helper()
	_, page := m.get("/metrics")
	return page
}

func (m *Machine) get(route string) (status int, body string) {
	m.t.Helper()
	address := ""
	Eventually(m.t, "the listener", func() bool { address = m.Status().Listen; return address != "" })
	resp, err := http.Get("http://" + address + route)
	Must(m.t, err)
	defer resp.Body.Close()
	data, err := io.ReadAll(resp.Body)
	Must(m.t, err)
	return resp.StatusCode, string(data)
}

// Report waits for the exit, and decodes what --json printed.
func (p *Process) Report() *event.Report {
	p.t.Helper()
	status := p.Wait()
	report := &event.Report{}
	Must(p.t, json.Unmarshal([]byte(p.Stdout.String()), report))
	if (status == 1) != report.FellShort() || status > 1 {
		p.t.Errorf("exit status %d with the results %s", status, report.Summary())
	}
	return report
}

// WantResults checks a report against a summary such as "train=ok web=timeout".
func WantResults(t testing.TB, report *event.Report, want string) {
	t.Helper()
	if got := report.Summary(); got != want {
		t.Errorf("results: %s, want %s\n%+v", got, want, report.Handlers)
	}
}
