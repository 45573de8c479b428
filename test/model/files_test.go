package model

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// files has the content of each path in a folder.
type files map[string]string

// version is what the job's folder held at one time. No two have the same files.
type version struct {
	number int
	parent *version
	files  files
}

func (v *version) String() string {
	if v == nil {
		return "nothing"
	}
	return fmt.Sprint("v", v.number)
}

// follows is true of a version and itself.
func (v *version) follows(earlier *version) bool {
	for v != nil && v != earlier {
		v = v.parent
	}
	return v != nil
}

func (v *version) contents() files {
	if v == nil {
		return files{}
	}
	return v.files
}

// The large file has several blocks, so a change to a part of it leaves a pack partly used.
// It sorts last, since a worker that reads it is the likeliest to be interrupted.
const largeFile, largeSize = "weights.bin", 320 << 10

func (w *world) noise(size int) string {
	var seed [32]byte
	copy(seed[:], fmt.Sprint(w.random.Uint64()))
	data := make([]byte, size)
	_, _ = rand.NewChaCha8(seed).Read(data)
	return string(data)
}

// nextFiles is what a job might make of old.
func (w *world) nextFiles(old files) files {
	next, names := maps.Clone(old), slices.Sorted(maps.Keys(old))
	small := func() string { return fmt.Sprint([]string{"", "spool/"}[w.random.IntN(2)], "item", w.random.IntN(3)) }
	switch kind := w.random.IntN(10); {
	case len(old) == 0:
		next[small()], next[largeFile] = w.noise(3000), w.noise(largeSize)
	case kind == 0 && len(old) > 1:
		delete(next, pick(w, names))
	case kind == 1:
		next[small()] = old[pick(w, names)]
	case kind < 4 && len(old[largeFile]) == largeSize:
		next[largeFile] = old[largeFile][:largeSize/4+w.random.IntN(largeSize/4)]
	case kind < 6 && len(old[largeFile]) == largeSize:
		size := 1 + w.random.IntN(largeSize*2/3)
		at := w.random.IntN(2) * (largeSize - size)
		next[largeFile] = old[largeFile][:at] + w.noise(size) + old[largeFile][at+size:]
	case kind < 4:
		next[largeFile] = w.noise(largeSize)
	default:
		next[small()], next[small()] = w.noise(w.random.IntN(9000)), w.noise(100)
	}
	return next
}

// versionWith returns nil if no version has these files.
func (w *world) versionWith(f files) *version {
	for _, v := range w.versions {
		if maps.Equal(v.files, f) {
			return v
		}
	}
	return nil
}

// writeFiles dates files by the bubble's clock, which is the VMs'.
func (w *world) writeFiles(dir string, old, next files) {
	w.must(os.MkdirAll(dir, 0o755))
	w.awaitFileClock()
	for name := range old {
		if _, stays := next[name]; !stays {
			w.must(os.Remove(filepath.Join(dir, name)))
		}
	}
	for name, data := range next {
		if was, exists := old[name]; !exists || was != data {
			path := filepath.Join(dir, name)
			w.must(errors.Join(os.MkdirAll(filepath.Join(dir, "spool"), 0o755), os.WriteFile(path, []byte(data), 0o644), os.Chtimes(path, time.Now(), time.Now())))
		}
	}
}

// awaitFileClock does the waiting that an upload leaves to the bubble's clock: the next
// write gets a later change time from the kernel than any before.
func (w *world) awaitFileClock() {
	changed := func() int64 {
		var stat unix.Stat_t
		w.must(errors.Join(os.Chmod(w.dir, 0o700), unix.Stat(w.dir, &stat)))
		return stat.Ctim.Nano()
	}
	for before := changed(); changed() == before; {
		_ = unix.Nanosleep(&unix.Timespec{Nsec: 500_000}, nil)
	}
}

func (w *world) readFiles(dir string) files {
	found := files{}
	err := fs.WalkDir(os.DirFS(dir), ".", func(name string, d fs.DirEntry, err error) error {
		if err != nil || d.IsDir() {
			return err
		}
		data, err := os.ReadFile(filepath.Join(dir, name))
		found[name] = string(data)
		return err
	})
	if !errors.Is(err, fs.ErrNotExist) {
		w.must(err)
	}
	return found
}
