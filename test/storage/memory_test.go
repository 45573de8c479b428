package storage

import (
	"os"
	"testing"

	"spot-agent/event"
	"spot-agent/handlers/finding"
	"spot-agent/test/internal/harness"
)

func TestAStoreInMemoryIsWrittenAndUnconfirmed(t *testing.T) {
	server := startUnused(t)
	memory, err := os.MkdirTemp("/dev/shm", "store")
	harness.Must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(memory) })
	keys := "restore: true, upload: 'file://" + memory + "/run'"
	v := newVM(t, server, keys)
	v.restore(0)
	v.write(files{"model": "7"})
	v.expectFinding("folder", finding.Warn, "/dev/shm is in memory (tmpfs)")
	outcome := v.preempt(event.Unconfirmed)
	harness.WantText(t, outcome.Detail+outcome.Error, "/dev/shm is in memory (tmpfs)")

	next := newVM(t, server, keys)
	next.restore(0)
	next.expect(v.tree())
}
