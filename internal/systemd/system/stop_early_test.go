package system

import (
	"syscall"
	"testing"
	"time"

	"github.com/godbus/dbus/v5"

	"spot-agent/internal/systemd/logind"
	"spot-agent/internal/testutil/fakebus"
)

// A kubelet that finds the limit already raised by the agent leaves no sign of its need in logind's files.
func TestOnlyTheKubeletsLockOutlastsTheOwnersLimit(t *testing.T) {
	for who, outlasts := range map[string]bool{"kubelet": true, "stall": false} {
		t.Run(who, func(t *testing.T) {
			bus := fakebus.Start(t)
			t.Setenv("DBUS_SYSTEM_BUS_ADDRESS", bus.Address)
			inhibit(t, bus, who)
			bus.Prepare(true)

			s := &System{present: true}
			if !s.ownerWouldWait(t.Context(), time.Now().Add(time.Minute)) {
				t.Error("the units would be stopped within the owner's limit")
			}
			if waits := s.ownerWouldWait(t.Context(), time.Now().Add(-logind.OwnersLimit("/"))); waits != outlasts {
				t.Errorf("past the owner's limit, waiting is %t", waits)
			}
		})
	}
}

// inhibit holds a delay lock until the test ends.
func inhibit(t *testing.T, bus *fakebus.Bus, who string) {
	conn, err := dbus.Connect(bus.Address)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	var fd dbus.UnixFD
	call := conn.Object("org.freedesktop.login1", "/org/freedesktop/login1").Call("org.freedesktop.login1.Manager.Inhibit", 0, "shutdown", who, "", "delay")
	if err := call.Store(&fd); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = syscall.Close(int(fd)) })
}
