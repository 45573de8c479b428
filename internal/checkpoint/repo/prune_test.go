package repo

import (
	"bytes"
	"errors"
	"testing"
	"time"

	"spot-agent/internal/checkpoint/format"
	"spot-agent/internal/checkpoint/format/manifest"
)

func TestPruneDeletesOnlyWhatNoKeptCheckpointUses(t *testing.T) {
	f := newFixture(t)
	shared := f.save("ab")
	f.save("abc")
	latest := f.save("abd")
	f.server.Put("packs/notes", []byte("x"))
	if deleted := f.prune(); deleted != 5 {
		t.Errorf("deleted %d, want a pack, two indexes and two copies", deleted)
	}
	f.expectObjects(format.PackFolder, shared.pack, latest.pack, "packs/notes")
	f.expectObjects(format.IndexFolder, format.IndexName(latest.ID))
	f.expectKept(latest)
	if deleted := f.prune(); deleted != 0 {
		t.Errorf("a second prune deleted %d", deleted)
	}
}

func TestPruneLeavesAStoreWithNoHistoryAlone(t *testing.T) {
	f := newFixture(t)
	u := f.send(time.Now().Add(-2*day), "a")
	f.prune()
	f.expectObjects("", u.pack, format.IndexName(u.ID))
}

func TestAnUploadIsBarredFromCommittingBeforeItLosesAnything(t *testing.T) {
	f := newFixture(t)
	latest := f.save("a")
	abandoned, running := f.send(time.Now().Add(-day-time.Minute), "b"), f.send(time.Now().Add(-day+time.Hour), "c")
	r := f.before("delete", format.IndexName(abandoned.ID), func() {
		if head := f.head(); !head.MayDelete(abandoned.ID) || head.MayDelete(running.ID) {
			t.Errorf("uploads before %s are barred", head.AbandonedBefore)
		}
	})
	_, err := r.Prune(t.Context(), day)
	must(t, err)
	f.expectObjects(format.PackFolder, latest.pack, running.pack)
}

func TestASlowUploadThatCommitsFirstIsNotAbandoned(t *testing.T) {
	f := newFixture(t)
	first := f.save("a")
	slow := f.send(time.Now().Add(-2*day), "b")
	_, err := f.before("replace", format.ManifestName, func() { f.commit(slow.Checkpoint, time.Now()) }).Prune(t.Context(), day)
	must(t, err)
	f.expectKept(slow, first)
}

func TestPruneSparesWhatIsCommittedAfterItReadTheManifest(t *testing.T) {
	f := newFixture(t)
	f.save("a")
	var later upload
	_, err := f.before("list", format.IndexFolder, func() { later = f.save("b") }).Prune(t.Context(), day)
	must(t, err)
	f.server.Remove(format.ManifestName) // its copy must have stayed too
	f.expectKept(later)
}

func TestPruneStartsOverWhenAnotherHasDeletedAnIndex(t *testing.T) {
	f := newFixture(t)
	f.save("a")
	var later upload
	_, err := f.before("read", format.IndexFolder, func() {
		later = f.save("b")
		f.prune()
	}).Prune(t.Context(), day)
	must(t, err)
	f.expectKept(later)
}

func TestAReplacedLineGoesWhenItsGraceIsOver(t *testing.T) {
	f := newFixture(t)
	var lines []upload
	for i, age := range []time.Duration{2 * manifest.Grace, manifest.Grace + time.Hour, manifest.Grace - time.Hour} {
		at := time.Now().Add(-age)
		lines = append(lines, f.send(at, "abc"[i:i+1]))
		f.commit(lines[i].Checkpoint, at)
	}
	f.expectKept(lines[2], lines[1], lines[0])
	f.prune()
	f.expectKept(lines[2], lines[1])
	f.expectObjects(format.PackFolder, lines[2].pack, lines[1].pack)
}

func TestPruneLeavesOneCopyWhichIsTheManifest(t *testing.T) {
	f := newFixture(t)
	f.save("a")
	f.commit(f.send(time.Now(), "b").Checkpoint, time.Now())
	f.prune()
	if copies := f.server.Names(format.CopyFolder); len(copies) != 1 || !bytes.Equal(f.server.Get(copies[0]), f.server.Get(format.ManifestName)) {
		t.Errorf("copies: %q", copies)
	}
}

func TestPruneDeletesNothingWithoutTheManifestAndEveryIndex(t *testing.T) {
	f := newFixture(t)
	f.save("a")
	for _, name := range []string{format.ManifestName, format.IndexName(f.save("b").ID)} {
		whole := f.server.Get(name)
		for _, damage := range []func(){func() { f.server.Put(name, whole[:len(whole)/2]) }, func() { f.server.Remove(name) }} {
			damage()
			if pruned, err := f.Prune(t.Context(), day); pruned.Deleted != 0 || err == nil {
				t.Errorf("without %s, deleted %d: %v", name, pruned.Deleted, err)
			}
		}
		f.server.Put(name, whole)
	}
}

func TestPruneDoesNotUpgradeAVersion1Store(t *testing.T) {
	f := newFixture(t)
	unfinished, latest := f.sendV1(time.Now().Add(-3*day), "a", false), f.sendV1(time.Now().Add(-2*day), "b", false)
	f.commitV1(latest)
	names, before := f.server.Names(""), f.server.Get(format.ManifestName)
	f.prune()
	if f.expectObjects("", names...); !bytes.Equal(f.server.Get(format.ManifestName), before) {
		t.Error("the manifest has changed")
	}

	f.keep = 2
	upgraded := f.save("c")
	f.prune()
	f.expectKept(upgraded, latest)
	f.expectObjects(unfinished.pack)
}

// The prune abandons an upload, compacts, and deletes. The last commit has no copy.
func TestAPruneThatIsCutAtAnyWriteHarmsNothing(t *testing.T) {
	for writes, isCut := int64(0), true; isCut; writes++ {
		f := openFixture(t)
		first := f.save("abcd")
		f.send(time.Now().Add(-2*day), "x")
		latest := f.send(time.Now(), "ae")
		latest.Parent = first.ID
		f.commit(latest.Checkpoint, time.Now())

		_, err := f.cutAfter(writes).Prune(t.Context(), day)
		if isCut = errors.Is(err, errCut); !isCut {
			must(t, err)
			f.expectPacked(2)
		}
		f.expectKept(latest)

		whole := f.server.Get(format.ManifestName)
		if f.server.Remove(format.ManifestName); f.head().Latest().ID == first.ID {
			f.expectKept(first)
		} else {
			f.expectKept(latest)
		}
		f.server.Put(format.ManifestName, whole)

		_, err = f.Prune(t.Context(), -time.Hour)
		must(t, err)
		f.expectKept(latest)
		f.expectPacked(2)
	}
}
