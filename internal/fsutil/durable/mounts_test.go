package durable

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"spot-agent/internal/testutil/mountns"
)

// disks defines "disk IMAGE FOLDER", which mounts a new disk that writes nothing back
// unasked, and "survives IMAGE FILE", which looks for a file after a power cut. A copy
// of a mounted image holds what has reached the disk, and nothing of the page cache.
const disks = `disk() { mkdir -p "$2"; truncate -s 8M $1; mkfs.ext4 -q $1; mount -o loop,commit=600 $1 "$2"; }
	survives() { cp $1 $1.cut; mkdir $1.after; mount -o loop $1.cut $1.after; grep saved "$1.after/$2"; }
	`

func TestMountsBelowATreeOutliveAPowerCut(t *testing.T) {
	mountns.Run(t, func(dir string) {
		for _, files := range []int{1, 2 * manyFiles} {
			dir := fmt.Sprint(dir, "/", files)
			if err := os.Mkdir(dir, 0o755); err != nil {
				t.Fatal(err)
			}
			mountns.Shell(t, dir, disks+`disk top tree; disk second "tree/a b"; disk nested "tree/a b/c"; disk links home
				disk bound outside; mkdir outside/part tree/bind; mount --bind outside/part tree/bind
				disk single apart; touch apart/file tree/file; mount --bind apart/file tree/file
				mkdir -p tree/over/covered; mount --bind outside tree/over/covered; mount -t tmpfs none tree/over`)
			if err := unix.Mknod(dir+"/outside/socket", unix.S_IFSOCK|0o600, 0); err != nil {
				t.Fatal(err)
			}
			mountns.Shell(t, dir, fmt.Sprintf(`touch tree/socket; mount --bind outside/socket tree/socket; (cd tree; touch $(seq %d))
				echo saved | tee tree/f "tree/a b/f" "tree/a b/c/f" tree/bind/f tree/file; ln -s ../tree home/link`, files))
			if err := Trees(dir + "/home/link"); err != nil {
				t.Fatal(err)
			}
			mountns.Shell(t, dir, disks+`survives top f; survives second f; survives nested f; survives bound part/f; survives single file; survives links link/f`)
		}
	})
}

func TestADeadMountBelowATreeIsNamedAndCostsTheRestNothing(t *testing.T) {
	mountns.Run(t, func(dir string) {
		mountns.Shell(t, dir, disks+`disk top tree; mkdir tree/dead; echo saved >tree/f`)
		fuse, err := unix.Open("/dev/fuse", unix.O_RDWR|unix.O_CLOEXEC, 0)
		if err := errors.Join(err, unix.Mount("dead", dir+"/tree/dead", "fuse", 0, fmt.Sprintf("fd=%d,rootmode=40000,user_id=0,group_id=0", fuse))); err != nil {
			t.Fatal(err)
		}
		defer unix.Close(fuse)
		if err := Trees(dir + "/tree"); !errors.Is(err, ErrNoAnswer) || !strings.Contains(err.Error(), "tree/dead") {
			t.Errorf("got %v", err)
		}
		mountns.Shell(t, dir, disks+`survives top f`)
	})
}

func TestAFilesystemWhoseFirstMountIsCoveredIsStillSynced(t *testing.T) {
	mountns.Run(t, func(dir string) {
		mountns.Shell(t, dir, disks+`disk image first; mkdir second; mount --bind first second; mount -t tmpfs none first; echo saved >second/f`)
		writable, err := Writable()
		for _, filesystem := range writable {
			if strings.HasPrefix(filesystem.Path, dir+"/") {
				err = errors.Join(err, filesystem.sync())
			}
		}
		if err != nil {
			t.Fatal(err)
		}
		mountns.Shell(t, dir, disks+`survives image f`)
	})
}
