package storetest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"spot-agent/internal/store"
)

const racers = 8

// race runs do for several clients at once, and returns what each returned.
func (s suite) race(do func(client store.Store, i int) error) []error {
	errs := make([]error, racers)
	var group sync.WaitGroup
	start := make(chan struct{})
	for i := range racers {
		client := s.open("")
		group.Go(func() {
			<-start
			errs[i] = do(client, i)
		})
	}
	close(start)
	group.Wait()
	return errs
}

// winner returns the only racer that succeeded. The others must have failed with loss.
func (s suite) winner(errs []error, loss error) int {
	s.Helper()
	won := slices.Index(errs, nil)
	for i, err := range errs {
		if won < 0 || i != won && !errors.Is(err, loss) {
			s.Fatalf("want one success, and otherwise %v: %v", loss, errs)
		}
	}
	return won
}

func oneOfRacingCreatesWins(s suite) {
	won := s.winner(s.race(func(client store.Store, i int) error {
		data := []byte{byte(i)}
		return client.Create(s.Context(), store.Describe("new/folder/a", data), bytes.NewReader(data))
	}), store.ErrCorrupt)
	s.holds("new/folder/a", []byte{byte(won)})
}

func oneOfRacingFirstReplacesWins(s suite) {
	won := s.winner(s.race(func(client store.Store, i int) error {
		return client.Replace(s.Context(), "doc", fmt.Append(nil, i), 0)
	}), store.ErrConflict)
	s.holds("doc", fmt.Append(nil, won))
}

func aReaderSeesOnlyWholePuts(s suite) {
	const size = 300_000
	s.want("racing Puts and Reads", errors.Join(s.race(func(client store.Store, i int) error {
		data := bytes.Repeat([]byte{byte(i)}, size)
		if err := (suite{T: s.T, store: client}).overwrite(store.Describe("a", data), bytes.NewReader(data)); err != nil {
			return err
		}
		got, _, err := client.Read(s.Context(), "a", size)
		if err == nil && (len(got) != size || bytes.Count(got, got[:1]) != size) {
			return fmt.Errorf("read a mixture of %d bytes", len(got))
		}
		return err
	})...), nil)
}

func tidyingDisturbsNoWrite(s suite) {
	tidier, ok := s.store.(store.Tidier)
	if !ok {
		s.Skip("not a Tidier")
	}
	s.want("tidying an empty store", tidier.RemoveEmptyFolders(s.Context(), "none/"), nil)
	kept := s.put("dir/kept/a", nil)
	s.want("racing", errors.Join(s.race(func(client store.Store, i int) (err error) {
		for range 3 {
			name := fmt.Sprint("dir/busy/deep/", i)
			err = errors.Join(err, client.Create(s.Context(), store.Describe(name, nil), strings.NewReader("")),
				client.Verify(s.Context(), store.Describe(name, nil)), client.Delete(s.Context(), name),
				client.(store.Tidier).RemoveEmptyFolders(s.Context(), "dir/"))
		}
		return err
	})...), nil)
	s.lists("", kept)
}

func aCancelledCallChangesNothing(s suite) {
	s.want("Replace", s.store.Replace(s.Context(), "doc", []byte("1"), 0), nil)
	generation := s.holds("doc", []byte("1"))
	cancelled, cancel := context.WithCancel(s.Context())
	cancel()
	s.want("Replace", s.store.Replace(cancelled, "doc", []byte("2"), generation), context.Canceled)
	s.want("Put", s.store.Put(cancelled, store.Describe("a", nil), strings.NewReader(""), store.Access{}), context.Canceled)
	s.want("Delete", s.store.Delete(cancelled, "doc"), context.Canceled)
	s.want("List", s.store.List(cancelled, "", func(store.Object) {}), context.Canceled)
	s.lists("", store.Describe("doc", []byte("1")))
	s.holds("doc", []byte("1"))
}
