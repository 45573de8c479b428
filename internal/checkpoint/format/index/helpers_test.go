package index

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"flag"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"spot-agent/internal/checkpoint/chunk"
	"spot-agent/internal/checkpoint/format"
	"spot-agent/internal/store"
)

const (
	upload     = "20260301T120000Z-0123456789ab"
	nextUpload = "20260301T130000Z-ba9876543210"

	goldenV1 = "../../archive/testdata/v1/index.jsonl"
	goldenV2 = "testdata/v2/index.jsonl"

	fileACL   = "user::rw-,user:1001:r--,group::---,mask::r--,other::---"
	folderACL = "default:user::rwx,default:group::r-x,default:group:2000:rwx,default:mask::rwx,default:other::---"
)

var noon = time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)

func init() {
	// The command line is parsed later, so -rapid.seed can still choose other trees.
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.nofailfile", "true")
}

func must(t rapid.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func readFile(t rapid.TB, name string) []byte {
	data, err := os.ReadFile(name)
	must(t, err)
	return data
}

func zip(level int, write func(io.Writer)) []byte {
	var out bytes.Buffer
	zipper, _ := gzip.NewWriterLevel(&out, level)
	write(zipper)
	zipper.Close()
	return out.Bytes()
}

func zipText(text string) []byte {
	return zip(gzip.NoCompression, func(w io.Writer) { _, _ = io.WriteString(w, text) })
}

func unzip(t rapid.TB, data []byte) string {
	r, err := gzip.NewReader(bytes.NewReader(data))
	must(t, err)
	text, err := io.ReadAll(r)
	must(t, err)
	return string(text)
}

func decode(data []byte) (*Index, error) {
	r, err := Open(context.Background(), data)
	if err != nil {
		return nil, err
	}
	return r.Decode()
}

func mustDecode(t rapid.TB, data []byte) *Index {
	t.Helper()
	ix, err := decode(data)
	must(t, err)
	return ix
}

func mustEncode(t rapid.TB, ix *Index) []byte {
	t.Helper()
	data, err := ix.Encode()
	must(t, err)
	return data
}

func packName(number int, upload string) string { return fmt.Sprintf("packs/%012x-%s", number, upload) }

func hashOf(number int) format.Hash { return sha256.Sum256(fmt.Append(nil, number)) }

func newIndex(entries ...Entry) *Index {
	return &Index{
		Header:  Header{ID: upload, Created: noon, BlockSize: chunk.MinAverage},
		Entries: append([]Entry{{Path: RootPath, Kind: Folder, Mode: 0o755}}, entries...),
	}
}

// resolved is an entry that does not depend on how its table is numbered.
type resolved struct {
	Entry Entry
	Runs  []run
}

// run is a block or, with no pack, a hole.
type run struct {
	Hash         format.Hash
	Pack         store.Object
	Offset, Size int64
}

func resolve(ix *Index) (tree []resolved) {
	for _, e := range ix.Entries {
		var runs []run
		for _, ref := range e.Blocks {
			if ref < 0 {
				runs = append(runs, run{Size: int64(-ref)})
			} else {
				b := ix.Blocks[ref]
				runs = append(runs, run{b.Hash, ix.Packs[b.Pack].Object(), b.Offset, b.Size})
			}
		}
		e.Blocks = nil
		tree = append(tree, resolved{e, runs})
	}
	return tree
}

func expectSame(t rapid.TB, want, got any) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmp.Comparer(func(a, b format.Hash) bool { return a == b })); diff != "" {
		t.Fatalf("-want +got:\n%s", diff)
	}
}

var oddNames = []string{
	"a", "a b", "a.b", "...", "-", "caf\xe9", "\xff\xfe", "\xed\xa0\x80", "line\nbreak", "\r", `"quoted"`, `back\slash`, "<&>", "a,b", "重み", "\u2028", "\ufffd", "\x01\x7f",
}

func drawTable(t *rapid.T) (table Table) {
	for i := range rapid.IntRange(1, 4).Draw(t, "packs") {
		table.Packs = append(table.Packs, Pack{Name: packName(i, upload), CRC: store.CRC(rapid.Uint32().Draw(t, "crc"))})
	}
	for i := range rapid.IntRange(1, 12).Draw(t, "blocks") {
		at := rapid.Int32Range(0, int32(len(table.Packs)-1)).Draw(t, "pack")
		block := Block{Hash: hashOf(i), Pack: at, Offset: table.Packs[at].Size, Size: rapid.Int64Range(1, maxBlockSize).Draw(t, "size")}
		table.Packs[at].Size += block.Size
		table.Blocks = append(table.Blocks, block)
	}
	return table
}

// drawIndex makes a tree with at least one file. Some of its blocks and packs are unused.
func drawIndex(t *rapid.T) *Index {
	ix := newIndex()
	ix.Table = drawTable(t)
	ix.Users = map[uint32]string{rapid.Uint32().Draw(t, "user"): "trainer"}
	folders, files := []string{""}, []Entry(nil)
	for i := range rapid.IntRange(1, 20).Draw(t, "entries") {
		e := Entry{
			Path: rapid.SampledFrom(folders).Draw(t, "parent") + rapid.SampledFrom(oddNames).Draw(t, "name"), Kind: File,
			Mode: rapid.Uint32Range(0, 0o1777).Draw(t, "mode"), UID: rapid.Uint32().Draw(t, "uid"), GID: rapid.Uint32().Draw(t, "gid"),
			Modified: time.Unix(rapid.Int64Range(-1<<33, 1<<35).Draw(t, "mtime"), rapid.Int64Range(0, 1e9-1).Draw(t, "ns")),
		}
		if ByPath(ix.Entries)[e.Path] != nil {
			continue
		}
		switch kind := rapid.SampledFrom([]string{"file", "folder", "hard link", "symlink"}).Draw(t, "kind"); {
		case i == 0 || kind == "file":
			e.ACL, e.Sparse = rapid.SampledFrom([]string{"", fileACL}).Draw(t, "acl"), rapid.Bool().Draw(t, "sparse")
			for _, ref := range rapid.SliceOfN(rapid.OneOf(rapid.IntRange(0, len(ix.Blocks)-1), rapid.IntRange(-1<<30, -1)), 0, 6).Draw(t, "refs") {
				e.Blocks, e.Size = append(e.Blocks, Ref(ref)), e.Size+ix.SizeOf(Ref(ref))
			}
			files = append(files, e)
		case kind == "folder":
			e.Kind, e.Mode, e.ACL = Folder, e.Mode|0o2000, rapid.SampledFrom([]string{"", folderACL, fileACL + "," + folderACL}).Draw(t, "acl")
			folders = append(folders, e.Path+"/")
		case kind == "hard link":
			first := rapid.SampledFrom(files).Draw(t, "first")
			first.Path, first.Target, first.Blocks = e.Path, first.Path, slices.Clone(first.Blocks)
			e = first
		default:
			e.Kind, e.Target = Symlink, rapid.SampledFrom([]string{"", "/", "../"}).Draw(t, "start")+rapid.SampledFrom(oddNames).Draw(t, "target")
		}
		ix.Entries = append(ix.Entries, e)
	}
	return ix
}
