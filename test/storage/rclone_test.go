//go:build tools

package storage

import (
	"os"
	"syscall"
	"testing"

	"spot-agent/handlers/finding"
	"spot-agent/internal/testutil/mountns"
	"spot-agent/internal/testutil/needs"
	"spot-agent/test/internal/harness"
)

// mountRclone mounts the folder far on the folder bucket. It sends what is written an hour later.
func mountRclone(t *testing.T, m *harness.Machine) {
	mountns.Shell(t, m.Dir, "mkdir far bucket; echo there >far/probe")
	rclone := m.Command("rclone", "mount", "--config", os.DevNull, "--cache-dir", m.Path("cache"),
		"--vfs-cache-mode", "writes", "--vfs-write-back", "1h", m.Path("far"), m.Path("bucket"))
	harness.Start(t, rclone)
	t.Cleanup(func() { _ = syscall.Unmount(m.Path("bucket"), syscall.MNT_DETACH) })
	m.AwaitFile("bucket/probe")
}

func TestNothingIsOKThatRcloneStillHolds(t *testing.T) {
	needs.Program(t, "rclone")
	mountns.Run(t, func(string) {
		m := harness.NewMachine(t, `
budget: 10m
handlers:
  - {name: export, type: checkpoint, path: $DIR/data, upload: 'file://$DIR/store', export: {files: [model], to: 'file://$DIR/bucket/out'}}
  - {name: store, type: checkpoint, path: $DIR/other, upload: 'file://$DIR/bucket/store'}
  - {name: named, type: flush, paths: [$DIR/link]}
  - {name: disk, type: flush, paths: [$DIR]}
  - {name: all, type: flush}`)
		mountRclone(t, m)
		mountns.Shell(t, m.Dir, "mkdir data other; echo 7 | tee data/model other/model >bucket/saved; ln -s bucket link")
		mount := m.Path("bucket") + " is a FUSE mount (fuse.rclone)"
		vm{Machine: m, t: t}.expectFinding("mount", finding.Warn, mount)

		report := m.Preempt()
		harness.WantResults(t, report, "export=unconfirmed store=failed named=unconfirmed disk=ok all=unconfirmed")
		for _, h := range report.Handlers {
			if h.Result == "unconfirmed" {
				harness.WantText(t, h.Detail+h.Error, mount)
			}
		}
		if m.Read("bucket/out/model") != "7" {
			t.Errorf("the export holds %q", m.Read("bucket/out/model"))
		}
		expectNames(t, m.Path("far"), "probe")
	})
}
