//go:build bench

package storage

import (
	"io"
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"spot-agent/test/internal/harness"
	"spot-agent/test/internal/target"
)

const (
	// fillingSize is enough to fill every buffer of a transfer.
	fillingSize = 512 * mib
	// flat is the most that one peak may be over another. It allows for when the collector runs.
	flat = 1.25
)

func TestMemoryAtEightTimesTheSize(t *testing.T) {
	b, smaller, larger := newBench(t), largeFile(t, fillingSize), largeFile(t, 8*fillingSize)
	var small, large trips
	inTurn(rounds,
		func() { small.add(b, current, smaller) },
		func() { large.add(b, current, larger) },
	)
	small.print("512 MiB")
	large.print("4 GiB")
	peakRatio := func(a, b costs) float64 { return float64(a.median().peak) / float64(b.median().peak) }
	target.AtMost(b, "4 GiB up, peak memory over 512 MiB's", peakRatio(large.up, small.up), flat, "x")
	target.AtMost(b, "4 GiB down, peak memory over 512 MiB's", peakRatio(large.down, small.down), flat, "x")
	b.judgePeak("4 GiB up", large.up)
	b.judgePeak("4 GiB down", large.down)
}

// TestMemoryAtRest judges what a daemon keeps of an upload once it is over.
func TestMemoryAtRest(t *testing.T) {
	b, source := newBench(t), smallFiles(t, smallCount)
	writeLarge(t, source, io.LimitReader(noise("large"), 256*mib))
	j := b.newJob(current, source)
	daemon := j.sender.Daemon()
	judge := func(when string) {
		time.Sleep(5 * time.Second)
		process, err := procfs.NewProc(daemon.PID())
		harness.Must(t, err)
		status, err := process.NewStatus()
		harness.Must(t, err)
		target.IdleMemory(t, when, status.VmRSS, status.RssAnon)
	}
	judge("idle with upload set")
	j.upload()
	judge("idle after an upload")
	j.restore()
}
