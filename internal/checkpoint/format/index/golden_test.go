package index

import (
	"encoding/json"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/cespare/xxhash/v2"

	"spot-agent/internal/store"
)

// sample is what the version 2 golden holds. It uses every field.
func sample() *Index {
	ix := newIndex(
		Entry{Path: "caf\xe9", Kind: File, Mode: 0o644},
		Entry{Path: "disk.img", Kind: File, Mode: 0o600, Sparse: true, Size: 1<<30 + 10, Blocks: []Ref{0, -1 << 30, 0}},
		Entry{Path: "latest", Kind: Symlink, Mode: 0o777, Target: "step 7"},
		Entry{Path: "odd", Kind: Symlink, Mode: 0o777, Target: "caf\xe9"},
		Entry{Path: "step 7", Kind: Folder, Mode: 0o2770, GID: 2000, ACL: folderACL},
		Entry{Path: "step 7/\"a\"\n<重み>", Kind: File, Mode: 0o640, UID: 1000, GID: 2000, ACL: fileACL, Size: 16, Blocks: []Ref{1, 2, 0}},
		Entry{Path: "step 7/same", Kind: File, Mode: 0o640, UID: 1000, GID: 2000, ACL: fileACL, Size: 16, Blocks: []Ref{1, 2, 0}, Target: "step 7/\"a\"\n<重み>"},
	)
	for i := range ix.Entries {
		ix.Entries[i].Modified = noon.Add(-time.Duration(i) * (time.Minute + 1))
	}
	ix.Version, ix.Files, ix.Bytes = 2, 6, 1<<30+26
	ix.Lines.Packs, ix.Lines.Blocks, ix.Lines.Entries = 2, 3, 8
	ix.Source, ix.Writer, ix.LastChange = "/srv/out", "00000000cafe", noon.UnixNano()-1
	ix.SavedWith = []string{"model.pt"}
	ix.Users, ix.Groups = map[uint32]string{0: "root", 1000: "trainer", 1001: "auditor"}, map[uint32]string{0: "root", 2000: "research"}
	ix.Packs = []Pack{{packName(1, upload), 100, 0x01020304, 12}, {"files/20260228T090000Z-00000000beef/model.pt", 4, 0xfffefdfc, 4}}
	ix.Blocks = []Block{{hashOf(0), 0, 0, 5}, {hashOf(1), 0, 93, 7}, {hashOf(2), 1, 0, 4}}
	return ix
}

func TestVersion2IsReadAndWrittenAsItsGolden(t *testing.T) {
	golden := string(readFile(t, goldenV2))
	read := mustDecode(t, zipText(golden))
	expectSame(t, sample(), read)
	expectSame(t, golden, unzip(t, mustEncode(t, read)))
}

// Stored manifests hold this sum. With another, every unchanged folder would make a new checkpoint.
func TestTheContentSumNeverChanges(t *testing.T) {
	got, _ := sample().Content().MarshalText()
	expectSame(t, "63b5de608d5598a363f51e642cc2852e0581e0364946c7fc992c685f243a1a48", string(got))
}

func TestVersion1IsReadWithAPackForEachFile(t *testing.T) {
	ix := mustDecode(t, zipText(string(readFile(t, goldenV1))))
	var paths []string
	for _, e := range ix.Entries {
		paths = append(paths, e.Path+">"+e.Target)
	}
	expectSame(t, []string{".>", "caf\xe9>", "latest>step 7", "odd>caf\xe9", "step 7>", "step 7/model.pt>"}, paths)

	object := store.Describe("files/"+upload+"/step 7/model.pt", []byte("123456789"))
	want := []run{{Pack: object, Size: 5}, {Pack: object, Offset: 5, Size: 4}}
	for i, part := range []string{"12345", "6789"} {
		hasher := Hasher{xxhash.New()}
		_, _ = io.WriteString(hasher, part)
		want[i].Hash = hasher.Finish()
	}
	expectSame(t, want, resolve(ix)[5].Runs)
	if _, err := ix.Encode(); err == nil || !ix.XXH64 {
		t.Error("its hashes could pass for those of version 2")
	}
}

func TestTheReleasesOwnIndexesNameItsObjects(t *testing.T) {
	var objects map[string][]byte
	must(t, json.Unmarshal(readFile(t, "../../archive/testdata/v1/released-objects.json"), &objects))
	visited := 0
	for name, data := range objects {
		if !strings.HasPrefix(name, "run/indexes/") {
			continue
		}
		r, err := Open(t.Context(), data)
		must(t, err)
		must(t, r.EachPack(func(p Pack) {
			visited++
			expectSame(t, store.Describe(p.Name, objects["run/"+p.Name]), p.Object())
		}))
	}
	expectSame(t, 10, visited)
}
