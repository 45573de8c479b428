//go:build bench

package bench

import (
	"encoding/binary"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"testing"
	"time"

	"spot-agent/test/internal/harness"
)

func TestMain(m *testing.M) { os.Exit(harness.Main(m)) }

// rig is a machine with the stamp program and its pipe.
type rig struct {
	*harness.Machine
	b      *testing.B
	stamps *os.File
}

func newRig(b *testing.B) *rig {
	r := &rig{Machine: harness.NewMachine(b, ""), b: b}
	if out, err := exec.Command("cc", "-O2", "-static", "-o", r.Path("stamp"), "testdata/stamp.c").CombinedOutput(); err != nil {
		b.Fatalf("cc: %v\n%s", err, out)
	}
	harness.Must(b, syscall.Mkfifo(r.Path("stamps"), 0o600))
	var err error
	r.stamps, err = os.OpenFile(r.Path("stamps"), os.O_RDWR, 0)
	harness.Must(b, err)
	b.Cleanup(func() { _ = r.stamps.Close() })
	return r
}

const stampCommand = "command: [$DIR/stamp, $DIR/stamps]"

// readStamps returns when the first and the last of count commands began.
func (r *rig) readStamps(count int) (first, last time.Time) {
	nanoseconds := make([]int64, count)
	harness.Must(r.b, r.stamps.SetReadDeadline(time.Now().Add(harness.Patience)))
	harness.Must(r.b, binary.Read(r.stamps, binary.NativeEndian, nanoseconds))
	return time.Unix(0, slices.Min(nanoseconds)), time.Unix(0, slices.Max(nanoseconds))
}

// samples are one contender's times.
type samples []time.Duration

// at returns a percentile in milliseconds.
func (s samples) at(percent int) float64 {
	sorted := slices.Sorted(slices.Values(s))
	return sorted[(len(s)*percent+99)/100-1].Seconds() * 1000
}

func (s samples) String() string {
	return fmt.Sprintf("median %7.2f ms   p99 %7.2f ms", s.at(50), s.at(99))
}
