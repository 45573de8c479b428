package triage

import (
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func must[T any](t *testing.T) func(T, error) T {
	return func(value T, err error) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

// lookAtOwn puts this process in a unit, and leaves out every other one's listeners.
func lookAtOwn(t *testing.T) *machine {
	m, self := must[*machine](t)(lookAtMachine(0)), os.Getpid()
	own := m.processes[self]
	own.unit = "own.service"
	m.processes[self] = own
	m.listeners = slices.DeleteFunc(m.listeners, func(l listener) bool { return !slices.Contains(l.pids, self) })
	return m
}

func TestRealConnectionsAreSeenOpenAndAfterwards(t *testing.T) {
	for network, address := range map[string]string{"tcp": "127.0.0.1:0", "unix": filepath.Join(t.TempDir(), "socket")} {
		server := must[net.Listener](t)(net.Listen(network, address))
		connect := func() (hangUp func()) {
			client := must[net.Conn](t)(net.Dial(network, server.Addr().String()))
			accepted := must[net.Conn](t)(server.Accept())
			return func() {
				_ = accepted.Close()
				_, _ = io.ReadAll(client)
				_ = client.Close()
			}
		}
		var times socketTimes
		var before *machine
		wantVisit := func(want bool) {
			t.Helper()
			m := lookAtOwn(t)
			got := len(m.visitedByTCP(before)) > 0
			for _, l := range m.listeners {
				got = l.path != "" && times.wasAccessed(l.path) || got
			}
			if before = m; got != want {
				t.Errorf("%s: a visit is %t, want %t", network, got, want)
			}
		}
		hangUp := connect()
		if servers := lookAtOwn(t).serversOf([]int{os.Getpid()}); !slices.Contains(servers, "own.service") {
			t.Errorf("%s: an open connection leads to %q", network, servers)
		}
		hangUp()
		wantVisit(false)
		for range 2 {
			wantVisit(false)
			connect()()
			wantVisit(true)
		}
		_ = server.Close()
	}
}

func TestAVisitIsPutDownOnlyToAHandlerThatHasRun(t *testing.T) {
	survey, _ := testHost()
	before, _ := testHost()
	for _, m := range []*machine{before.machine, survey.machine} {
		m.processes[30] = process{parent: agentPID, handler: "hung", work: 1}
		m.processes[31] = process{parent: agentPID, handler: "busy", work: 1}
	}
	survey.machine.processes[32] = process{parent: 31, work: 1}
	survey.note([]Use{{Handler: "hung"}, {Handler: "busy"}}, before.machine, []string{"reporter.service"}, nil)
	if hung, busy := survey.reachedBy("hung"), short(survey.reachedBy("busy")); len(hung) > 0 || busy != "reporter" {
		t.Errorf("the hung one reached %q, and the busy one %q", hung, busy)
	}
}

func TestWhatAScriptFileHasRunIsRemembered(t *testing.T) {
	survey, inventory := testHost()
	uses := []Use{{Handler: "h", Commands: []string{"/opt/export.sh"}}}
	survey.machine.processes[30] = process{parent: agentPID, handler: "h", commandLine: "systemctl start proxy"}
	survey.note(uses, nil, nil, nil)
	delete(survey.machine.processes, 30)
	if held := survey.Decide(inventory, uses).HeldFor("h"); !slices.Contains(held, "proxy.service") {
		t.Errorf("only %q wait", held)
	}
}

func TestWritersOf(t *testing.T) {
	dir := must[string](t)(filepath.EvalSymlinks(t.TempDir()))
	defer must[*os.File](t)(os.Create(dir + "/.model.pt.tmp")).Close()
	m := lookAtOwn(t)
	for pattern, want := range map[string]bool{dir: true, dir + "/model.pt": true, dir + "/*.pt": true, dir + "/model.px": false} {
		if got := slices.Contains(m.writersOf([]string{pattern}), os.Getpid()); got != want {
			t.Errorf("%s: got %t", pattern, got)
		}
	}
}
