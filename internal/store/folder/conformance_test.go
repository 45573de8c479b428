package folder

import (
	"testing"

	"spot-agent/internal/store"
	"spot-agent/internal/store/storetest"
)

// The suite skips what a store does not offer.
var _ store.Tidier = (*folderStore)(nil)

func conforms(t *testing.T, open func(path string) *folderStore) {
	dir := t.TempDir()
	storetest.Run(t, func(_ *testing.T, prefix string) store.Store { return open(dir + "/" + prefix[:len(prefix)-1]) }, open(dir+"/no/such/folder"))
}

func TestConformance(t *testing.T) { conforms(t, open) }

func TestConformanceWithoutRenameFlags(t *testing.T) { conforms(t, unsynced) }
