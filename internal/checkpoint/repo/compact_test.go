package repo

import (
	"errors"
	"testing"

	"spot-agent/internal/checkpoint/format"
	"spot-agent/internal/store"
)

func TestCompactionMovesOnlyTheBlocksOfWastefulPacks(t *testing.T) {
	f := newFixture(t)
	f.keep = 2
	wasteful := f.save("abcdefgh")
	older, latest := f.save("bi"), f.save("gbj")
	f.prune()
	f.expectKept(latest, older)
	f.expectPacked(4)
	f.expectObjects(wasteful.pack)
	f.expectObjects(older.pack, older.pack)
	f.expectObjects(latest.pack, latest.pack)
	if indexes := f.server.Names(format.IndexFolder); len(indexes) != 2 {
		t.Errorf("indexes: %q", indexes)
	}
}

func TestALittleWasteIsLeft(t *testing.T) {
	for name, checkpoints := range map[string][]string{
		"most of the pack is used":            {"abcdef", "abcde"},
		"each checkpoint uses another part":   {"abc", "def"},
		"the other packs make up for the one": {"aijklmnop", "aijklmnopq"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.save("abcdefgh")
			f.keep = 3
			older := f.save(checkpoints[0])
			f.keep = 2
			latest := f.save(checkpoints[1])
			packs, revision := f.server.Names(format.PackFolder), f.head().Revision
			f.prune()
			f.expectKept(latest, older)
			if f.expectObjects(format.PackFolder, packs...); f.head().Revision != revision {
				t.Error("the manifest was written")
			}
		})
	}
}

func TestCompactionCoversACheckpointThatIsCommittedMeanwhile(t *testing.T) {
	f := newFixture(t)
	f.save("abcdefgh")
	older := f.save("a")
	var latest upload
	_, err := f.before("replace", format.ManifestName, func() {
		f.keep = 2
		latest = f.save("ai")
	}).Prune(t.Context(), day)
	must(t, err)
	f.expectKept(latest, older)
	f.expectPacked(2)
}

func TestACompactionWhoseReplyIsLostStillTidiesUp(t *testing.T) {
	f := newFixture(t)
	f.save("abcdefgh")
	latest := f.save("c")
	_, err := f.once("replace", format.ManifestName, func(request func() error) error {
		return errors.Join(request(), store.ErrConflict)
	}).Prune(t.Context(), day)
	must(t, err)
	f.expectKept(latest)
	f.expectPacked(1)
}

func TestOfTwoCompactionsAtOnceNothingIsLeftOver(t *testing.T) {
	f := newFixture(t)
	f.save("abcdefgh")
	latest := f.save("c")
	_, err := f.before("replace", format.ManifestName, func() { f.prune() }).Prune(t.Context(), day)
	must(t, err)
	f.expectKept(latest)
	f.expectPacked(1)
}

func TestACompactionThatWasAbandonedDoesNotCommit(t *testing.T) {
	f := newFixture(t)
	f.save("abcdefgh")
	latest := f.save("c")
	_, err := f.before("replace", format.ManifestName, func() {
		// Another VM, for which days have passed, deletes the new pack. It dies before it can compact.
		other := f.once("create", format.PackFolder, func(func() error) error { return errCut })
		if _, err := other.Prune(t.Context(), -day); !errors.Is(err, errCut) {
			t.Errorf("the other prune: %v", err)
		}
		f.expectPacked(8)
	}).Prune(t.Context(), day)
	must(t, err)
	f.expectKept(latest)
}

func TestCompactionCopiesNoDamagedBlock(t *testing.T) {
	f := newFixture(t)
	first := f.save("abcdefgh")
	f.save("c")
	f.server.Put(first.pack, contentOf("abXdefgh"))
	if _, err := f.Prune(t.Context(), day); !format.IsDamage(err) {
		t.Errorf("got %v", err)
	}
	f.expectObjects(format.PackFolder, first.pack)
}
