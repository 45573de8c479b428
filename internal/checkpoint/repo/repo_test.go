package repo

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"time"

	"spot-agent/internal/checkpoint/format"
	"spot-agent/internal/checkpoint/format/manifest"
	"spot-agent/internal/store"
	"spot-agent/internal/store/gcs/gcstest"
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

func TestALargeIndexIsReadInPiecesAndChecked(t *testing.T) {
	f := newFixture(t)
	data := make([]byte, maxIndexPieces*minIndexPiece+12345)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	ref, err := f.WriteIndex(t.Context(), format.NewID(time.Now()), data)
	must(t, err)
	for _, flipped := range []int64{0, 1} {
		var requests atomic.Int64
		f.server.SetHook(func(gcstest.Request) gcstest.Fault {
			if requests.Add(1) == flipped {
				return gcstest.FlipBit
			}
			return nil
		})
		if got, err := f.readIndex(t.Context(), ref); err != nil || !bytes.Equal(got, data) || requests.Load() != maxIndexPieces+flipped {
			t.Errorf("%d bytes in %d requests: %v", len(got), requests.Load(), err)
		}
	}
	data[0]++
	for _, stored := range [][]byte{data, data[1:], data[:10]} {
		f.server.Put(format.IndexName(ref.ID), stored)
		if _, err := f.readIndex(t.Context(), ref); !format.IsDamage(err) {
			t.Errorf("%d other bytes: %v", len(stored), err)
		}
	}
}
