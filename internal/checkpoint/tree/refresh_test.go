package tree

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"spot-agent/internal/checkpoint/format/index"
)

func describeAll(t *Tree) map[string]string {
	all := map[string]string{}
	for _, e := range t.Entries {
		if all[e.Path] = fmt.Sprint(e.Kind, e.Inode); e.Kind != index.Folder {
			all[e.Path] += fmt.Sprint(" ", e.Stamp, e.Target)
		}
	}
	return all
}

func TestARefreshFindsWhatAScanWouldAndNamesTheChanges(t *testing.T) {
	exclude := func(path string, _ bool) bool { return strings.HasSuffix(path, "x") }
	for seed := range uint64(60) {
		dice, top := rand.New(rand.NewPCG(seed, 0)), t.TempDir()
		somePath := func() string {
			parts := []string{top}
			for range 1 + dice.IntN(3) {
				parts = append(parts, []string{"a", "a.b", "b", "x"}[dice.IntN(4)])
			}
			return filepath.Join(parts...)
		}
		parent, err := ResolveParent(top)
		if err != nil {
			t.Fatal(err)
		}
		first, err := Scan(t.Context(), top, exclude)
		for before, round := first, 0; round < 12 && err == nil; round++ {
			for range dice.IntN(6) {
				// Many of these fail, which changes nothing.
				_ = []func(string) error{
					func(p string) error { return os.MkdirAll(p, 0o755) }, os.RemoveAll,
					func(p string) error { return os.WriteFile(p, make([]byte, round+1), 0o644) },
					func(p string) error { return os.Rename(somePath(), p) },
					func(p string) error { return os.Link(somePath(), p) },
					func(p string) error { return os.Symlink("nowhere/at/all", p) },
				}[dice.IntN(6)](somePath())
			}
			was := describeAll(before)
			// A look at a part must not hide anything from the next look at all.
			part, changed, partErr := before.Refresh(t.Context(), parent, Paths{"a": true, "b/a": true})
			if partErr != nil {
				t.Fatal(partErr)
			}
			after, rest, refreshErr := part.Refresh(t.Context(), parent, nil)
			scanned, scanErr := Scan(t.Context(), top, exclude)
			if refreshErr != nil || scanErr != nil {
				t.Fatal(refreshErr, scanErr)
			}
			scanned.Close()
			is := describeAll(after)
			if fmt.Sprint(is) != fmt.Sprint(describeAll(scanned)) || len(is) != len(after.Entries) || fmt.Sprint(was) != fmt.Sprint(describeAll(before)) {
				t.Fatalf("seed %d: refreshed %v, scanned %v", seed, is, describeAll(scanned))
			}
			for _, e := range slices.Concat(before.Entries, after.Entries) {
				// A file's other name may come or go without a change to it.
				if was[e.Path] != is[e.Path] && !slices.Contains(append(changed, rest...), e.Path) && before.Entry(e.Path).Stamp != after.Entry(e.Path).Stamp {
					t.Fatalf("seed %d: %q is not among %q", seed, e.Path, append(changed, rest...))
				}
			}
			before = after
		}
		if err != nil {
			t.Fatal(err)
		}
		first.Close()
		_ = parent.Close()
	}
}
