package repo

import (
	"errors"
	"testing"
	"time"

	"spot-agent/internal/checkpoint/format"
	"spot-agent/internal/checkpoint/format/manifest"
	"spot-agent/internal/store"
)

func TestACommitFailsIfTheManifestHasChanged(t *testing.T) {
	f := newFixture(t)
	for _, letters := range []string{"a", "b"} { // with no manifest, then with one
		stale := f.head()
		latest := f.save(letters)
		if err := f.Commit(t.Context(), stale, stale.Next(time.Now())); !errors.Is(err, store.ErrConflict) {
			t.Errorf("got %v", err)
		}
		f.expectKept(latest)
	}
}

func TestACommitFailsIfAManifestHasComeAndGone(t *testing.T) {
	f := newFixture(t)
	for _, letters := range []string{"a", "b"} { // in an empty store, then after a rebuild
		stale := f.head()
		latest := f.save(letters)
		f.server.Remove(format.ManifestName)
		if err := f.Commit(t.Context(), stale, stale.Next(time.Now())); !errors.Is(err, store.ErrConflict) {
			t.Errorf("got %v", err)
		}
		f.expectKept(latest)
	}
}

func TestAMissingBucketIsNotAnEmptyStore(t *testing.T) {
	f := newFixture(t)
	_, err := f.once("list", "", func(func() error) error { return store.ErrNotFound }).ReadHead(t.Context())
	if !errors.Is(err, ErrNoStore) {
		t.Errorf("got %v", err)
	}
}

func TestAnIndexIsReadOnlyAsItWasCommitted(t *testing.T) {
	f := newFixture(t)
	first, second := f.save("a"), f.save("b")
	f.server.Put(format.IndexName(first.ID), f.server.Get(format.IndexName(second.ID)))
	otherHash := second.Index
	otherHash.Hash[0]++
	for name, ref := range map[string]manifest.IndexRef{
		"another hash":                  otherHash,
		"another's index, with no hash": {ID: first.ID},
	} {
		if _, err := f.ReadIndex(t.Context(), ref); !format.IsDamage(err) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
