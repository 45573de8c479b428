package archive

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"spot-agent/internal/checkpoint/format"
	"spot-agent/internal/checkpoint/repo"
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
		"empty": "", "one-block": random(1, block/4), "blocks": random(2, 5*block),
		"packs": random(3, 33*block), "bin/run": "#!/bin/sh", "sealed/f": "x",
	})
	must(t,
		os.MkdirAll(v.file("hollow/inner"), 0o700), os.Chmod(v.file("hollow"), 0o777|os.ModeSticky),
		os.Chmod(v.file("bin/run"), 0o751), os.Chmod(v.file("blocks"), 0o400), os.Chmod(v.Path, 0o750),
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
}

func TestASingleFile(t *testing.T) {
	server := start(t)
	v, fresh := newVM(t, server), newVM(t, server)
	v.write(files{"model.pt": random(1, 3*block), "beside": "not part of it"})
	fresh.write(files{"neighbour": "stays"})
	v.Path, fresh.Path = v.file("model.pt"), fresh.file("model.pt")
	if v.save(nil); storedBytes(server, prefix+format.PackFolder) != 3*block {
		t.Errorf("stored %v", server.Names(prefix))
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
	if got := storedBytes(server, prefix+format.PackFolder); got != 1 || result.Skipped != 1 {
		t.Errorf("stored %d bytes, skipped %d", got, result.Skipped)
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

func TestAFileThatChangesUnderTheUploadArrivesAsItWasOrAsItIs(t *testing.T) {
	server := start(t)
	v := newVM(t, server)
	big := v.file("big")
	for name, change := range map[string]func() error{
		"rewritten": func() error { return os.WriteFile(big, []byte(random(2, 9*block)), 0o644) },
		"truncated": func() error { return os.Truncate(big, 1) },
		"grown":     func() error { return os.Truncate(big, 10*block) },
		"removed":   func() error { return os.Remove(big) },
		"linked":    func() error { return errors.Join(os.Remove(big), os.Symlink("a", big)) },
	} {
		for i, at := range []gcstest.Request{{Op: gcstest.Download, Object: format.ManifestName}, {Op: gcstest.Insert, Object: format.PackFolder}} {
			must(t, os.RemoveAll(big))
			v.write(files{"a": "before", "big": random(100*i+len(name), 8*block) + name})
			before := contents(t, v.Path)
			once(server, at.Op, at.Object, func() gcstest.Fault {
				if err := errors.Join(change(), os.WriteFile(v.file("a"), []byte("after"), 0o644)); err != nil {
					t.Error(err)
				}
				return nil
			})
			v.save(nil)
			fresh := newVM(t, server)
			fresh.restore(RestoreOptions{}, Restored)
			if got := contents(t, fresh.Path); !maps.Equal(got, before) && !maps.Equal(got, contents(t, v.Path)) {
				t.Errorf("%s during %s: the checkpoint has %q, and %d bytes of the other file", name, at.Op, got["a"], len(got["big"]))
			}
		}
	}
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
			v.save(files{"small": "some text", "empty": "", "big": random(1, 3*block+5)})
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
	v.write(files{"big": random(1, 2*block)})
	server.SetHook(func(r gcstest.Request) gcstest.Fault {
		if is(r, gcstest.Insert, format.PackFolder) {
			return gcstest.FlipBit
		}
		return nil
	})
	if _, err := v.try(t.Context()); !errors.Is(err, store.ErrCorrupt) || !strings.Contains(err.Error(), `"big"`) {
		t.Errorf("damaged on the way: %v", err)
	}
	server.SetHook(nil)
	newVM(t, server).restore(RestoreOptions{}, NothingSaved)
	v.save(nil)
	expectLatest(t, server, v.tree())
}

func TestTheNextUploadCarriesOnFromACutOne(t *testing.T) {
	server := start(t)
	v := newVM(t, server)
	v.write(files{"big": random(1, 40*block)})

	// One pack gets through. The cut comes once the upload has counted it, and waits for another.
	var packs atomic.Int32
	server.SetHook(func(r gcstest.Request) gcstest.Fault {
		if is(r, gcstest.Insert, format.PackFolder) && packs.Add(1) > 1 {
			return gcstest.Stall
		}
		return nil
	})
	ctx, cancel := context.WithCancel(t.Context())
	cut, err := v.Upload(ctx, UploadOptions{Progress: func(r UploadResult) {
		if r.Sent > 0 && r.Awaited == `"big"` {
			cancel()
		}
	}})
	if !errors.Is(err, context.Canceled) || cut.Sent == 0 || cut.Sent+cut.Left != cut.Bytes {
		t.Fatalf("%+v: %v", cut, err)
	}
	newVM(t, server).restore(RestoreOptions{}, NothingSaved)

	server.SetHook(nil)
	if result := v.save(nil); result.Sent != cut.Left || result.Reused != cut.Sent || result.NewBytes != result.Bytes {
		t.Errorf("after %+v: %+v", cut.Progress, result)
	}
	v.prune()
	expectLatest(t, server, v.tree())
}

func TestAnObjectThatStallsIsKnownByItsFile(t *testing.T) {
	server := start(t)
	v := newVM(t, server)
	v.save(files{"settings": "1"})
	v.write(files{"step 7/model.pt": "2"})
	v.Client.StallTimeout = 20 * time.Millisecond
	server.SetHook(func(r gcstest.Request) gcstest.Fault {
		if is(r, gcstest.Insert, format.PackFolder) {
			return gcstest.Stall
		}
		return nil
	})
	v = v.restarted()
	ctx, cancel := context.WithCancel(t.Context())
	result, err := v.Upload(ctx, UploadOptions{Progress: func(r UploadResult) {
		if r.Fault != nil && r.Awaited != "" {
			cancel()
		}
	}})
	if err == nil || !strings.Contains(err.Error(), `"step 7/model.pt"`) || result.Left != 1 {
		t.Errorf("%+v, %v", result, err)
	}
}

// The cut comes after the service has acted, and before the agent hears of it.
func TestACutAtAnyRequestIsMadeGoodByTheNextUpload(t *testing.T) {
	server := start(t)
	for i, at := range []string{format.PackFolder, format.IndexFolder, format.ManifestName, format.CopyFolder} {
		v, fresh := newVM(t, server), newVM(t, server)
		v.Location.Prefix, v.MustRestore, v.Keep = fmt.Sprint(i, "/"), true, 1
		fresh.Location = v.Location
		v.write(files{"small": "1", "big": random(i, 3*block)})
		ctx, cancel := context.WithCancel(t.Context())
		once(server, gcstest.Insert, at, func() gcstest.Fault { return gcstest.Then(cancel) })
		_, _ = v.try(ctx) // the last one may hear the reply after all
		cancel()
		if result := v.save(files{"later": "2"}); result.isAside() {
			t.Errorf("cut at %v: set aside", at)
		}
		v.prune()
		fresh.restore(RestoreOptions{}, Restored)
		fresh.expect(v.tree())
	}
}

func TestAnotherVMPrunesWhatAnUploadBuiltOn(t *testing.T) {
	server := start(t)
	slow, fast := newVM(t, server), newVM(t, server)
	fast.Keep = 1
	slow.save(files{"still": "1", "step": "1"})
	fast.restore(RestoreOptions{}, Restored)
	once(server, gcstest.Insert, format.ManifestName, func() gcstest.Fault {
		fast.save(files{"still": "3", "step": "4"})
		if fast.prune() == 0 {
			t.Error("nothing was pruned")
		}
		return nil
	})
	expectKept(t, server, slow.save(files{"step": "2"}).ID, slow.tree())
}

func TestAnUploadTakenForAbandonedStartsAgain(t *testing.T) {
	server := start(t)
	slow, janitor := newVM(t, server), newVM(t, server)
	janitor.abandonAfter = -time.Hour // its clock is far ahead
	slow.save(files{"a": "1"})
	once(server, gcstest.Insert, format.ManifestName, func() gcstest.Fault {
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
		v.write(files{"shared": "1", "own": random(seed, 2*block)})
		both.Go(func() {
			for step := range 12 {
				result := v.save(files{fmt.Sprint("f", dice.IntN(3)): random(100*seed+step, dice.IntN(2*block))})
				trees.Store(result.ID, v.tree())
				v.prune()
			}
		})
	}
	both.Wait()
	kept, err := newVM(t, server).Checkpoints(t.Context())
	if err != nil || len(kept) < 2 {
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
	const later = `{"version": 3, "checkpoints": {"shape": "new"}}`
	server.Put(prefix+format.ManifestName, []byte(later))
	v.write(files{"a": "1"})
	_, uploadErr := v.try(t.Context())
	_, pruneErr := v.Prune(t.Context())
	_, restoreErr := v.Restore(t.Context(), RestoreOptions{})
	for _, err := range []error{uploadErr, pruneErr, restoreErr} {
		if !errors.Is(err, format.ErrTooNew) {
			t.Errorf("got %v", err)
		}
	}
	if got := string(server.Get(prefix + format.ManifestName)); got != later {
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
		if !errors.Is(err, repo.ErrNoStore) {
			t.Errorf("got %v", err)
		}
	}
}
