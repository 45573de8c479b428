package storage

import (
	"os"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"

	"spot-agent/internal/checkpoint/archive/archivetest"
	"spot-agent/internal/store/gcs/gcstest"
	"spot-agent/test/internal/harness"
)

const nobody = 65534

// laptop has no config and no metadata server, and its user is not root.
type laptop struct {
	vm
	uid int
}

func newLaptop(t *testing.T, server *gcstest.Server) laptop {
	l := laptop{newVM(t, server, ""), os.Geteuid()}
	l.Env = append(l.Env, "GCE_METADATA_HOST=127.0.0.1:1")
	harness.Must(t, os.Remove(l.Path("config.yaml")))
	if l.uid == 0 {
		l.uid = nobody
		harness.Must(t, os.Chown(l.Dir, nobody, nobody))
	}
	return l
}

func (l laptop) restoreFrom(wantStatus int, args ...string) string {
	l.t.Helper()
	return l.restoreFromAs(l.uid, wantStatus, args...)
}

// restoreFromAs runs `restore --from` with no config, and returns all that it printed.
func (v vm) restoreFromAs(uid, wantStatus int, args ...string) string {
	v.t.Helper()
	cmd := v.Command(harness.Binary(), append([]string{"restore", "--from"}, args...)...)
	if uid != os.Geteuid() {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uint32(uid), Gid: uint32(uid)}}
	}
	p := harness.Start(v.t, cmd)
	if status := p.Wait(); status != wantStatus {
		v.t.Fatalf("restore --from %v: exit status %d, want %d", args, status, wantStatus)
	}
	return p.Stdout.String() + p.Stderr.String()
}

func TestAnyoneWhoCanReadTheStoreFetchesACopy(t *testing.T) {
	server := start(t)
	v := newVM(t, server, restoring)
	v.write(files{"model": "first", "eval/loss.csv": "1,2", "eval/notes": "n"})
	v.Run(0, "save")
	v.write(files{"model": "second"})
	v.Run(0, "save")
	earlier := v.checkpoints()[1].ID
	server.SetHook(func(r gcstest.Request) gcstest.Fault {
		if r.Op == gcstest.Insert || r.Op == gcstest.Delete {
			t.Errorf("a write: %v", r)
		}
		return nil
	})

	l := newLaptop(t, server)
	expectText(t, l.restoreFrom(0, bucketURL, "--list"), "^2 checkpoints in "+bucketURL)
	expectText(t, l.restoreFrom(0, bucketURL+"/", "--to", "all"), "^restored "+l.Path("all")+" .*: 3 files, 10 B in .*\n$")
	expectText(t, l.restoreFrom(0, bucketURL, "--to", "all"), "already matches")
	l.restoreFrom(0, bucketURL, "--to", "some/of/it", "--only", "*.csv")
	l.restoreFrom(0, bucketURL, "--to", "some/of/it", "--only", "model", "--checkpoint", earlier)
	expectNames(t, l.Dir, "all/eval/loss.csv", "all/eval/notes", "all/model", "some/of/it/eval/loss.csv", "some/of/it/model")
	for name, want := range (files{"all/model": "second", "some/of/it/model": "first", "some/of/it/eval/loss.csv": "1,2"}) {
		info, err := os.Stat(l.Path(name))
		harness.Must(t, err)
		if owner := int(info.Sys().(*syscall.Stat_t).Uid); l.Read(name) != want || owner != l.uid {
			t.Errorf("%s holds %q, and belongs to user %d", name, l.Read(name), owner)
		}
	}
}

func TestAGroupThatCannotBeKeptOpensAFileToNoOther(t *testing.T) {
	server := start(t)
	v, l := newVM(t, server, restoring), newLaptop(t, server)
	if l.uid == os.Geteuid() {
		t.Skip("only root can run it as a user outside the files' group")
	}
	v.write(files{"group": "1", "all": "2"})
	harness.Must(t, os.Chmod(v.data+"/group", 0o660))
	harness.Must(t, os.Chmod(v.data+"/all", 0o664))
	v.Run(0, "save")
	l.restoreFrom(0, bucketURL, "--to", "copy")
	expectText(t, l.restoreFrom(0, bucketURL, "--to", "copy"), "already matches")
	for name, want := range map[string]os.FileMode{"group": 0o600, "all": 0o644} {
		info, err := os.Stat(l.Path("copy/" + name))
		if harness.Must(t, err); info.Mode() != want {
			t.Errorf("%s has mode %v, want %v", name, info.Mode(), want)
		}
	}
}

func TestWhatRestoreFromRefuses(t *testing.T) {
	server := start(t)
	saved(t, server)
	l := newLaptop(t, server)
	l.writeOld("mine/thesis", "the only copy")
	expectText(t, l.restoreFrom(1, bucketURL, "--to", "mine"), "unrelated files.*pick files with --only")
	expectText(t, l.restoreFrom(1, bucketURL+"-typo", "--to", "out"), "has no checkpoint")
	expectText(t, l.restoreFrom(1, bucketURL, "--to", "out", "--only", "*.typo"), "matches no file")
	expectText(t, l.restoreFrom(2, bucketURL), "needs --to FOLDER")
	expectText(t, l.restoreFrom(2, "checkpoints/run", "--to", "out"), "expected gs://BUCKET/PREFIX")
	expectText(t, l.restoreFrom(1, bucketURL+"-typo", "--list"), "has no checkpoint")
	expectText(t, l.restoreFrom(1, "file://"+l.Path("typo"), "--list"), "has no checkpoint")
	expectText(t, l.restoreFrom(1, bucketURL, "--to", "out", "--only", "model", "--only", "*.typo"), `--only "\*.typo" matches no file`)
	expectText(t, l.restoreFrom(2, bucketURL, "--to", "mine/thesis"), "thesis is not a folder")
	expectText(t, l.restoreFrom(2, bucketURL, "--list", "--force"), "--list does not go with --force")
	harness.Must(t, os.Mkdir(l.Path("closed"), 0o555))
	expectText(t, l.restoreFrom(1, bucketURL, "--to", "closed/out"), l.Path("closed/out")+" needs a new folder in "+l.Path("closed")+": permission denied")
	expectNames(t, l.Dir, "mine/thesis")
}

func TestRestoreFromFollowsTheSymlinkThatItIsGiven(t *testing.T) {
	server := start(t)
	v, l := saved(t, server), newLaptop(t, server)
	harness.Must(t, os.Mkdir(l.Path("disk"), 0o755))
	harness.Must(t, os.Chown(l.Path("disk"), l.uid, -1))
	harness.Must(t, os.Symlink("disk", l.Path("link")))
	l.restoreFrom(0, bucketURL, "--to", "link", "--only", "model", "--only", "!*.absent")
	if l.Read("disk/model") != v.Read("data/model") {
		t.Errorf("it holds %q", l.Read("disk/model"))
	}
	l.Write("disk/model", "newer")
	expectText(t, l.restoreFrom(1, bucketURL, "--to", "link", "--only", "model"), "choose an empty folder, or move")
}

func TestSomeFilesAreRestoredBesideTheirStore(t *testing.T) {
	server := startUnused(t)
	for name, c := range map[string]struct {
		path, only string
		data       files
		refusal    string
	}{
		"beside it":                  {"data", "*.csv", files{"a.csv": "1", "jobs/b.csv": "2", "jobs/store/other": "3"}, ""},
		"inside it":                  {"data", "*.csv", files{"a.csv": "1", "jobs/store/b.csv": "2"}, `"jobs/store/b.csv"`},
		"in its place":               {"data", "jobs/", files{"jobs/store": "1"}, `"jobs/store"`},
		"in its parent's place":      {"data", "*", files{"jobs": "1"}, `"jobs"`},
		"one file in such a place":   {"data/jobs", "*", files{"jobs": "1"}, `"jobs"`},
		"one file with another name": {"data/a.csv", "*", files{"a.csv": "1"}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			v := newVM(t, server, "upload: 'file://$DIR/disk/jobs/store'")
			v.editPath(c.path)
			v.write(c.data)
			harness.Must(t, os.Mkdir(v.Path("disk"), 0o755))
			v.Run(0, "save")
			store := v.Path("disk/jobs/store")
			before := archivetest.Describe(t, store)
			restore := func(wantStatus int, args ...string) string {
				return v.restoreFromAs(os.Geteuid(), wantStatus, append([]string{"file://" + store, "--force"}, args...)...)
			}
			expectText(t, restore(2, "--to", "disk"), "store inside the folder --to.*--only")
			restore(2, "--to", store, "--only", c.only)
			if c.refusal != "" {
				expectText(t, restore(1, "--to", "disk", "--only", c.only), c.refusal+" .* where the store is")
			} else if restore(0, "--to", "disk", "--only", c.only); v.Read("disk/a.csv") != "1" || v.Read("disk/jobs/b.csv") != c.data["jobs/b.csv"] {
				t.Errorf("restored: %v", archivetest.Describe(t, v.Path("disk")))
			}
			if diff := cmp.Diff(before, archivetest.Describe(t, store)); diff != "" {
				t.Errorf("the store has changed (-before +after):\n%s", diff)
			}
		})
	}
}
