package durable

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"spot-agent/internal/testutil/mountns"
)

// mountDead mounts a FUSE filesystem whose server never answers, so that a touch hangs.
func mountDead(t *testing.T, point, kind string, flags uintptr) {
	device, err := os.OpenFile("/dev/fuse", os.O_RDWR, 0)
	if err == nil {
		t.Cleanup(func() { _ = device.Close() })
		_ = os.MkdirAll(point, 0o755)
		err = unix.Mount("dead", point, kind, flags, fmt.Sprintf("fd=%d,rootmode=40000,user_id=0,group_id=0", device.Fd()))
	}
	if err != nil {
		t.Fatal(err)
	}
}

func TestDoubtNamesTheMountThatASyncDoesNotEmpty(t *testing.T) {
	mountns.Run(t, func(folder string) {
		mountns.Shell(t, folder, `mkdir -p disk/sub job/scratch ram lower upper work on-disk on-ram hasty upper2 work2
			mount -t tmpfs none ram; mount -t tmpfs none job/scratch; mkdir ram/upper ram/work
			mount -t overlay none -o lowerdir=$PWD/lower,upperdir=$PWD/upper,workdir=$PWD/work on-disk
			mount -t overlay none -o lowerdir=$PWD/lower,upperdir=$PWD/ram/upper,workdir=$PWD/ram/work on-ram
			mount -t overlay none -o lowerdir=$PWD/lower,upperdir=$PWD/upper2,workdir=$PWD/work2,volatile hasty
			ln -s ../../bucket/run disk/sub/out; ln -s $PWD/disk ram/back; ln -s loop loop`)
		before := DoubtWritable()
		mountDead(t, folder+"/disk/data", "fuse.gcsfuse", unix.MS_RDONLY)
		mountDead(t, folder+"/lxcfs", "fuse.lxcfs", 0)
		if doubt := DoubtWritable(); doubt != before {
			t.Errorf("a false alarm: %s", doubt)
		}
		mountDead(t, folder+"/bucket", "fuse.rclone", 0)
		if doubt := DoubtWritable(); before == "" && !strings.HasPrefix(doubt, folder+"/bucket is a FUSE mount (fuse.rclone)") {
			t.Errorf("with a writable bucket: %q", doubt)
		}
		for path, want := range map[string]string{
			"disk":              "",
			"disk/not/there":    "",
			"ram/back/sub":      "",
			"on-disk":           "",
			"loop":              "",
			"bucketful":         "",
			"bucket":            "bucket is a FUSE mount (fuse.rclone)",
			"bucket/run/file":   "bucket is a FUSE mount (fuse.rclone)",
			"disk/sub/out":      "bucket is a FUSE mount (fuse.rclone)",
			"disk/sub/out/file": "bucket is a FUSE mount (fuse.rclone)",
			"ram/file":          "ram is in memory (tmpfs)",
			"job":               "job/scratch is in memory (tmpfs)",
			"on-ram/file":       "on-ram keeps its writes on " + folder + "/ram, which is in memory",
			"hasty":             "hasty is a volatile overlay",
		} {
			if got := Doubt(folder+"/disk/sub", filepath.Join(folder, path)); (got == "") != (want == "") || want != "" && !strings.HasPrefix(got, folder+"/"+want) {
				t.Errorf("%s: got %q, want %q", path, got, want)
			}
		}
		if doubt := DoubtHolding(folder + "/job"); doubt != "" {
			t.Errorf("a mount below the path counts: %s", doubt)
		}
	})
}

func TestFilesystemsThatPassASyncOnAreNotInDoubt(t *testing.T) {
	for kind, passes := range map[string]bool{
		"ext4": true, "nfs4": true, "cifs": true, "fuseblk": true, "virtiofs": true, "fuse": false, "fuse.s3fs": false, "ramfs": false,
	} {
		if flaw := (table{}).flaw(&procfs.MountInfo{FSType: kind}, maxLayers); (flaw == "") != passes {
			t.Errorf("%s: %q", kind, flaw)
		}
	}
}
