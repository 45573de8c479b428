// Package storetest is the conformance suite that every store.Store passes.
package storetest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"spot-agent/internal/store"
)

// Opener returns a new client of the store under prefix, which ends in a slash.
// Clients with the same prefix share their objects, as two VMs would.
type Opener func(t *testing.T, prefix string) store.Store

// Run holds a kind of store to the contract. Each case has prefixes of its own,
// which must start out empty. missing is a store whose bucket or folder does not exist.
func Run(t *testing.T, open Opener, missing store.Store) {
	for name, test := range map[string]func(suite){
		"CreateStoresBytesUnderAnyName":    createStoresBytesUnderAnyName,
		"CreateNeverOverwrites":            createNeverOverwrites,
		"AFailedCreateLeavesNothing":       aFailedCreateLeavesNothing,
		"PutOverwritesOrChangesNothing":    putOverwritesOrChangesNothing,
		"ReplaceNeedsTheGeneration":        replaceNeedsTheGeneration,
		"ConcurrentReplacesLoseNoUpdate":   concurrentReplacesLoseNoUpdate,
		"OneOfRacingCreatesWins":           oneOfRacingCreatesWins,
		"OneOfRacingFirstReplacesWins":     oneOfRacingFirstReplacesWins,
		"AReaderSeesOnlyWholePuts":         aReaderSeesOnlyWholePuts,
		"TidyingDisturbsNoWrite":           tidyingDisturbsNoWrite,
		"ACancelledCallChangesNothing":     aCancelledCallChangesNothing,
		"ReadHasALimit":                    readHasALimit,
		"ReadRangeGivesThoseBytes":         readRangeGivesThoseBytes,
		"ListGoesByPrefix":                 listGoesByPrefix,
		"DeleteIsSafeToRepeat":             deleteIsSafeToRepeat,
		"ClosingIdleConnectionsIsHarmless": closingIdleConnectionsIsHarmless,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(suite{T: t, store: open(t, name+"/"), open: func(suffix string) store.Store { return open(t, name+suffix+"/") }})
		})
	}
	t.Run("AMissingStoreIsNotAnEmptyOne", func(t *testing.T) {
		s := suite{T: t, store: missing}
		s.want("Create", s.create("a", nil), store.ErrNotFound)
		s.want("List", missing.List(t.Context(), "", func(store.Object) {}), store.ErrNotFound)
	})
}

type suite struct {
	*testing.T
	store store.Store
	// open returns another client: of the same store for "", else of a neighbour.
	open func(suffix string) store.Store
}

func (s suite) want(what string, got, want error) {
	s.Helper()
	if !errors.Is(got, want) {
		s.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func (s suite) create(name string, data []byte) error {
	return s.store.Create(s.Context(), store.Describe(name, data), bytes.NewReader(data))
}

func (s suite) put(name string, data []byte) store.Object {
	s.Helper()
	s.want("Create "+name, s.create(name, data), nil)
	return store.Describe(name, data)
}

// holds checks an object through another client, and returns its generation.
func (s suite) holds(name string, want []byte) int64 {
	s.Helper()
	other := s.open("")
	got, generation, err := other.Read(s.Context(), name, int64(len(want)))
	if err != nil || generation == 0 || !bytes.Equal(got, want) {
		s.Fatalf("Read %s: %.40q at generation %d, %v; want %.40q", name, got, generation, err, want)
	}
	s.want("Verify "+name, other.Verify(s.Context(), store.Describe(name, want)), nil)
	return generation
}

func (s suite) lists(prefix string, want ...store.Object) {
	s.Helper()
	var got []store.Object
	s.want("List", s.store.List(s.Context(), prefix, func(o store.Object) { got = append(got, o) }), nil)
	byName := func(a, b store.Object) int { return strings.Compare(a.Name, b.Name) }
	same := func(got, want store.Object) bool {
		return got == want || got == store.Object{Name: want.Name, Size: want.Size, NoCRC: true}
	}
	if !slices.EqualFunc(slices.SortedFunc(slices.Values(got), byName), slices.SortedFunc(slices.Values(want), byName), same) {
		s.Fatalf("List %q: got %v, want %v", prefix, got, want)
	}
}

func random(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

var errDisk = errors.New("the local disk failed")

type brokenDisk struct{}

func (brokenDisk) ReadAt([]byte, int64) (int, error) { return 0, errDisk }
func (brokenDisk) Write([]byte) (int, error)         { return 0, errDisk }

func createStoresBytesUnderAnyName(s suite) {
	var all []store.Object
	for name, data := range map[string][]byte{
		"empty": nil, "large": random(1<<20 + 1), "a/b/c/d": []byte("1"),
		"what?x=1&y #%2F+": []byte("2"), "模型/重み.pt": []byte("3"), "..dots": []byte("4"),
	} {
		all = append(all, s.put(name, data))
		s.holds(name, data)
	}
	head := store.Describe("head", []byte("12"))
	s.want("Create from a longer source", s.store.Create(s.Context(), head, strings.NewReader("1234")), nil)
	s.holds("head", []byte("12"))
	s.lists("", append(all, head)...)
}

func createNeverOverwrites(s suite) {
	s.put("a", []byte("first"))
	s.want("the same bytes again", s.create("a", []byte("first")), nil)
	for _, other := range []string{"other", "longer"} {
		s.want("Create "+other, s.create("a", []byte(other)), store.ErrCorrupt)
		s.want("Verify "+other, s.store.Verify(s.Context(), store.Describe("a", []byte(other))), store.ErrCorrupt)
	}
	s.holds("a", []byte("first"))
}

func aFailedCreateLeavesNothing(s suite) {
	object := store.Describe("a", []byte("right"))
	s.want("changed bytes", s.store.Create(s.Context(), object, strings.NewReader("wrong")), store.ErrCorrupt)
	s.want("too few bytes", s.store.Create(s.Context(), object, strings.NewReader("rig")), store.ErrCorrupt)
	s.want("an unreadable source", s.store.Create(s.Context(), object, brokenDisk{}), errDisk)
	cancelled, cancel := context.WithCancel(s.Context())
	cancel()
	s.want("cancelled", s.store.Create(cancelled, object, strings.NewReader("right")), context.Canceled)
	s.lists("")
}

func (s suite) overwrite(want store.Object, src io.ReaderAt) error {
	return s.store.Put(s.Context(), want, src, store.Access{UID: os.Geteuid(), GID: os.Getegid(), Mode: 0o644})
}

func putOverwritesOrChangesNothing(s suite) {
	for _, text := range []string{"first", "", "other", "other"} {
		s.want("Put "+text, s.overwrite(store.Describe("out/a.json", []byte(text)), strings.NewReader(text)), nil)
		s.holds("out/a.json", []byte(text))
	}
	object := store.Describe("out/a.json", []byte("right"))
	s.want("changed bytes", s.overwrite(object, strings.NewReader("wrong")), store.ErrCorrupt)
	s.want("too few bytes", s.overwrite(object, strings.NewReader("rig")), store.ErrCorrupt)
	s.want("an unreadable source", s.overwrite(object, brokenDisk{}), errDisk)
	s.holds("out/a.json", []byte("other"))
	s.lists("", store.Describe("out/a.json", []byte("other")))
}

func replaceNeedsTheGeneration(s suite) {
	replace := func(document string, generation int64) error {
		return s.store.Replace(s.Context(), "doc", []byte(document), generation)
	}
	s.want("absent, at a generation", replace("0", 7), store.ErrConflict)
	s.want("absent", replace("1", 0), nil)
	first := s.holds("doc", []byte("1"))
	s.want("present, as absent", replace("2", 0), store.ErrConflict)
	s.want("at its generation", replace("2", first), nil)
	s.want("back to the first bytes", replace("1", s.holds("doc", []byte("2"))), nil)
	s.want("at an old generation with the same bytes", replace("3", first), store.ErrConflict)
	s.want("Delete", s.store.Delete(s.Context(), "doc"), nil)
	s.want("deleted", replace("1", 0), nil)
	s.want("at a generation from before the Delete", replace("3", first), store.ErrConflict)
	s.holds("doc", []byte("1"))
}

func concurrentReplacesLoseNoUpdate(s suite) {
	const writers = 8
	s.want("Replace", s.store.Replace(s.Context(), "doc", []byte("1"), 0), nil)
	var group sync.WaitGroup
	for range writers {
		client := s.open("")
		group.Go(func() {
			for {
				document, generation, err := client.Read(s.Context(), "doc", 100)
				if err == nil {
					err = client.Replace(s.Context(), "doc", append(document, '0'), generation)
				}
				if !errors.Is(err, store.ErrConflict) {
					if err != nil {
						s.Error(err)
					}
					return
				}
			}
		})
	}
	group.Wait()
	s.holds("doc", []byte("1"+strings.Repeat("0", writers)))
}

func readHasALimit(s suite) {
	s.put("a", []byte("12345"))
	_, generation, err := s.store.Read(s.Context(), "a", 4)
	s.want("over the limit", err, store.ErrCorrupt)
	s.want("Replace at the generation that it gave", s.store.Replace(s.Context(), "a", []byte("1"), generation), nil)
}

func readRangeGivesThoseBytes(s suite) {
	const size = 200_000
	data := random(size)
	object := s.put("a", data)
	for _, r := range []struct{ from, to int64 }{{0, size}, {0, 1}, {size - 1, size}, {4097, 150_000}} {
		var got bytes.Buffer
		err := s.store.ReadRange(s.Context(), object, r.from, r.to-r.from, &got)
		if want := data[r.from:r.to]; err != nil || !bytes.Equal(got.Bytes(), want) {
			s.Errorf("%+v: %d bytes, %v", r, got.Len(), err)
		}
	}
	err := s.store.ReadRange(s.Context(), object, 0, size, brokenDisk{})
	s.want("a writer that fails", err, errDisk)
	object.Size *= 2
	for _, offset := range []int64{0, size + 1} {
		err = s.store.ReadRange(s.Context(), object, offset, 10, io.Discard)
		s.want(fmt.Sprint("an object that was cut short, at ", offset), err, store.ErrCorrupt)
	}
}

func listGoesByPrefix(s suite) {
	s.lists("")
	var many []store.Object
	for i := range 20 {
		many = append(many, s.put(fmt.Sprintf("dir/%d/%d", i%3, i), random(i)))
	}
	beside := s.put("dirt", []byte("x"))
	suite{T: s.T, store: s.open("-neighbour")}.put("dir/theirs", nil)
	s.lists("dir/", many...)
	s.lists("di", append(many, beside)...)
	s.lists("", append(many, beside)...)
	s.lists("dirt", beside)
	s.lists("none/")
}

func deleteIsSafeToRepeat(s suite) {
	gone, kept := s.put("dir/a", []byte("1")), s.put("dir/ab", []byte("2"))
	for range 2 {
		s.want("Delete", s.store.Delete(s.Context(), gone.Name), nil)
	}
	s.lists("", kept)
	_, _, err := s.store.Read(s.Context(), gone.Name, 1)
	s.want("Read", err, store.ErrNotFound)
	err = s.store.ReadRange(s.Context(), gone, 0, 1, io.Discard)
	s.want("ReadRange", err, store.ErrNotFound)
	s.want("Verify", s.store.Verify(s.Context(), gone), store.ErrNotFound)
}

func closingIdleConnectionsIsHarmless(s suite) {
	closer, ok := s.store.(store.IdleCloser)
	if !ok {
		s.Skip("not an IdleCloser")
	}
	object := s.put("a", nil)
	closer.CloseIdleConnections()
	s.lists("", object)
}
