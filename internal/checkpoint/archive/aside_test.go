package archive

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"spot-agent/internal/checkpoint/archive/archivetest"
	"spot-agent/internal/checkpoint/format/index"
	"spot-agent/internal/checkpoint/tree"
	"spot-agent/internal/store/gcs/gcstest"
)

// contents gives each file's bytes, and marks symlinks, pipes and empty folders.
func contents(t *testing.T, root string) files {
	t.Helper()
	found := files{}
	must(t, filepath.WalkDir(root, func(path string, d fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		switch name, _ := filepath.Rel(root, path); d.Type() {
		case 0:
			found[name] = string(readFile(t, path))
		case fs.ModeSymlink:
			target, _ := os.Readlink(path)
			found[name] = "-> " + target
		case fs.ModeNamedPipe:
			found[name] = "pipe"
		case fs.ModeDir:
			if below, _ := os.ReadDir(path); len(below) == 0 {
				found[name] = "folder"
			}
		}
		return nil
	}))
	return found
}

// expectAside checks that exactly want was moved aside and named, and returns the folder.
func (v vm) expectAside(result RestoreResult, want files) string {
	v.t.Helper()
	if result.MovedAside == nil {
		if left, _ := filepath.Glob(filepath.Join(filepath.Dir(v.Path), tree.AsideName+"*")); want != nil || len(left) != len(result.EarlierAside) {
			v.t.Errorf("nothing was said to be moved aside; found %v, want %v", left, want)
		}
		return ""
	}
	var names []string
	for name := range want {
		names = append(names, filepath.Join(filepath.Base(v.Path), name))
	}
	slices.Sort(names)
	got := contents(v.t, filepath.Join(result.MovedAside.Folder, filepath.Base(v.Path)))
	if diff := cmp.Diff(want, got) + cmp.Diff(names, result.MovedAside.Names); diff != "" {
		v.t.Errorf("moved aside (-want +got):\n%s", diff)
	}
	return result.MovedAside.Folder
}

// writeOld gives files the time that rsync -a might.
func (v vm) writeOld(f files) {
	v.write(f)
	for name := range f {
		v.date(name, 24*time.Hour)
	}
}

func (v vm) dateLink(name string) {
	must(v.t, unix.Lutimes(v.file(name), []unix.Timeval{{Sec: 1e9}, {Sec: 1e9}}))
}

func (v vm) expectRefusal(opts RestoreOptions, want error) {
	v.t.Helper()
	before := v.tree()
	result, err := v.Restore(v.t.Context(), opts)
	if !errors.Is(err, want) {
		v.t.Errorf("got %v, want %v", err, want)
	}
	v.expect(before)
	v.expectAside(result, nil)
}

// behind returns a VM that has uploaded first, and another that has made the latest since.
func behind(t *testing.T, server *gcstest.Server, first, latest files) (v, successor vm) {
	v, successor = newVM(t, server), newVM(t, server)
	v.writeOld(first)
	v.save(nil)
	successor.save(latest)
	return v, successor
}

func TestWhatNoCheckpointHoldsIsMovedAside(t *testing.T) {
	for name, opts := range map[string]RestoreOptions{"no flag": {}, "force": {Force: true}, "by name": {Checkpoint: "latest"}} {
		t.Run(name, func(t *testing.T) {
			v, successor := behind(t, start(t),
				files{"held": "1", "gone/held": "2", "edited": "aaaa", "sub/held": "3"},
				files{"held": "new", "edited": "cccc", "sub/new": "4", "was-file/f": "5", "was-folder": "6", "was-link": "7", "was-pipe": "8"})
			edited, err := os.Stat(v.file("edited"))
			v.writeOld(files{"rsynced": "r", "gone/only": "g", "edited": "bbbb", "sub/only": "s", "was-file": "f", "was-folder/f": "d"})
			must(t, err, os.Chtimes(v.file("edited"), time.Time{}, edited.ModTime()), os.Mkdir(v.file("hollow"), 0o755),
				os.Symlink("/x", v.file("was-link")), syscall.Mkfifo(v.file("was-pipe"), 0o600), syscall.Mkfifo(v.file("gone/pipe"), 0o600))
			v.dateLink("was-link")
			if id := successor.save(nil).ID; opts.Checkpoint != "" {
				opts.Checkpoint = id
			}
			v.expectAside(v.restore(opts, Restored), files{
				"rsynced": "r", "gone/only": "g", "edited": "bbbb", "sub/only": "s", "was-file": "f", "was-folder/f": "d",
				"hollow": "folder", "was-link": "-> /x", "was-pipe": "pipe", "gone/pipe": "pipe",
			})
			v.expect(successor.tree())
		})
	}
}

func TestAnOldDiskIsRestoredWithNoFlag(t *testing.T) {
	server := start(t)
	v, successor := behind(t, server, files{"step-1/model": "1", "same": "s"}, files{"step-2/model": "2"})
	v.expectAside(v.restore(RestoreOptions{}, Restored), nil)
	v.expect(successor.tree())

	// Its checkpoint has been pruned, so its files are the only copy.
	successor.Keep = 1
	must(t, os.RemoveAll(successor.file("step-2")))
	successor.save(files{"step-3/model": "3"})
	v.expectAside(v.restore(RestoreOptions{}, Restored), files{"step-2/model": "2"})
	v.expect(successor.tree())
}

func TestAFileWhoseObjectIsLostIsTheOnlyCopy(t *testing.T) {
	server := start(t)
	v := newVM(t, server)
	var id string
	for name, text := range (files{"lost": "1", "altered": "2", "whole": "3"}) { // a pack for each
		v.writeOld(files{name: text})
		id = v.save(nil).ID
	}
	newVM(t, server).save(files{"new": "4"})
	server.Remove(v.packOf(id, "lost"))
	server.Put(v.packOf(id, "altered"), []byte("x"))
	v.expectAside(v.restore(RestoreOptions{}, Restored), files{"lost": "1", "altered": "2"})
}

func TestAPathEditedToAnotherFolderIsRefused(t *testing.T) {
	server := start(t)
	v := newVM(t, server)
	v.writeOld(files{"latest.pt": "1", "../dataset/train.bin": "the only copy", "../labels": "too"})
	id := v.save(files{"step": "1"}).ID
	source := v.Path
	for _, path := range []string{"..", "../dataset"} {
		v.Path = filepath.Join(source, path)
		v.expectRefusal(RestoreOptions{}, ErrUnrelated)
	}
	v.Path = filepath.Join(source, "../labels")
	v.expectRefusal(RestoreOptions{}, ErrUnrelated)
	v.expectAside(v.restore(RestoreOptions{Force: true}, Restored), files{".": "too"})

	// Nor does it help that the parent was the path once.
	v.Path = filepath.Dir(source)
	v.restore(RestoreOptions{KeepLocal: true}, KeptLocal)
	v.expectRefusal(RestoreOptions{Checkpoint: id}, ErrUnrelated)
}

func TestANewVMsStrayFilesInTheJobsOwnPathAreMovedAside(t *testing.T) {
	v := newVM(t, start(t))
	v.save(files{"step": "100"})
	saved := v.tree()
	must(t, os.RemoveAll(v.Path), os.Remove(v.StateFile))
	v.writeOld(files{"README": "from the image"})
	v.expectAside(v.restore(RestoreOptions{}, Restored), files{"README": "from the image"})
	v.expect(saved)
}

func TestACheckpointThatNamesNoSourceKnowsItsFolderByAFileInIt(t *testing.T) {
	v := newVM(t, start(t))
	v.writeOld(files{"settings": "from the image", "empty": ""})
	id := v.save(files{"step": "100"}).ID
	saved := v.tree()
	v.forge(id, func(ix *index.Index) { ix.Source = "" })

	// A new VM, with a file of the image's that the job had deleted.
	away := filepath.Join(t.TempDir(), "settings")
	must(t, os.Remove(v.StateFile), os.Remove(v.file("step")), os.Rename(v.file("settings"), away))
	v.writeOld(files{"seed": "from the image"})
	v.expectRefusal(RestoreOptions{}, ErrUnrelated)
	must(t, os.Rename(away, v.file("settings")))
	v.expectAside(v.restore(RestoreOptions{}, Restored), files{"seed": "from the image"})
	v.expect(saved)
}

func TestAFolderThatTheJobMadeAfterItsUploadIsKept(t *testing.T) {
	v := newVM(t, start(t))
	v.save(files{"step-1/model": "1"})
	must(t, os.Mkdir(v.file("step-2"), 0o755))
	worked := v.tree()
	v.expectAside(v.restore(RestoreOptions{}, KeptLocal), nil)
	v.expect(worked)

	must(t, os.Remove(v.file("step-1/model")))
	v.restore(RestoreOptions{}, Restored)
	readFile(t, v.file("step-1/model"))
}

func TestASingleFileIsMovedAside(t *testing.T) {
	server := start(t)
	source, v := newVM(t, server), newVM(t, server)
	source.write(files{"model": "new"})
	v.writeOld(files{"model": "old"})
	source.Path, v.Path = source.file("model"), v.file("model")
	source.save(nil)
	v.expectAside(v.restore(RestoreOptions{}, Restored), files{".": "old"})
	v.expect(source.tree())
}

func TestTheFolderItselfAndWhatIsUnchangedStay(t *testing.T) {
	server := start(t)
	source, v := newVM(t, server), newVM(t, server)
	source.save(files{"sub/same": "12345", "sub/step": "1"})
	v.restore(RestoreOptions{}, Restored)
	source.save(files{"sub/step": "2"})
	must(t, syscall.Mkfifo(v.file("sub/pipe"), 0o600))
	before := map[string]fs.FileInfo{}
	for _, name := range []string{".", "sub", "sub/same", "sub/pipe"} {
		before[name], _ = os.Stat(v.file(name))
	}
	result := v.restore(RestoreOptions{}, Restored)
	for name, was := range before {
		if is, _ := os.Stat(v.file(name)); !os.SameFile(was, is) {
			t.Errorf("%s was replaced", name)
		}
	}
	if v.expectAside(result, nil); result.Fetched != 1 || string(readFile(t, v.file("sub/step"))) != "2" {
		t.Errorf("fetched %d bytes, and has %v", result.Fetched, contents(t, v.Path))
	}
}

func TestWhatIsWrittenAfterTheLastLookIsKept(t *testing.T) {
	v, _ := behind(t, start(t), files{"step": "1", "gone/held": "2"}, files{"step": "2", "new": "3"})
	v.beforeMove = func() {
		if _, err := os.Stat(v.file("gone")); err == nil {
			v.writeOld(files{"step": "x", "gone/late": "y", "new": "z", "beside": "stays"})
		}
	}
	v.expectAside(v.restore(RestoreOptions{}, Restored), files{"step": "x", "gone/late": "y", "new": "z"})
	if diff := cmp.Diff(files{"step": "2", "new": "3", "beside": "stays"}, contents(t, v.Path)); diff != "" {
		t.Error(diff)
	}
}

func TestASwapThatFailsIsUndone(t *testing.T) {
	v, _ := behind(t, start(t), files{"a": "1", "b": "1"}, files{"a": "2", "b": "2"})
	v.beforeMove = func() {
		staged, _ := filepath.Glob(filepath.Join(filepath.Dir(v.Path), tree.StagingName+"*", stagedTree, "*", "b"))
		for _, path := range staged {
			must(t, os.Remove(path))
		}
	}
	result, err := v.Restore(t.Context(), RestoreOptions{})
	if diff := cmp.Diff(files{"a": "1", "b": "1"}, contents(t, v.Path)); err == nil || diff != "" {
		t.Errorf("%v\n%s", err, diff)
	}
	v.expectAside(result, nil)
}

// cutAt runs a restore that stops dead before its nth rename, and reports whether it got that far.
func (v vm) cutAt(n int) (cut bool) {
	v = v.restarted()
	v.beforeMove = func() {
		if n--; n < 0 {
			cut = true
			panic("power cut")
		}
	}
	defer func() {
		if cut {
			_ = recover()
		}
	}()
	v.restore(RestoreOptions{Force: true}, Restored)
	return false
}

func randomTree(dice *rand.Rand, label string) files {
	made := files{"always": label}
	for range 6 {
		name := []string{"a", "b", "a/a", "a/b", "b/a/a", "c/a"}[dice.IntN(6)]
		if !slices.ContainsFunc(slices.Collect(maps.Keys(made)), func(other string) bool {
			return strings.HasPrefix(other, name+"/") || strings.HasPrefix(name, other+"/")
		}) {
			made[name] = label + name
		}
	}
	return made
}

func TestACutAtAnyRenameLosesNothing(t *testing.T) {
	server := start(t)
	for seed := range 8 {
		dice := rand.New(rand.NewPCG(uint64(seed), 0))
		source, v := newVM(t, server), newVM(t, server)
		v.isFixed = func(path string) bool { return seed%2 == 0 && isFolder(path) }
		saved, local := randomTree(dice, "saved "), randomTree(dice, "local ")
		source.save(saved)
		v.write(local)
		if !v.cutAt(1 + seed/2) {
			t.Fatalf("seed %d: too few renames", seed)
		}
		if _, err := v.try(t.Context()); err == nil || !strings.Contains(err.Error(), "cut short") {
			t.Errorf("seed %d: a half-swapped tree was uploaded: %v", seed, err)
		}
		result := v.restore(RestoreOptions{}, Restored)
		v.save(nil)
		v.prune()
		v.restore(RestoreOptions{Force: true}, Restored)

		if len(result.EarlierAside) != 1 {
			t.Fatalf("seed %d: named %v", seed, result.EarlierAside)
		}
		kept := contents(t, filepath.Join(result.EarlierAside[0], "ckpt"))
		if result.MovedAside != nil {
			maps.Copy(kept, contents(t, filepath.Join(result.MovedAside.Folder, "ckpt")))
		}
		maps.DeleteFunc(kept, func(_, text string) bool { return text == "folder" })
		fresh := newVM(t, server)
		fresh.restore(RestoreOptions{}, Restored)
		if diff := cmp.Diff(local, kept) + cmp.Diff(saved, contents(t, fresh.Path)); diff != "" {
			t.Errorf("seed %d (-want +got):\n%s", seed, diff)
		}
	}
}

func TestClearingUpDeletesOnlyTheStagedTree(t *testing.T) {
	v := newVM(t, start(t))
	v.save(files{"a": "1"})
	p, err := v.findPlace()
	must(t, err)
	defer p.close()
	archivetest.Write(t, filepath.Join(p.dir.Real, p.staging), files{stagedTree + "/a": "fetched", "old/a": "the only copy"})
	result := v.restore(RestoreOptions{}, UpToDate)
	if len(result.EarlierAside) != 1 || fmt.Sprint(contents(t, result.EarlierAside[0])) != "map[old/a:the only copy]" {
		t.Errorf("kept %v", result.EarlierAside)
	}
}

func TestAsideFoldersAreNotUploadedOrDeletedAtAnyDepth(t *testing.T) {
	server := start(t)
	v, _ := behind(t, server, files{"a": "1"}, files{"a": "2"})
	v.writeOld(files{"only": "copy"})
	aside := v.expectAside(v.restore(RestoreOptions{}, Restored), files{"only": "copy"})
	v.Path = filepath.Dir(filepath.Dir(v.Path))
	v.StateFile = filepath.Join(t.TempDir(), "state.json")
	must(t, os.RemoveAll(v.file("state")))
	if uploaded := v.save(nil); uploaded.Files != 1 {
		t.Errorf("uploaded %d files", uploaded.Files)
	}
	v.restore(RestoreOptions{Force: true}, Restored)
	readFile(t, filepath.Join(aside, "ckpt", "only"))
}

func TestReadOnlyFoldersAreReplaced(t *testing.T) {
	server := start(t)
	source, v := newVM(t, server), newVM(t, server)
	source.write(files{"both/f": "new", "added/f": "1"})
	v.write(files{"both/f": "old", "gone/f": "2"})
	for _, folder := range []string{source.file("both"), source.file("added"), v.file("both"), v.file("gone")} {
		must(t, os.Chmod(folder, 0o555))
	}
	t.Cleanup(func() {
		for _, folder := range []string{source.file("both"), source.file("added"), v.file("both"), v.file("added")} {
			_ = os.Chmod(folder, 0o755)
		}
	})
	source.save(nil)
	v.expectAside(v.restore(RestoreOptions{Force: true}, Restored), files{"both/f": "old", "gone/f": "2"})
	v.expect(source.tree())
}
