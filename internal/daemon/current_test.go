package daemon

import (
	"testing"
	"time"

	"spot-agent/event"
	"spot-agent/internal/config"
	"spot-agent/internal/config/strictyaml"
	"spot-agent/internal/record"
	"spot-agent/internal/testutil/fakebus"
)

// Otherwise one forced trigger would disarm a VM without a daemon until its next boot.
func TestTriggerAloneJoinsNoEventThatTheVMOutlived(t *testing.T) {
	a := &Agent{system: &system{}}
	a.config.Store(&config.Config{Settings: config.Defaults()})
	for age, want := range map[time.Duration]bool{0: true, 40 * time.Second: true, 91 * time.Second: false, 24 * time.Hour: false} {
		opened := event.Entry{
			Kind: event.Opened, EventID: "id", Opening: &event.Opening{ID: "id", NoticedAt: time.Unix(0, 0)},
			Signal: &event.Signal{Source: event.FromTrigger, Reason: event.Shutdown}, Terms: &event.Terms{Reason: event.Shutdown, DeadlineMS: 25_000},
		}
		if got := a.isCurrent(t.Context(), &record.Recovered{Entries: []event.Entry{opened}, Noticed: time.Now().Add(-age)}, func() bool { return false }); got != want {
			t.Errorf("after %s: current is %t", age, got)
		}
	}
}

func TestMarkIsForOneEventInOneShutdown(t *testing.T) {
	bus := fakebus.Start(t)
	t.Setenv("DBUS_SYSTEM_BUS_ADDRESS", bus.Address)
	cfg := &config.Config{}
	cfg.RuntimeDir = strictyaml.Path(t.TempDir())
	a := &Agent{system: &system{present: true}}
	a.config.Store(cfg)
	want := func(when, eventID string, marked bool) {
		t.Helper()
		if got := a.isMarked(t.Context(), eventID); got != marked {
			t.Errorf("%s: marked is %t", when, got)
		}
	}

	want("with no mark", "a", false)
	if err := writeMark(string(cfg.RuntimeDir), "a", 1); err != nil {
		t.Fatal(err)
	}
	want("with no shutdown", "a", false)
	bus.Bypass()
	want("in its shutdown", "a", true)
	want("for another event", "b", false)
	bus.Bypass()
	want("in the next shutdown", "a", false)
}
