package archive

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"spot-agent/internal/checkpoint/format/index"
	"spot-agent/internal/fsutil/acl"
)

func (v vm) stat(name string) (stat unix.Stat_t) {
	v.t.Helper()
	must(v.t, unix.Lstat(v.file(name), &stat))
	return stat
}

// oneReader shows as mode 0640, though the file's group may not read.
func oneReader(uid int) string {
	return fmt.Sprintf("user::rw-,user:%d:r--,group::---,mask::r--,other::---", uid)
}

func (v vm) setACL(name, text string) {
	v.t.Helper()
	list, err := acl.Parse(text)
	must(v.t, err)
	f, err := os.Open(v.file(name))
	must(v.t, err, list.Set(int(f.Fd()), isFolder(v.file(name))), f.Close())
}

func (v vm) acl(name string) string {
	v.t.Helper()
	list, err := acl.Read(v.file(name), isFolder(v.file(name)))
	must(v.t, err)
	return list.String()
}

// withAccounts gives a VM users, each with a group of the same name and number.
func (v vm) withAccounts(numbers map[string]uint32) vm {
	list := register{
		noun:   "account",
		number: func(name string) (uint32, bool) { id, found := numbers[name]; return id, found },
		name: func(id uint32) string {
			for name, number := range numbers {
				if number == id {
					return name
				}
			}
			return ""
		},
	}
	v.accounts = accounts{list, list}
	return v
}

func TestOwnersComeBackByName(t *testing.T) {
	needRoot(t)
	server := start(t)
	source := newVM(t, server).withAccounts(map[string]uint32{"trainer": 998, "auditor": 997, "retired": 996, "gone": 995})
	v := newVM(t, server).withAccounts(map[string]uint32{"trainer": 997, "auditor": 998, "stranger": 996})
	source.write(files{"model": "1", "of-retired": "2", "of-gone": "3", "of-container": "4"})
	must(t, os.Symlink("model", source.file("link")))
	for name, id := range map[string]int{".": 998, "model": 998, "link": 998, "of-retired": 996, "of-gone": 995, "of-container": 70000} {
		must(t, os.Lchown(source.file(name), id, id))
	}
	source.setACL("model", "user::rw-,user:996:r--,user:997:r--,group::---,mask::r--,other::---")
	saved := source.save(nil)

	result := v.restore(RestoreOptions{}, Restored)
	for name, want := range map[string]uint32{".": 997, "model": 997, "link": 997, "of-retired": 0, "of-gone": 995, "of-container": 70000} {
		if stat := v.stat(name); stat.Uid != want || stat.Gid != want {
			t.Errorf("%s belongs to %d:%d, want %d", name, stat.Uid, stat.Gid, want)
		}
	}
	if got := v.acl("model"); got != oneReader(998) || len(result.Warnings) != 1 || !strings.Contains(result.Warnings[0], `"retired"`) {
		t.Errorf("ACL %s, warnings %q", got, result.Warnings)
	}
	v.restarted().restore(RestoreOptions{}, UpToDate)
	if again := v.save(nil); again.ID != saved.ID {
		t.Errorf("other numbers made a checkpoint: %+v", again)
	}
}

func TestAccessComesBackAsItWas(t *testing.T) {
	server := start(t)
	source, v := newVM(t, server), newVM(t, server)
	source.write(files{"private": "1", "plain": "2", "shared/f": "3"})
	const inherited = "user::rwx,group::r-x,other::---,default:user::rwx,default:group::r-x,default:group:1002:rwx,default:mask::rwx,default:other::---"
	source.setACL("private", oneReader(1001))
	source.setACL("shared", inherited)
	must(t, os.Chmod(source.file("shared"), 0o750|os.ModeSetgid))
	source.save(nil)

	// What is restored takes nothing from the folder that it lands in.
	must(t, os.MkdirAll(filepath.Dir(v.Path), 0o755))
	v.setACL("..", inherited)
	v.restore(RestoreOptions{}, Restored)
	v.expect(source.tree())
	for _, name := range []string{".", "private", "plain", "shared", "shared/f"} {
		if got, want := v.acl(name), source.acl(name); got != want {
			t.Errorf("%s has ACL %q, want %q", name, got, want)
		}
	}

	source.setACL("private", oneReader(1003))
	source.save(nil)
	if v.restore(RestoreOptions{Force: true}, Restored); v.acl("private") != oneReader(1003) {
		t.Errorf("a changed ACL came back as %q", v.acl("private"))
	}
}

func TestNoPrivilegedProgramComesBack(t *testing.T) {
	needRoot(t)
	server := start(t)
	source, v := newVM(t, server), newVM(t, server)
	source.write(files{"setuid": "1", "capable": "2", "forged": "3"})
	const capability = "security.capability"
	mayBindPorts := append([]byte{1, 0, 0, 2, 0, 1 << (unix.CAP_NET_BIND_SERVICE - 8)}, make([]byte, 14)...)
	must(t, unix.Chmod(source.file("setuid"), 0o6755), unix.Setxattr(source.file("capable"), capability, mayBindPorts, 0))
	source.forge(source.save(nil).ID, func(ix *index.Index) { index.ByPath(ix.Entries)["forged"].Mode = 0o6755 })
	v.restore(RestoreOptions{}, Restored)
	for _, name := range []string{"setuid", "forged"} {
		if mode := v.stat(name).Mode & 0o7777; mode != 0o755 {
			t.Errorf("%s has mode %o", name, mode)
		}
	}
	if _, err := unix.Getxattr(v.file("capable"), capability, nil); !errors.Is(err, unix.ENODATA) {
		t.Errorf("the capability: %v", err)
	}
}

func TestThePathKeepsTheAccessThatThisVMGaveIt(t *testing.T) {
	needRoot(t)
	server := start(t)
	source, v, bare := newVM(t, server), newVM(t, server), newVM(t, server)
	source.write(files{"f": "1"})
	giveToApp(t, source.Path)
	source.save(nil)

	must(t, os.MkdirAll(v.Path, 0o755), os.Chown(v.Path, 7, 8), unix.Chmod(v.Path, 0o2770))
	before := v.stat(".")
	v.restore(RestoreOptions{}, Restored)
	if after := v.stat("."); after.Ino != before.Ino || after.Mode != before.Mode || after.Uid != 7 || after.Gid != 8 {
		t.Errorf("it became %+v", after)
	}

	// Nobody chose what mkfs or Docker leaves, and it would lock the job out.
	must(t, os.MkdirAll(bare.Path, 0o755))
	bare.restore(RestoreOptions{}, Restored)
	expectOwner(t, bare.Path, app)
}

func TestHardLinksFollowTheCheckpoint(t *testing.T) {
	server := start(t)
	source, v := newVM(t, server), newVM(t, server)
	source.save(files{"a": "same", "b": "same"})
	v.restore(RestoreOptions{}, Restored)
	for _, isLinked := range []bool{true, false} {
		if must(t, os.Remove(source.file("b"))); isLinked {
			must(t, os.Link(source.file("a"), source.file("b")))
		} else {
			source.write(files{"b": "same"})
		}
		source.save(nil)
		v.expectAside(v.restore(RestoreOptions{}, Restored), nil)
		if v.expect(source.tree()); (v.stat("a").Ino == v.stat("b").Ino) != isLinked {
			t.Errorf("linked: %v", !isLinked)
		}
	}
}

func TestAFolderThatMkdirMadeGetsASharedFoldersAccess(t *testing.T) {
	needRoot(t)
	server := start(t)
	source, v := newVM(t, server), newVM(t, server)
	source.write(files{"f": "1"})
	must(t, os.Chown(source.Path, 0, 8), unix.Chmod(source.Path, 0o2770), os.MkdirAll(v.Path, 0o755))
	source.save(nil)
	v.restore(RestoreOptions{}, Restored)
	if got := v.stat("."); got.Gid != 8 || got.Mode&0o7777 != 0o2770 {
		t.Errorf("group %d, mode %o", got.Gid, got.Mode)
	}
}

func TestTheNumberThatOwnsThePathOutranksItsName(t *testing.T) {
	needRoot(t)
	server := start(t)
	source := newVM(t, server).withAccounts(map[string]uint32{"login": 1000})
	v := newVM(t, server).withAccounts(map[string]uint32{"login": 1001})
	source.write(files{"f": "1"})
	must(t, os.Chown(source.file("f"), 1000, 1000), os.MkdirAll(v.Path, 0o755), os.Chown(v.Path, 1000, 1000))
	source.save(nil)
	v.restore(RestoreOptions{}, Restored)
	expectOwner(t, v.file("f"), 1000)
}

func TestAModeThatAnotherVMChangedIsRestoredAndOneChangedHereStays(t *testing.T) {
	server := start(t)
	source, v := newVM(t, server), newVM(t, server)
	source.save(files{"key": "1"})
	v.restore(RestoreOptions{}, Restored)
	must(t, os.Chmod(source.file("key"), 0o600))
	source.save(nil)
	v.expectAside(v.restore(RestoreOptions{}, Restored), nil)
	v.expect(source.tree())
	must(t, os.Chmod(v.file("key"), 0o400))
	for range 2 {
		v.restore(RestoreOptions{}, UpToDate)
	}
	v.save(nil)
	expectLatest(t, server, v.tree())
}
