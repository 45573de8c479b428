package index

import (
	"context"
	"errors"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"spot-agent/internal/checkpoint/format"
)

// expectOnlyWhatIsUsed counts each pack's use anew.
func expectOnlyWhatIsUsed(t rapid.TB, ix *Index) {
	blocks, want, got := map[run]bool{}, map[string]int64{}, map[string]int64{}
	for _, file := range resolve(ix) {
		for _, r := range file.Runs {
			if r.Pack.Name != "" && !blocks[r] {
				blocks[r] = true
				want[r.Pack.Name] += r.Size
			}
		}
	}
	for _, pack := range ix.Packs {
		got[pack.Name] = pack.Used
	}
	expectSame(t, want, got)
	expectSame(t, len(blocks), len(ix.Blocks))
}

func TestAnyTreeComesBackAsItWasWritten(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		ix := drawIndex(t)
		must(t, ix.Check())
		data := mustEncode(t, ix)
		read := mustDecode(t, data)
		expectSame(t, resolve(ix), resolve(read))
		expectSame(t, ix.Header, read.Header)
		expectSame(t, ix.Content(), read.Content())
		expectSame(t, data, mustEncode(t, read))
		expectOnlyWhatIsUsed(t, read)

		r, err := Open(t.Context(), data)
		must(t, err)
		var packs []Pack
		must(t, r.EachPack(func(p Pack) { packs = append(packs, p) }))
		expectSame(t, ix.UsedPacks(), packs)
	})
}

func TestRelocationChangesOnlyWhereBlocksLie(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		ix := drawIndex(t)
		emptied := rapid.SampledFrom(ix.Packs).Draw(t, "emptied")
		fresh := Pack{Name: packName(99, nextUpload), Size: emptied.Size + 7, CRC: 5, Used: 1}
		data, err := Relocate(t.Context(), mustEncode(t, ix), nextUpload, func(from Pack, b Block) (Pack, int64) {
			if from.Name == emptied.Name {
				return fresh, b.Offset + 7
			}
			return from, b.Offset
		})
		must(t, err)
		want := resolve(ix)
		for _, file := range want {
			for i := range file.Runs {
				if r := &file.Runs[i]; r.Pack.Name == emptied.Name {
					r.Pack, r.Offset = fresh.Object(), r.Offset+7
				}
			}
		}
		moved := mustDecode(t, data)
		expectSame(t, want, resolve(moved))
		expectSame(t, nextUpload, moved.ID)
		expectSame(t, ix.Content(), moved.Content())
		expectOnlyWhatIsUsed(t, moved)
	})
}

func TestRelocationWritesNoDamagedIndex(t *testing.T) {
	whole := mustEncode(t, sample())
	for name, c := range map[string]struct {
		data  []byte
		shift int64
	}{
		"a block beyond its pack": {whole, 1},
		"a cut index":             {whole[:len(whole)-20], 0},
		"version 1":               {zipText(string(readFile(t, goldenV1))), 0},
	} {
		if _, err := Relocate(t.Context(), c.data, nextUpload, func(from Pack, b Block) (Pack, int64) { return from, b.Offset + c.shift }); err == nil {
			t.Errorf("%s was relocated", name)
		}
	}
}

func TestANarrowedTreeKeepsTheBytesOfItsHardLinks(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		ix := mustDecode(t, mustEncode(t, drawIndex(t)))
		stays := map[string]bool{RootPath: true}
		wanted, firstName := map[string]bool{}, map[string]string{}
		want := resolve(ix)[:1]
		for _, file := range resolve(ix)[1:] {
			e := &file.Entry
			wanted[e.Path] = rapid.Bool().Draw(t, "wanted")
			if stays[e.Path] = wanted[e.Path] && stays[path.Dir(e.Path)]; !stays[e.Path] {
				continue
			}
			if inode := e.Path; e.Kind == File {
				if e.Target != "" {
					inode = e.Target
				}
				if e.Target = firstName[inode]; e.Target == "" {
					firstName[inode] = e.Path
				}
			}
			want = append(want, file)
		}
		ix.Narrow(func(e *Entry) bool { return wanted[e.Path] })
		expectSame(t, want, resolve(ix))
	})
}

func TestPathsSortAsAWalkMeetsThem(t *testing.T) {
	parts := rapid.SliceOfN(rapid.SampledFrom(oddNames[:6]), 0, 3)
	rapid.Check(t, func(t *rapid.T) {
		a, b := parts.Draw(t, "a"), parts.Draw(t, "b")
		expectSame(t, slices.Compare(a, b), ComparePaths(path.Clean(strings.Join(a, "/")), path.Clean(strings.Join(b, "/"))))
	})
}

func TestContentIsNamesAndBytesAlone(t *testing.T) {
	for name, c := range map[string]struct {
		change  func(*Index)
		differs bool
	}{
		"a name":     {func(ix *Index) { ix.Entries[1].Path += "x" }, true},
		"a kind":     {func(ix *Index) { ix.Entries[1].Kind = Folder }, true},
		"a target":   {func(ix *Index) { ix.Entries[3].Target += "x" }, true},
		"a hole":     {func(ix *Index) { ix.Entries[2].Blocks[1]-- }, true},
		"an order":   {func(ix *Index) { slices.Reverse(ix.Entries[6].Blocks) }, true},
		"a block":    {func(ix *Index) { ix.Blocks[2].Hash[31]++ }, true},
		"a link":     {func(ix *Index) { ix.Entries[7].Target = "" }, true},
		"a place":    {func(ix *Index) { ix.Blocks[0].Offset++ }, false},
		"attributes": {func(ix *Index) { ix.Entries[1] = Entry{Path: "caf\xe9", Kind: File, UID: 1, GID: 1, ACL: fileACL} }, false},
	} {
		ix := sample()
		if c.change(ix); (ix.Content() != sample().Content()) != c.differs {
			t.Errorf("%s: want a difference: %v", name, c.differs)
		}
	}
}

// tmpfs, XFS and Btrfs keep times that JSON cannot.
func TestAFileWithAWildTimeDoesNotFailTheUpload(t *testing.T) {
	ix := newIndex(Entry{Path: "early", Kind: File, Modified: time.Unix(-1<<40, 0)}, Entry{Path: "late", Kind: File, Modified: time.Unix(1<<40, 0)})
	read := mustDecode(t, mustEncode(t, ix))
	expectSame(t, []int{0, 9998}, []int{read.Entries[1].Modified.Year(), read.Entries[2].Modified.Year()})
}

func TestAnIndexThatNoRestoreWouldTakeIsFoundBeforeItIsWritten(t *testing.T) {
	for want, change := range map[string]func(*Index){
		"not a path inside":  func(ix *Index) { ix.Entries[1].Path = "../x" },
		"listed twice":       func(ix *Index) { ix.Entries[1].Path = "latest" },
		"do not add up":      func(ix *Index) { ix.Entries[2].Size++ },
		"no block 3":         func(ix *Index) { ix.Entries[2].Blocks[0] = 3 },
		"no earlier file":    func(ix *Index) { ix.Entries[7].Size++ },
		"not fit its pack":   func(ix *Index) { ix.Packs[0].Size-- },
		"agent's objects":    func(ix *Index) { ix.Packs[0].Name = "x" },
		"no file":            func(ix *Index) { ix.Entries = ix.Entries[:1] },
		"no block size":      func(ix *Index) { ix.BlockSize = 0 },
		"more than 256 byte": func(ix *Index) { ix.Users[0] = strings.Repeat("x", maxLabel+1) },
	} {
		ix := sample()
		change(ix)
		err := ix.Check()
		if err == nil {
			_, err = ix.Encode()
		}
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestACancelledReadIsNoDamage(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	r, err := Open(ctx, mustEncode(t, sample()))
	must(t, err)
	cancel()
	if _, err := r.Decode(); !errors.Is(err, context.Canceled) || format.IsDamage(err) {
		t.Errorf("got %v", err)
	}
}
