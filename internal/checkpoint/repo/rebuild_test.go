package repo

import (
	"errors"
	"testing"
	"time"

	"spot-agent/internal/checkpoint/format"
	"spot-agent/internal/store"
)

func TestALostManifestIsRebuiltFromWhatWasCommitted(t *testing.T) {
	for name, lose := range map[string]func(*fixture){
		"deleted":   func(f *fixture) { f.server.Remove(format.ManifestName) },
		"cut short": func(f *fixture) { f.server.Put(format.ManifestName, []byte(`{"version": 2, "rev`)) },
		"emptied":   func(f *fixture) { f.server.Put(format.ManifestName, nil) },
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.keep = 3
			first, second := f.save("a"), f.save("b")
			f.send(time.Now().Add(time.Minute), "c") // never committed
			if lose(f); f.head().Damage == nil {
				t.Error("no damage is reported")
			}
			f.expectKept(second, first)

			third := f.save("d")
			if f.expectKept(third, second, first); f.head().Damage != nil {
				t.Error("a commit did not mend it")
			}
		})
	}
}

func TestARebuildTakesTheNewestCopyThatIsWhole(t *testing.T) {
	f := newFixture(t)
	var saved []upload
	for range 2*maxCopiesTried + 2 {
		saved = append(saved, f.save("a"))
	}
	f.server.Remove(format.ManifestName)
	f.expectKept(saved[len(saved)-1])
	copies := f.server.Names(format.CopyFolder)
	f.server.Put(copies[len(copies)-1], []byte("{"))
	f.expectKept(saved[len(saved)-2])
}

func TestAStoreWhoseCopiesAreAllDamagedIsNotEmpty(t *testing.T) {
	f := newFixture(t)
	f.save("a")
	f.server.Remove(format.ManifestName)
	f.server.Put(f.server.Names(format.CopyFolder)[0], []byte("{"))
	if head, err := f.ReadHead(t.Context()); err == nil {
		t.Errorf("got %+v", head.Manifest)
	}
}

func TestARebuildDoesNotPassOverACopyThatItCannotReach(t *testing.T) {
	f := newFixture(t)
	f.save("a")
	f.save("b")
	f.server.Remove(format.ManifestName)
	_, err := f.once("read", format.CopyFolder, func(func() error) error { return store.ErrDenied }).ReadHead(t.Context())
	if !errors.Is(err, store.ErrDenied) {
		t.Errorf("got %v", err)
	}
}

func TestARebuildThatIsOvertakenReadsTheNewManifest(t *testing.T) {
	f := newFixture(t)
	f.save("a")
	f.server.Remove(format.ManifestName)
	var latest upload
	head, err := f.before("read", format.CopyFolder, func() {
		latest = f.save("b")
		f.prune()
	}).ReadHead(t.Context())
	if must(t, err); head.Damage != nil || head.Latest().ID != latest.ID {
		t.Errorf("the latest is %s, want %s (damage: %v)", head.Latest().ID, latest.ID, head.Damage)
	}
}

func TestARebuildEndsIfAListedCopyIsNeverThere(t *testing.T) {
	f := newFixture(t)
	f.save("a")
	r := Repo{hooked{f.Store, func(op, _ string, request func() error) error {
		if op == "read" {
			return store.ErrNotFound
		}
		return request()
	}}}
	if _, err := r.ReadHead(t.Context()); !errors.Is(err, errCopyGone) {
		t.Errorf("got %v", err)
	}
}

func TestAnUploadThatNeverCommittedLeavesTheStoreEmpty(t *testing.T) {
	f := newFixture(t)
	f.send(time.Now(), "a")
	if head := f.head(); head.Damage != nil || head.Revision != 0 || len(head.Checkpoints) > 0 {
		t.Errorf("got %+v (damage: %v)", head.Manifest, head.Damage)
	}
}

func TestAVersion1StoreIsRebuiltFromItsIndexes(t *testing.T) {
	f := newFixture(t)
	now := time.Now()
	older, latest, aside := f.sendV1(now.Add(-3*time.Hour), "a", false), f.sendV1(now.Add(-2*time.Hour), "b", false), f.sendV1(now.Add(-time.Hour), "c", true)
	f.send(now, "d")
	f.server.Put(format.IndexName(format.NewID(now)), []byte("damaged"))
	f.expectKept(aside, latest, older)
	if head := f.head(); head.Damage == nil || head.Latest().ID != latest.ID {
		t.Errorf("the latest is %s, want %s (damage: %v)", head.Latest().ID, latest.ID, head.Damage)
	}
}

func TestAManifestOfALaterVersionIsNotRebuilt(t *testing.T) {
	f := newFixture(t)
	f.save("a")
	f.server.Put(format.ManifestName, []byte(`{"version": 3}`))
	if _, err := f.ReadHead(t.Context()); err == nil || format.IsDamage(err) {
		t.Errorf("got %v", err)
	}
}
