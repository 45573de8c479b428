package system

import (
	"testing"

	"spot-agent/internal/testutil/fakebus"
)

func TestMarkIsForOneEventInOneShutdown(t *testing.T) {
	bus := fakebus.Start(t)
	t.Setenv("DBUS_SYSTEM_BUS_ADDRESS", bus.Address)
	s := &System{present: true, notes: bootNotes{t.TempDir()}}
	want := func(when, eventID string, marked bool) {
		t.Helper()
		if got := s.IsMarked(t.Context(), eventID); got != marked {
			t.Errorf("%s: marked is %t", when, got)
		}
	}

	want("with no mark", "a", false)
	if err := s.notes.write(markFile, "a 1\n"); err != nil {
		t.Fatal(err)
	}
	want("with no shutdown", "a", false)
	bus.Bypass()
	want("in its shutdown", "a", true)
	want("for another event", "b", false)
	bus.Bypass()
	want("in the next shutdown", "a", false)
}
