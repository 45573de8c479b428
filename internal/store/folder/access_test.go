package folder

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"spot-agent/internal/store"
)

const app, team, other = 54321, 54400, 54322

// folderOf makes a folder of app's, in one that anyone can enter.
func folderOf(t *testing.T, mode uint32) string {
	if os.Geteuid() != 0 {
		t.Skip("only root can make another user's files")
	}
	dir := t.TempDir()
	must(t, os.Chmod(filepath.Dir(dir), 0o755), os.Chown(dir, app, team), unix.Chmod(dir, mode))
	return dir
}

func accessOf(path string) string {
	var stat unix.Stat_t
	if err := unix.Lstat(path, &stat); err != nil {
		return err.Error()
	}
	return fmt.Sprintf("%d:%d %o", stat.Uid, stat.Gid, stat.Mode&0o7777)
}

func TestWhatRootWritesBelongsToTheFoldersOwner(t *testing.T) {
	for mode, want := range map[uint32][2]string{
		0o755: {"600", "700"}, 0o775: {"600", "700"}, 0o2755: {"600", "700"}, 0o1777: {"600", "700"}, 0o2775: {"660", "2770"},
	} {
		dir := folderOf(t, mode)
		s := unsynced(dir + "/new/store")
		must(t, create(t, s, "a/b", ""), s.Replace(t.Context(), "doc", nil, 0))
		for path, want := range map[string]string{
			"new": want[1], "new/store": want[1], "new/store/a": want[1], "new/store/" + scratchName: want[1], "new/store/a/b": want[0], "new/store/doc": want[0],
		} {
			if got := accessOf(dir + "/" + path); got != "54321:54400 "+want {
				t.Errorf("in a folder of mode %o, %s is %s", mode, path, got)
			}
		}
	}
}

func TestPutGivesTheSourcesAccessAndNoMore(t *testing.T) {
	dir := folderOf(t, 0o755)
	// As after setfacl -d -m u:54322:rwx.
	const acl = "\x02\x00\x00\x00" + "\x01\x00\x07\x00\xff\xff\xff\xff" + "\x02\x00\x07\x00\x32\xd4\x00\x00" +
		"\x04\x00\x05\x00\xff\xff\xff\xff" + "\x10\x00\x07\x00\xff\xff\xff\xff" + "\x20\x00\x05\x00\xff\xff\xff\xff"
	s := unsynced(dir)
	must(t, os.Mkdir(dir+"/"+scratchName, 0o700), unix.Setxattr(dir+"/"+scratchName, "system.posix_acl_default", []byte(acl), 0))
	must(t, put(t, s, "out/run", "", store.Access{UID: other, GID: other, Mode: 0o750 | fs.ModeSetuid | fs.ModeSetgid | fs.ModeSticky | 0o7000}))
	if file, folder := accessOf(dir+"/out/run"), accessOf(dir+"/out"); file != "54322:54322 750" || folder != "54321:54400 755" {
		t.Errorf("the file is %s, and its folder %s", file, folder)
	}
	if _, err := unix.Getxattr(dir+"/out/run", "system.posix_acl_access", nil); !errors.Is(err, unix.ENODATA) {
		t.Errorf("its ACL: %v", err)
	}
}

func TestAFileThatCannotBeGivenAwayOpensToNoOtherGroup(t *testing.T) {
	dir := folderOf(t, 0o755)
	for mode, want := range map[fs.FileMode]string{0o640: "600", 0o664: "644", 0o604: "600"} {
		path, done := dir+"/"+mode.String(), make(chan error)
		go func() {
			runtime.LockOSThread() // for good, so that no other goroutine gets this thread's user
			_ = unix.Setfsuid(app)
			file, err := os.Create(path)
			if err == nil {
				err = errors.Join(give(file, store.Access{UID: other, GID: other, Mode: mode}), file.Close())
			}
			done <- err
		}()
		if must(t, <-done); accessOf(path) != "54321:0 "+want {
			t.Errorf("for %o: %s", mode, accessOf(path))
		}
	}
}

func TestAUsersLinksReachNothingOfRoots(t *testing.T) {
	home := folderOf(t, 0o755)
	private := filepath.Dir(home) + "/private"
	must(t, os.Mkdir(private, 0o755), os.WriteFile(private+"/secret", []byte("secret"), 0o600), os.Mkdir(private+"/empty", 0o700),
		os.Symlink(private, home+"/steered"), os.Symlink(private+"/secret", home+"/file"), syscall.Mkfifo(home+"/fifo", 0o600),
		os.Mkdir(home+"/store", 0o755), os.Symlink(private, home+"/store/"+scratchName))
	for _, c := range []struct{ path, name string }{
		{home + "/steered", "secret"}, {home + "/steered/new", "a"}, {home, "steered/secret"}, {home, "file"}, {home, "fifo"}, {home + "/store", "a"},
	} {
		s := unsynced(c.path)
		if data, _, err := s.Read(t.Context(), c.name, 100); err == nil || len(data) > 0 {
			t.Errorf("%v: read %q", c, data)
		}
		if create(t, s, c.name, "secret") == nil || s.Replace(t.Context(), c.name, nil, 0) == nil {
			t.Errorf("%v: a write succeeded", c)
		}
		_, _, _ = put(t, s, c.name, "", store.Access{}), s.Delete(t.Context(), c.name), s.RemoveEmptyFolders(t.Context(), "")
		if text, _ := os.ReadFile(private + "/secret"); tree(private) != "empty secret" || string(text) != "secret" {
			t.Fatalf("%v: root's folder holds %s, and its file %q", c, tree(private), text)
		}
	}
	if err := create(t, open(home+"/steered"), "a", ""); !errors.Is(err, store.ErrDenied) || !strings.Contains(err.Error(), "could have pointed it") {
		t.Error(err)
	}
	if names := list(t, open(home)); names != nil {
		t.Errorf("listed %s", names)
	}
}
