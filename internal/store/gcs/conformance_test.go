package gcs

import (
	"testing"

	"spot-agent/internal/store"
	"spot-agent/internal/store/gcs/gcstest"
	"spot-agent/internal/store/storetest"
)

// The suite skips what a store does not offer.
var _ interface {
	store.IdleCloser
	store.Tidier
} = (*bucket)(nil)

func TestConformance(t *testing.T) {
	t.Run("Plain", func(t *testing.T) { conforms(t, gcstest.Options{PageSize: 7}) })
	t.Run("Hierarchical", func(t *testing.T) { conforms(t, gcstest.Options{Hierarchical: true, PageSize: 2}) })
	t.Run("NoListedChecksums", func(t *testing.T) { conforms(t, gcstest.Options{NoListedChecksums: true}) })
}

func conforms(t *testing.T, service gcstest.Options) {
	server := gcstest.Start(t, service)
	t.Setenv("GCE_METADATA_HOST", server.Host)
	open := func(t *testing.T, bucket, prefix string) store.Store {
		s, err := Open(store.Location{Bucket: bucket, Prefix: prefix}, store.Options{Emulator: server.Host})
		if err != nil {
			t.Fatal(err)
		}
		return s
	}
	storetest.Run(t, func(t *testing.T, prefix string) store.Store { return open(t, gcstest.Bucket, prefix) }, open(t, "typo", ""))
}
