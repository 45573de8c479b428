package archive

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"spot-agent/internal/store"
)

// The files in testdata/v1 are what users' buckets and disks hold. Never change
// them: a new format gets a new folder.
const goldenID = "20260301T120000Z-0123456789ab"

func golden(t *testing.T, name string) []byte {
	return readFile(t, filepath.Join("testdata", "v1", name))
}

func TestFormatOneIsStillWritten(t *testing.T) {
	m, err := decodeManifest(golden(t, "manifest.json"))
	must(t, err)
	manifest, err := m.encode()
	must(t, err)
	ix, err := decodeIndex(gzipped(golden(t, "index.jsonl")))
	must(t, err)
	index, err := ix.encode()
	must(t, err)
	a := New(Config{Location: store.Location{Scheme: "gs", Bucket: "checkpoints", Prefix: prefix}, Path: "/data/ckpt", StateFile: "testdata/v1/state.json"})
	s := a.loadState()
	a.StateFile = filepath.Join(t.TempDir(), "state.json")
	must(t, a.saveState(s))

	for name, got := range map[string][]byte{"manifest.json": manifest, "index.jsonl": gunzip(t, index), "state.json": readFile(t, a.StateFile)} {
		if diff := cmp.Diff(string(golden(t, name)), string(got)); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
	}
}

func TestFormatOneIsStillRestored(t *testing.T) {
	server := start(t)
	server.Put(prefix+"spot-agent-manifest.json", golden(t, "manifest.json"))
	server.Put(prefix+"indexes/"+goldenID+".jsonl.gz", gzipped(golden(t, "index.jsonl")))
	server.Put(prefix+"files/"+goldenID+"/step 7/model.pt", []byte("123456789"))
	server.Put(prefix+"renamed/"+goldenID+"/1", nil)
	v := newVM(t, server)
	if result := v.restore(RestoreOptions{}, Restored); result.Checkpoint.ID != goldenID {
		t.Errorf("restored %+v", result)
	}
	info, err := os.Stat(v.file("latest/model.pt"))
	must(t, err)
	if string(readFile(t, v.file("latest/model.pt"))) != "123456789" || info.Mode() != 0o640 ||
		!info.ModTime().Equal(time.Date(2026, 3, 1, 11, 59, 58, 5e8, time.UTC)) || len(readFile(t, v.file("caf\xe9"))) != 0 {
		t.Errorf("restored %v", v.tree())
	}
	must(t, os.Remove(v.StateFile))
	if result := v.save(nil); result.Sent != 0 {
		t.Errorf("its hashes no longer match: %+v", result)
	}
}

func TestAnEditedIndexIsRefusedOrStaysInsideItsRoot(t *testing.T) {
	text := golden(t, "index.jsonl")
	rapid.Check(t, func(t *rapid.T) {
		at := rapid.IntRange(0, len(text)-1).Draw(t, "at")
		insert := rapid.SampledFrom([]string{"", "../", "/", "..", `\u0000`, "\n", "-", "9999999999999", "latest/"}).Draw(t, "insert")
		end := min(len(text), at+rapid.IntRange(0, 8).Draw(t, "cut"))
		ix, err := decodeIndex(gzipped(bytes.Join([][]byte{text[:at], text[end:]}, []byte(insert))))
		if err != nil {
			if !errors.Is(err, errDamaged) && !errors.Is(err, errTooNew) {
				t.Fatal(err)
			}
			return
		}
		for _, e := range ix.entries {
			if !filepath.IsLocal(e.Path) || strings.HasPrefix(e.Path, "latest/") || e.Mode&0o6000 != 0 {
				t.Fatalf("accepted %+v", e)
			}
		}
	})
}

func TestPartsCoverAFileInTwoRounds(t *testing.T) {
	shipped := New(Config{}).tuning
	rapid.Check(t, func(t *rapid.T) {
		size := rapid.Int64Range(0, maxFileSize).Draw(t, "size")
		parts := partCount(size, shipped.partSize(size))
		offset, length := partRange(size, shipped.partSize(size), parts-1)
		if parts > maxParts || offset%4096 != 0 || offset+length != size || length == 0 && size > 0 {
			t.Fatalf("%d parts, the last %d+%d", parts, offset, length)
		}
	})
}
