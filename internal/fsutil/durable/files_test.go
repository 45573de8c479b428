package durable

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"spot-agent/internal/fsutil/confine"
)

func TestATreeIsSyncedWithoutFollowingItsSymlinks(t *testing.T) {
	dir := t.TempDir()
	err := errors.Join(os.MkdirAll(dir+"/tree/sub", 0o755), os.WriteFile(dir+"/tree/sub/f", nil, 0o600),
		os.Symlink(dir, dir+"/tree/out"), os.Symlink("tree", dir+"/link"))
	if err := errors.Join(err, Trees(dir+"/link", dir+"/tree/sub/f")); err != nil {
		t.Fatal(err)
	}
	top, err := confine.Resolve(dir+"/link", confine.Read)
	if err != nil {
		t.Fatal(err)
	}
	defer top.Close()
	members, err := appendMembers(nil, top)
	if want := []member{{top, "./"}, {top, "./sub"}, {top, "./sub/f"}}; err != nil || !slices.Equal(members, want) {
		t.Errorf("got %v, %v", members, err)
	}
}

func TestAUsersSymlinkOpensNothingOfRoots(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can make another user's files")
	}
	const app = 54321
	dir := t.TempDir()
	err := errors.Join(os.Chmod(filepath.Dir(dir), 0o755), os.Chmod(dir, 0o755),
		os.Mkdir(dir+"/home", 0o755), os.Chown(dir+"/home", app, app), os.WriteFile(dir+"/home/by-root", nil, 0o600),
		os.WriteFile(dir+"/secret", nil, 0o600), os.Symlink("../secret", dir+"/home/steered"))
	if err := errors.Join(err, Trees(dir+"/home")); err != nil {
		t.Fatal(err)
	}
	for _, err := range []error{Trees(dir + "/home/steered"), syncPath(dir+"/home/steered", func(int) error { return nil })} {
		if _, refused := errors.AsType[*confine.Refusal](err); !refused {
			t.Errorf("got %v", err)
		}
	}
}
