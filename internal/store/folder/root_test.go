package folder

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"spot-agent/handlers/finding"
	"spot-agent/internal/store"
	"spot-agent/internal/testutil/mountns"
)

func TestOnlyTheLastTwoPartsOfThePathAreCreated(t *testing.T) {
	dir := t.TempDir()
	if names := list(t, open(dir+"/a/b")); names != nil || tree(dir) != "" {
		t.Errorf("a listing gave %s, and made %q", names, tree(dir))
	}
	if err := create(t, open(dir+"/a/b/c"), "x", ""); !errors.Is(err, store.ErrNotFound) || tree(dir) != "" {
		t.Errorf("%v, and it made %q", err, tree(dir))
	}
	must(t, create(t, open(dir+"/a/b"), "x", ""))
	if err := open("/no-such-disk/run").List(t.Context(), "", nil); !errors.Is(err, store.ErrNotFound) {
		t.Errorf("directly in /: %v", err)
	}
}

func TestNamesThatAFolderCannotHoldAreRefused(t *testing.T) {
	s := open(t.TempDir() + "/store")
	for _, name := range []string{"", ".", "../a", "/a", "a//b", "a/", "a\n", scratchName + "/a", strings.Repeat("x", 256)} {
		if create(t, s, name, "") == nil || s.Delete(t.Context(), name) == nil {
			t.Errorf("%q was taken", name)
		}
	}
	if err := s.List(t.Context(), "../", nil); err == nil {
		t.Error("it listed the folder above")
	}
}

func TestEmptyFoldersGoAndOthersStay(t *testing.T) {
	s := unsynced(t.TempDir())
	must(t, create(t, s, "a/full/x", ""), os.MkdirAll(s.path+"/a/b/c/d", 0o700), os.MkdirAll(s.path+"/e/f", 0o700), os.Mkdir(s.path+"/g", 0o700))
	must(t, s.RemoveEmptyFolders(t.Context(), "a/"), s.RemoveEmptyFolders(t.Context(), "e/"))
	if got := tree(s.path); got != scratchName+" a a/full a/full/x g" {
		t.Error(got)
	}
}

// everyCall returns what each method makes of the object "a".
func everyCall(ctx context.Context, s *folderStore) map[string]error {
	a := store.Describe("a", []byte("1"))
	_, _, readErr := s.Read(ctx, "a", 1)
	rangeErr := s.ReadRange(ctx, a, 0, 1, io.Discard)
	return map[string]error{
		"Read": readErr, "ReadRange": rangeErr, "Verify": s.Verify(ctx, a), "List": s.List(ctx, "", func(store.Object) {}),
		"Create": s.Create(ctx, a, strings.NewReader("1")), "Put": s.Put(ctx, a, strings.NewReader("1"), store.Access{}),
		"Replace": s.Replace(ctx, "a", nil, 0), "Delete": s.Delete(ctx, "a"), "RemoveEmptyFolders": s.RemoveEmptyFolders(ctx, ""),
	}
}

func wantFinding(t *testing.T, findings []finding.Finding, status finding.Status, text string) {
	t.Helper()
	if last := findings[len(findings)-1]; last.Status != status || !strings.Contains(last.Message, text) {
		t.Errorf("want %s with %q: %+v", status, text, findings)
	}
}

func TestAStoreWhoseDiskIsNotMountedIsNeitherEmptyNorWritten(t *testing.T) {
	mountns.Run(t, func(dir string) {
		mountns.Shell(t, dir, `mkdir -p "my disk/old" real; ln -s "my disk" alias; ln -s real link; ln -s "my disk/run" dangling
			printf '%s\n' "#x $PWD none" "UUID=1 / ext4" "nas:/x $PWD/my\\040disk/ nfs nofail" "x $PWD/link x" "x $PWD/absent x" "/swap none swap" >fstab`)
		in := func(path string) *folderStore {
			s := open(dir + "/" + path)
			s.fstab = dir + "/fstab"
			return s
		}
		before := tree(dir)
		for _, path := range []string{"my disk", "my disk/old", "my disk/run", "my disk/a/b/c", "alias/run", "link/run", "absent/run", "dangling"} {
			for method, err := range everyCall(t.Context(), in(path)) {
				if !strings.Contains(fmt.Sprint(err), "mounted") || errors.Is(err, store.ErrNotFound) {
					t.Errorf("%s in %s: %v", method, path, err)
				}
			}
			wantFinding(t, in(path).diagnose(t.Context()), finding.Fail, "mounted")
		}
		if tree(dir) != before {
			t.Errorf("it made %s", tree(dir))
		}
		mountns.Shell(t, dir, `mount -t tmpfs none "my disk"; mount -t tmpfs none link`)
		s := in("alias/run")
		must(t, create(t, s, "a", ""), create(t, in("link/run"), "a", ""), create(t, in("my diskette"), "a", ""))
		mountns.Shell(t, dir, `umount "my disk"`)
		if err := create(t, s, "b", ""); !errors.Is(err, errNotMounted) {
			t.Errorf("after an unmount: %v", err)
		}
	})
}

func TestDiagnose(t *testing.T) {
	mountns.Run(t, func(dir string) {
		mountns.Shell(t, dir, `mkdir memory ro full disk; mount -t tmpfs -o mode=755 none memory; mount -t tmpfs -o ro none ro
			mount -t tmpfs -o size=4k,mode=755 none full; head -c 4096 /dev/zero >full/filler
			truncate -s 8M image; mkfs.ext4 -q image; mount -o loop image disk; mkdir -m 777 disk/open`)
		before := tree(dir)
		for path, want := range map[string]finding.Finding{
			"disk": {Status: finding.Pass, Message: "can be written"}, "disk/a/b": {Status: finding.Pass, Message: "will be created (ext4"},
			"disk/a/b/c": {Status: finding.Fail, Message: "there is no folder"}, "disk/open": {Status: finding.Warn, Message: "anyone can write"},
			"memory": {Status: finding.Warn, Message: "in memory"}, "ro": {Status: finding.Fail, Message: "read-only"},
			"full": {Status: finding.Fail, Message: "is full"}, "image": {Status: finding.Fail, Message: "not a directory"},
		} {
			wantFinding(t, open(dir+"/"+path).diagnose(t.Context()), want.Status, want.Message)
		}
		if tree(dir) != before {
			t.Errorf("it made %s", tree(dir))
		}
	})
}

func TestAFullDiskFailsAWriteAndKeepsNoDraft(t *testing.T) {
	mountns.Run(t, func(dir string) {
		mountns.Shell(t, dir, `mount -t tmpfs -o size=64k none .`)
		if err := create(t, open(dir), "a/b", strings.Repeat("x", 1<<20)); !errors.Is(err, unix.ENOSPC) || tree(dir) != scratchName {
			t.Errorf("%v, and it holds %s", err, tree(dir))
		}
	})
}

// A copy of a mounted image holds what has reached the disk, and nothing of the page cache.
func TestWhatWasReportedOutlivesAPowerCut(t *testing.T) {
	mountns.Run(t, func(dir string) {
		mountns.Shell(t, dir, `mkdir disk; truncate -s 8M image; mkfs.ext4 -q image; mount -o loop,commit=600,noauto_da_alloc image disk`)
		s := open(dir + "/disk/new/store")
		for i, c := range []struct {
			name, want string
			write      func() error
		}{
			{"a/b", "created", func() error { return create(t, s, "a/b", "created") }},
			{"c", "put", func() error { return put(t, s, "c", "put", store.Access{}) }},
			{"doc", "first", func() error { return s.Replace(t.Context(), "doc", []byte("first"), 0) }},
			{"doc", "second", func() error { _, at := read(t, s, "doc"); return s.Replace(t.Context(), "doc", []byte("second"), at) }},
			{"a/b", "", func() error { return s.Delete(t.Context(), "a/b") }},
		} {
			must(t, c.write())
			mountns.Shell(t, dir, fmt.Sprintf(`cp image cut%d; mkdir after%[1]d; mount -o loop cut%[1]d after%[1]d`, i))
			if got, _ := read(t, open(fmt.Sprint(dir, "/after", i, "/new/store")), c.name); got != c.want {
				t.Errorf("%s holds %q, want %q", c.name, got, c.want)
			}
		}
	})
}

func TestEveryCallReturnsThoughTheServerIsDead(t *testing.T) {
	mountns.Run(t, func(dir string) {
		fuse, err := unix.Open("/dev/fuse", unix.O_RDWR|unix.O_CLOEXEC, 0)
		must(t, err, unix.Mount("dead", dir, "fuse", 0, fmt.Sprintf("fd=%d,rootmode=40000,user_id=0,group_id=0", fuse)))
		defer unix.Close(fuse)
		s := open(dir + "/store")
		s.timeout = 10 * time.Millisecond
		for method, err := range everyCall(t.Context(), s) {
			if !strings.Contains(fmt.Sprint(err), "has not answered") {
				t.Errorf("%s: %v", method, err)
			}
		}
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
		defer cancel()
		wantFinding(t, s.diagnose(ctx), finding.Fail, "does not answer")
	})
}

func TestAnEmptyMountPointIsNoStoreThoughFstabLacksIt(t *testing.T) {
	temporary, _, err := nearest(os.TempDir())
	must(t, err)
	defer temporary.Close()
	if !isOnBootDisk(temporary) {
		t.Skip("the temporary folder is not on the boot disk")
	}
	mountns.Run(t, func(dir string) {
		mountns.Shell(t, dir, `mkdir bare used bound source mounted; touch used/note; mount --bind source bound; mount -t tmpfs none mounted`)
		mountParents = []string{dir} // this process runs no other test
		for _, path := range []string{"/bare", "/bare/run"} {
			for method, err := range everyCall(t.Context(), open(dir+path)) {
				if !errors.Is(err, errNotMounted) || tree(dir+"/bare") != "" {
					t.Errorf("%s in %s: %v", method, path, err)
				}
			}
		}
		for _, path := range []string{"/used/run", "/bound/run", "/mounted/run"} {
			must(t, create(t, open(dir+path), "a", ""))
		}
	})
}

func TestAListingOutlivesAPruneButNotItsStore(t *testing.T) {
	for removed, fails := range map[string]bool{"/packs": false, "": true} {
		s := unsynced(t.TempDir() + "/store")
		must(t, create(t, s, "packs/a/x", ""), create(t, s, "packs/b/x", ""))
		err := s.List(t.Context(), "packs/", func(store.Object) { must(t, os.RemoveAll(s.path+removed)) })
		if (err != nil) != fails || errors.Is(err, store.ErrNotFound) {
			t.Errorf("without %q: %v", removed, err)
		}
	}
}
