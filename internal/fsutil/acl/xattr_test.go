package acl

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func open(t testing.TB, path string, flag int) *os.File {
	f, err := os.OpenFile(path, flag, 0o600)
	must(t, err)
	t.Cleanup(func() { f.Close() })
	return f
}

func expectList(t rapid.TB, path string, isFolder bool, want List) {
	t.Helper()
	if got, err := Read(path, isFolder); err != nil || !slices.Equal(got, want) {
		t.Fatalf("got %v, %v, want %v", got, err, want)
	}
}

func TestAFolderHasTheListThatWasSetLast(t *testing.T) {
	folder := open(t, t.TempDir(), os.O_RDONLY)
	rapid.Check(t, func(t *rapid.T) {
		var list List
		for _, isDefault := range []bool{false, true} {
			if rapid.Bool().Draw(t, "has") {
				list = append(list, drawList(t, isDefault)...)
			}
		}
		must(t, list.Set(int(folder.Fd()), true))
		expectList(t, folder.Name(), true, list)
	})
	must(t, folder.Chmod(0o700))
}

func TestTheKernelActsOnTheList(t *testing.T) {
	folder := open(t, t.TempDir(), os.O_RDONLY)
	must(t, mustParse(t, inherited).Set(int(folder.Fd()), true))
	file := open(t, filepath.Join(folder.Name(), "file"), os.O_CREATE)
	expectList(t, file.Name(), false, mustParse(t, "user::rw-,group::r-x,group:2000:rwx,mask::---,other::---"))

	must(t, mustParse(t, shared).Set(int(file.Fd()), false))
	if info, err := file.Stat(); err != nil || info.Mode() != 0o660 {
		t.Errorf("the mask is not in the mode: %v, %v", info, err)
	}
	link := filepath.Join(folder.Name(), "link")
	must(t, os.Symlink("file", link))
	expectList(t, link, false, nil)

	must(t, List(nil).Set(int(file.Fd()), false))
	expectList(t, file.Name(), false, nil)
	if _, err := Read(link+"-gone", false); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("got %v", err)
	}
}

func TestAFilesystemWithoutACLsSaysSo(t *testing.T) {
	pipe, other, err := os.Pipe()
	must(t, err)
	defer pipe.Close()
	defer other.Close()
	if err := mustParse(t, shared).Set(int(pipe.Fd()), false); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("got %v", err)
	}
	must(t, List(nil).Set(int(pipe.Fd()), false))
	expectList(t, "/proc/self/status", false, nil)
}

func FuzzParse(f *testing.F) {
	for _, text := range append(malformed, "", minimal, shared, inherited, shared+","+inherited, withUsers(2)) {
		f.Add(text)
	}
	folder := open(f, f.TempDir(), os.O_RDONLY)
	f.Fuzz(func(t *testing.T, text string) {
		list, err := Parse(text)
		if err != nil {
			return
		}
		if list.String() != text {
			t.Fatalf("%q became %q", text, list)
		}
		// As in a restore. Few IDs, so that the list fits any filesystem.
		list = list.Renumbered(func(e Entry) (uint32, bool) { return 1 + e.ID%3, e.ID%5 != 4 })
		mustParse(t, list.String())
		must(t, list.Set(int(folder.Fd()), true))
		must(t, folder.Chmod(0o700))
		if len(list) > 0 && !list[0].Default {
			expectNoWider(t, list, 0o777)
		}
	})
}
