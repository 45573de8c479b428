package archive

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"spot-agent/internal/checkpoint/archive/archivetest"
	"spot-agent/internal/store/gcs/gcstest"
	"spot-agent/internal/testutil/mountns"
)

func TestTheMountPointOfAMissingDiskDoesNotBecomeTheLatest(t *testing.T) {
	mountns.Run(t, func(dir string) {
		server := gcstest.Start(t, gcstest.Options{})
		v := newVM(t, server)
		v.Path = dir + "/ckpt"
		mountns.Shell(t, dir, "mkdir -p disk ckpt/shards; mount -t tmpfs none disk; mount --bind disk ckpt/shards")
		v.save(files{"step": "1", "shards/0": "weights"})
		whole := v.tree()

		mountns.Shell(t, dir, "umount ckpt/shards")
		for step := range 2 * DefaultKeep {
			if result := v.restarted().save(files{"step": fmt.Sprint(step)}); !result.isAside() || !strings.Contains(result.Setback.Cause, v.file("shards")) {
				t.Errorf("result: %+v", result)
			}
		}
		v.expectRefusal(RestoreOptions{}, ErrLostMount)
		v.prune()
		expectLatest(t, server, whole)

		mountns.Shell(t, dir, "mount -t tmpfs none ckpt/shards")
		if !v.save(nil).isAside() {
			t.Error("an empty disk in its place became the latest")
		}
		mountns.Shell(t, dir, "umount ckpt/shards; mount --bind disk ckpt/shards")
		v.save(files{"step": "back"})
		expectLatest(t, server, v.tree())

		mountns.Shell(t, dir, "umount ckpt/shards")
		v.restore(RestoreOptions{KeepLocal: true}, KeptLocal)
		v.save(nil)
		expectLatest(t, server, v.tree())
	})
}

func TestAContainerSeesWhatIsRestoredIntoItsBindMount(t *testing.T) {
	mountns.Run(t, func(dir string) {
		server := gcstest.Start(t, gcstest.Options{})
		source, v := newVM(t, server), newVM(t, server)
		v.Path = dir + "/ckpt"
		mountns.Shell(t, dir, "mkdir ckpt container; mount --bind ckpt container")
		for step := range 2 {
			source.save(files{"sub/step": fmt.Sprint(step)})
			v.restore(RestoreOptions{}, Restored)
			if diff := cmp.Diff(source.tree(), archivetest.Describe(t, dir+"/container")); diff != "" {
				t.Error(diff)
			}
		}
	})
}

func TestARestoreFitsADiskOfTheSameSize(t *testing.T) {
	mountns.Run(t, func(dir string) {
		server := gcstest.Start(t, gcstest.Options{})
		source, v := newVM(t, server), newVM(t, server)
		source.Path, v.Path = dir+"/old", dir+"/new"
		mountns.Shell(t, dir, `for disk in old new; do mkdir $disk; mount -t tmpfs -o size=2m none $disk; done; cd old
			head -c 1200k /dev/urandom >model; mkdir best; ln model best/model; ln model last
			truncate -s 64m hollow; truncate -s 64m image
			for page in 0 3 100 102 9000 16383; do dd if=/dev/urandom of=image bs=4k seek=$page count=1 conv=notrunc status=none; done`)
		if result := source.save(nil); result.Sent > 2<<20 {
			t.Errorf("sent %d bytes", result.Sent)
		}
		v.restore(RestoreOptions{}, Restored)
		v.expect(source.tree())
		mountns.Shell(t, dir, `[ new/model -ef new/best/model -a new/model -ef new/last ]; [ "$(cd old; du -s)" = "$(cd new; du -s)" ]`)
	})
}

func TestWithoutACLsAFileGetsANarrowerMode(t *testing.T) {
	mountns.Run(t, func(dir string) {
		server := gcstest.Start(t, gcstest.Options{})
		source, v := newVM(t, server), newVM(t, server)
		v.Path = dir + "/disk/ckpt"
		mountns.Shell(t, dir, "mkdir disk; mount -t ramfs none disk")
		source.write(files{"private": "1"})
		source.setACL("private", oneReader(1001))
		source.save(nil)
		if result := v.restore(RestoreOptions{}, Restored); len(result.Warnings) != 1 || v.stat("private").Mode&0o7777 != 0o600 {
			t.Errorf("mode %o, warnings %q", v.stat("private").Mode, result.Warnings)
		}
	})
}
