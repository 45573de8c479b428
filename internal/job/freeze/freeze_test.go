package freeze

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"spot-agent/internal/checkpoint/tree"
	"spot-agent/internal/job/jobdir"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestVersion1OfTheManifestOpensWhole(t *testing.T) {
	golden, err := os.ReadFile("testdata/image-v1.json")
	must(t, err)
	var im image
	must(t, json.Unmarshal(golden, &im))
	if again, _ := json.Marshal(im); string(again)+"\n" != string(golden) || im.Files[1].Path != "caf\xe9" || im.Version != manifestVersion {
		t.Errorf("it reads as\n%s", again)
	}
}

// disturb does what a job might to its folder. Most of its steps fail, since it takes names at random.
func disturb(random *rand.Rand, folder string, steps int) {
	name := func() string {
		return filepath.Join(folder, []string{"a", "b", "c\xff"}[random.IntN(3)], []string{"", "", "a", "b"}[random.IntN(4)])
	}
	for range steps {
		path := name()
		if link, _ := os.Readlink(path); link != "" {
			_ = os.Remove(path)
		}
		switch random.IntN(9) {
		case 0, 1, 2:
			_ = os.WriteFile(path, fmt.Append(nil, random.IntN(10))[:random.IntN(2)], 0o644)
		case 3, 4:
			_ = os.Mkdir(path, 0o755)
		case 5:
			_ = os.RemoveAll(path)
		case 6:
			_ = os.Rename(path, name())
		case 7:
			_ = os.Symlink("nowhere", path)
		case 8:
			_ = os.Link(name(), path)
		}
		if info, err := os.Lstat(path); err == nil && info.Mode().IsRegular() && random.IntN(5) == 0 {
			_ = os.Chmod(path, 0o600)
		}
	}
}

// contents has each entry's mode and what it holds.
func contents(t *testing.T, folder string) map[string]string {
	found := map[string]string{}
	must(t, filepath.WalkDir(folder, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.Name() == tree.JobFolder {
			return cmp.Or(err, fs.SkipDir)
		}
		info, err := entry.Info()
		data, _ := os.ReadFile(path)
		target, _ := os.Readlink(path)
		found[strings.TrimPrefix(path, folder)] = fmt.Sprint(info.Mode(), " ", string(data), target)
		return err
	}))
	return found
}

func TestAFolderComesBackAsItsImageHasIt(t *testing.T) {
	for seed := range uint64(60) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			random, folder := rand.New(rand.NewPCG(seed, 0)), t.TempDir()
			own, err := jobdir.Create(folder, "sim")
			must(t, err)
			defer own.Close()
			f := &Freezer{Setup: Setup{Job: "sim", Folder: folder, UID: uint32(os.Getuid())}, dir: own, copied: map[text]file{}}
			for range 3 {
				disturb(random, folder, 15)
				f.image = f.newImage()
				f.image.RanOn = true
				_, err := f.list(t.Context(), f.image, nil, copyAll)
				must(t, err)
				f.sweepCopies()
				imaged := contents(t, folder)
				disturb(random, folder, 1+random.IntN(10))
				must(t, f.matchFolder(func(string, ...any) {}))
				if now := contents(t, folder); !maps.Equal(now, imaged) {
					t.Fatalf("got  %q\nwant %q", now, imaged)
				}
			}
		})
	}
}
