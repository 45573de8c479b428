//go:build bench

package storage

import (
	"os"
	"testing"

	"spot-agent/test/internal/target"
)

const (
	largeSize = 1024 * mib
	// A restore goes at the disk's pace, which varies more than anything else here.
	largeRounds = 5
	streamRatio = 8
)

func TestSpeedOfFirstUpload(t *testing.T) {
	program := os.Getenv("SPOT_AGENT_RELEASED")
	if program == "" {
		t.Fatal("SPOT_AGENT_RELEASED must name the released build: use `make bench-storage`")
	}
	b, source := newBench(t), largeFile(t, largeSize)
	var agent, released trips
	inTurn(largeRounds,
		func() { agent.add(b, current, source) },
		func() { released.add(b, program, source) },
	)
	agent.print("1 GiB")
	released.print("the released build")
	target.AtMost(b, "1 GiB up, time over the released build's", timeRatio(agent.up, released.up), 1.25, "x")
	target.AtMost(b, "1 GiB down, time over the released build's", timeRatio(agent.down, released.down), 1, "x")

	oneStream := float64(largeSize) / float64(model.Rate) // in seconds, at best
	target.AtLeast(b, "1 GiB up, speed over one stream's", oneStream/agent.up.median().wall.Seconds(), streamRatio, "x")
	target.AtLeast(b, "1 GiB down, speed over one stream's", oneStream/agent.down.median().wall.Seconds(), streamRatio, "x")
}
