//go:build vm

package vm

import (
	"fmt"
	"os"
	"slices"
	"testing"
	"time"
)

// BenchmarkShutdown compares an ordinary shutdown with the package, as it is
// shipped, and without it.
func BenchmarkShutdown(b *testing.B) {
	const trials = 11
	var with, without []time.Duration
	for trial := range 2 * trials {
		g, times := installed.Start(b), &with
		awaitProtection(g)
		// The emulator is slow on code that it meets first, so both guests do the same.
		g.Run("dpkg -r spot-agent; dpkg -i /opt/test/*.deb")
		awaitProtection(g)
		if trial%2 == 1 {
			g.Run("dpkg -r spot-agent")
			times = &without
		}
		g.Run("sync; sleep 2")
		g.Button()
		<-g.machine.off
		*times = append(*times, time.Since(g.pressed))
		_ = os.RemoveAll(g.dir) // each holds a whole disk
	}
	median := func(times []time.Duration) float64 { return slices.Sorted(slices.Values(times))[trials/2].Seconds() }
	fmt.Printf("From the button to power-off in the emulated guest, medians of %d\n", trials)
	fmt.Printf("  with the agent %.2f s   without %.2f s   ratio %.2f (target 1.15)\n", median(with), median(without), median(with)/median(without))
	fmt.Printf("  ranges: with %.2f to %.2f s   without %.2f to %.2f s\n",
		slices.Min(with).Seconds(), slices.Max(with).Seconds(), slices.Min(without).Seconds(), slices.Max(without).Seconds())
}
