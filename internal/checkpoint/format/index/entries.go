package index

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"path"
	"strings"

	"spot-agent/internal/checkpoint/format"
)

// ComparePaths gives the order of a walk: a folder, then each of its names in byte order with all below it.
func ComparePaths(a, b string) int {
	if a == RootPath {
		a = ""
	}
	if b == RootPath {
		b = ""
	}
	for i := range min(len(a), len(b)) {
		switch {
		case a[i] == b[i]:
		case a[i] == '/':
			return -1
		case b[i] == '/':
			return 1
		default:
			return cmp.Compare(a[i], b[i])
		}
	}
	return cmp.Compare(len(a), len(b))
}

// IsWithin reports whether name is the folder, or lies in it.
func IsWithin(name, folder string) bool {
	rest, found := strings.CutPrefix(name, folder)
	return folder == RootPath || found && (rest == "" || rest[0] == '/')
}

// Select points into entries.
func Select(entries []Entry, wanted func(*Entry) bool) (selected []*Entry) {
	for i := range entries {
		if wanted(&entries[i]) {
			selected = append(selected, &entries[i])
		}
	}
	return selected
}

// Measure returns a Header's Files and Bytes.
func Measure(entries []Entry) (files int, size int64) {
	for i := range entries {
		e := &entries[i]
		if e.Kind != Folder {
			files++
		}
		if !e.IsHardLink() {
			size += e.Size
		}
	}
	return files, size
}

// ByPath points into entries.
func ByPath(entries []Entry) map[string]*Entry {
	paths := make(map[string]*Entry, len(entries))
	for i := range entries {
		paths[entries[i].Path] = &entries[i]
	}
	return paths
}

// SourceName is the name of the file that a checkpoint of one was made from.
func (ix *Index) SourceName() string {
	if ix.Source == "" && len(ix.Packs) > 0 { // version 1 named the object after it
		return path.Base(ix.Packs[0].Name)
	}
	return path.Base(ix.Source)
}

// Content sums up the tree's names and bytes, and leaves out times, owners and modes.
func (ix *Index) Content() format.Hash {
	sum := Hasher{sha256.New()}
	var line []byte
	for i := range ix.Entries {
		e := &ix.Entries[i]
		line = line[:0]
		for _, text := range [...]string{e.Path, string(e.Kind), e.Target} {
			line = append(append(line, text...), 0)
		}
		refs := e.Blocks
		if e.IsHardLink() {
			refs = nil
		}
		line = binary.BigEndian.AppendUint64(line, uint64(len(refs)))
		for _, ref := range refs {
			if ref < 0 {
				line = binary.BigEndian.AppendUint64(append(line, 'h'), uint64(-ref))
			} else {
				line = append(append(line, 'b'), ix.Blocks[ref].Hash[:]...)
			}
		}
		sum.Write(line)
	}
	return sum.Finish()
}

// Narrow drops the entries that are not wanted, with all that lies below them.
func (ix *Index) Narrow(wanted func(*Entry) bool) {
	dropped := map[string]bool{}
	heirs := map[string]string{} // for a dropped file, the hard link that takes its place
	kept := ix.Entries[:1]
	for i := 1; i < len(ix.Entries); i++ {
		e := ix.Entries[i]
		if dropped[path.Dir(e.Path)] || !wanted(&e) {
			dropped[e.Path] = true
			continue
		}
		if first := e.Target; e.IsHardLink() && dropped[first] {
			if e.Target = heirs[first]; e.Target == "" {
				heirs[first] = e.Path
			}
		}
		kept = append(kept, e)
	}
	ix.Entries = kept
}
