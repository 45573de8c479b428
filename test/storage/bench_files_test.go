//go:build bench

package storage

import (
	"cmp"
	"fmt"
	"slices"
	"syscall"
	"testing"
	"time"

	"spot-agent/internal/store/gcs/gcstest"
	"spot-agent/test/internal/target"
)

const (
	smallCount  = 10_000
	rcloneRatio = 5
)

// rclone's best settings are among these.
var (
	rcloneAlways = []string{
		"--gcs-anonymous", "--gcs-no-check-bucket", "--gcs-bucket-policy-only", "--config=/dev/null", "--retries=1",
		"--no-check-dest", "--fast-list", "--ignore-checksum", "--inplace", "--buffer-size=0", "--no-update-dir-modtime",
	}
	// It makes a large buffer for each upload, so more of those at once are slower.
	rcloneTransfers = []struct{ up, down int }{{16, 64}, {32, 128}, {64, 256}}
)

// rcloneWriteRate is just under the store's. rclone does not repeat an upload that is refused for its rate.
var rcloneWriteRate = []string{"--tpslimit=990", "--tpslimit-burst=100"}

func (b *bench) rclone(transfers int, from, to string, flags ...string) cost {
	args := []string{"copy", from, to, fmt.Sprint("--transfers=", transfers), "--gcs-endpoint=http://" + b.server.Host + "/storage/v1/"}
	return b.measure(b.baseline("rclone", slices.Concat(args, rcloneAlways, flags)...))
}

// thenSync adds the time to reach the disk, which restore includes and rclone does not.
func thenSync(c cost) cost {
	began := time.Now()
	syscall.Sync()
	c.wall += time.Since(began)
	return c
}

func (runs costs) fastest() costs {
	return costs{slices.MinFunc(runs, func(a, b cost) int { return cmp.Compare(a.wall, b.wall) })}
}

func TestSpeedOfSmallFiles(t *testing.T) {
	b, source := newBench(t), smallFiles(t, smallCount)
	var agent, rclone trips
	var synced costs
	for _, transfers := range rcloneTransfers {
		agent.add(b, current, source)
		prefix, copied := fmt.Sprint("rclone-", transfers.up), t.TempDir()
		remote := ":gcs:" + gcstest.Bucket + "/" + prefix
		up := b.rclone(transfers.up, source, remote, rcloneWriteRate...)
		down := b.rclone(transfers.down, remote, copied)
		rclone.up, rclone.down, synced = append(rclone.up, up), append(rclone.down, down), append(synced, thenSync(down))
		b.checkCopy(source, copied)
		b.objects.Drop(prefix)
	}
	agent.print("10,000 files")
	rclone.print("rclone")
	synced.print("rclone, down and synced")
	target.AtLeast(b, "10,000 files up, speed over rclone's", timeRatio(rclone.up.fastest(), agent.up), rcloneRatio, "x")
	target.AtLeast(b, "10,000 files down, speed over rclone's", timeRatio(rclone.down.fastest(), agent.down), rcloneRatio, "x")
}
