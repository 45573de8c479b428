package folder

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"spot-agent/internal/store"
)

func open(path string) *folderStore {
	return newStore(store.Location{Scheme: "file", Prefix: path[1:] + "/"}, store.Options{})
}

func must(t testing.TB, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func create(t testing.TB, s store.Store, name, text string) error {
	return s.Create(t.Context(), store.Describe(name, []byte(text)), strings.NewReader(text))
}

func put(t *testing.T, s store.Store, name, text string, access store.Access) error {
	return s.Put(t.Context(), store.Describe(name, []byte(text)), strings.NewReader(text), access)
}

// read gives "" and 0 for an object that is absent.
func read(t *testing.T, s store.Store, name string) (string, int64) {
	t.Helper()
	data, generation, err := s.Read(t.Context(), name, 1<<20)
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		t.Fatal(err)
	}
	return string(data), generation
}

func list(t *testing.T, s store.Store) (names []string) {
	t.Helper()
	must(t, s.List(t.Context(), "", func(o store.Object) { names = append(names, o.Name) }))
	return names
}

// tree names everything below a folder, with spaces between.
func tree(folder string) string {
	var names []string
	_ = fs.WalkDir(os.DirFS(folder), ".", func(path string, _ fs.DirEntry, _ error) error {
		names = append(names, path)
		return nil
	})
	return strings.Join(names[1:], " ")
}

// step is one call of a disk. to is what it changes or syncs.
type step struct{ op, from, to string }

// hooked has each call made by a function, which may stall or repeat it.
type hooked func(step step, call func() error) error

func (h hooked) link(from, to entry) error {
	return h(step{"link", from.String(), to.String()}, func() error { return kernel{}.link(from, to) })
}

// rename takes no flags, as on NFS.
func (h hooked) rename(from, to entry, flags uint) error {
	if flags != 0 {
		return unix.EINVAL
	}
	return h(step{"rename", from.String(), to.String()}, func() error { return kernel{}.rename(from, to, 0) })
}

func (h hooked) unlink(e entry, flags int) error {
	return h(step{"unlink", "", e.String()}, func() error { return kernel{}.unlink(e, flags) })
}

func (h hooked) sync(file *os.File) error {
	return h(step{"sync", "", filepath.Clean(file.Name())}, func() error { return nil })
}

func with(path string, hook hooked) *folderStore {
	s := open(path)
	s.disk = hook
	return s
}

// unsynced is for tests that make many writes, and cut no power.
func unsynced(path string) *folderStore {
	return with(path, func(_ step, call func() error) error { return call() })
}
