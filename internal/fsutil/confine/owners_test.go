package confine

import (
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
)

func TestAGroupIsPrivateOnlyWithNobodyElseInIt(t *testing.T) {
	defer func(passwd, group string) { passwdFile, groupFile = passwd, group }(passwdFile, groupFile)
	passwdFile, groupFile = filepath.Join(t.TempDir(), "passwd"), filepath.Join(t.TempDir(), "group")
	if err := errors.Join(
		os.WriteFile(passwdFile, []byte("root:x:0:0:\nhalt:x:7:0:\nann:x:1:11:\nbob:x:2:12:\ncy:x:3:13:\ndi:x:4:13:\ned:x:5:100:\n"), 0o600),
		os.WriteFile(groupFile, []byte("root:x:0:\nann:x:11:\nbob:x:12:ann\ncy:x:13:\nusers:x:100:\nadm:x:1:\n"), 0o600),
	); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		owner, group uint32
		private      bool
	}{{1, 0, true}, {1, 11, true}, {9, 9, true}, {0, 11, false}, {2, 12, false}, {3, 13, false}, {5, 100, false}, {1, 1, false}, {1, 9, false}} {
		if got := isPrivateGroup(c.group, []uint32{0, c.owner}); got != c.private {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

func TestAnACLThatLetsAnotherWriteIsAnExposure(t *testing.T) {
	const owner, mask, others = 0x01, 0x10, 0x20
	for entry, exposed := range map[aclEntry]bool{{aclUser, 6, 4321}: true, {aclUser, 4, 4321}: false, {aclUser, 6, 1234}: false} {
		path := filepath.Join(t.TempDir(), "file")
		acl, _ := binary.Append([]byte{2, 0, 0, 0}, binary.LittleEndian, []aclEntry{{owner, 6, 0}, entry, {aclOwningGroup, 4, 0}, {mask, 6, 0}, {others, 4, 0}})
		if err := errors.Join(os.WriteFile(path, nil, 0o600), unix.Setxattr(path, "system.posix_acl_access", acl, 0)); errors.Is(err, unix.EOPNOTSUPP) {
			t.Skip("the filesystem has no ACLs")
		} else if err != nil {
			t.Fatal(err)
		}
		if err := OwnedBy(path, 1234); (err != nil) != exposed {
			t.Errorf("%+v: got %v", entry, err)
		}
	}
}
