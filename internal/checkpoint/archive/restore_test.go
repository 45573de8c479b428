package archive

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"spot-agent/internal/checkpoint/archive/archivetest"
	"spot-agent/internal/checkpoint/format"
	"spot-agent/internal/checkpoint/format/index"
	"spot-agent/internal/checkpoint/format/manifest"
	"spot-agent/internal/checkpoint/tree"
	"spot-agent/internal/store/gcs/gcstest"
)

func TestNothingInTheBucketIsSuccess(t *testing.T) {
	v := newVM(t, start(t))
	v.restore(RestoreOptions{}, NothingSaved)
	v.expect(nil)
}

func TestRestoreReportsProgress(t *testing.T) {
	server := start(t)
	size := newVM(t, server).save(files{"a": random(1, 3*block), "b": "1"}).Bytes
	var finished atomic.Int32
	newVM(t, server).restore(RestoreOptions{Progress: func(done, total int64) {
		if done == size && total == size {
			finished.Add(1)
		}
	}}, Restored)
	if finished.Load() != 1 {
		t.Errorf("progress reached the end %d times", finished.Load())
	}
}

func TestRestoreAndLocalWork(t *testing.T) {
	server := start(t)
	v := newVM(t, server)
	v.save(files{"step": "1", "stale": "x"})
	v.restore(RestoreOptions{}, UpToDate)

	// The VM is back on its own disk, with work that the bucket never got.
	v.write(files{"step": "2"})
	local := v.tree()
	v.restarted().restore(RestoreOptions{}, KeptLocal)
	v.expect(local)

	// Meanwhile the job has moved on elsewhere.
	other := newVM(t, server)
	other.save(files{"step": "3"})
	must(t, os.Chtimes(v.file("step"), time.Time{}, time.Now().Add(-time.Minute)))
	v.restore(RestoreOptions{}, Restored)
	v.expect(other.tree())

	for _, name := range []string{"step", "extra"} {
		stranger := newVM(t, server)
		stranger.write(files{name: "9"})
		must(t, os.Chtimes(stranger.file(name), time.Time{}, time.Now().Add(time.Minute)))
		local = stranger.tree()
		if _, err := stranger.Restore(t.Context(), RestoreOptions{}); !errors.Is(err, ErrNewerLocal) || !strings.Contains(err.Error(), name) {
			t.Errorf("newer %s: %v", name, err)
		}
		stranger.expect(local)
		stranger.restore(RestoreOptions{Force: true}, Restored)
		stranger.expect(other.tree())
	}

	must(t, os.Remove(v.file("step")))
	v.restore(RestoreOptions{}, Restored)
	v.expect(other.tree())
}

func TestWorkWrittenDuringARestoreStays(t *testing.T) {
	server := start(t)
	newVM(t, server).save(files{"a": "1"})
	v := newVM(t, server)
	once(server, gcstest.Download, format.PackFolder, func() gcstest.Fault {
		v.write(files{"eager": "2"})
		return nil
	})
	if _, err := v.Restore(t.Context(), RestoreOptions{}); !errors.Is(err, tree.ErrInUse) {
		t.Errorf("got %v", err)
	}
	readFile(t, v.file("eager"))
}

func TestRestoreFallsBackWhenTheLatestIsDamaged(t *testing.T) {
	server := start(t)
	edit := func(change func(data []byte) []byte) func(string) {
		return func(object string) { server.Put(object, change(server.Get(object))) }
	}
	flip := edit(func(data []byte) []byte { data[len(data)/2] ^= 1; return data })
	cut := edit(func(data []byte) []byte { return data[:len(data)/2] })
	empty := edit(func([]byte) []byte { return nil })
	for name, damage := range map[string]func(object string){
		"pack missing": server.Remove, "pack altered": flip, "pack cut": cut, "pack emptied": empty,
		"index missing": server.Remove, "index altered": flip, "index cut": cut,
	} {
		v, fresh := newVM(t, server), newVM(t, server)
		v.Location.Prefix, fresh.Location.Prefix = name+"/", name+"/"
		previous := v.save(files{"small": "v1", "big": random(1, 3*block)})
		want := v.tree()
		latest := v.save(files{"small": "v2", "big": random(2, 3*block)})
		if strings.HasPrefix(name, "pack") {
			damage(v.packOf(latest.ID, "big"))
		} else {
			damage(name + "/" + format.IndexName(latest.ID))
		}
		result := fresh.restore(RestoreOptions{}, Restored)
		if result.Checkpoint.ID != previous.ID || len(result.Damage) != 1 || !strings.Contains(result.Damage[0].Error(), latest.ID) {
			t.Errorf("%s: %+v", name, result)
		}
		fresh.expect(want)
	}
}

func TestADamagedManifestIsRebuilt(t *testing.T) {
	server := start(t)
	v := newVM(t, server)
	for i, damage := range []func(){
		func() { server.Put(prefix+format.ManifestName, []byte(`{"version": 1, "checkp`)) },
		func() { server.Put(prefix+format.ManifestName, nil) },
		func() { server.Remove(prefix + format.ManifestName) },
	} {
		v.save(files{"step": fmt.Sprint(i)})
		expectLatest(t, server, v.tree())
		damage()
		fresh := newVM(t, server)
		if result := fresh.restore(RestoreOptions{}, Restored); len(result.Damage) != 1 {
			t.Errorf("damage: %v", result.Damage)
		}
		fresh.expect(v.tree())
	}
}

func TestAFailedRestoreChangesNothing(t *testing.T) {
	server := start(t)
	v, source := newVM(t, server), newVM(t, server)
	v.write(files{"b": "0"})
	must(t, os.Chtimes(v.file("b"), time.Time{}, time.Now().Add(-time.Hour)))
	before := v.tree()
	v.Client.RetryTimeout = 50 * time.Millisecond
	first := source.save(files{"a": "1", "b": "1"})
	shared := source.packOf(first.ID, "a")
	source.save(files{"b": "2"})

	// An outage is no damage, so it is no reason to go back to an older checkpoint.
	for _, status := range []int{http.StatusServiceUnavailable, http.StatusForbidden} {
		server.SetHook(func(r gcstest.Request) gcstest.Fault {
			if is(r, gcstest.Download, format.PackFolder) && !strings.Contains(r.Object, first.ID) {
				return gcstest.Status(status, "")
			}
			return nil
		})
		if result, err := v.Restore(t.Context(), RestoreOptions{}); err == nil || result.Damage != nil {
			t.Errorf("HTTP %d: %+v, %v", status, result, err)
		}
		v.expect(before)
	}

	server.SetHook(nil)
	server.Remove(shared)
	if result, err := v.Restore(t.Context(), RestoreOptions{}); err == nil || len(result.Damage) != 2 {
		t.Errorf("with every checkpoint damaged: %+v, %v", result, err)
	}
	v.expect(before)
}

// A folder that cannot be renamed, such as a mount point, has its contents swapped.
func TestRestoreIntoAMountPoint(t *testing.T) {
	server := start(t)
	source, v := newVM(t, server), newVM(t, server)
	v.isFixed = func(string) bool { return true }
	source.save(files{"a": "1", "sub/b": "2"})

	// As a cut in the middle of a swap leaves it.
	v.write(files{"a": "half", "stale": "x", tree.SwapMarker: "", "lost+found/inode": "stays"})
	if _, err := v.try(t.Context()); err == nil || !strings.Contains(err.Error(), "cut short") {
		t.Errorf("a half-swapped tree was uploaded: %v", err)
	}
	before, err := os.Stat(v.Path)
	must(t, err)
	aside := v.expectAside(v.restore(RestoreOptions{}, Restored), files{"a": "half", "stale": "x"})
	if uploaded := v.save(nil); filepath.Dir(aside) != v.Path || uploaded.Files != 2 {
		t.Errorf("moved aside to %s, and then uploaded %d files", aside, uploaded.Files)
	}
	after, err := os.Stat(v.Path)
	must(t, err, os.RemoveAll(aside), os.Remove(v.file("lost+found/inode")), os.Remove(v.file("lost+found")), os.Chtimes(v.Path, time.Time{}, after.ModTime()))
	if !os.SameFile(before, after) {
		t.Error("the folder itself was replaced")
	}
	v.expect(source.tree())

	if !isFixedFolder("/proc") || isFixedFolder(source.Path) {
		t.Error("mount points are not told from plain folders")
	}
}

// forge commits a changed index in place of a checkpoint's own.
func (v vm) forge(id string, change func(*index.Index)) {
	v.t.Helper()
	r, head, err := v.openHead(v.t.Context())
	must(v.t, err)
	ix := v.indexOf(id)
	ix.ID = format.NewID(time.Now())
	change(ix)
	data, err := ix.Encode()
	must(v.t, err)
	next := head.Next(time.Now())
	next.Find(id).Index, err = r.WriteIndex(v.t.Context(), ix.ID, data)
	must(v.t, err, r.Commit(v.t.Context(), head, next))
}

func TestAnIndexCannotWriteOutsideThePath(t *testing.T) {
	server := start(t)
	server.Put("private", []byte("x"))
	outside := t.TempDir()
	untouched := archivetest.Describe(t, outside)
	file := func(path string) index.Entry {
		return index.Entry{Path: path, Kind: index.File, Mode: 0o644, Size: 1, Blocks: []index.Ref{0}}
	}
	link := index.Entry{Path: "link", Kind: index.Symlink, Target: outside}
	for name, entries := range map[string][]index.Entry{
		"parent":             {file("../f")},
		"absolute":           {file(filepath.Join(outside, "f"))},
		"back out":           {{Path: "d", Kind: index.Folder}, file("d/../../f")},
		"through a symlink":  {link, file("link/f")},
		"symlink, then file": {link, file("link")},
		"folder and symlink": {{Path: "link", Kind: index.Folder}, link, file("link/f")},
		"second root":        {{Path: index.RootPath, Kind: index.Symlink, Target: outside}, file("f")},
		"device":             {file("f"), {Path: "null", Kind: "device"}},
		"hard link out":      {file("f"), {Path: "g", Kind: index.File, Size: 1, Target: "../../state/ckpt.json"}},
		"foreign object":     {file("f")},
	} {
		source, v := newVM(t, server), newVM(t, server)
		source.Location.Prefix, v.Location.Prefix = name+"/", name+"/"
		source.forge(source.save(files{"f": "x"}).ID, func(ix *index.Index) {
			if ix.Entries = append(ix.Entries[:1], entries...); name == "foreign object" {
				ix.Packs[0].Name += "/../../../private"
			}
		})
		result, err := v.Restore(t.Context(), RestoreOptions{Force: true})
		if err == nil || len(result.Damage) != 1 || !errors.Is(result.Damage[0], format.ErrDamaged) {
			t.Errorf("%s: %+v, %v", name, result, err)
		}
		if beside, _ := os.ReadDir(filepath.Dir(v.Path)); len(beside) > 0 || fmt.Sprint(archivetest.Describe(t, outside)) != fmt.Sprint(untouched) {
			t.Errorf("%s: something was written", name)
		}
	}
}

func TestARestoreEndsWhileAnotherVMKeepsSavingAndPruning(t *testing.T) {
	server := start(t)
	busy := newVM(t, server)
	busy.Keep = 1
	busy.save(files{"still": random(0, 4*block)})
	still := busy.packOf(busy.save(files{"step": "0"}).ID, "still")

	// Each time, the pack of "step" goes just before it is fetched, but not before the other has landed.
	var stillFetches, overtakes atomic.Int32
	restore := func(v vm, times int32) (RestoreResult, error) {
		stillFetches.Store(0)
		overtakes.Store(0)
		landed := make(chan struct{})
		announce := sync.OnceFunc(func() { close(landed) })
		server.SetHook(func(r gcstest.Request) gcstest.Fault {
			if is(r, gcstest.Download, still) {
				stillFetches.Add(1)
			} else if is(r, gcstest.Download, format.PackFolder) && overtakes.Load() < times {
				<-landed
				busy.save(files{"step": fmt.Sprint(times, overtakes.Add(1))})
				busy.prune()
			}
			return nil
		})
		return v.Restore(t.Context(), RestoreOptions{Progress: func(done, _ int64) {
			if done >= 4*block {
				announce()
			}
		}})
	}
	v := newVM(t, server)
	if result, err := restore(v, 3); err != nil || result.Damage != nil || stillFetches.Load() != 1 {
		t.Errorf("fetched what had not changed %d times: %+v, %v", stillFetches.Load(), result, err)
	}
	v.expect(busy.tree())

	v = newVM(t, server)
	if _, err := restore(v, 1000); err == nil || !strings.Contains(err.Error(), "raise its `keep`") || overtakes.Load() != maxOvertaken {
		t.Errorf("after %d prunes: %v", overtakes.Load(), err)
	}
	v.expect(nil)
}

func TestAManifestOfMissingCheckpointsEndsARestoreSoon(t *testing.T) {
	server := start(t)
	v := newVM(t, server)
	v.save(files{"a": "1"})
	r, head, err := v.openHead(t.Context())
	must(t, err)
	next := head.Next(time.Now())
	for next.Checkpoints = nil; len(next.Checkpoints) < manifest.MaxCheckpoints; {
		id := format.NewID(time.Now())
		next.Checkpoints = append(next.Checkpoints, Checkpoint{ID: id, Line: 1, Index: manifest.IndexRef{ID: id}})
	}
	must(t, r.Commit(t.Context(), head, next))
	if result, err := newVM(t, server).Restore(t.Context(), RestoreOptions{}); err == nil || len(result.Damage) != maxDamaged {
		t.Errorf("tried %d: %v", len(result.Damage), err)
	}
}
