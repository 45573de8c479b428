package folder

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"spot-agent/internal/store"
)

// stalledAt returns a client that stops before its nth step until resume is closed.
// Until then it is no different from one that was killed there.
func stalledAt(path string, n int, resume <-chan struct{}) (s *folderStore, reached *bool) {
	reached = new(bool)
	return with(path, func(_ step, call func() error) error {
		if n--; n == -1 {
			*reached = true
			<-resume
		}
		return call()
	}), reached
}

// atEveryStep stalls write at each of its steps in turn, in a store that setUp has filled.
func atEveryStep(t *testing.T, setUp func(*testing.T, *folderStore), write func(*testing.T, *folderStore) error, meanwhile func(t *testing.T, other *folderStore, finish func() error)) {
	for n, more := 0, true; more; n++ {
		path := t.TempDir() + "/store"
		synctest.Test(t, func(t *testing.T) {
			t.Logf("stalled before step %d", n)
			setUp(t, unsynced(path))
			resume, done := make(chan struct{}), make(chan error, 1)
			stalled, reached := stalledAt(path, n, resume)
			go func() { done <- write(t, stalled) }()
			synctest.Wait()
			more = *reached
			meanwhile(t, unsynced(path), func() error { close(resume); return <-done })
		})
		if !more && n < 5 {
			t.Fatalf("the write took only %d steps", n)
		}
	}
}

func TestAStalledReplaceNeitherBlocksNorOverwritesTheNext(t *testing.T) {
	for _, before := range []string{"", "old"} {
		var generation int64
		atEveryStep(t, func(t *testing.T, s *folderStore) {
			if before != "" {
				must(t, s.Replace(t.Context(), "doc", []byte(before), 0))
			}
			_, generation = read(t, s, "doc")
		}, func(t *testing.T, s *folderStore) error {
			return s.Replace(t.Context(), "doc", []byte("stalled"), generation)
		}, func(t *testing.T, other *folderStore, finish func() error) {
			seen, current := read(t, other, "doc")
			if seen != before && seen != "stalled" {
				t.Errorf("read %q", seen)
			}
			began := time.Now()
			must(t, other.Replace(t.Context(), "doc", []byte("newer"), current))
			if waited := time.Since(began); waited > 2*firstLockWait {
				t.Errorf("the next writer waited %s", waited)
			}
			if err := finish(); seen == "stalled" && err != nil || seen != "stalled" && !errors.Is(err, store.ErrConflict) {
				t.Errorf("the next writer saw %q, and the stalled one got %v", seen, err)
			}
			if got, _ := read(t, other, "doc"); got != "newer" || tree(other.path) != scratchName+" doc" {
				t.Errorf("it holds %q in %s", got, tree(other.path))
			}
		})
	}
}

func TestAStalledReplaceDoesNotUndoADelete(t *testing.T) {
	var generation int64
	atEveryStep(t, func(t *testing.T, s *folderStore) {
		must(t, s.Replace(t.Context(), "doc", []byte("old"), 0))
		_, generation = read(t, s, "doc")
	}, func(t *testing.T, s *folderStore) error {
		return s.Replace(t.Context(), "doc", []byte("stalled"), generation)
	}, func(t *testing.T, other *folderStore, finish func() error) {
		must(t, other.Delete(t.Context(), "doc"))
		_ = finish()
		if names := list(t, other); names != nil {
			t.Errorf("it holds %s", names)
		}
	})
}

func TestAStalledCreateIsWholeOrAbsentAndOutlivesACleanUp(t *testing.T) {
	atEveryStep(t, func(*testing.T, *folderStore) {}, func(t *testing.T, s *folderStore) error {
		return create(t, s, "a/b/c", "whole")
	}, func(t *testing.T, other *folderStore, finish func() error) {
		if got, _ := read(t, other, "a/b/c"); got != "" && got != "whole" || len(list(t, other)) != len(got)/len("whole") {
			t.Errorf("read %q, and listed %s", got, list(t, other))
		}
		drafts, _ := filepath.Glob(other.path + "/" + scratchName + "/*")
		for _, draft := range drafts {
			must(t, os.Chtimes(draft, time.Time{}, time.Now().Add(-staleAfter-time.Second)))
		}
		must(t, create(t, other, "other", ""), other.RemoveEmptyFolders(t.Context(), ""))
		if left := tree(other.path + "/" + scratchName); left != "" {
			t.Errorf("stale drafts are left: %s", left)
		}
		must(t, finish())
		if got, _ := read(t, other, "a/b/c"); got != "whole" {
			t.Errorf("read %q", got)
		}
	})
}

func TestAFreshDraftIsNotSwept(t *testing.T) {
	dir := t.TempDir()
	must(t, create(t, open(dir), "a", ""))
	draft := dir + "/" + scratchName + "/" + draftPrefix + "fresh"
	must(t, os.WriteFile(draft, nil, 0o600), create(t, open(dir), "b", ""))
	if _, err := os.Stat(draft); err != nil {
		t.Error(err)
	}
}

// An NFS client that hears no reply asks again, and gets the answer to the second request.
func TestARequestThatIsSentTwiceStillSucceeds(t *testing.T) {
	for n, more := 0, true; more; n++ {
		left := n
		s := with(t.TempDir()+"/store", func(_ step, call func() error) error {
			if left--; left == -1 {
				_ = call()
			}
			return call()
		})
		must(t, create(t, s, "a/b", "1"), put(t, s, "c", "2", store.Access{UID: os.Geteuid(), Mode: 0o600}), s.Replace(t.Context(), "doc", []byte("3"), 0))
		_, generation := read(t, s, "doc")
		must(t, s.Replace(t.Context(), "doc", []byte("4"), generation), s.Delete(t.Context(), "a/b"))
		if got, _ := read(t, s, "doc"); got != "4" || tree(s.path) != scratchName+" a c doc" {
			t.Errorf("step %d twice: %q in %s", n, got, tree(s.path))
		}
		more = left < 0
	}
}

// Each writer appends its letter. Stalls of any length fall between any two steps.
func TestNoInterleavingLosesAnUpdate(t *testing.T) {
	dir := t.TempDir()
	rapid.Check(t, func(r *rapid.T) {
		path, err := os.MkdirTemp(dir, "")
		must(t, err)
		stalls := rapid.SliceOfN(rapid.SliceOfN(rapid.SampledFrom([]int{0, 0, 1, 3, 150, 450, 3000}), 20, 20), 3, 3).Draw(r, "stalls in ms")
		rapid.SyncTest(r, func(r *rapid.T) {
			done := make(chan error)
			for i, own := range stalls {
				s := with(path, func(_ step, call func() error) error {
					if len(own) > 0 {
						time.Sleep(time.Duration(own[0]) * time.Millisecond)
						own = own[1:]
					}
					return call()
				})
				go func() {
					err := store.ErrConflict
					for errors.Is(err, store.ErrConflict) {
						text, generation, _ := s.Read(r.Context(), "doc", 100)
						err = s.Replace(r.Context(), "doc", append(text, byte('a'+i)), generation)
					}
					done <- err
				}()
			}
			err := errors.Join(<-done, <-done, <-done)
			text, _ := os.ReadFile(path + "/doc")
			if slices.Sort(text); err != nil || string(text) != "abc" {
				r.Fatalf("it holds %q: %v", text, err)
			}
		})
	})
}

func TestAChangeByHandCountsAsAWrite(t *testing.T) {
	for name, change := range map[string]func(path string) error{
		"deleted": os.Remove,
		"emptied": func(path string) error { return os.Truncate(path, 0) },
		"huge":    func(path string) error { return os.Truncate(path, 1<<40) },
		"edited, with its size and time kept": func(path string) error {
			info, _ := os.Stat(path)
			return errors.Join(os.WriteFile(path, []byte("2"), 0), os.Chtimes(path, time.Time{}, info.ModTime()))
		},
	} {
		s := unsynced(t.TempDir())
		must(t, s.Replace(t.Context(), "doc", []byte("1"), 0))
		_, before := read(t, s, "doc")
		must(t, change(s.path+"/doc"))
		if err := s.Replace(t.Context(), "doc", []byte("3"), before); !errors.Is(err, store.ErrConflict) {
			t.Errorf("%s: %v", name, err)
		}
		_, after, _ := s.Read(t.Context(), "doc", 100)
		must(t, s.Replace(t.Context(), "doc", []byte("4"), after))
		if text, _ := os.ReadFile(s.path + "/doc"); string(text) != "4" {
			t.Errorf("%s: the file holds %q", name, text)
		}
	}
}

func TestAWriteSyncsItsFileThenNamesItThenSyncsItsFolders(t *testing.T) {
	for op, write := range map[string]func(s *folderStore) error{
		"Create":  func(s *folderStore) error { return create(t, s, "a/b", "1") },
		"Put":     func(s *folderStore) error { return put(t, s, "a/b", "1", store.Access{Mode: 0o600}) },
		"Replace": func(s *folderStore) error { return s.Replace(t.Context(), "a/b", []byte("1"), 0) },
	} {
		dir := t.TempDir()
		var steps []step
		must(t, write(with(dir+"/x/y", func(s step, call func() error) error { steps = append(steps, s); return call() })))
		named := slices.IndexFunc(steps, func(s step) bool { return s.to == dir+"/x/y/a/b" })
		if !slices.Contains(steps[:named], step{"sync", "", steps[named].from}) {
			t.Errorf("%s named a file that was not synced: %v", op, steps)
		}
		for _, folder := range []string{"/x/y/a", "/x/y", "/x", ""} {
			if !slices.Contains(steps[named:], step{"sync", "", dir + folder}) {
				t.Errorf("%s did not sync %q: %v", op, folder, steps)
			}
		}
	}
}

func TestAFailedSyncFailsTheWrite(t *testing.T) {
	errDisk := errors.New("the disk failed")
	for n, more := 0, true; more; n++ {
		left := n
		err := create(t, with(t.TempDir(), func(s step, call func() error) error {
			if s.op == "sync" {
				if left--; left == -1 {
					return errDisk
				}
			}
			return call()
		}), "a/b", "1")
		if more = left < 0; more != errors.Is(err, errDisk) {
			t.Errorf("sync %d: %v", n, err)
		}
	}
}

func TestACallOnASilentServerEndsAndThenWritesNothing(t *testing.T) {
	dir := t.TempDir()
	synctest.Test(t, func(t *testing.T) {
		resume := make(chan struct{})
		s := with(dir, func(_ step, call func() error) error { <-resume; return call() })
		began := time.Now()
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		if err := s.Replace(ctx, "doc", nil, 0); !errors.Is(err, context.DeadlineExceeded) || time.Since(began) != time.Hour {
			t.Errorf("with a deadline, after %s: %v", time.Since(began), err)
		}
		began = time.Now()
		err := s.Create(t.Context(), store.Describe("a", []byte("1")), readerFunc(func() { t.Error("the source was read after the call had returned") }))
		if !strings.Contains(fmt.Sprint(err), "has not answered") || time.Since(began) != defaultTimeout {
			t.Errorf("with none, after %s: %v", time.Since(began), err)
		}
		close(resume)
		synctest.Wait()
		if got := tree(dir); got != scratchName {
			t.Errorf("it holds %s", got)
		}
	})
}

type readerFunc func()

func (f readerFunc) ReadAt([]byte, int64) (int, error) { f(); return 0, io.EOF }

func TestALockThatWasFreedDuringAStallIsNotInTheWay(t *testing.T) {
	for refusals, isTaken := range map[int]bool{1: true, maxEmptyLooks: false} {
		dir := t.TempDir()
		synctest.Test(t, func(t *testing.T) {
			s := with(dir, func(step step, call func() error) error {
				if step.op != "rename" || !strings.Contains(step.to, "lock-") || refusals == 0 {
					return call()
				}
				refusals--
				time.Sleep(time.Second)
				return unix.ENOTEMPTY
			})
			if err := s.Replace(t.Context(), "doc", []byte("1"), 0); isTaken != (err == nil) {
				t.Errorf("taken: %v, error: %v", isTaken, err)
			}
		})
	}
}
