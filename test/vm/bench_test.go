//go:build vm

package vm

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"spot-agent/test/internal/target"
)

const removePackage = "dpkg -r spot-agent"

// BenchmarkShutdown compares an ordinary shutdown with the package, as it is
// shipped, and without it. A pair of equal guests shows the method's own error.
func BenchmarkShutdown(b *testing.B) {
	fmt.Println("From the button to power-off, two emulated guests sharing a core")
	ratio := compareShutdowns(b, "with the package / without", 9, "true", removePackage)
	compareShutdowns(b, "without / without", 3, removePackage, removePackage)
	target.AtMost(b, "a shutdown with the package over one without, median", ratio, 1.15, "x")
}

// compareShutdowns prepares pairs of guests with two scripts, and returns the median ratio of their times.
func compareShutdowns(tb testing.TB, label string, pairs int, subject, baseline string) float64 {
	var ratios []float64
	for range pairs {
		guests := [2]*Guest{installed.Start(tb), installed.Start(tb)}
		var prepared sync.WaitGroup
		for i, script := range []string{subject, baseline} {
			prepared.Go(func() {
				awaitProtection(guests[i])
				// The emulator is slow on code that it meets first, so both guests do the same.
				guests[i].Run(removePackage + "; dpkg -i /opt/test/*.deb")
				awaitProtection(guests[i])
				guests[i].Run(script + "; sync; sleep 2")
			})
		}
		if prepared.Wait(); tb.Failed() {
			tb.FailNow()
		}
		took := shutDownTogether(guests)
		ratios = append(ratios, took[0].Seconds()/took[1].Seconds())
	}
	slices.Sort(ratios)
	fmt.Printf("  %s: median of %d pairs %.2f, from %.2f to %.2f\n", label, pairs, ratios[pairs/2], ratios[0], ratios[pairs-1])
	return ratios[pairs/2]
}

// shutDownTogether presses both buttons, and returns each guest's time at half a core.
// The speed of a shared host's core drifts by more than the agent costs. Guests that
// take turns on one core meet the same drift.
func shutDownTogether(guests [2]*Guest) (took [2]time.Duration) {
	for _, g := range guests {
		g.must(pinToOneCore(g.machine.process.Pid))
	}
	var off sync.WaitGroup
	for i, g := range guests {
		g.Button()
		off.Go(func() {
			<-g.machine.off
			took[i] = time.Since(g.pressed)
		})
	}
	off.Wait()
	first := min(took[0], took[1])
	for i, g := range guests {
		took[i] += took[i] - first // the slower one ended with the whole core
		_ = os.RemoveAll(g.dir)    // each holds a whole disk
	}
	return took
}

// pinToOneCore moves a process's threads to the first core that the test may use.
func pinToOneCore(pid int) error {
	var allowed, one unix.CPUSet
	if err := unix.SchedGetaffinity(0, &allowed); err != nil {
		return err
	}
	for core := 0; one.Count() == 0; core++ {
		if allowed.IsSet(core) {
			one.Set(core)
		}
	}
	threads, err := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid))
	if err != nil {
		return err
	}
	for _, thread := range threads {
		id, _ := strconv.Atoi(thread.Name())
		if err := unix.SchedSetaffinity(id, &one); err != nil && err != unix.ESRCH {
			return err
		}
	}
	return nil
}
