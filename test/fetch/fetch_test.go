// Package fetch runs examples/fetch-file.sh on stores that the agent wrote. jq is real, and gcloud is testdata/bin/gcloud.
package fetch

import (
	"encoding/json"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"spot-agent/internal/testutil/needs"
	"spot-agent/test/internal/harness"
)

func TestMain(m *testing.M) { os.Exit(harness.Main(m)) }

const (
	kib = 1 << 10
	mib = 1 << 20
	// prefix would be a wildcard to gcloud.
	prefix = "run[1]"
)

// vm uploads its folder "data" to a folder that the stand-in serves as a bucket.
type vm struct {
	*harness.Machine
	t *testing.T
}

func newVM(t *testing.T) vm {
	needs.Program(t, "jq")
	t.Parallel()
	v := vm{harness.NewMachine(t, ""), t}
	v.configure("path: $DIR/data")
	// Without the stand-in, the PATH could lead to the real gcloud.
	standIn, err := exec.LookPath(filepath.Join(harness.Root(), "test/fetch/testdata/bin/gcloud"))
	harness.Must(t, err)
	v.Env = append(v.Env, "PATH="+filepath.Dir(standIn)+":"+os.Getenv("PATH"), "BUCKET="+v.Path("bucket"), "CALLS="+v.Path("calls"))
	return v
}

func (v vm) configure(keys string) {
	v.Configure("handlers:\n- {name: job, type: checkpoint, upload: 'file://$DIR/bucket/" + prefix + "', " + keys + "}")
}

func (v vm) put(name, content string) {
	harness.Must(v.t, os.MkdirAll(filepath.Dir(v.Path(name)), 0o755))
	harness.Must(v.t, os.WriteFile(v.Path(name), []byte(content), 0o644))
}

func (v vm) content(name string) string {
	data, err := os.ReadFile(v.Path(name))
	harness.Must(v.t, err)
	return string(data)
}

func (v vm) save(files map[string]string) {
	for name, content := range files {
		v.put("data/"+name, content)
	}
	v.Run(0, "save")
}

// objects lists one folder of the store, as names on the machine.
func (v vm) objects(folder string) (names []string) {
	entries, _ := os.ReadDir(v.Path(object(folder)))
	for _, entry := range entries {
		names = append(names, object(folder+"/"+entry.Name()))
	}
	return names
}

func object(name string) string { return "bucket/" + prefix + "/" + name }

type checkpoint struct {
	ID    string
	Index struct{ ID string }
}

func (v vm) checkpoints() []checkpoint {
	var manifest struct{ Checkpoints []checkpoint }
	harness.Must(v.t, json.Unmarshal([]byte(v.content(object("spot-agent-manifest.json"))), &manifest))
	return manifest.Checkpoints
}

// fetch returns what the script said. Its output is "out/file".
func (v vm) fetch(path string, id ...string) (string, error) {
	harness.Must(v.t, os.RemoveAll(v.Path("out")))
	harness.Must(v.t, os.Mkdir(v.Path("out"), 0o755))
	v.put("calls", "")
	args := append([]string{"gs://own-bucket/" + prefix + "/", path, "out/file"}, id...)
	said, err := v.Command(filepath.Join(harness.Root(), "examples/fetch-file.sh"), args...).CombinedOutput()
	return string(said), err
}

func (v vm) expect(path, want string, id ...string) (said string) {
	v.t.Helper()
	said, err := v.fetch(path, id...)
	if err != nil {
		v.t.Fatalf("%q: %v\n%s", path, err, said)
	}
	if got := v.content("out/file"); got != want {
		v.t.Errorf("%q has %d bytes, %.40q; want %d, %.40q", path, len(got), got, len(want), want)
	}
	if left, _ := os.ReadDir(v.Path("out")); len(left) != 1 {
		v.t.Errorf("%q left %v", path, left)
	}
	return said
}

func (v vm) expectFailure(text, path string, id ...string) {
	v.t.Helper()
	said, err := v.fetch(path, id...)
	if left, _ := os.ReadDir(v.Path("out")); err == nil || len(left) > 0 {
		v.t.Errorf("%q ended with %v, and left %v", path, err, left)
	}
	harness.WantText(v.t, said, text)
}

// rangesRead counts the last fetch's requests for a part of an object whose name has text.
func (v vm) rangesRead(text string) (count int) {
	for call := range strings.Lines(v.content("calls")) {
		if strings.Contains(call, " -r ") && strings.Contains(call, text) {
			count++
		}
	}
	return count
}

func random(seed byte, size int) string {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return string(data)
}

func TestSmallFilesComeOutOfTheirPackWhateverTheirNames(t *testing.T) {
	v := newVM(t)
	files := map[string]string{
		"empty": "", "one": "1", "step 1/deep/model.pt": "weights", "-r": "dash", ` "$a" \n*? `: "shell",
		"two\nlines\t\n": "newline", "重み": "unicode", "caf\xe8": "not UTF-8", "caf\xe9": "not UTF-8 either",
	}
	links := map[string]string{"z": "step 1/deep/model.pt", "z\xff": "caf\xe9"}
	for name, content := range files {
		v.put("data/"+name, content)
	}
	for link, target := range links {
		harness.Must(t, os.Link(v.Path("data/"+target), v.Path("data/"+link)))
		files[link] = files[target]
	}
	v.save(nil)
	for name, content := range files {
		if said := v.expect(name, content); said != "" {
			t.Errorf("%q: it said %s", name, said)
		}
	}
}

func TestALargeFileIsJoinedFromThePacksOfSeveralUploads(t *testing.T) {
	v := newVM(t)
	start, end := random(1, 700*kib), random(2, 700*kib)
	before, after := start+end, start+random(3, 100*kib)+end+start
	v.save(map[string]string{"model": before})
	v.save(map[string]string{"model": after})
	kept := v.checkpoints()
	v.expect("./model", after)
	if old, all := v.rangesRead(kept[1].ID), v.rangesRead("packs/"); old == 0 || old == all || all > len(v.objects("packs")) {
		t.Errorf("it should read packs of both uploads, each once:\n%s", v.content("calls"))
	}
	v.expect("model", before, kept[1].ID)
}

func TestHolesStayHoles(t *testing.T) {
	v := newVM(t)
	const size = 8 * mib
	v.put("data/hollow", "")
	harness.Must(t, os.Truncate(v.Path("data/hollow"), size))
	disk, err := os.Create(v.Path("data/disk"))
	harness.Must(t, err)
	for _, offset := range []int64{2 * mib, 5*mib + 1} {
		_, err = disk.WriteAt([]byte(random(1, 100*kib)), offset)
		harness.Must(t, err)
	}
	harness.Must(t, disk.Truncate(size))
	harness.Must(t, disk.Close())
	v.save(nil)
	for _, name := range []string{"disk", "hollow"} {
		v.expect(name, v.content("data/"+name))
		var original, fetched syscall.Stat_t
		harness.Must(t, syscall.Stat(v.Path("data/"+name), &original))
		harness.Must(t, syscall.Stat(v.Path("out/file"), &fetched))
		if extra := (fetched.Blocks - original.Blocks) * 512; extra > mib {
			t.Errorf("%s takes %d bytes more than it did", name, extra)
		}
	}
}

func TestACheckpointOfOneFileIsNamedByADot(t *testing.T) {
	v := newVM(t)
	v.configure("path: $DIR/data/model")
	v.save(map[string]string{"model": "weights"})
	v.expect(".", "weights")
}

func TestBlocksAreFoundAfterAPruneHasMovedThem(t *testing.T) {
	v := newVM(t)
	v.configure("path: $DIR/data, keep: 1")
	model := random(1, 900*kib)
	v.save(map[string]string{"model": model})
	first := v.objects("packs")
	v.save(map[string]string{"model": model[:300*kib]})
	if latest := v.checkpoints()[0]; latest.Index.ID == latest.ID || slices.Contains(v.objects("packs"), first[0]) {
		t.Fatalf("nothing was moved: %+v", latest)
	}
	v.expect("model", model[:300*kib])
}

func TestVersion1IsReadAsItIsAndOnceItsObjectsServeAsPacks(t *testing.T) {
	v := newVM(t)
	golden, err := os.ReadFile(filepath.Join(harness.Root(), "internal/checkpoint/archive/testdata/v1/released-objects.json"))
	harness.Must(t, err)
	var released map[string][]byte
	harness.Must(t, json.Unmarshal(golden, &released))
	for name, data := range released {
		v.put(object(strings.TrimPrefix(name, "run/")), string(data))
	}
	files := map[string]string{"latest.json": `{"step": 2}`, "what?x=1&y #%2F 重み": "odd", "caf\xe9\n": "not an object's name"}
	for name, content := range files {
		harness.WantText(t, v.expect(name, content), "only the size was checked")
	}
	v.expect("empty", "")

	v.Run(0, "restore", "job")
	v.save(map[string]string{"new": "work"})
	v.put(object("files/20261229T234631Z-620c8c9fb4ca/what!x=1&y #%2F 重み"), "a wildcard would take this")
	for name, content := range files {
		if said := v.expect(name, content); said != "" || v.rangesRead("/files/")+v.rangesRead("/renamed/") != 1 {
			t.Errorf("%q should come from its old object, with a hash: %s\n%s", name, said, v.content("calls"))
		}
	}
}

func TestWhatWasSetAsideIsFetchedOnlyByItsID(t *testing.T) {
	v, stranger := newVM(t), vm{harness.NewMachine(t, ""), t}
	v.save(map[string]string{"model": "step 5000"})
	stranger.Configure("handlers:\n- {name: job, type: checkpoint, path: $DIR/data, restore: true, upload: 'file://" + v.Path(object("")) + "'}")
	stranger.put("data/model", "step 1")
	harness.WantText(t, stranger.Run(1, "save").Stdout.String(), "set aside")
	v.expect("model", "step 5000")
	v.expect("model", "step 1", v.checkpoints()[0].ID)
}

func TestItSaysWhatIsWrongAndLeavesNoFile(t *testing.T) {
	v := newVM(t)
	v.put("data/folder/model", "weights")
	v.expectFailure("cannot read gs://own-bucket/"+prefix+"/spot-agent-manifest.json", "folder/model")
	harness.Must(t, os.Symlink("folder/model", v.Path("data/latest")))
	v.save(nil)
	v.expectFailure(`the checkpoint has no "model"`, "model")
	v.expectFailure("it is a dir, not a file", "folder")
	v.expectFailure(`it is a symlink to "folder/model", not a file`, "latest")
	v.expectFailure("the store has no checkpoint 7", "folder/model", "7")

	pack, index, manifest := v.objects("packs")[0], v.objects("indexes")[0], object("spot-agent-manifest.json")
	retimed := []byte(v.content(index))
	retimed[4]++ // gzip's own checksum does not cover its header
	for _, c := range []struct{ object, content, want string }{
		{pack, "weighty", filepath.Base(pack) + " is damaged"},
		{pack, "weigh", filepath.Base(pack) + " is damaged"},
		{index, string(retimed), filepath.Base(index) + " is damaged"},
		{manifest, `{"version": 3}`, "the store has format 3"},
		{manifest, "", "spot-agent-manifest.json"},
		{manifest, "{", "spot-agent-manifest.json"},
	} {
		whole := v.content(c.object)
		v.put(c.object, c.content)
		v.expectFailure(c.want, "folder/model")
		v.put(c.object, whole)
	}
	harness.Must(t, os.Remove(v.Path(pack)))
	v.expectFailure("cannot read gs://own-"+pack, "folder/model")
}

func TestItOverwritesNothing(t *testing.T) {
	v := newVM(t)
	v.save(map[string]string{"model": "weights"})
	v.put("mine", "my own")
	said, err := v.Command(filepath.Join(harness.Root(), "examples/fetch-file.sh"), "gs://own-bucket/"+prefix, "model", "mine").CombinedOutput()
	if harness.WantText(t, string(said), "mine exists"); err == nil || v.content("mine") != "my own" {
		t.Errorf("it ended with %v, and the file has %q", err, v.content("mine"))
	}
}

func TestADatabaseComesWithItsCompanions(t *testing.T) {
	for path, name := range map[string]string{"data": "app.db", "data/app.db": "."} {
		t.Run(path, func(t *testing.T) {
			v := newVM(t)
			v.configure("path: $DIR/" + path)
			v.save(map[string]string{"app.db": "pages", "app.db-wal": "commits", "app.db-shm": "rebuilt"})
			said, err := v.fetch(name)
			if left, _ := os.ReadDir(v.Path("out")); err != nil || len(left) != 2 || v.content("out/file") != "pages" || v.content("out/file-wal") != "commits" {
				t.Fatalf("ended with %v, and left %v\n%s", err, left, said)
			}
			harness.Must(t, os.Remove(v.Path("out/file")))
			refusal, _ := v.Command(filepath.Join(harness.Root(), "examples/fetch-file.sh"), "gs://own-bucket/"+prefix, name, "out/file").CombinedOutput()
			harness.WantText(t, string(refusal), "out/file-wal exists")
		})
	}
}

func TestTheManualsBucketIsRefused(t *testing.T) {
	v := newVM(t)
	said, _ := v.Command(filepath.Join(harness.Root(), "examples/fetch-file.sh"), "gs://my-bucket/"+prefix, "model", "mine").CombinedOutput()
	if harness.WantText(t, string(said), "a bucket of your own"); v.Read("calls") != "" {
		t.Errorf("gcloud was called: %s", v.Read("calls"))
	}
}
