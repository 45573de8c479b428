package index

import (
	"errors"
	"path"
	"path/filepath"
	"strings"
	"testing"

	"spot-agent/internal/checkpoint/format"
	"spot-agent/internal/fsutil/acl"
)

// FuzzDecode takes the text, since hardly any change to zipped bytes gets past their checksum.
func FuzzDecode(f *testing.F) {
	for golden, edits := range edits {
		f.Add(string(readFile(f, golden)))
		for _, e := range edits {
			f.Add(e.apply(f, golden))
		}
	}
	f.Fuzz(func(t *testing.T, text string) {
		for line := range strings.SplitSeq(text, "\n") {
			expectAsJSON(t, line)
		}
		ix, err := decode(zipText(text))
		if err != nil {
			if errors.Is(err, format.ErrDamaged) == errors.Is(err, format.ErrTooNew) {
				t.Fatalf("neither damaged nor too new: %v", err)
			}
			return
		}
		expectSafe(t, ix)
		if ix.Version == 1 {
			return
		}
		must(t, ix.Check())
		want := resolve(ix)
		again := mustDecode(t, mustEncode(t, ix))
		expectSame(t, want, resolve(again))
		expectSame(t, ix.Content(), again.Content())
	})
}

// expectSafe plays a restore through, with none of the reader's own checks.
func expectSafe(t *testing.T, ix *Index) {
	for _, pack := range ix.Packs {
		if !filepath.IsLocal(pack.Name) || path.Clean(pack.Name) != pack.Name || !format.IsOwn(pack.Name) {
			t.Fatalf("it reads %q", pack.Name)
		}
	}
	if root := ix.Entries[0]; root.Path != "." || root.Kind == Symlink {
		t.Fatalf("its root is %+v", root)
	}
	made := map[string]Kind{}
	for i, file := range resolve(ix) {
		e := file.Entry
		_, badACL := acl.Parse(e.ACL)
		switch {
		case !filepath.IsLocal(e.Path) || path.Clean(e.Path) != e.Path || strings.Contains(e.Path+e.Target, "\x00"):
			t.Fatalf("it writes %q", e.Path)
		case made[e.Path] != "" || i > 0 && made[path.Dir(e.Path)] != Folder:
			t.Fatalf("%q is written over or through something", e.Path)
		case e.Kind == File && e.Target != "" && made[e.Target] != File:
			t.Fatalf("%q is linked to %q", e.Path, e.Target)
		case e.Kind != File && e.Kind != Folder && e.Kind != Symlink:
			t.Fatalf("%q is a %q", e.Path, e.Kind)
		case e.Mode&^0o3777 != 0 || e.Kind != Folder && e.Mode&0o2000 != 0 || badACL != nil:
			t.Fatalf("%q has mode %o and ACL %q", e.Path, e.Mode, e.ACL)
		}
		made[e.Path] = e.Kind
		left := e.Size
		for _, r := range file.Runs {
			if r.Size < 1 || r.Size > left || r.Pack.Name != "" && (r.Offset < 0 || r.Offset > r.Pack.Size-r.Size) {
				t.Fatalf("%q has %+v, with %d bytes left", e.Path, r, left)
			}
			left -= r.Size
		}
		if left != 0 {
			t.Fatalf("%q lacks %d bytes", e.Path, left)
		}
	}
}
