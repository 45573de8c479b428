package hold

import (
	"os"
	"slices"
	"strings"
	"testing"

	"spot-agent/internal/systemd/manager"
	"spot-agent/internal/testutil/fakebus"
	"spot-agent/test/internal/harness"
)

func TestMain(m *testing.M) { os.Exit(harness.Main(m)) }

// gated has a handler that notes its reason and runs until the test writes "go", or ends.
const gated = `
budget: 200s
handlers:
  - name: slow
    command: echo $SPOT_REASON >>$DIR/ran; until [ -e $DIR/go ] || [ ! -d $DIR ]; do sleep 0.02; done
`

// newMachine returns a machine with a bus of its own, and Google's unit on it.
func newMachine(t *testing.T, config string) (*harness.Machine, *fakebus.Bus) {
	t.Parallel()
	m, bus := harness.NewMachine(t, config), fakebus.Start(t)
	m.Env = append(m.Env, "DBUS_SYSTEM_BUS_ADDRESS="+bus.Address)
	bus.SetUnit(manager.ShutdownScripts, fakebus.Unit{State: "active"})
	return m, bus
}

// protect starts the daemon, and returns once it holds the lock.
func protect(m *harness.Machine) *harness.Process {
	daemon := m.Daemon()
	daemon.AwaitLog("holding the shutdown lock")
	return daemon
}

func awaitRelease(bus *fakebus.Bus) { bus.Await("the release", func() bool { return !bus.Held() }) }

func awaitHistory(bus *fakebus.Bus, done string) {
	bus.Await(done, func() bool { return slices.Contains(bus.History(), done) })
}

func wantRuns(t *testing.T, m *harness.Machine, reasons ...string) {
	t.Helper()
	if got := strings.Fields(m.Read("ran")); !slices.Equal(got, reasons) {
		t.Errorf("the handler ran for %q, want %q", got, reasons)
	}
}
