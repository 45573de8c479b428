package archive

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"spot-agent/internal/checkpoint/archive/archivetest"
	"spot-agent/internal/checkpoint/format"
	"spot-agent/internal/store"
	"spot-agent/internal/store/gcs/gcstest"
)

// The files in testdata are what users' stores and disks hold. Never change
// them: a new format gets a new folder.
const goldenID = "20260301T120000Z-0123456789ab"

func golden(t *testing.T, name string) []byte { return readFile(t, filepath.Join("testdata", name)) }

// putObjects fills the bucket from a file that has each object by its name, in base64.
func putObjects(t *testing.T, server *gcstest.Server, name string) {
	var objects map[string][]byte
	must(t, json.Unmarshal(golden(t, name), &objects))
	for name, data := range objects {
		server.Put(name, data)
	}
}

func gzipped(text []byte) []byte {
	var out bytes.Buffer
	zipper := gzip.NewWriter(&out)
	_, _ = zipper.Write(text)
	_ = zipper.Close()
	return out.Bytes()
}

func putFormatOne(t *testing.T, server *gcstest.Server) {
	server.Put(prefix+"spot-agent-manifest.json", golden(t, "v1/manifest.json"))
	server.Put(prefix+"indexes/"+goldenID+".jsonl.gz", gzipped(golden(t, "v1/index.jsonl")))
	server.Put(prefix+"files/"+goldenID+"/step 7/model.pt", []byte("123456789"))
	server.Put(prefix+"renamed/"+goldenID+"/1", nil)
}

func TestFormatOneIsStillRestored(t *testing.T) {
	server := start(t)
	putFormatOne(t, server)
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

	server.Put(prefix+"files/"+goldenID+"/step 7/model.pt", []byte("123456780"))
	if _, err := newVM(t, server).Restore(t.Context(), RestoreOptions{Checkpoint: goldenID}); err == nil {
		t.Error("an altered object was restored")
	}
}

// The agent is upgraded under a running job, so no restore comes between its two builds.
func TestTheFirstUploadAfterAnUpgradeFollowsFormatOne(t *testing.T) {
	for _, name := range []string{"v1/state.json", "v1/state-with-instance.json"} {
		server := gcstest.Start(t, gcstest.Options{})
		putFormatOne(t, server)
		v := newVM(t, server).as(maker)
		v.filesystem = func(string) string { return "made 1772323200.000000000" }
		archivetest.Write(t, filepath.Dir(v.StateFile), files{"ckpt.json": strings.Replace(string(golden(t, name)), "/data/ckpt", v.Path, 1)})
		result := v.save(files{"step 7/model.pt": "123456789", "step 8/model.pt": "8"})
		if result.isAside() || result.Parent != goldenID || result.Line != 1 || result.Sent != 1 {
			t.Errorf("%s: %+v", name, result)
		}
		expectLatest(t, server, v.tree())
	}
}

func TestAnUnfinishedSaveAfterAnUpgrade(t *testing.T) {
	server := start(t)
	putFormatOne(t, server)
	v := newVM(t, server)
	v.restore(RestoreOptions{}, Restored)

	// Version 1 has no blocks to put in the place of a file, so its checkpoint stays the latest.
	v.write(files{"step 7/model.pt": "torn", "step 7/.incomplete": ""})
	if _, err := v.try(t.Context()); err == nil || !strings.Contains(err.Error(), "cannot be put in its place") || len(v.kept()) != 2 {
		t.Errorf("%v, and kept %v", err, v.kept())
	}
	must(t, os.Rename(v.file("step 7/.incomplete"), v.file("step 7/done")))
	if result := v.save(files{"step 8/.incomplete": ""}); len(result.HeldBack) != 1 || result.Parent != goldenID {
		t.Errorf("%+v", result)
	}
}

func stateIn(file string) *Archive {
	return New(Config{Location: store.Location{Scheme: "gs", Bucket: "checkpoints", Prefix: prefix}, Path: "/data/ckpt", StateFile: file})
}

func TestStateOfFormatOneKeepsItsInstance(t *testing.T) {
	if s := stateIn("testdata/v1/state-with-instance.json").loadState(); s.Instance != maker || s.Checkpoint != goldenID || len(s.Stamps) != 16 {
		t.Errorf("read %+v", s)
	}
}

func TestStateOfFormatTwoIsReadWhole(t *testing.T) {
	s := stateIn("testdata/v2/state.json").loadState()
	for _, field := range reflect.VisibleFields(reflect.TypeOf(s)) {
		if field.IsExported() && reflect.ValueOf(s).FieldByIndex(field.Index).IsZero() {
			t.Errorf("the golden file lacks %s", field.Name)
		}
	}
	written, err := json.Marshal(s)
	must(t, err)
	if diff := cmp.Diff(string(golden(t, "v2/state.json")), string(written)+"\n"); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

// v2/objects.json is a store after two uploads and a prune. The second changed latest.json.
func TestFormatTwoIsStillRestored(t *testing.T) {
	server := start(t)
	putObjects(t, server, "v2/objects.json")
	v := newVM(t, server).withAccounts(map[string]uint32{"trainer": 4242})
	if result := v.restore(RestoreOptions{}, Restored); result.Damage != nil || len(v.kept()) != 2 {
		t.Errorf("kept %v, damage: %v", v.kept(), result.Damage)
	}
	v.expectContents(files{
		"latest.json": `{"step":2}`, "caf\xe9\n": "not UTF-8", "empty": "", "step 1/model.pt": "weights", "best.pt": "weights",
		"private": "for one reader", "image": strings.Repeat("\x00", 1<<20) + "the end", "link": "-> step 1",
	})
	folder, image := v.stat("step 1"), v.stat("image")
	if folder.Mode&0o7777 != 0o2770 || isRoot() && folder.Uid != 4242 || image.Mtim.Nano() != 1798000000000500000 || image.Blocks*512 > block ||
		v.stat("best.pt").Ino != v.stat("step 1/model.pt").Ino || v.acl("private") != oneReader(4242) {
		t.Errorf("restored %v", v.tree())
	}
	if result := v.save(nil); !result.Unchanged {
		t.Errorf("its content is summed up differently: %+v", result)
	}

	server.Remove(prefix + format.ManifestName)
	if kept := v.kept(); len(kept) != 2 {
		t.Errorf("the manifest's copy lists %v", kept)
	}
}
