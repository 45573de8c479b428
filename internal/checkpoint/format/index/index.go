// Package index describes one checkpoint: its tree, the blocks of each file, and where those lie.
//
// It is stored as gzipped JSON lines: a header, then the packs, the blocks and the
// entries. Packs and blocks are referred to by their place in their own list, from 0.
// That order lets a reader stop once it has what it needs.
package index

import (
	"crypto/sha256"
	"hash"
	"time"

	"github.com/cespare/xxhash/v2"

	"spot-agent/internal/checkpoint/format"
	"spot-agent/internal/store"
)

// Limits on one checkpoint. They bound the time and memory that a tree or an index can ask for.
const (
	MaxEntries  = 500_000
	MaxPath     = 4096
	MaxFileSize = 5 << 40
	MaxBlocks   = 2_000_000
	// MaxSavedWith bounds Header.SavedWith.
	MaxSavedWith = 256
	// MaxSize is that of the stored index.
	MaxSize = 128 << 20

	maxRefs      = 4_000_000
	maxBlockSize = 64 << 20
	maxNames     = 128 << 20 // all paths, targets and ACLs together
	maxOwners    = 65_536
	maxLabel     = 256 // an owner's name, or the writer, instance and reason together
	maxText      = 768 << 20
	maxLine      = 8 << 20
)

// RootPath is the path of the first entry: the archived file or folder itself.
const RootPath = "."

// Kind is the type of an entry.
type Kind string

// The kinds of entry.
const (
	File    Kind = "file"
	Folder  Kind = "dir"
	Symlink Kind = "symlink"
)

// ModeBits are the bits of a mode that a checkpoint keeps. On a folder setgid only shares
// the group, but no checkpoint can make a setuid or setgid program.
func (k Kind) ModeBits() uint32 {
	if k == Folder {
		return 0o3777
	}
	return 0o1777
}

// Header is the first line.
type Header struct {
	// Version is that of the format.
	Version int `json:"version"`
	// ID is the upload that wrote the index, and Created the time.
	ID      string    `json:"id"`
	Created time.Time `json:"created"`
	// Files counts files and symlinks. Bytes counts a file with several hard links once.
	Files int   `json:"files"`
	Bytes int64 `json:"bytes"`
	// Source is the path that was uploaded. An index of version 1 may lack it.
	Source string `json:"source,omitempty"`
	// Writer is as in the manifest.
	Writer string `json:"writer,omitempty"`
	// LastChange is the newest change time in the tree, in nanoseconds. It tells later work from writes that a power
	// cut undid.
	LastChange int64 `json:"last_change,omitempty"`
	// BlockSize is the average size that files were cut to. Blocks of two sizes share nothing.
	BlockSize int64 `json:"block_size,omitempty"`
	// SavedWith names the files beside the one of `watch` that the job was seen to overwrite with each save.
	SavedWith []string `json:"saved_with,omitempty"`
	// Lines counts the `packs`, `blocks` and `entries` that follow.
	Lines struct {
		Packs   int `json:"packs"`
		Blocks  int `json:"blocks"`
		Entries int `json:"entries"`
	} `json:"lines"`
	// Users and Groups give the names of the numbers in the entries, as far as the VM knew them.
	Users  map[uint32]string `json:"users,omitempty"`
	Groups map[uint32]string `json:"groups,omitempty"`

	// Instance, Reason and Aside are only in version 1, and are as in the manifest.
	Instance string `json:"instance,omitempty"`
	Reason   string `json:"reason,omitempty"`
	Aside    bool   `json:"aside,omitempty"`
}

// Pack is an object that holds blocks.
type Pack struct {
	// Name is the pack's name under the prefix.
	Name string `json:"object"`
	// Size is in bytes, and CRC is its checksum in Base64.
	Size int64     `json:"size"`
	CRC  store.CRC `json:"crc32c"`
	// Used is how many of its bytes this checkpoint needs.
	Used int64 `json:"used"`
}

// Object is the pack as a store knows it.
func (p Pack) Object() store.Object { return store.Object{Name: p.Name, Size: p.Size, CRC: p.CRC} }

// Block is a run of bytes in a pack.
type Block struct {
	// Hash is that of the block's bytes.
	Hash format.Hash `json:"sha256"`
	// Pack, Offset and Size say where it lies.
	Pack   int32 `json:"pack"`
	Offset int64 `json:"offset"`
	Size   int64 `json:"size"`
}

// Ref is a block's place in a Table or, if it is negative, a hole of that many bytes.
type Ref int64

// Table says where blocks lie.
type Table struct {
	Packs  []Pack
	Blocks []Block
	// XXH64 says that the hashes are those of version 1, which fill only the start of a Hash.
	XXH64 bool
}

// SizeOf returns how many bytes of a file ref stands for.
func (t *Table) SizeOf(ref Ref) int64 {
	if ref < 0 {
		return int64(-ref)
	}
	return t.Blocks[ref].Size
}

// NewHasher returns what checks the table's blocks.
func (t *Table) NewHasher() Hasher {
	if t.XXH64 {
		return Hasher{xxhash.New()}
	}
	return Hasher{sha256.New()}
}

// Hasher hashes one block after another.
type Hasher struct{ hash.Hash }

// Finish returns the hash of what was written, and starts anew.
func (h Hasher) Finish() (sum format.Hash) {
	h.Sum(sum[:0])
	h.Reset()
	return sum
}

// Entry is a file, folder or symlink.
type Entry struct {
	// Path is below the top, which is `.`. A folder comes before what is in it.
	Path string `json:"path,omitempty"`
	// Kind is `file`, `dir` or `symlink`.
	Kind Kind `json:"type"`
	// Mode, UID and GID are stored as decimal numbers.
	Mode uint32 `json:"mode"`
	UID  uint32 `json:"uid"`
	GID  uint32 `json:"gid"`
	// Sparse says that the file took less room than its size.
	Sparse bool `json:"sparse,omitempty"`
	// Modified is when it was last written.
	Modified time.Time `json:"mtime"`
	// ACL has the lines of `getfacl --numeric`, joined by commas.
	ACL string `json:"acl,omitempty"`
	// Target is what a symlink says or, for a hard link, the path of the first entry that is the same file.
	Target string `json:"target,omitempty"`
	// Size is a file's, in bytes.
	Size int64 `json:"size,omitempty"`
	// Blocks lists a file's blocks in order. A negative number is a hole of that many bytes. A hard link has those of
	// its target, which are not stored again.
	Blocks []Ref `json:"blocks,omitempty"`

	// These describe a local file, and are zero when read from an index.
	Stamp, Device, Inode uint64 `json:"-"`
	Changed              int64  `json:"-"` // its change time, in nanoseconds
}

// IsHardLink is false for the first of a file's names.
func (e *Entry) IsHardLink() bool { return e.Kind == File && e.Target != "" }

// Index is a checkpoint's whole tree, parents before their children.
type Index struct {
	Header
	Table
	Entries []Entry
}
