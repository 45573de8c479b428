package freeze

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	// A file of up to wholeSize is read whole, and a larger one in so many samples.
	wholeSize           = 64 << 20
	samples, sampleSize = 32, 256 << 10
	// maxKept bounds the copies of programs and libraries.
	maxKept = 256 << 20
)

// outsideFile is one that the job has open or mapped, and that is not saved with its folder.
// criu holds it only to its size and mode.
type outsideFile struct {
	Path     text   `json:"path"`
	Size     int64  `json:"size"`
	Mode     uint32 `json:"mode"`
	UID      uint32 `json:"uid"`
	GID      uint32 `json:"gid"`
	Modified int64  `json:"mtime"`
	Changed  int64  `json:"ctime"`
	Hash     string `json:"xxh64"`
	// HasCopy is true of most libraries, so that an upgrade does not spoil the image.
	HasCopy   bool `json:"copy,omitempty"`
	IsWritten bool `json:"written,omitempty"`
}

// copyPrefix keeps a user's file from passing for a library of root's, whatever its hash.
func (o outsideFile) copyPrefix() string {
	return fmt.Sprintf("%.16x-", sha256.Sum256([]byte(o.Path)))
}

func openOutside(path string) (*os.File, outsideFile, error) {
	opened, err := openExactly(path, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY)
	if err != nil {
		return nil, outsideFile{}, err
	}
	info, err := opened.Stat()
	if err != nil || !info.Mode().IsRegular() {
		_ = opened.Close()
		return nil, outsideFile{}, &fs.PathError{Op: "open", Path: path, Err: fs.ErrInvalid}
	}
	stat := info.Sys().(*syscall.Stat_t)
	return opened, outsideFile{
		Path: text(path), Size: stat.Size, Mode: stat.Mode & 0o7777, UID: stat.Uid, GID: stat.Gid, Modified: stat.Mtim.Nano(), Changed: stat.Ctim.Nano(),
	}, nil
}

func fingerprint(opened *os.File, size int64) (string, error) {
	pieces := []io.Reader{io.NewSectionReader(opened, 0, size)}
	if size > wholeSize {
		pieces = nil
		for i := range int64(samples) {
			pieces = append(pieces, io.NewSectionReader(opened, (size-sampleSize)/(samples-1)*i, sampleSize))
		}
	}
	hash, _, err := hashOf(io.MultiReader(pieces...))
	return hash, err
}

func (f *Freezer) listOutside(uses map[string]use) (files []outsideFile, err error) {
	room := int64(maxKept)
	for _, path := range slices.Sorted(maps.Keys(uses)) {
		opened, now, err := openOutside(path)
		if err != nil {
			return nil, err
		}
		now.IsWritten = uses[path].isWritten
		wantsCopy := uses[path].isMapped && !now.IsWritten && now.Size <= min(wholeSize, room) && !f.IsProbe
		if was := f.seen[now.Path]; !now.IsWritten && was.Size == now.Size && was.Modified == now.Modified && was.Changed == now.Changed && was.HasCopy == wantsCopy {
			now.Hash, now.HasCopy = was.Hash, was.HasCopy
		} else if wantsCopy {
			now.Hash, err = f.keep(opened, now.copyPrefix())
			now.HasCopy = err == nil // the image is of use without it
		}
		if now.Hash == "" {
			now.Hash, err = fingerprint(opened, now.Size)
		}
		if _ = opened.Close(); err != nil {
			return nil, err
		} else if now.HasCopy {
			room -= now.Size
		}
		files, f.seen[now.Path] = append(files, now), now
	}
	return files, nil
}

// matchOutside mounts the copy of each library that has changed in its place, for the job alone.
func (f *Freezer) matchOutside(note func(string, ...any)) error {
	for i, was := range f.image.Outside {
		change := was.change()
		if change == nil {
			continue
		}
		fault := fmt.Errorf("%s, which the job has open, %w", was.Path, change)
		if was.HasCopy && errors.Is(change, errChanged) {
			err := f.mountCopy(was, fmt.Sprint("library-", i))
			if err == nil {
				note("%s has changed since the image was taken, so the job keeps the one that it had", was.Path)
				continue
			}
			fault = fmt.Errorf("%w, and %w", fault, err)
		}
		if !f.Force {
			return fmt.Errorf("%w: put it back, or thaw beside it with --force", fault)
		}
		note("going on all the same: %v", fault)
	}
	return nil
}

var errChanged = errors.New("has changed since the image was taken")

func (was outsideFile) change() error {
	opened, now, err := openOutside(string(was.Path))
	if errors.Is(err, fs.ErrNotExist) {
		return errors.New("is not on this VM")
	} else if err != nil {
		return fmt.Errorf("cannot be read: %w", errors.Unwrap(err))
	}
	defer opened.Close()
	// Samples can miss what the job itself has written since.
	if now.Size != was.Size || now.Mode != was.Mode || was.IsWritten && now.Size > wholeSize && now.Modified != was.Modified {
		return errChanged
	}
	if hash, err := fingerprint(opened, now.Size); err != nil || hash != was.Hash {
		return errChanged
	}
	return nil
}

func (f *Freezer) mountCopy(was outsideFile, name string) error {
	if err := f.checkCopy(was.copyPrefix(), was.Hash); err != nil {
		return err
	}
	kept, err := f.openCopy(was.copyPrefix(), was.Hash)
	if err != nil {
		return err
	}
	defer kept.Close()
	name = librariesFolder + "/" + name
	if err := errors.Join(f.scratch.MkdirAll(librariesFolder, 0o700), create(f.scratch, name, kept)); err != nil {
		return err
	}
	library, err := f.scratch.Open(name)
	if err != nil {
		return err
	}
	defer library.Close()
	if err := setAttributesOf(library, file{UID: was.UID, GID: was.GID, Mode: was.Mode & 0o777, Modified: was.Modified}); err != nil {
		return err
	}
	return bind(library, string(was.Path))
}

// librariesFolder, in Scratch, has the copies that are mounted.
const librariesFolder = "libraries"
