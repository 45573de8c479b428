//go:build bench

package bench

import (
	"fmt"
	"syscall"
	"testing"
	"time"

	"spot-agent/internal/testutil/fakebus"
	"spot-agent/test/internal/target"
)

// The command only writes its stamp, so the release's time includes its exit.
func BenchmarkHold(b *testing.B) {
	r, bus := newRig(b), fakebus.Start(b)
	r.Env = append(r.Env, "DBUS_SYSTEM_BUS_ADDRESS="+bus.Address)
	r.Configure("handlers: [{name: stamp, " + stampCommand + "}]")
	var key, button, release samples
	for trial := range *trials * 2 / 3 {
		bus.Prepare(false)
		process := r.arm(r.Agent("run"))
		bus.Await("the lock", bus.Held)
		began := time.Now()
		if trial%2 == 0 {
			r.Metadata.Preempt()
			started, _ := r.readStamps(1)
			key = append(key, started.Sub(began))
		} else {
			bus.Prepare(true)
			started, _ := r.readStamps(1)
			for bus.Held() {
				time.Sleep(100 * time.Microsecond)
			}
			button, release = append(button, started.Sub(began)), append(release, time.Since(started))
		}
		process.Stop(syscall.SIGTERM)
	}
	fmt.Printf("The hold, against a stand-in for logind, %d trials each\n", len(button))
	fmt.Printf("  key to command      %s\n  button to command   %s\n  command to release  %s\n", key, button, release)
	target.AtMost(b, "last handler to the lock's release, p99", release.at(99), 50, "ms")
}
