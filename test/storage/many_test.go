//go:build !race

package storage

import (
	"fmt"
	"os"
	"testing"

	"spot-agent/event"
	"spot-agent/internal/store/gcs/gcstest"
	"spot-agent/test/internal/harness"
)

// The race detector would take a minute over this, for no path that the other tests miss.
func TestTenThousandSmallFiles(t *testing.T) {
	t.Parallel()
	// fake-gcs-server takes minutes for these in its own memory or on a disk, so
	// it gets a folder on tmpfs. That needs extended attributes: Linux 6.6.
	folder, err := os.MkdirTemp("/dev/shm", "spot-agent-test-")
	harness.Must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(folder) })
	server := gcstest.Start(t, gcstest.Options{Store: gcstest.NewStore(t, folder)})
	v, many := newVM(t, server, restoring), files{}
	for i := range 10_000 {
		many[fmt.Sprintf("%d/%d", i%100, i)] = fmt.Sprint(i)
	}
	v.write(many)
	expectText(t, v.preempt(event.OK).Detail, "uploaded 10000 files")
	expectLatest(t, server, v.tree())
}
