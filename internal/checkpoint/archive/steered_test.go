package archive

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"

	"spot-agent/internal/checkpoint/archive/archivetest"
	"spot-agent/internal/checkpoint/format"
	"spot-agent/internal/fsutil/confine"
	"spot-agent/internal/store/gcs/gcstest"
)

const app = 54321

// inHome returns a VM whose path is home/run/data. app owns home, and run is missing.
func inHome(t *testing.T, server *gcstest.Server) (v vm, disk string) {
	needRoot(t)
	v, disk = newVM(t, server), t.TempDir()
	v.Path = disk + "/home/run/data"
	must(t, os.Chmod(filepath.Dir(disk), 0o755), os.Chmod(disk, 0o755), os.Mkdir(disk+"/home", 0o755), os.Chown(disk+"/home", app, app))
	return v, disk
}

func giveToApp(t *testing.T, root string) {
	must(t, filepath.Walk(root, func(path string, _ os.FileInfo, _ error) error { return os.Lchown(path, app, app) }))
}

func expectRefused(t *testing.T, what string, err error) {
	t.Helper()
	if _, refused := errors.AsType[*confine.Refusal](err); !refused {
		t.Errorf("%s: got %v", what, err)
	}
}

func TestASteeredPathIsNotUploadedBeyondTheUsersReach(t *testing.T) {
	server := start(t)
	for _, closed := range []string{"", "data", "data/sub", "data/sub/secret"} {
		v, disk := inHome(t, server)
		archivetest.Write(t, disk+"/vault", files{"data/sub/secret": "s"})
		must(t, os.Chmod(disk+"/vault/"+closed, 0o700), os.Symlink("../vault", disk+"/home/run"))
		_, err := v.try(t.Context())
		expectRefused(t, "with "+closed+" closed", err)
	}
	if sent := server.Names(""); sent != nil {
		t.Errorf("sent %v", sent)
	}
}

func TestASteeredPathIsNotRestoredBeyondTheUsersReach(t *testing.T) {
	server := start(t)
	newVM(t, server).save(files{"planted": "1"})
	for name, prepare := range map[string]func(vault string) error{
		"closed":    func(vault string) error { return os.Chmod(vault, 0o700) },
		"read-only": func(string) error { return nil },
		"absent":    func(vault string) error { return os.RemoveAll(vault + "/data") },
		"sticky": func(vault string) error {
			return errors.Join(os.Chmod(vault, 0o777|os.ModeSticky), os.Chmod(vault+"/data", 0o777|os.ModeSticky), os.Chmod(vault+"/data/sub", 0o777))
		},
		"root's subfolder": func(vault string) error {
			return errors.Join(os.Chown(vault, app, app), os.Chown(vault+"/data", app, app))
		},
	} {
		v, disk := inHome(t, server)
		archivetest.Write(t, disk+"/vault", files{"data/sub/precious": "p"})
		must(t, prepare(disk+"/vault"), os.Symlink("../vault", disk+"/home/run"))
		before := archivetest.Describe(t, disk)
		_, err := v.Restore(t.Context(), RestoreOptions{Force: true})
		expectRefused(t, name, err)
		if diff := cmp.Diff(before, archivetest.Describe(t, disk)); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
}

func TestAUsersOwnLinkAndRootsOwnFilesWork(t *testing.T) {
	server := start(t)
	v, disk := inHome(t, server)
	v.write(files{"by-root": "1"})
	giveToApp(t, disk+"/home")
	must(t, os.Chown(v.file("by-root"), 0, 0), os.Chmod(v.file("by-root"), 0o600))
	v.save(nil)

	linked, disk := inHome(t, server)
	archivetest.Write(t, disk+"/ssd", files{"data/stray": "2"})
	giveToApp(t, disk+"/ssd")
	must(t, os.Symlink("../ssd", disk+"/home/run"))
	must(t, os.Chmod(v.file("by-root"), 0o644))
	v.save(nil)
	aside := linked.expectAside(linked.restore(RestoreOptions{Force: true}, Restored), files{"stray": "2"})
	linked.expect(v.tree())
	linked.save(nil)
	expectOwner(t, aside, app)
}

func TestAFolderSwappedForASymlinkLeadsNowhere(t *testing.T) {
	server := start(t)
	v, disk := inHome(t, server)
	archivetest.Write(t, disk+"/vault", files{"f": "secret"})
	vault := archivetest.Describe(t, disk+"/vault")
	swapSub := func() {
		_ = errors.Join(os.Rename(v.file("sub"), disk+"/home/sub"), os.Symlink(disk+"/vault", v.file("sub")))
	}

	v.write(files{"sub/f": "public"})
	once(server, gcstest.Download, format.ManifestName, func() gcstest.Fault {
		swapSub()
		return nil
	})
	v.save(nil)
	for _, name := range server.Names(prefix + format.PackFolder) {
		if sent := string(server.Get(name)); sent != "public" {
			t.Errorf("sent %q", sent)
		}
	}

	must(t, os.Remove(v.file("sub")), os.Rename(disk+"/home/sub", v.file("sub")))
	newVM(t, server).save(files{"sub/f": "planted"})
	v.beforeMove = swapSub
	_, err := v.Restore(t.Context(), RestoreOptions{Force: true})
	if diff := cmp.Diff(vault, archivetest.Describe(t, disk+"/vault")); err == nil || diff != "" {
		t.Errorf("%v\n%s", err, diff)
	}
}

func TestTheStateFileIsNotWrittenBeyondTheUsersReach(t *testing.T) {
	v, disk := inHome(t, start(t))
	must(t, os.Mkdir(disk+"/vault", 0o755), os.Symlink("../vault", disk+"/home/state"))
	v.StateFile, v.SpareFile = disk+"/home/state/ckpt.json", ""
	expectRefused(t, "saving", v.saveState(&state{}))
}

func expectOwner(t *testing.T, path string, want uint32) {
	t.Helper()
	var stat syscall.Stat_t
	if must(t, syscall.Lstat(path, &stat)); stat.Uid != want {
		t.Errorf("%s belongs to %d, want %d", path, stat.Uid, want)
	}
}

func TestMissingParentsAreMadeOnlyForACheckpointAndBelongToItsJob(t *testing.T) {
	server := start(t)
	v, disk := inHome(t, server)
	before := archivetest.Describe(t, disk)
	v.restore(RestoreOptions{}, NothingSaved)
	v.restore(RestoreOptions{KeepLocal: true}, KeptLocal)
	if diff := cmp.Diff(before, archivetest.Describe(t, disk)); diff != "" {
		t.Error(diff)
	}

	source := newVM(t, server)
	source.save(files{"a": "1"})
	v.restore(RestoreOptions{}, Restored)
	expectOwner(t, disk+"/home/run", app)

	giveToApp(t, source.Path)
	source.save(nil)
	v.Path = disk + "/lib/job/data"
	v.restore(RestoreOptions{}, Restored)
	expectOwner(t, disk+"/lib/job", app)
	expectOwner(t, disk, 0)
}
