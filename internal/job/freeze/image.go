package freeze

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/cespare/xxhash/v2"

	"spot-agent/internal/async"
	"spot-agent/internal/job/jobdir"
)

const (
	manifestName, manifestVersion = "image.json", 1
	readers                       = 2
)

// image is the manifest. It is written last, and vouches for all else.
type image struct {
	Version int       `json:"version"`
	Taken   time.Time `json:"taken"`
	Folder  text      `json:"folder"`
	Command string    `json:"command"`
	UID     uint32    `json:"uid"`
	// RanOn says that the job has run on past it, and so may have changed the folder.
	RanOn bool `json:"ran_on"`
	// Processes is nil if it is of the folder alone, as it was before the job's first start.
	Processes *processes `json:"processes,omitempty"`
	Files     []file     `json:"files"`
	// Pipes are the named pipes in the folder, which no upload holds.
	Pipes   []file        `json:"pipes,omitempty"`
	Outside []outsideFile `json:"outside,omitempty"`
	Shared  []text        `json:"shared,omitempty"`
}

// processes is criu's part of an image.
type processes struct {
	Root    int `json:"root"`
	LastPID int `json:"last_pid"`
	// Output names the pipes that were the job's stdout and stderr.
	Output []string `json:"output"`
	// KeepsConnections says that all were within the job, and were dumped as they are.
	KeepsConnections bool    `json:"keeps_connections,omitempty"`
	Machine          machine `json:"machine"`
	// Held has the files that it has open or mapped, and its working folders.
	Held  []holding `json:"held"`
	Parts []part    `json:"parts"`
	Packs []pack    `json:"packs"`
	// Bytes is the size of all that criu wrote.
	Bytes int64 `json:"bytes"`
}

// part is a file of the image.
type part struct {
	Name string `json:"name"`
	Size int64  `json:"size"`
	Hash string `json:"xxh64"`
}

// text is a path, which JSON could not hold if it is not UTF-8.
type text string

func (t text) MarshalText() ([]byte, error) {
	quoted := strconv.Quote(string(t))
	return []byte(quoted[1 : len(quoted)-1]), nil
}

func (t *text) UnmarshalText(data []byte) error {
	unquoted, err := strconv.Unquote(`"` + string(data) + `"`)
	*t = text(unquoted)
	return err
}

func plain(texts []text) (paths []string) {
	for _, t := range texts {
		paths = append(paths, string(t))
	}
	return paths
}

func (f *Freezer) newImage() *image {
	im := &image{Version: manifestVersion, Taken: time.Now().UTC(), Folder: text(f.Folder), Command: f.Command, UID: f.UID}
	for _, path := range f.Shared {
		im.Shared = append(im.Shared, text(path))
	}
	return im
}

// loadImage also clears up after a commit that was cut.
func (f *Freezer) loadImage() error {
	_ = f.dir.Rename(jobdir.Previous, jobdir.Image) // it fails unless the cut fell between the two renames
	f.Tidy()
	dir, err := f.dir.Enter(jobdir.Image, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer dir.Close()
	f.image = &image{}
	return dir.ReadJSON(manifestName, manifestVersion, f.image)
}

// HasImage reports whether a job has been frozen, and may be thawed.
func HasImage(own *jobdir.Dir) bool {
	frozen, err := own.Enter(jobdir.Frozen, 0)
	if err != nil {
		return false
	}
	defer frozen.Close()
	return len((&Freezer{dir: frozen}).namesIn(packsFolder)) > 0
}

// discard leaves what it cannot remove for the next time.
func (f *Freezer) discard(name string) { _ = f.dir.RemoveAll(name) }

func (f *Freezer) newDraft() (*jobdir.Dir, error) {
	f.Tidy()
	return f.dir.Enter(jobdir.Draft, 0o700)
}

// commit makes the draft the image. All that its manifest vouches for is on the disk by now.
func (f *Freezer) commit(draft *jobdir.Dir, im *image) error {
	if err := draft.WriteJSON(manifestName, im, 0o600); err != nil {
		return err
	}
	if err := f.dir.Rename(jobdir.Image, jobdir.Previous); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := f.dir.Rename(jobdir.Draft, jobdir.Image); err != nil {
		_ = f.dir.Rename(jobdir.Previous, jobdir.Image)
		return err
	}
	f.image = im
	return f.dir.Sync()
}

// Tidy removes all but the image. What is large takes a while, so no result waits for that.
func (f *Freezer) Tidy() {
	f.discard(jobdir.Draft)
	f.discard(jobdir.Previous)
}

func (f *Freezer) namesIn(folder string) []string {
	dir, err := f.dir.Enter(folder, 0)
	if err != nil {
		return nil
	}
	defer dir.Close()
	names, _ := dir.Names()
	return names
}

func formatHash(sum *xxhash.Digest) string { return fmt.Sprintf("%016x", sum.Sum64()) }

func hashOf(from io.Reader) (hash string, size int64, err error) {
	sum := xxhash.New()
	size, err = io.CopyBuffer(sum, struct{ io.Reader }{from}, make([]byte, 256<<10))
	return formatHash(sum), size, err
}

// describeParts reads the named files.
func describeParts(ctx context.Context, dir *jobdir.Dir, names []string) ([]part, error) {
	parts := make([]part, len(names))
	return parts, async.ForEach(ctx, readers, len(names), func(_ context.Context, i int) error {
		file, err := dir.OpenOwn(names[i])
		if err != nil {
			return err
		}
		defer file.Close()
		parts[i].Name = names[i]
		parts[i].Hash, parts[i].Size, err = hashOf(file)
		return err
	})
}

// verify is needed since criu thaws pages that are damaged, and hangs on those that are cut short.
func (f *Freezer) verify(p *processes, dir *jobdir.Dir) error {
	names := make([]string, len(p.Parts))
	for i, stored := range p.Parts {
		names[i] = stored.Name
	}
	found, err := describeParts(context.Background(), dir, names)
	for i := 0; i < len(found) && err == nil; i++ {
		err = p.Parts[i].differsFrom(found[i], filepath.Join(dir.Path, names[i]))
	}
	if err == nil {
		err = f.readPacks(p.Packs)
	}
	if err != nil {
		return fmt.Errorf("the image is damaged: %w", err)
	}
	return nil
}

func (stored part) differsFrom(found part, path string) error {
	if found.Size != stored.Size {
		return fmt.Errorf("%s has %d bytes, and had %d", path, found.Size, stored.Size)
	} else if found != stored {
		return fmt.Errorf("%s does not have its checksum", path)
	}
	return nil
}

// CanGoBack reports whether a job has an image, or a copy of its folder from before its first start.
func CanGoBack(own *jobdir.Dir) bool {
	return slices.ContainsFunc([]string{jobdir.Image, jobdir.Previous}, func(name string) bool {
		_, err := own.Lstat(filepath.Join(jobdir.Frozen, name, manifestName))
		return err == nil
	})
}
