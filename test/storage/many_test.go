//go:build !race

package storage

import (
	"fmt"
	"os"
	"testing"

	"spot-agent/event"
	"spot-agent/internal/checkpoint/format"
	"spot-agent/test/internal/harness"
)

// The race detector would take a minute over this, for no path that the other tests miss.
func TestTenThousandSmallFiles(t *testing.T) {
	server, many := start(t), files{}
	// On a disk, making the files would take most of the time.
	inMemory := func() vm {
		v := newVM(t, server, restoring)
		folder, err := os.MkdirTemp("/dev/shm", "spot-agent-test-")
		harness.Must(t, err)
		t.Cleanup(func() { _ = os.RemoveAll(folder) })
		v.data = folder + "/data"
		v.configure("", restoring)
		return v
	}
	for i := range 10_000 {
		many[fmt.Sprintf("%d/%d", i%100, i)] = fmt.Sprint(i)
	}
	v, next := inMemory(), inMemory()
	v.write(many)
	expectText(t, v.preempt(event.OK).Detail, "uploaded 10000 files")
	if packs := server.Names("run/" + format.PackFolder); len(packs) > 100 {
		t.Errorf("they took %d objects", len(packs))
	}
	next.restore(0)
	next.expect(v.tree())
}
