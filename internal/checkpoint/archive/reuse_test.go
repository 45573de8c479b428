package archive

import (
	"encoding/binary"
	"fmt"
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"spot-agent/internal/checkpoint/format"
	"spot-agent/internal/store"
	"spot-agent/internal/store/gcs/gcstest"
	"spot-agent/internal/testutil/mountns"
)

// sealed ends data in its own CRC32C, so that all such files have one checksum.
func sealed(data string) string {
	return string(binary.LittleEndian.AppendUint32([]byte(data), uint32(store.CRC(0).Update([]byte(data)))))
}

// send saves f, and returns how many bytes of packs that added to the store.
func (v vm) send(server *gcstest.Server, f files) int64 {
	v.t.Helper()
	before := storedBytes(server, prefix+format.PackFolder)
	result := v.save(f)
	added := storedBytes(server, prefix+format.PackFolder) - before
	if result.Sent != added || result.Sent+result.Reused != result.Bytes || !result.Unchanged && result.NewBytes != added {
		v.t.Errorf("added %d bytes, but reported %+v", added, result)
	}
	return added
}

func TestOnlyChangedFilesAreSent(t *testing.T) {
	server := start(t)
	v := newVM(t, server)
	big := random(1, 5*block)
	v.save(files{"still": "1", "big": big, "rewritten": "same", "edited": "old", "sealed": sealed("aaaa"), "gone": "x"})
	if store.CRC(0).Update([]byte(sealed("aaaa"))) != store.CRC(0).Update([]byte(sealed("bbbb"))) {
		t.Fatal("the test needs two files with one CRC")
	}

	before, err := os.Stat(v.file("edited"))
	must(t, err, os.Remove(v.file("gone")))
	v.write(files{"rewritten": "same", "big": big, "edited": "new", "sealed": sealed("bbbb"), "added": "2"})
	must(t, os.Chtimes(v.file("edited"), time.Time{}, before.ModTime()))
	if sent := v.restarted().send(server, nil); sent != 12 {
		t.Errorf("sent %d bytes", sent)
	}

	replacement := newVM(t, server)
	replacement.restore(RestoreOptions{}, Restored)
	replacement.expect(v.tree())
	if sent := replacement.send(server, files{"still": "3"}); sent != 1 {
		t.Errorf("after a restore, sent %d bytes", sent)
	}
	expectLatest(t, server, replacement.tree())
}

// Under a customer-managed key, listings have no checksums.
func TestOnlyChangedBlocksAreSent(t *testing.T) {
	t.Parallel()
	server := gcstest.Start(t, gcstest.Options{NoListedChecksums: true})
	v := newVM(t, server)
	model := random(1, 48*block)
	if sent := v.send(server, files{"step-1/model": model, "step-1/twin": model}); sent != 48*block {
		t.Errorf("a file and its copy: sent %d bytes", sent)
	}
	must(t, os.Rename(v.file("step-1"), v.file("step-2")))
	if sent := v.send(server, files{"best": model}); sent != 0 {
		t.Errorf("renamed and copied: sent %d bytes", sent)
	}
	for name, edited := range (files{
		"a longer header": "more" + model, "overwritten": model[:20*block] + "four" + model[20*block+4:],
		"cut out": model[:30*block] + model[30*block+999:], "appended": model + "more",
	}) {
		if sent := v.send(server, files{"best": edited}); sent == 0 || sent > 5*block {
			t.Errorf("%s: sent %d bytes", name, sent)
		}
	}
	v.prune()
	expectLatest(t, server, v.tree())
}

func TestBlocksOfAnEarlierCheckpointAreReused(t *testing.T) {
	server := start(t)
	v := newVM(t, server)
	v.save(files{"state": random(1, 2*block)})
	v.save(files{"state": random(2, 2*block)})
	if sent := v.send(server, files{"state": random(1, 2*block)}); sent != 0 {
		t.Errorf("sent %d bytes", sent)
	}
	v.Keep = 1
	v.save(files{"more": "1"})
	v.prune()
	expectLatest(t, server, v.tree())
}

func TestSmallFilesTravelTogether(t *testing.T) {
	server := start(t)
	v, many := newVM(t, server), files{}
	for i := range 300 {
		many[fmt.Sprint(i%7, "/", i)] = random(i, 100)
	}
	if v.save(many); len(server.Names(prefix+format.PackFolder)) > 16 {
		t.Errorf("sent %v", server.Names(prefix))
	}
	expectLatest(t, server, v.tree())
}

func TestAnObjectLostFromTheStoreIsSentAgain(t *testing.T) {
	server := start(t)
	v := newVM(t, server)
	v.save(files{"expired": "1"})
	v.save(files{"altered": "2"})
	last := v.save(files{"fine": "3"})
	server.Remove(v.packOf(last.ID, "expired"))
	server.Put(v.packOf(last.ID, "altered"), []byte("x"))
	if result := v.save(nil); result.Sent != 2 || result.Reused != 1 || result.ID != last.ID {
		t.Errorf("result: %+v", result)
	}
	expectLatest(t, server, v.tree())

	server.Remove(prefix + format.IndexName(v.indexOf(last.ID).ID))
	v.save(nil)
	expectLatest(t, server, v.tree())
}

func TestAnUnchangedFolderWritesNothing(t *testing.T) {
	server := start(t)
	v := newVM(t, server)
	first := v.save(files{"step": "1"})
	server.SetHook(func(r gcstest.Request) gcstest.Fault {
		if r.Op == gcstest.Insert {
			t.Errorf("wrote %s", r.Object)
		}
		return nil
	})
	if again := v.restarted().save(nil); !again.Unchanged || again.Checkpoint != first.Checkpoint || !again.Taken.After(first.Taken) {
		t.Errorf("after %+v: %+v", first, again)
	}
}

func TestNewAttributesAreSavedWithNoNewCheckpoint(t *testing.T) {
	server := start(t)
	v := newVM(t, server)
	first := v.save(files{"key": "1", "heartbeat": ""})
	must(t, os.Chmod(v.file("key"), 0o600))
	v.date("heartbeat", time.Minute)
	if again := v.save(nil); !again.Unchanged || again.ID != first.ID || !again.Created.Equal(first.Created) {
		t.Errorf("after %+v: %+v", first, again)
	}
	v.prune()
	expectLatest(t, server, v.tree())
}

func TestAPackThatARestoreFoundDamagedIsNotReused(t *testing.T) {
	for name, earlier := range map[string]files{"with a fallback": {"base": random(1, block)}, "with none": nil} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			folder, model := t.TempDir(), files{"model": random(2, 4*block)}
			inFolder := func() vm {
				v := newVM(t, &gcstest.Server{})
				v.Location = store.Location{Scheme: "file", Prefix: folder[1:] + "/"}
				return v
			}
			source, v, next := inFolder(), inFolder(), inFolder()
			if earlier != nil {
				source.save(earlier)
			}
			pack := "/" + source.packOf(source.save(model).ID, "model")
			must(t, os.WriteFile(pack, make([]byte, len(readFile(t, pack))), 0o600))
			if result, _ := v.Restore(t.Context(), RestoreOptions{}); len(result.Damage) != 1 {
				t.Fatalf("damage: %v", result.Damage)
			}
			if sent := v.restarted().save(model).Sent; sent != 4*block {
				t.Errorf("sent %d bytes", sent)
			}
			if sent := v.save(files{"step": "2"}).Sent; sent != 1 {
				t.Errorf("then sent %d bytes", sent)
			}
			next.restore(RestoreOptions{}, Restored)
			next.expect(v.tree())
		})
	}
}

func TestAFileInMemoryIsReadEvenIfItsTimesStay(t *testing.T) {
	mountns.Run(t, func(dir string) {
		server := gcstest.Start(t, gcstest.Options{})
		v := newVM(t, server)
		v.Path = dir + "/ckpt"
		mountns.Shell(t, dir, "mkdir -p ckpt/shm; mount -t tmpfs none ckpt/shm; printf 0 >ckpt/shm/step")
		f, err := os.OpenFile(v.file("shm/step"), os.O_RDWR, 0)
		must(t, err)
		mapped, err := unix.Mmap(int(f.Fd()), 0, 1, unix.PROT_WRITE|unix.PROT_READ, unix.MAP_SHARED)
		must(t, err, f.Close())
		for _, step := range []byte("123") {
			mapped[0] = step
			v.save(nil)
		}
		must(t, unix.Munmap(mapped))
		fresh := newVM(t, server)
		fresh.restore(RestoreOptions{}, Restored)
		fresh.expectContents(files{"shm/step": "3"})
	})
}
