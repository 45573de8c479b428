package archive

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"spot-agent/internal/store"
	"spot-agent/internal/store/gcs/gcstest"
)

func TestATreeComesBackAsItWas(t *testing.T) {
	server := start(t)
	v := newVM(t, server)
	v.write(files{
		"with space": "1", "a#b": "2", "100%": "3", "%2F": "4", "what?x=1&y": "5", "a+b": "6",
		"模型/重み.pt": "7", "контрольная точка": "8", "نقطة": "9", "🙂": "10", `q"\`: "11",
		"line\nbreak": "12", "latin1-\xe9/f": "13", "..dots": "14", "compose": "15", "sub/acl": "16",
		strings.Repeat(strings.Repeat("d", 200)+"/", 6) + "deep": "longer than an object's name",
		"empty": "", "one-part": random(1, testPart), "two-parts": random(2, testPart+1),
		"two-rounds": random(3, 33*testPart), "bin/run": "#!/bin/sh", "sealed/f": "x",
	})
	must(t,
		os.MkdirAll(v.file("hollow/inner"), 0o700), os.Chmod(v.file("hollow"), 0o777|os.ModeSticky),
		os.Chmod(v.file("bin/run"), 0o751), os.Chmod(v.file("two-parts"), 0o400), os.Chmod(v.Path, 0o750),
		os.Symlink("bin/run", v.file("link")), os.Symlink("/no/such/\xff", v.file("dangling")),
		os.Chtimes(v.file("a#b"), time.Time{}, time.Unix(1e9, 123456789)),
	)
	if isRoot() {
		must(t, os.Chown(v.file("a+b"), 1234, 5678), os.Lchown(v.file("link"), 42, 43), os.Chown(v.Path, 7, 8), os.Chmod(v.file("sealed"), 0o500))
	}
	result := v.save(nil)
	if result.Files != 25 || result.Sent != result.Bytes || result.Left != 0 {
		t.Errorf("result: %+v", result)
	}
	expectLatest(t, server, v.tree())

	for _, name := range []string{"what?x=1&y", "模型/重み.pt", "two-rounds"} {
		if string(server.Get(fileObject(result.ID, name))) != string(readFile(t, v.file(name))) {
			t.Errorf("%s is not stored as a plain object", name)
		}
	}
	if parts := server.Names(prefix + partsFolder); parts != nil {
		t.Errorf("parts were left: %v", parts)
	}
}

func TestASingleFile(t *testing.T) {
	server := start(t)
	v, fresh := newVM(t, server), newVM(t, server)
	v.write(files{"model.pt": random(1, 3*testPart), "beside": "not part of it"})
	fresh.write(files{"neighbour": "stays"})
	v.Path, fresh.Path = v.file("model.pt"), fresh.file("model.pt")
	result := v.save(nil)
	if got := server.Names(prefix + filesFolder); !slices.Equal(got, []string{fileObject(result.ID, "model.pt")}) {
		t.Errorf("stored %v", got)
	}
	fresh.restore(RestoreOptions{}, Restored)
	fresh.expect(v.tree())
	readFile(t, filepath.Join(filepath.Dir(fresh.Path), "neighbour"))
}

func TestSymlinksAreNotFollowedAndSpecialFilesAreSkipped(t *testing.T) {
	server := start(t)
	v, outside := newVM(t, server), newVM(t, server)
	outside.write(files{"secret": "s"})
	v.write(files{"f": "1", "lost+found/x": "2"})
	must(t, os.Symlink(outside.Path, v.file("folder")), os.Symlink(outside.file("secret"), v.file("file")), syscall.Mkfifo(v.file("pipe"), 0o600))
	result := v.save(nil)
	if got := server.Names(prefix + filesFolder); len(got) != 1 || result.Skipped != 1 {
		t.Errorf("stored %v, skipped %d", got, result.Skipped)
	}
	v.Path = v.file("folder")
	if _, err := v.try(t.Context()); err == nil || !strings.Contains(err.Error(), "is a symlink") {
		t.Errorf("a path that is a symlink: %v", err)
	}
}

func TestAnEmptyFolderIsNeverUploaded(t *testing.T) {
	server := start(t)
	v := newVM(t, server)
	for _, folder := range []string{"..", ".", "sub/sub", "lost+found/x"} {
		must(t, os.MkdirAll(v.file(folder), 0o755))
		if _, err := v.try(t.Context()); !errors.Is(err, ErrEmpty) {
			t.Errorf("with %s: %v", folder, err)
		}
	}
	if names := server.Names(""); names != nil {
		t.Errorf("stored %v", names)
	}
}

// sealed ends data in its own CRC32C, so that all such files have one checksum.
func sealed(data string) string {
	return string(binary.LittleEndian.AppendUint32([]byte(data), uint32(store.CRC(0).Update([]byte(data)))))
}

func TestOnlyChangedFilesAreSent(t *testing.T) {
	server := start(t)
	v := newVM(t, server)
	big := random(1, 5*testPart)
	v.save(files{"still": "1", "big": big, "rewritten": "same", "edited": "old", "sealed": sealed("aaaa"), "gone": "x"})
	if store.CRC(0).Update([]byte(sealed("aaaa"))) != store.CRC(0).Update([]byte(sealed("bbbb"))) {
		t.Fatal("the test needs two files with one CRC")
	}

	before, err := os.Stat(v.file("edited"))
	must(t, err, os.Remove(v.file("gone")))
	v.write(files{"rewritten": "same", "big": big, "edited": "new", "sealed": sealed("bbbb"), "added": "2"})
	must(t, os.Chtimes(v.file("edited"), time.Time{}, before.ModTime()))
	written := watchWrites(server)
	result := v.restarted().save(nil)
	if got := written(); !slices.Equal(got, []string{"added", "edited", "sealed"}) || result.Sent != 12 || result.Reused != result.Bytes-12 {
		t.Errorf("sent %v: %+v", got, result)
	}

	replacement := newVM(t, server)
	replacement.restore(RestoreOptions{}, Restored)
	replacement.expect(v.tree())
	written = watchWrites(server)
	replacement.save(files{"still": "3"})
	if got := written(); !slices.Equal(got, []string{"still"}) {
		t.Errorf("after a restore, sent %v", got)
	}
	expectLatest(t, server, replacement.tree())
}

func TestAnObjectLostFromTheBucketIsSentAgain(t *testing.T) {
	server := start(t)
	v := newVM(t, server)
	first := v.save(files{"expired": "1", "altered": "2", "fine": "3"})
	server.Remove(fileObject(first.ID, "expired"))
	server.Put(fileObject(first.ID, "altered"), []byte("x"))
	if result := v.save(nil); result.Sent != 2 || result.Reused != 1 {
		t.Errorf("result: %+v", result)
	}
	expectLatest(t, server, v.tree())
}

func TestAFileThatChangesUnderTheUploadLeavesTheLastCheckpoint(t *testing.T) {
	server := start(t)
	v := newVM(t, server)
	v.save(files{"a": "good"})
	good := v.tree()
	big := v.file("big")
	for name, change := range map[string]func() error{
		"rewritten": func() error { return os.WriteFile(big, []byte(random(2, 200*testPart)), 0o644) },
		"truncated": func() error { return os.Truncate(big, 1) },
		"grown":     func() error { return os.Truncate(big, 201*testPart) },
		"removed":   func() error { return os.Remove(big) },
		"linked":    func() error { return errors.Join(os.Remove(big), os.Symlink("a", big)) },
		"unsent":    func() error { return os.WriteFile(v.file("a"), []byte("evil"), 0o644) },
	} {
		for _, op := range []gcstest.Op{gcstest.Insert, gcstest.Compose} {
			must(t, os.RemoveAll(big))
			v.write(files{"a": "good", "big": random(1, 3*testPart)})
			once(server, op, "", func() gcstest.Fault {
				if err := change(); err != nil {
					t.Error(err)
				}
				return nil
			})
			if _, err := v.try(t.Context()); !errors.Is(err, ErrChanged) {
				t.Errorf("%s during %s: %v", name, op, err)
			}
		}
	}
	v.prune()
	expectLatest(t, server, good)
}

func TestPassingFaultsAreRetried(t *testing.T) {
	t.Parallel()
	server := gcstest.Start(t, gcstest.Options{WriteInterval: 30 * time.Millisecond, PageSize: 7})
	for name, fault := range map[string]gcstest.Fault{
		"503": gcstest.Status(http.StatusServiceUnavailable, ""), "429": gcstest.Status(http.StatusTooManyRequests, ""),
		"reset": gcstest.Reset, "stall": gcstest.Stall, "lost reply": gcstest.LoseReply,
		"cut reply": gcstest.CutReply, "stalled reply": gcstest.StallReply, "flipped bit": gcstest.FlipBit,
	} {
		t.Run(name, func(t *testing.T) {
			var seen sync.Map
			server.SetHook(func(r gcstest.Request) gcstest.Fault {
				if _, again := seen.LoadOrStore(r, true); again {
					return nil
				}
				return fault
			})
			v, fresh := newVM(t, server), newVM(t, server)
			v.Location.Prefix, v.Client.StallTimeout = name+"/", 50*time.Millisecond
			fresh.Location, fresh.Client = v.Location, v.Client
			v.save(files{"small": "some text", "empty": "", "big": random(1, 3*testPart+5)})
			if result := fresh.restore(RestoreOptions{}, Restored); result.Damage != nil {
				t.Errorf("damage: %v", result.Damage)
			}
			fresh.expect(v.tree())
			if kept, err := v.Checkpoints(t.Context()); err != nil || len(kept) != 1 {
				t.Errorf("checkpoints: %v, %v", kept, err)
			}
		})
	}
}

func TestBytesThatNeverArriveWholeAreNoCheckpoint(t *testing.T) {
	server := start(t)
	v := newVM(t, server)
	v.write(files{"big": random(1, 2*testPart)})
	server.SetHook(func(r gcstest.Request) gcstest.Fault {
		if is(r, gcstest.Insert, partsFolder) {
			return gcstest.FlipBit
		}
		return nil
	})
	if _, err := v.try(t.Context()); !errors.Is(err, store.ErrCorrupt) {
		t.Errorf("damaged on the way: %v", err)
	}
	v = v.restarted()
	once(server, gcstest.Compose, "", func() gcstest.Fault {
		for _, part := range server.Names(prefix + partsFolder) {
			server.Put(part, []byte(random(2, testPart)))
		}
		return nil
	})
	if _, err := v.try(t.Context()); !errors.Is(err, store.ErrCorrupt) {
		t.Errorf("damaged before they were joined: %v", err)
	}
	newVM(t, server).restore(RestoreOptions{}, NothingSaved)
	v.save(nil)
	expectLatest(t, server, v.tree())
}

func TestTheNextUploadCarriesOnFromACutOne(t *testing.T) {
	server := start(t)
	v := newVM(t, server)
	v.write(files{"small": "1", "big": random(1, 4*testPart)})

	// Two parts get through; the cut comes once the upload has counted them.
	server.SetHook(func(r gcstest.Request) gcstest.Fault {
		if r.Op == gcstest.Insert && (strings.HasSuffix(r.Object, "/2") || strings.HasSuffix(r.Object, "/3")) {
			return gcstest.Stall
		}
		return nil
	})
	var cut UploadResult
	for limit := 100 * time.Millisecond; cut.Left != 2*testPart; limit *= 2 {
		ctx, cancel := context.WithTimeout(t.Context(), limit)
		var err error
		cut, err = v.try(ctx)
		cancel()
		if !errors.Is(err, context.DeadlineExceeded) || cut.Left < 2*testPart && cut.Bytes > 0 || limit > time.Minute {
			t.Fatalf("%+v: %v", cut, err)
		}
	}
	newVM(t, server).restore(RestoreOptions{}, NothingSaved)

	written := watchWrites(server)
	result := v.save(nil)
	if got := written(); !slices.Equal(got, []string{"2", "3"}) || result.Sent != 2*testPart || result.Reused != 2*testPart+1 {
		t.Errorf("sent %v: %+v", got, result)
	}
	v.prune()
	expectLatest(t, server, v.tree())
}

// The cut comes after the service has acted, and before the agent hears of it.
func TestACutAtAnyRequestIsMadeGoodByTheNextUpload(t *testing.T) {
	server := start(t)
	for i, at := range []gcstest.Request{
		{Op: gcstest.Insert, Object: "/small"}, {Op: gcstest.Insert, Object: partsFolder}, {Op: gcstest.Compose, Object: "group-"},
		{Op: gcstest.Compose, Object: "/big"}, {Op: gcstest.Insert, Object: indexFolder}, {Op: gcstest.Insert, Object: manifestName},
	} {
		v, fresh := newVM(t, server), newVM(t, server)
		v.Location.Prefix, v.MustRestore, v.Keep = fmt.Sprint(i, "/"), true, 1
		fresh.Location = v.Location
		v.write(files{"small": "1", "big": random(i, 34*testPart)})
		ctx, cancel := context.WithCancel(t.Context())
		once(server, at.Op, at.Object, func() gcstest.Fault { return gcstest.Then(cancel) })
		_, _ = v.try(ctx) // the last one may hear the reply after all
		cancel()
		if result := v.save(files{"later": "2"}); result.Aside {
			t.Errorf("cut at %v: set aside", at)
		}
		v.prune()
		fresh.restore(RestoreOptions{}, Restored)
		fresh.expect(v.tree())
	}
}

func TestAVMThatHasNotRestoredDoesNotBecomeTheLatest(t *testing.T) {
	server := start(t)
	first, second := newVM(t, server), newVM(t, server)
	first.MustRestore, second.MustRestore = true, true
	first.save(files{"step": "100"})
	if first.restarted().save(files{"step": "200"}).Aside {
		t.Error("the VM that made the latest was set aside")
	}

	if s, err := second.Preflight(t.Context()); err != nil || !s.Aside {
		t.Errorf("preflight: %+v, %v", s, err)
	}
	var aside UploadResult
	for i := range 2 * DefaultKeep {
		if aside = second.save(files{"step": fmt.Sprint(i)}); !aside.Aside {
			t.Error("not set aside")
		}
	}
	second.prune()
	expectLatest(t, server, first.tree())
	byName := newVM(t, server)
	byName.restore(RestoreOptions{Checkpoint: aside.ID}, Restored)
	byName.expect(second.tree())

	if _, err := second.Restore(t.Context(), RestoreOptions{}); !errors.Is(err, ErrNewerLocal) || !second.save(nil).Aside {
		t.Errorf("a refused restore counted: %v", err)
	}
	second.restore(RestoreOptions{KeepLocal: true}, KeptLocal)
	second.save(nil)
	expectLatest(t, server, second.tree())
}

func TestStateThatOutlivesItsDiskDoesNotCount(t *testing.T) {
	server := start(t)
	v := newVM(t, server)
	v.MustRestore = true
	v.save(files{"step": "100"})
	v = v.restarted()
	v.filesystem = func(string) string { return "a new local SSD" }
	if !v.save(files{"step": "1"}).Aside {
		t.Error("work begun from nothing became the latest")
	}
}

func TestAnotherVMPrunesWhatAnUploadBuiltOn(t *testing.T) {
	server := start(t)
	slow, fast := newVM(t, server), newVM(t, server)
	fast.Keep = 1
	slow.save(files{"still": "1", "step": "1"})
	once(server, gcstest.Insert, manifestName, func() gcstest.Fault {
		fast.save(files{"other": "2"})
		if fast.prune() == 0 {
			t.Error("nothing was pruned")
		}
		return nil
	})
	slow.save(files{"step": "2"})
	expectLatest(t, server, slow.tree())
}

func TestAnUploadTakenForAbandonedStartsAgain(t *testing.T) {
	server := start(t)
	slow, janitor := newVM(t, server), newVM(t, server)
	janitor.abandonAfter = -time.Hour // its clock is far ahead
	slow.save(files{"a": "1"})
	once(server, gcstest.Insert, manifestName, func() gcstest.Fault {
		if janitor.prune() == 0 {
			t.Error("nothing was pruned")
		}
		return nil
	})
	slow.save(files{"b": "2"})
	expectLatest(t, server, slow.tree())
}

func TestTwoVMsOnOnePrefixKeepEveryCheckpointWhole(t *testing.T) {
	server := start(t)
	var trees sync.Map
	var both sync.WaitGroup
	for seed := range 2 {
		v, dice := newVM(t, server), rand.New(rand.NewPCG(uint64(seed), 0))
		v.Keep = 2
		v.write(files{"shared": "1", "own": random(seed, 2*testPart)})
		both.Go(func() {
			for step := range 12 {
				result := v.save(files{fmt.Sprint("f", dice.IntN(3)): random(100*seed+step, dice.IntN(2*testPart))})
				trees.Store(result.ID, v.tree())
				v.prune()
			}
		})
	}
	both.Wait()
	kept, err := newVM(t, server).Checkpoints(t.Context())
	if err != nil || len(kept) != 2 {
		t.Fatalf("kept %v: %v", kept, err)
	}
	for _, c := range kept {
		fresh := newVM(t, server)
		fresh.restore(RestoreOptions{Checkpoint: c.ID}, Restored)
		want, _ := trees.Load(c.ID)
		fresh.expect(want.(map[string]string))
	}
}

func TestAManifestOfALaterFormatIsLeftAlone(t *testing.T) {
	server := start(t)
	v := newVM(t, server)
	const later = `{"version": 2, "checkpoints": {"shape": "new"}}`
	server.Put(prefix+manifestName, []byte(later))
	v.write(files{"a": "1"})
	_, uploadErr := v.try(t.Context())
	_, pruneErr := v.Prune(t.Context())
	_, restoreErr := v.Restore(t.Context(), RestoreOptions{})
	for _, err := range []error{uploadErr, pruneErr, restoreErr} {
		if !errors.Is(err, errTooNew) {
			t.Errorf("got %v", err)
		}
	}
	if got := string(server.Get(prefix + manifestName)); got != later {
		t.Errorf("the manifest became %s", got)
	}
}

func TestAMissingBucketIsNamed(t *testing.T) {
	v := newVM(t, start(t))
	v.Location.Bucket = "typo"
	v.write(files{"a": "1"})
	_, uploadErr := v.try(t.Context())
	_, restoreErr := v.Restore(t.Context(), RestoreOptions{})
	for _, err := range []error{uploadErr, restoreErr} {
		if !errors.Is(err, ErrNoBucket) {
			t.Errorf("got %v", err)
		}
	}
}

func TestAStoreThatCannotComposeGetsWholeFiles(t *testing.T) {
	server := start(t)
	v := newVM(t, server)
	r, err := v.connect()
	must(t, err)
	v.client = struct{ store.Store }{r.Store}
	written := watchWrites(server)
	v.save(files{"big": random(1, 3*testPart), "empty": ""})
	if got := written(); !slices.Equal(got, []string{"big", "empty"}) {
		t.Errorf("wrote %v", got)
	}
	expectLatest(t, server, v.tree())
}
