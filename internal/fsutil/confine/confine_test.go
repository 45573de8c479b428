package confine

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// app is in no /etc/passwd, so it has no group.
const app = 54321

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newTree makes home, which app owns, and three files of root's outside it.
func newTree(t *testing.T) (root string) {
	if os.Geteuid() != 0 {
		t.Skip("only root can make another user's files")
	}
	root = t.TempDir()
	must(t, errors.Join(
		os.Chmod(filepath.Dir(root), 0o755), os.Chmod(root, 0o755),
		os.Mkdir(root+"/home", 0o755), os.Chown(root+"/home", app, app), os.Mkdir(root+"/vault", 0o700),
		os.WriteFile(root+"/public", []byte("public"), 0o644),
		os.WriteFile(root+"/secret", []byte("secret"), 0o600),
		os.WriteFile(root+"/vault/hidden", []byte("hidden"), 0o644)))
	return root
}

func link(t *testing.T, target, path string, owner int) {
	t.Helper()
	must(t, errors.Join(os.Symlink(target, path), os.Lchown(path, owner, owner)))
}

// outcome is the file's content, or "refused".
func outcome(file *os.File, err error) string {
	if _, refused := errors.AsType[*Refusal](err); refused {
		return "refused"
	} else if err != nil {
		return err.Error()
	}
	defer file.Close()
	content, _ := io.ReadAll(file)
	return string(content)
}

func TestALinkReachesWhatItsMakerCould(t *testing.T) {
	root := newTree(t)
	must(t, os.WriteFile(root+"/home/by-root", []byte("by root"), 0o600))
	link(t, "../public", root+"/home/to-public", app)
	link(t, "../secret", root+"/home/to-secret", app)
	link(t, root+"/vault", root+"/home/to-vault", app)
	link(t, root, root+"/home/to-top", app)
	link(t, "../secret", root+"/home/moved", 0)
	link(t, "secret", root+"/planted", app)
	link(t, "secret", root+"/roots-own", 0)
	for path, want := range map[string]string{
		"home/to-public": "public", "home/to-top/public": "public", "roots-own": "secret", "home/by-root": "by root", "home/../secret": "secret",
		"home/to-secret": "refused", "home/to-vault/hidden": "refused", "home/to-top/secret": "refused", "home/to-top/roots-own": "refused",
		"home/moved": "refused", "planted": "refused", "home/to-vault/../secret": "refused",
	} {
		if got := outcome(OpenFile(root+"/"+path, os.O_RDONLY, 0)); got != want {
			t.Errorf("%s: got %q, want %q", path, got, want)
		}
	}
	if got := outcome(OpenSecret(root + "/home/by-root")); got != "refused" {
		t.Errorf("a secret that the folder's owner could have renamed into place: got %q", got)
	}
}

func TestNothingIsWrittenOrMadeBeyondTheUsersReach(t *testing.T) {
	root := newTree(t)
	link(t, root, root+"/home/to-top", app)
	link(t, root+"/new", root+"/home/dangling", app)
	for _, path := range []string{"to-top/public", "to-top/new", "dangling"} {
		if file, err := OpenFile(root+"/home/"+path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600); err == nil {
			t.Errorf("%s was opened for writing", file.Name())
		}
	}
	if _, err := MkdirAll(root+"/home/to-top/new/deeper", 0o755); !errors.Is(err, os.ErrPermission) {
		t.Errorf("MkdirAll: got %v", err)
	}
	if _, err := os.Lstat(root + "/new"); err == nil || outcome(os.Open(root+"/public")) != "public" {
		t.Error("the tree was changed")
	}
}

func TestNewFoldersBelongToTheOwnerAbove(t *testing.T) {
	made, err := MkdirAll(newTree(t)+"/home/run/data", 0o755)
	must(t, err)
	defer made.Close()
	if made.Stat.Uid != app || made.folder().owner != app {
		t.Errorf("the owners are %d and %d", made.folder().owner, made.Stat.Uid)
	}
}

func TestWhatIsBelowASteeredFolderIsSteered(t *testing.T) {
	root := newTree(t)
	link(t, root, root+"/home/to-top", app)
	folder, err := Resolve(root+"/home/to-top", Read|Enter)
	must(t, err)
	defer folder.Close()
	if _, err := folder.Resolve("secret", Read); !errors.Is(err, os.ErrPermission) {
		t.Errorf("got %v", err)
	}
	public, err := folder.Resolve("public", Read)
	must(t, err)
	must(t, public.Close())
}

func TestAHardLinkCountsWhereAnyoneCanMakeOne(t *testing.T) {
	root := newTree(t)
	must(t, os.Link(root+"/secret", root+"/home/linked"))
	defer func(real string) { hardLinkSetting = real }(hardLinkSetting)
	hardLinkSetting = root + "/setting"
	for setting, want := range map[string]string{"0\n": "refused", "1\n": "secret"} {
		must(t, os.WriteFile(hardLinkSetting, []byte(setting), 0o600))
		if got := outcome(OpenFile(root+"/home/linked", os.O_RDONLY, 0)); got != want {
			t.Errorf("protected_hardlinks=%q: got %q, want %q", setting, got, want)
		}
	}
}

func TestAnACLGivesReach(t *testing.T) {
	root := newTree(t)
	link(t, "../secret", root+"/home/token", app)
	acl, _ := binary.Append([]byte{2, 0, 0, 0}, binary.LittleEndian, []aclEntry{{0x01, 6, 0}, {aclUser, 4, app}, {aclOwningGroup, 0, 0}, {0x10, 4, 0}, {0x20, 0, 0}})
	if err := unix.Setxattr(root+"/secret", "system.posix_acl_access", acl, 0); err != nil {
		t.Skip("this filesystem has no ACLs: ", err)
	}
	if got := outcome(OpenFile(root+"/home/token", os.O_RDONLY, 0)); got != "secret" {
		t.Errorf("reading: got %q", got)
	}
	if got := outcome(OpenFile(root+"/home/token", os.O_RDWR, 0)); got != "refused" {
		t.Errorf("writing: got %q", got)
	}
}

func TestAPipeIsReachedThroughItsDescriptor(t *testing.T) {
	reader, writer, err := os.Pipe()
	must(t, err)
	defer reader.Close()
	_, _ = writer.WriteString("piped")
	file, err := OpenFile(fmt.Sprint("/dev/fd/", reader.Fd()), os.O_RDONLY, 0)
	must(t, writer.Close())
	if got := outcome(file, err); got != "piped" {
		t.Errorf("got %q", got)
	}
}

// With no other user about, a path leads exactly where the kernel takes it.
func TestResolveAgreesWithTheKernel(t *testing.T) {
	random, root := rand.New(rand.NewPCG(1, 2)), t.TempDir()
	names := []string{"a", "b", "f", "l", "m", "..", "."}
	steps := func(n int) string {
		var parts []string
		for range 1 + random.IntN(n) {
			parts = append(parts, names[random.IntN(len(names))])
		}
		return strings.Join(parts, "/")
	}
	for _, dir := range []string{"", "/a", "/b", "/a/a", "/a/b"} {
		must(t, errors.Join(os.MkdirAll(root+dir, 0o755), os.WriteFile(root+dir+"/f", nil, 0o600),
			os.Symlink(steps(2), root+dir+"/l"), os.Symlink(root+"/"+steps(2), root+dir+"/m")))
	}
	for range 2000 {
		path := root + "/" + steps(4)
		want, wantErr := os.Stat(path)
		got, err := Stat(path)
		if errors.Unwrap(err) != errors.Unwrap(wantErr) || err == nil && !os.SameFile(got, want) { //nolint:errorlint // bare errnos
			t.Fatalf("%s: got %v, and the kernel says %v", path, err, wantErr)
		}
	}
}

func TestBelowFollowsNoSymlink(t *testing.T) {
	root := t.TempDir()
	must(t, errors.Join(os.MkdirAll(root+"/real/sub", 0o755), os.Symlink("real", root+"/swapped")))
	top, err := Resolve(root, Enter)
	must(t, err)
	defer top.Close()
	if _, err := top.Below("swapped/sub", Look); !errors.Is(err, unix.ELOOP) {
		t.Errorf("got %v", err)
	}
	sub, err := top.Below("real/sub", Look)
	must(t, err)
	must(t, sub.Close())
}

func TestASharedFolderGivesNoRightOverOthersFiles(t *testing.T) {
	root := newTree(t)
	must(t, errors.Join(os.Mkdir(root+"/shared", 0o777), os.Chmod(root+"/shared", 0o777|os.ModeSticky)))
	link(t, root+"/shared", root+"/home/to-shared", app)
	shared, err := Resolve(root+"/home/to-shared", Write|Enter)
	must(t, err)
	defer shared.Close()
	must(t, shared.AllowsRemoving(app))
	if shared.AllowsRemoving(0) == nil || shared.Allows(Own) == nil {
		t.Error("the user could remove root's file, or change the folder's mode")
	}
}

func TestNewFoldersCanBeMadeForAUser(t *testing.T) {
	made, err := MkdirAllFor(newTree(t)+"/lib/job", 0o755, app, app+1)
	must(t, err)
	defer made.Close()
	if made.Stat.Uid != app || made.Stat.Gid != app+1 || made.folder().owner != app {
		t.Errorf("the owners are %d and %d:%d", made.folder().owner, made.Stat.Uid, made.Stat.Gid)
	}
}

func TestNobodySteersWhatIsInAPrivateFolder(t *testing.T) {
	root := newTree(t)
	link(t, ".", root+"/home/here", app)
	link(t, root, root+"/home/to-top", app)
	for path, allowed := range map[string]bool{"here": true, "to-top": false} {
		folder, err := Resolve(root+"/home/"+path, Enter)
		must(t, err)
		made, err := folder.MkdirPrivate("private")
		if (err == nil) != allowed {
			t.Fatalf("%s: got %v", path, err)
		} else if allowed {
			must(t, errors.Join(made.Allows(Read|Write|Enter), made.Close()))
		}
		must(t, folder.Close())
	}
}
