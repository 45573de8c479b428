package repo

import (
	"bytes"
	"compress/gzip"
	"slices"
	"testing"
	"time"

	"spot-agent/internal/checkpoint/format"
	"spot-agent/internal/store"
)

// replaced gives the last checkpoint of a replaced line, and the latest.
func (f *fixture) replaced() (old, latest upload) {
	old, latest = f.save("a"), f.send(time.Now(), "b")
	f.commit(latest.Checkpoint, time.Now())
	return old, latest
}

func TestPruneDropsAnEarlierCheckpointWhoseIndexIsLost(t *testing.T) {
	for name, lose := range map[string]func(f *fixture, index string){
		"missing":   func(f *fixture, index string) { f.server.Remove(index) },
		"cut short": func(f *fixture, index string) { f.server.Put(index, f.server.Get(index)[:20]) },
		"longer":    func(f *fixture, index string) { f.server.Put(index, append(f.server.Get(index), 0)) },
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			old, latest := f.replaced()
			lose(f, format.IndexName(old.ID))
			unheard := f.once("replace", format.ManifestName, func(request func() error) error {
				must(t, request())
				return store.ErrConflict
			})
			pruned, err := unheard.Prune(t.Context(), day)
			if must(t, err); len(pruned.Dropped) != 1 || pruned.Dropped[0].ID != old.ID {
				t.Errorf("dropped %v", pruned.Dropped)
			}
			f.expectKept(latest)
			f.expectObjects(format.PackFolder, latest.pack)
		})
	}
}

func TestPruneDropsNothingThatMayStillBeOfUse(t *testing.T) {
	// recommit gives the earlier checkpoint an index that has the committed hash, and cannot be read.
	recommit := func(header string) func(*fixture, upload, upload) {
		return func(f *fixture, _, _ upload) {
			var zipped bytes.Buffer
			zipper := gzip.NewWriter(&zipped)
			_, err := zipper.Write([]byte(header + "\n"))
			must(f.t, err, zipper.Close())
			head := f.head()
			next := head.Next(time.Now())
			next.Checkpoints[1].Index, err = f.WriteIndex(f.t.Context(), head.NewID(time.Now()), zipped.Bytes())
			must(f.t, err, f.Commit(f.t.Context(), head, next))
		}
	}
	for name, damage := range map[string]func(f *fixture, old, latest upload){
		"a later version": recommit(`{"version": 3}`),
		"past a limit":    recommit(`{"version": 2, "lines": {"entries": 500001}}`),
		"the latest":      func(f *fixture, _, latest upload) { f.server.Remove(format.IndexName(latest.ID)) },
		"the newer one lacks a pack": func(f *fixture, old, latest upload) {
			f.server.Remove(format.IndexName(old.ID))
			f.server.Remove(latest.pack)
		},
		"the newer one is set aside": func(f *fixture, _, latest upload) {
			aside := f.send(time.Now(), "c")
			aside.Aside = true
			f.commit(aside.Checkpoint, time.Now())
			f.server.Remove(format.IndexName(latest.ID))
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			old, latest := f.replaced()
			damage(f, old, latest)
			names, revision := f.server.Names(""), f.head().Revision
			if pruned, err := f.Prune(t.Context(), day); err == nil || pruned.Dropped != nil || f.head().Revision != revision || !slices.Equal(names, f.server.Names("")) {
				t.Errorf("%+v, %v", pruned, err)
			}
		})
	}
}

func TestAnIndexThatAnotherVMPrunedIsNotLost(t *testing.T) {
	f := newFixture(t)
	f.keep = 2
	first, second := f.save("a"), f.save("b")
	var third upload
	pruned, err := f.before("read", format.IndexName(first.ID), func() {
		third = f.save("c")
		f.prune()
	}).Prune(t.Context(), day)
	if must(t, err); pruned.Dropped != nil {
		t.Errorf("dropped %v", pruned.Dropped)
	}
	f.expectKept(third, second)
}
