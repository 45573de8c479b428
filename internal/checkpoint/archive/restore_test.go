package archive

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"spot-agent/internal/checkpoint/archive/archivetest"
	"spot-agent/internal/store"
	"spot-agent/internal/store/gcs/gcstest"
)

func TestNothingInTheBucketIsSuccess(t *testing.T) {
	v := newVM(t, start(t))
	v.restore(RestoreOptions{}, NothingSaved)
	v.expect(nil)
}

func TestRestoreReportsProgress(t *testing.T) {
	server := start(t)
	size := newVM(t, server).save(files{"a": random(1, 3*testPart), "b": "1"}).Bytes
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
	once(server, gcstest.Download, filesFolder, func() gcstest.Fault {
		v.write(files{"eager": "2"})
		return nil
	})
	if _, err := v.Restore(t.Context(), RestoreOptions{}); !errors.Is(err, ErrInUse) {
		t.Errorf("got %v", err)
	}
	readFile(t, v.file("eager"))
}

func TestRestoreFallsBackWhenTheLatestIsDamaged(t *testing.T) {
	server := start(t)
	for name, damage := range map[string]func(id string){
		"file missing":  func(id string) { server.Remove(fileObject(id, "small")) },
		"file altered":  func(id string) { server.Put(fileObject(id, "small"), []byte("XX")) },
		"file longer":   func(id string) { server.Put(fileObject(id, "small"), []byte("v2X")) },
		"file emptied":  func(id string) { server.Put(fileObject(id, "small"), nil) },
		"large altered": func(id string) { server.Put(fileObject(id, "big"), []byte(random(9, 3*testPart))) },
		"large cut":     func(id string) { server.Put(fileObject(id, "big"), []byte(random(2, testPart))) },
		"index missing": func(id string) { server.Remove(prefix + indexName(id)) },
		"index cut":     func(id string) { server.Put(prefix+indexName(id), server.Get(prefix + indexName(id))[:200]) },
	} {
		v, fresh := newVM(t, server), newVM(t, server)
		previous := v.save(files{"small": "v1", "big": random(1, 3*testPart)})
		want := v.tree()
		latest := v.save(files{"small": "v2", "big": random(2, 3*testPart)})
		damage(latest.ID)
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
		func() { server.Put(prefix+manifestName, []byte(`{"version": 1, "checkp`)) },
		func() { server.Put(prefix+manifestName, nil) },
		func() { server.Remove(prefix + manifestName) },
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
	source.save(files{"b": "2"})

	// An outage is no damage, so it is no reason to go back to an older checkpoint.
	for _, status := range []int{http.StatusServiceUnavailable, http.StatusForbidden} {
		server.SetHook(func(r gcstest.Request) gcstest.Fault {
			if is(r, gcstest.Download, "/b") && !strings.Contains(r.Object, first.ID) {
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
	server.Remove(fileObject(first.ID, "a"))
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
	v.write(files{"a": "half", "stale": "x", swapMarker: "", "lost+found/inode": "stays"})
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

func gunzip(t *testing.T, data []byte) []byte {
	text, err := gzip.NewReader(bytes.NewReader(data))
	must(t, err)
	plain, err := io.ReadAll(text)
	must(t, err)
	return plain
}

func gzipped(text []byte) []byte {
	var out bytes.Buffer
	zipper := gzip.NewWriter(&out)
	_, _ = zipper.Write(text)
	_ = zipper.Close()
	return out.Bytes()
}

// forge replaces a checkpoint's index with one that lists entries below a root folder.
func forge(t *testing.T, server *gcstest.Server, id string, entries ...entry) {
	ix := &index{Checkpoint: Checkpoint{ID: id}, entries: append([]entry{{Path: rootPath, Kind: kindFolder, Mode: 0o2755}}, entries...)}
	ix.Files, ix.Bytes = measure(ix.entries)
	data, err := ix.encode()
	must(t, err)
	server.Put(prefix+indexName(id), data)
}

func TestAnIndexCannotWriteOutsideThePath(t *testing.T) {
	server := start(t)
	id := newVM(t, server).save(files{"f": "x"}).ID
	server.Put("private", []byte("x"))
	v := newVM(t, server)
	outside := t.TempDir()
	untouched := archivetest.Describe(t, outside)
	stored := func(path, object string) entry {
		return entry{Path: path, Kind: kindFile, Mode: 0o644, Size: 1, content: content{Object: object, CRC: store.CRC(0).Update([]byte("x"))}}
	}
	file := func(path string) entry { return stored(path, filesFolder+id+"/f") }
	link := entry{Path: "link", Kind: kindSymlink, Target: outside}
	for name, entries := range map[string][]entry{
		"parent":             {file("../f")},
		"absolute":           {file(filepath.Join(outside, "f"))},
		"back out":           {{Path: "d", Kind: kindFolder}, file("d/../../f")},
		"through a symlink":  {link, file("link/f")},
		"symlink, then file": {link, file("link")},
		"folder and symlink": {{Path: "link", Kind: kindFolder}, link, file("link/f")},
		"second root":        {{Path: rootPath, Kind: kindSymlink, Target: outside}, file("f")},
		"device":             {{Path: "null", Kind: "device"}, file("f")},
		"foreign object":     {stored("f", filesFolder+id+"/../../../private")},
	} {
		forge(t, server, id, entries...)
		result, err := v.Restore(t.Context(), RestoreOptions{Force: true})
		if err == nil || len(result.Damage) != 1 || !errors.Is(result.Damage[0], errDamaged) {
			t.Errorf("%s: %+v, %v", name, result, err)
		}
		if beside, _ := os.ReadDir(filepath.Dir(v.Path)); len(beside) > 0 || fmt.Sprint(archivetest.Describe(t, outside)) != fmt.Sprint(untouched) {
			t.Errorf("%s: something was written", name)
		}
	}

	setuid := file("f")
	setuid.Mode = 0o6755
	forge(t, server, id, setuid)
	v.restore(RestoreOptions{}, Restored)
	for _, path := range []string{v.Path, v.file("f")} {
		if info, err := os.Stat(path); err != nil || info.Mode()&^os.ModeDir != 0o755 {
			t.Errorf("%s: %v, %v", path, info.Mode(), err)
		}
	}
}
