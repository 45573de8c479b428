package manager

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"spot-agent/internal/proc"
	"spot-agent/internal/testutil/fakebus"
)

func start(t *testing.T) (*fakebus.Bus, *Manager) {
	bus := fakebus.Start(t)
	t.Setenv(busVariable, bus.Address)
	m, err := Connect(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(m.Close)
	return bus, m
}

func stop(ctx context.Context, m *Manager, unit string) error {
	if err := m.Running(ctx, unit); err != nil {
		return err
	}
	group, err := m.Group(ctx, unit)
	if err != nil {
		return err
	}
	return m.Stop(ctx, group)
}

func TestStopSaysHowTheUnitEnded(t *testing.T) {
	bus, m := start(t)
	for _, c := range []struct {
		unit fakebus.Unit
		want string
	}{
		{fakebus.Unit{State: "active"}, ""},
		{fakebus.Unit{State: "active", Result: "exit-code", ExitStatus: 143}, ""},
		{fakebus.Unit{State: "active", Result: "exit-code", ExitStatus: 1}, "failed while stopping (exit-code)"},
		{fakebus.Unit{State: "active", Result: "timeout"}, "systemd killed it"},
		{fakebus.Unit{State: "inactive"}, "not running"},
	} {
		bus.SetUnit("a.service", c.unit)
		err := stop(t.Context(), m, "a.service")
		if (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%+v: got %v, want %q", c.unit, err, c.want)
		}
	}
	if err := stop(t.Context(), m, "b.service"); !errors.Is(err, ErrNotFound) {
		t.Errorf("a missing unit gives %v", err)
	}
}

func TestStopDuringAShutdownKeepsTheGroupsOrder(t *testing.T) {
	bus, m := start(t)
	bus.SetUnit("all.service", fakebus.Unit{State: "active", ConsistsOf: []string{"db.service", "web.service", "idle.service"}})
	bus.SetUnit("db.service", fakebus.Unit{State: "active", Before: []string{"all.service", "web.service"}})
	bus.SetUnit("web.service", fakebus.Unit{State: "active", Before: []string{"all.service"}})
	bus.SetUnit("idle.service", fakebus.Unit{State: "inactive"})
	bus.Bypass()
	if stopping, err := m.Stopping(t.Context()); !stopping || err != nil {
		t.Errorf("Stopping is %v, %v", stopping, err)
	}
	if err := stop(t.Context(), m, "all.service"); err != nil {
		t.Fatal(err)
	}
	if got, want := bus.History(), []string{"stop all.service", "stop web.service", "stop db.service"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestStopWaitsForTheWholeGroup(t *testing.T) {
	bus, m := start(t)
	bus.SetUnit("all.service", fakebus.Unit{State: "active", ConsistsOf: []string{"db.service"}})
	bus.SetUnit("db.service", fakebus.Unit{State: "active", Slow: true})
	stopped := make(chan error)
	go func() { stopped <- stop(t.Context(), m, "all.service") }()
	bus.Await("the stop", func() bool { return len(bus.History()) == 2 })
	bus.SetUnit("db.service", fakebus.Unit{State: "failed", Result: "timeout"})
	if err := <-stopped; err == nil || !strings.Contains(err.Error(), "db.service did not stop") {
		t.Errorf("got %v", err)
	}
}

func TestAwaitDownKeepsNoConnectionBetweenLooks(t *testing.T) {
	bus := fakebus.Start(t)
	t.Setenv(busVariable, bus.Address)
	bus.SetUnit("db.service", fakebus.Unit{State: "deactivating"})
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	isDown := make(chan bool, 1)
	go func() { isDown <- AwaitDown(ctx, []string{"absent.service", "db.service"}) }()
	bus.Await("several looks, and a pause with no connection", func() bool {
		made, open := bus.Connections()
		return made > 2 && open == 0 // the client makes two at a time
	})
	if len(isDown) > 0 {
		t.Fatal("it did not wait for the unit")
	}
	bus.SetUnit("db.service", fakebus.Unit{State: "inactive"})
	if !<-isDown {
		t.Error("it missed the unit's end")
	}
}

func TestMainPID(t *testing.T) {
	bus, m := start(t)
	bus.SetUnit("up.service", fakebus.Unit{State: "active", MainPID: 42})
	bus.SetUnit("exited.service", fakebus.Unit{State: "active"})
	for unit, want := range map[string]error{"up.service": nil, "exited.service": proc.ErrNotRunning, "none.service": ErrNotFound} {
		if pid, err := m.MainPID(t.Context(), unit); !errors.Is(err, want) || (pid == 42) != (want == nil) {
			t.Errorf("%s: got %d, %v", unit, pid, err)
		}
	}
}

func TestName(t *testing.T) {
	for text, want := range map[string]string{
		"nginx": "nginx.service", "php8.2-fpm": "php8.2-fpm.service", "a@b.c": "a@b.c.service", "session-3.scope": "session-3.scope",
		"": "", ".service": "", "my job": "", "web-*": "", "getty@.service": "", "/etc/a.service": "",
	} {
		if got, err := Name(text); got != want || (err != nil) != (want == "") {
			t.Errorf("%q: got %q, %v", text, got, err)
		}
	}
}

func TestUnitsOf(t *testing.T) {
	for cgroups, want := range map[string]string{
		"0::/system.slice/a.service\n":                                   "system.slice a.service",
		"3:cpu:/x.service\n1:name=systemd:/system.slice/_cpu.service\n":  "system.slice cpu.service",
		"0::/user.slice/user-1.slice/user@1.service/app.slice/b.service": "user.slice user-1.slice user@1.service",
		"0::/\n": "",
	} {
		if got := strings.Join(unitsOf(cgroups), " "); got != want {
			t.Errorf("%q: got %q, want %q", cgroups, got, want)
		}
	}
}
