package archive

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path"
	"time"
	"unicode/utf8"

	"spot-agent/internal/store"
)

// Limits on one checkpoint. They bound the memory that a tree or an index can ask for.
const (
	maxEntries   = 500_000
	maxPath      = 4096
	maxFileSize  = 5 << 40 // the largest object that a bucket takes
	maxIndexSize = 64 << 20
	maxIndexText = 512 << 20
	maxIndexLine = 128 << 10
)

type kind string

const (
	kindFile    kind = "file"
	kindFolder  kind = "dir"
	kindSymlink kind = "symlink"
)

// rootPath is the path of the first entry: the archived file or folder itself.
const rootPath = "."

// entry is a file, folder or symlink of a checkpoint.
type entry struct {
	Path     string    `json:"path,omitempty"`
	Kind     kind      `json:"type"`
	Mode     uint32    `json:"mode"` // permission bits and the sticky bit
	UID      uint32    `json:"uid"`
	GID      uint32    `json:"gid"`
	Modified time.Time `json:"mtime"`
	Target   string    `json:"target,omitempty"`
	Size     int64     `json:"size,omitempty"`
	content

	// These describe the local file, and are zero when read from an index.
	stamp         stamp
	device, inode uint64
}

// content says where a file's bytes are stored and how to recognise them.
type content struct {
	Object string    `json:"object,omitempty"`
	CRC    store.CRC `json:"crc32c,omitempty"`
	// Hashes holds the XXH64 of each PartSize bytes. The CRC cannot tell whether
	// a file changed: all files that end in their own CRC32C have the same one.
	Hashes   []byte `json:"xxh64,omitempty"`
	PartSize int64  `json:"part_size,omitempty"`
}

func (e *entry) object() store.Object { return store.Object{Name: e.Object, Size: e.Size, CRC: e.CRC} }

// storedEntry carries names that are not UTF-8, which JSON strings cannot hold.
type storedEntry struct {
	entry
	RawPath   []byte `json:"path_base64,omitempty"`
	RawTarget []byte `json:"target_base64,omitempty"`
}

// index is a checkpoint's whole tree, parents before their children. It is
// stored as gzipped JSON lines: a header, then one line for each entry.
type index struct {
	Version int `json:"version"`
	Checkpoint
	// Source is the path that was uploaded. An index need not have it.
	Source  string `json:"source,omitempty"`
	entries []entry
}

func (ix *index) encode() ([]byte, error) {
	var out bytes.Buffer
	zipper, _ := gzip.NewWriterLevel(&out, gzip.BestSpeed) // fails only for a bad level
	lines := json.NewEncoder(zipper)
	lines.SetEscapeHTML(false)
	ix.Version = formatVersion
	if err := lines.Encode(ix); err != nil {
		return nil, err
	}
	var stored storedEntry
	for _, e := range ix.entries {
		stored = storedEntry{entry: e}
		if !utf8.ValidString(e.Path) {
			stored.Path, stored.RawPath = "", []byte(e.Path)
		}
		if !utf8.ValidString(e.Target) {
			stored.Target, stored.RawTarget = "", []byte(e.Target)
		}
		if err := lines.Encode(&stored); err != nil {
			return nil, fmt.Errorf("%q: %w", e.Path, err)
		}
	}
	if err := zipper.Close(); err != nil {
		return nil, err
	}
	if out.Len() > maxIndexSize {
		return nil, fmt.Errorf("the index is larger than %d MiB", maxIndexSize>>20)
	}
	return out.Bytes(), nil
}

// decodeIndex accepts only a tree that can be written without leaving its root.
func decodeIndex(data []byte) (*index, error) {
	text, err := gzip.NewReader(bytes.NewReader(data))
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errDamaged, err)
	}
	lines := bufio.NewScanner(io.LimitReader(text, maxIndexText))
	lines.Buffer(nil, maxIndexLine)
	lines.Scan()
	var ix index
	err = json.Unmarshal(lines.Bytes(), &ix)
	if err := checkVersion(ix.Version, err); err != nil {
		return nil, err
	}
	if err := ix.decodeEntries(lines); err != nil {
		return nil, fmt.Errorf("%w: %w", errDamaged, err)
	}
	return &ix, nil
}

func (ix *index) decodeEntries(lines *bufio.Scanner) error {
	expected := min(max(ix.Files, 0), maxEntries)
	ix.entries = make([]entry, 0, expected+expected/16+1)
	isFolder := make(map[string]bool, expected)
	var stored storedEntry
	for lines.Scan() {
		if len(ix.entries) == maxEntries {
			return fmt.Errorf("more than %d entries", maxEntries)
		}
		stored = storedEntry{}
		if err := json.Unmarshal(lines.Bytes(), &stored); err != nil {
			return err
		}
		e := stored.entry
		if stored.RawPath != nil {
			e.Path = string(stored.RawPath)
		}
		if stored.RawTarget != nil {
			e.Target = string(stored.RawTarget)
		}
		if err := e.validate(isFolder); err != nil {
			return fmt.Errorf("entry %.200q: %w", e.Path, err)
		}
		e.Mode &= keptModeBits
		isFolder[e.Path] = e.Kind == kindFolder
		ix.entries = append(ix.entries, e)
	}
	if err := lines.Err(); err != nil {
		return err
	}
	if files, size := measure(ix.entries); files == 0 || files != ix.Files || size != ix.Bytes {
		return fmt.Errorf("it lists %d files of %d bytes, but its header says %d of %d", files, size, ix.Files, ix.Bytes)
	}
	return nil
}

// validate checks e against the entries before it.
func (e *entry) validate(isFolder map[string]bool) error {
	_, repeated := isFolder[e.Path]
	switch first := len(isFolder) == 0; {
	case first && (e.Path != rootPath || e.Kind == kindSymlink):
		return errors.New("the first entry must be the root file or folder")
	case !first && (!isRelative(e.Path) || len(e.Path) > maxPath):
		return errors.New("not a path inside the checkpoint")
	case !first && !isFolder[path.Dir(e.Path)]:
		return errors.New("its parent is not a folder of the checkpoint")
	case repeated:
		return errors.New("listed twice")
	}
	switch {
	case e.Kind == kindFolder && e.Size == 0, e.Kind == kindSymlink && e.Size == 0 && e.Target != "":
		return nil
	case e.Kind != kindFile:
		return fmt.Errorf("not a valid %.20q", e.Kind)
	case e.Size < 0 || e.Size > maxFileSize:
		return errors.New("impossible size")
	case uploadOf(e.Object) == "" || !isRelative(e.Object):
		return errors.New("its object is not one of the agent's")
	}
	return nil
}

// measure counts files and symlinks, and their bytes.
func measure(entries []entry) (files int, size int64) {
	for i := range entries {
		if e := &entries[i]; e.Kind != kindFolder {
			files++
			size += e.Size
		}
	}
	return files, size
}

func byPath(entries []entry) map[string]*entry {
	paths := make(map[string]*entry, len(entries))
	for i := range entries {
		paths[entries[i].Path] = &entries[i]
	}
	return paths
}

func (r remote) readIndex(ctx context.Context, id string) (*index, error) {
	data, _, err := r.Read(ctx, indexName(id), maxIndexSize)
	var ix *index
	if err == nil {
		ix, err = decodeIndex(data)
	}
	if err == nil && ix.ID != id {
		err = fmt.Errorf("%w: it describes %.40q", errDamaged, ix.ID)
	}
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w", indexName(id), err)
	}
	return ix, nil
}

func (r remote) writeIndex(ctx context.Context, ix *index) error {
	data, err := ix.encode()
	if err == nil {
		err = r.Create(ctx, store.Describe(indexName(ix.ID), data), bytes.NewReader(data))
	}
	if err != nil {
		return fmt.Errorf("writing the index: %w", err)
	}
	return nil
}
