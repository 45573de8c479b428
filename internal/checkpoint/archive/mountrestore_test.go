package archive

import (
	"fmt"
	"maps"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"

	"spot-agent/internal/checkpoint/tree"
	"spot-agent/internal/fsutil/ignore"
	"spot-agent/internal/store/gcs/gcstest"
	"spot-agent/internal/testutil/mountns"
	"spot-agent/internal/testutil/needs"
)

// mounted returns a VM whose path a script has laid out. In it, `disk NAME [OPTIONS]` mounts a new one.
func mounted(t *testing.T, server *gcstest.Server, home, script string) vm {
	v := newVM(t, server)
	v.Path = home + "/ckpt"
	mountns.Shell(t, "/", "mkdir -p "+v.Path)
	v.shell(script)
	return v
}

func (v vm) shell(script string) {
	v.t.Helper()
	mountns.Shell(v.t, v.Path, `disk() { mkdir -p "$1"; mount -t tmpfs -o "mode=755,$2" none "$1"; }; `+script)
}

// sortOut returns the work in Path, and what lies aside in it or beside it. No staging folder may be left.
func (v vm) sortOut() (work, aside files) {
	v.t.Helper()
	work, aside = files{}, files{}
	for name, text := range contents(v.t, filepath.Dir(v.Path)) {
		if _, below, isAside := strings.Cut(name, tree.AsideName); isAside && text != "folder" {
			_, below, _ = strings.Cut(below, "/ckpt/")
			aside[below] = text
		} else if strings.Contains(name, tree.StagingName) {
			v.t.Errorf("left behind: %s", name)
		} else if below, isWork := strings.CutPrefix(name, "ckpt/"); isWork && !isAside {
			work[below] = text
		}
	}
	return work, aside
}

func TestARestoreFillsTheMountsBelowThePath(t *testing.T) {
	mountns.Run(t, func(dir string) {
		server := gcstest.Start(t, gcstest.Options{})
		// The top has no room for the weights, and each disk only for its own.
		const layout = `disk "$PWD" size=64k; cd "$PWD"; disk a/ssd size=2m; disk a/ssd/inner size=2m; mkdir bound ../outside; mount --bind ../outside bound`
		source, v := mounted(t, server, dir+"/old", layout), mounted(t, server, dir+"/new", layout)
		weights := random(1, 1500<<10)
		source.write(files{"step": "1", "a/ssd/sub/weights": weights, "a/ssd/inner/weights": weights, "bound/log": "2"})
		source.shell("ln -s sub a/ssd/link; ln a/ssd/sub/weights a/ssd/same")
		source.save(nil)

		var mu sync.Mutex
		var done, total, requests int64
		server.SetHook(func(r gcstest.Request) gcstest.Fault {
			mu.Lock()
			defer mu.Unlock()
			if is(r, gcstest.Download, "") && done >= int64(len(weights))+1 && done < 2*int64(len(weights)) {
				requests++
			}
			return nil
		})
		v.restore(RestoreOptions{Progress: func(d, all int64) {
			mu.Lock()
			defer mu.Unlock()
			done, total = max(done, d), all
		}}, Restored)
		if want := int64(2*len(weights) + 2); done != want || total != want || requests > 0 {
			t.Errorf("progress %d of %d, want %d; %d requests for the second copy", done, total, want, requests)
		}
		v.expect(source.tree())
		v.restore(RestoreOptions{}, UpToDate)
		if result := v.save(nil); !result.Unchanged || result.isAside() {
			t.Errorf("result: %+v", result)
		}
	})
}

func TestDamageToAMountsFilesChangesNoFilesystem(t *testing.T) {
	mountns.Run(t, func(dir string) {
		server := gcstest.Start(t, gcstest.Options{})
		source, v := newVM(t, server), mounted(t, server, dir, "disk ssd")
		source.save(files{"a": "1", "ssd/b": "2"})
		whole := contents(t, source.Path)
		broken := source.save(files{"ssd/b": "3"}).ID
		server.Put(source.packOf(broken, "ssd/b"), []byte("x"))

		if _, err := v.Restore(t.Context(), RestoreOptions{Checkpoint: broken}); err == nil {
			t.Error("a damaged checkpoint was restored")
		}
		if work, _ := v.sortOut(); !maps.Equal(work, files{"ssd": "folder"}) {
			t.Errorf("it left %v", work)
		}
		result := v.restore(RestoreOptions{}, Restored)
		if work, _ := v.sortOut(); !maps.Equal(work, whole) || len(result.Damage) != 1 {
			t.Errorf("restored %v past %v", work, result.Damage)
		}
	})
}

func TestLinksAndAccessAreFittedToTheMounts(t *testing.T) {
	mountns.Run(t, func(dir string) {
		server := gcstest.Start(t, gcstest.Options{})
		source := mounted(t, server, dir+"/old", "mkdir ssd plain; echo 1 >a; ln a ssd/b; ln a ssd/c; ln a z; echo 2 >plain/private; echo 3 >config")
		source.setACL("plain/private", oneReader(1001))
		source.save(nil)
		v := mounted(t, server, dir+"/new", `disk ssd mode=710; mkdir ssd/lost+found plain; mount -t ramfs none plain
			echo 3 >../config; chmod 400 ../config; touch config; mount --bind ../config config`)
		if result := v.restore(RestoreOptions{}, Restored); len(result.Warnings) != 1 || result.MovedAside != nil {
			t.Errorf("result: %+v", result)
		}
		v.shell(`[ a -ef z ]; [ ssd/b -ef ssd/c ]; cmp a ssd/b; [ -d ssd/lost+found ]; [ "$(echo $(stat -c %a ssd plain/private config))" = "710 600 400" ]`)
		v.restore(RestoreOptions{}, UpToDate)
	})
}

func TestWhatIsInTheWayInAMountIsMovedAsideThere(t *testing.T) {
	mountns.Run(t, func(dir string) {
		server := gcstest.Start(t, gcstest.Options{})
		v := mounted(t, server, dir, "disk ssd")
		v.writeOld(files{"step": "1", "ssd/held": "1"})
		v.save(nil)
		v.writeOld(files{"notes": "top", "ssd/sub/notes": "mount"})
		next := newVM(t, server)
		next.save(files{"step": "2", "ssd/new": "2"})

		moved := v.restore(RestoreOptions{}, Restored).MovedAside
		work, aside := v.sortOut()
		if diff := cmp.Diff(contents(t, next.Path), work) + cmp.Diff(files{"notes": "top", "ssd/sub/notes": "mount"}, aside); diff != "" {
			t.Fatal(diff)
		}
		if len(moved.Others) != 1 || filepath.Dir(moved.Others[0].Folder) != v.file("ssd") ||
			fmt.Sprint(moved.Names, moved.Others[0].Names) != "[ckpt/notes] [ckpt/ssd/sub/notes]" {
			t.Errorf("named %+v", moved)
		}
		if earlier := v.restore(RestoreOptions{}, UpToDate).EarlierAside; len(earlier) != 2 {
			t.Errorf("named again: %v", earlier)
		}
	})
}

func TestACutBetweenRenamesInMountsLosesNothing(t *testing.T) {
	mountns.Run(t, func(dir string) {
		server := gcstest.Start(t, gcstest.Options{})
		saved := files{"a": "saved a", "ssd/b": "saved b", "ssd/inner/c": "saved c"}
		local := files{"a": "local a", "ssd/b": "local b", "ssd/inner/d": "local d"}
		newVM(t, server).save(saved)
		for renames := range len(saved) + len(local) {
			v := mounted(t, server, fmt.Sprint(dir, "/", renames), "disk ssd; disk ssd/inner")
			if v.write(local); !v.cutAt(renames) {
				t.Fatalf("no cut after %d renames", renames)
			}
			if _, err := v.try(t.Context()); err == nil || !strings.Contains(err.Error(), "cut short") {
				t.Errorf("after %d renames, the upload says %v", renames, err)
			}
			// A killed process does not clear up.
			p, err := v.findPlace()
			must(t, err)
			p.close()
			v.shell(fmt.Sprintf("for in in ssd ssd/inner; do mkdir -m 700 $in/%s; mkdir -p $in/%[1]s/%s/1; done", p.staging, stagedTree))

			v.restore(RestoreOptions{}, Restored)
			work, aside := v.sortOut()
			if diff := cmp.Diff(saved, work) + cmp.Diff(local, aside); diff != "" {
				t.Errorf("after %d renames (-want +got):\n%s", renames, diff)
			}
		}
	})
}

func TestWhatNoRenameCanDoIsRefusedBeforeAnythingChanges(t *testing.T) {
	mountns.Run(t, func(dir string) {
		server := gcstest.Start(t, gcstest.Options{})
		newVM(t, server).save(files{"file": "1", "ssd/a": "2", "twin/a": "2"})
		for i, c := range []struct{ layout, says string }{
			{"echo other >../other; touch file; mount --bind ../other file", "something else"},
			{"disk ssd ro", "read-only"},
			{"disk file", "no folder at"},
			{"disk file/below", "no folder at"},
			{"disk file/excluded", "no folder at"},
			{"disk ssd; mkdir twin; mount --bind ssd twin", "the same folder"},
		} {
			v := mounted(t, server, fmt.Sprint(dir, "/", i), c.layout)
			v.Exclude = excluding(t, "excluded")
			v.expectRefusal(RestoreOptions{Force: true}, ErrMountPoint)
			if _, err := v.Restore(t.Context(), RestoreOptions{Force: true}); !strings.Contains(fmt.Sprint(err), c.says) {
				t.Errorf("%s: %v", c.layout, err)
			}
		}
	})
}

func excluding(t *testing.T, glob string) ignore.Patterns {
	pattern, err := ignore.Parse(glob)
	must(t, err)
	return ignore.Patterns{pattern}
}

func TestMountsThatNeedNoChangeAreLeftAlone(t *testing.T) {
	mountns.Run(t, func(dir string) {
		server := gcstest.Start(t, gcstest.Options{})
		source := mounted(t, server, dir, "disk fixed")
		source.save(files{"step": "1", "fixed/sub/a": "2"})
		v := newVM(t, server)
		v.Path = source.Path
		v.shell("rm step; mount -o remount,ro fixed; disk dataset; echo rows >dataset/a; touch -d 2001-01-01 dataset/a dataset")
		v.expectRefusal(RestoreOptions{}, ErrUnrelated)
		v.Exclude = excluding(t, "dataset")
		before := v.tree()
		v.restore(RestoreOptions{}, Restored)
		if after := v.tree(); after["/dataset"] != before["/dataset"] || after["/dataset/a"] != before["/dataset/a"] || after["/step"] == "" {
			t.Error(cmp.Diff(before, after))
		}
	})
}

func TestANewDiskIsKnownWithoutACreationTime(t *testing.T) {
	needs.Program(t, "mkfs.ext4")
	mountns.Run(t, func(dir string) {
		// Inodes of this size have no room for one.
		const format, mount = "truncate -s 8M ../disk; mkfs.ext4 -qF -I 128 ../disk;", "mkdir -p ssd; mount -o loop ../disk ssd;"
		v := mounted(t, gcstest.Start(t, gcstest.Options{}), dir, format+mount)
		v.save(files{"step": "1", "ssd/weights": "1"})
		v.shell("umount ssd;" + format + mount)
		v.restore(RestoreOptions{}, Restored)
		v.shell("test -e ssd/weights; rm ssd/weights; umount ssd;" + mount)
		v.restore(RestoreOptions{}, KeptLocal)
	})
}

func TestANewDiskInPlaceOfWorkIsFilledAndNotTakenForADeletion(t *testing.T) {
	mountns.Run(t, func(dir string) {
		saved := files{"step": "1", "spool": "2", "ssd/sub/weights": "3", "ssd/inner/log": "4"}
		newerWork := []string{"echo new >ssd/new", "rm spool", "echo 2 >step", "echo 5 >ssd/inner/log"}
		for i, c := range []struct{ layout, event string }{
			{"disk ssd", "umount ssd; disk ssd"},
			{"true", "disk ssd"},
			{"mkdir ssd ../one ../two; mount --bind ../one ssd", "umount ssd; mount --bind ../two ssd"},
			{"disk ssd; disk ../kept; mkdir ssd/inner; mount --bind ../kept ssd/inner", "umount ssd/inner ssd; disk ssd; mkdir ssd/inner; mount --bind ../kept ssd/inner"},
		} {
			for j, work := range []string{"", newerWork[i]} {
				server := gcstest.Start(t, gcstest.Options{})
				v := mounted(t, server, fmt.Sprint(dir, "/", i, "-", j), c.layout)
				v.save(saved)
				v.shell(c.event + "; " + work)
				for range 2 {
					if result := v.save(nil); !result.isAside() || !strings.Contains(result.Setback.Cause, v.file("ssd")+" is not the one") {
						t.Fatalf("%s; %s: %+v", c.event, work, result.Setback)
					}
				}
				if work != "" {
					v.expectRefusal(RestoreOptions{}, ErrNewerLocal)
				}
				v.restore(RestoreOptions{Force: work != ""}, Restored)
				if got, _ := v.sortOut(); !maps.Equal(got, saved) {
					t.Errorf("%s; %s: restored %v", c.event, work, got)
				}
				if result := v.save(files{"step": "3"}); result.isAside() {
					t.Errorf("%s; %s: %+v", c.event, work, result.Setback)
				}
			}
		}
	})
}

func TestDeletionsOnTheSameDiskAndAMountThatHidesNothingAreWork(t *testing.T) {
	mountns.Run(t, func(dir string) {
		v := mounted(t, gcstest.Start(t, gcstest.Options{}), dir, "disk ssd; mkdir empty")
		v.save(files{"step": "1", "ssd/item": "2"})
		v.shell("rm ssd/item; disk empty")
		v.restore(RestoreOptions{}, KeptLocal)
		if result := v.save(nil); result.isAside() {
			t.Errorf("%+v", result.Setback)
		}
	})
}

func TestADiskWhoseMountPointWentWithTheOneAboveIsMissing(t *testing.T) {
	mountns.Run(t, func(dir string) {
		v := mounted(t, gcstest.Start(t, gcstest.Options{}), dir, "disk ssd; disk ssd/inner")
		v.save(files{"step": "1", "ssd/inner/a": "2"})
		v.shell("umount ssd/inner ssd; disk ssd")
		v.expectRefusal(RestoreOptions{}, ErrLostMount)
		v.shell("disk ssd/inner")
		v.restore(RestoreOptions{}, Restored)
	})
}
