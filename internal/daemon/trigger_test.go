package daemon

import (
	"testing"
	"time"

	"spot-agent/event"
	"spot-agent/internal/config"
	"spot-agent/internal/record"
	"spot-agent/internal/systemd/system"
)

// Otherwise one forced trigger would disarm a VM without a daemon until its next boot.
func TestTriggerAloneJoinsNoEventThatTheVMOutlived(t *testing.T) {
	cfg, err := config.Parse("test", nil)
	if err != nil {
		t.Fatal(err)
	}
	d := &Daemon{system: &system.System{}, config: newLiveConfig(Options{Config: cfg})}
	for age, want := range map[time.Duration]bool{0: true, 40 * time.Second: true, 91 * time.Second: false, 24 * time.Hour: false} {
		opened := event.Entry{
			Kind: event.Opened, EventID: "id", Opening: &event.Opening{ID: "id", NoticedAt: time.Unix(0, 0)},
			Signal: &event.Signal{Source: event.FromTrigger, Reason: event.Shutdown}, Terms: &event.Terms{Reason: event.Shutdown, DeadlineMS: 25_000},
		}
		if got := d.isCurrent(t.Context(), &record.Recovered{Entries: []event.Entry{opened}, Noticed: time.Now().Add(-age)}, func() bool { return false }); got != want {
			t.Errorf("after %s: current is %t", age, got)
		}
	}
}
