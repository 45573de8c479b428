// Package store says what the agent needs of a place that outlives the VM.
// Package backend opens one by its URL, and storetest holds each to this contract.
package store

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

// Errors that callers tell apart with errors.Is.
var (
	ErrNotFound = errors.New("not found")
	ErrConflict = errors.New("written by someone else")
	ErrDenied   = errors.New("access denied")
	ErrCorrupt  = errors.New("wrong size or CRC32C")
	// ErrTaken comes with ErrDenied, from a Create whose name holds something that it may not look at.
	ErrTaken = errors.New("the name is taken")
	// ErrPlaceholder comes from opening a store whose URL was copied from the manual as it stands.
	ErrPlaceholder = errors.New("only the manual's example, and may belong to anyone")
)

// MissingFolder is the ErrNotFound of a store that lacks this folder on its way.
type MissingFolder string

func (f MissingFolder) Error() string { return "there is no folder " + string(f) }
func (f MissingFolder) Unwrap() error { return ErrNotFound }

// Store holds the objects at one Location. Names leave its prefix out, so that a
// copy works elsewhere. A Store is safe for concurrent use, and retries faults
// that may pass. A write is whole or absent, and durable once it returns. If the
// store itself does not exist, Create and List give ErrNotFound.
type Store interface {
	// Create stores the first want.Size bytes of src. It never overwrites, so a
	// request that arrives late can damage nothing. If the name already holds those
	// bytes, that is success; other bytes, there or in src, give ErrCorrupt.
	// Each try reads src in order from its start, and no two tries read at once.
	Create(ctx context.Context, want Object, src io.ReaderAt) error
	// Put is Create for a plain object that people read: it takes the place of
	// whatever the name holds, in one step. Never Put a name that Replace writes.
	Put(ctx context.Context, want Object, src io.ReaderAt, access Access) error
	// Replace writes a JSON document if name is still at generation (0: absent).
	// ErrConflict may also mean that an earlier try succeeded unseen.
	Replace(ctx context.Context, name string, document []byte, generation int64) error
	// Read returns a whole object and its generation, which every write changes.
	// An object of more than limit bytes gives ErrCorrupt, with the generation.
	Read(ctx context.Context, name string, limit int64) (data []byte, generation int64, err error)
	// ReadRange copies size > 0 bytes at offset to w, each once, for the caller to
	// check. An object of another size gives ErrCorrupt.
	ReadRange(ctx context.Context, of Object, offset, size int64, w io.Writer) error
	// Verify reports ErrNotFound or ErrCorrupt unless the store holds want.
	Verify(ctx context.Context, want Object) error
	// List calls visit for each object whose name starts with prefix, in any order.
	// A store need not tell their checksums: see Object.NoCRC.
	List(ctx context.Context, prefix string, visit func(Object)) error
	// Delete removes an object. One that is already gone is success.
	Delete(ctx context.Context, name string) error
}

// MaxListed is the most objects that one List visits. It fails if there are more.
const MaxListed = 5_000_000

// Tidier is a Store in which a folder can outlast its last object.
type Tidier interface {
	// RemoveEmptyFolders removes the folders at and below prefix, which is empty or
	// ends in a slash, that hold no object. It disturbs no write that is under way.
	RemoveEmptyFolders(ctx context.Context, prefix string) error
}

// Access says who may use the file that Put copies. A bucket ignores it. A folder
// gives the copy no more than this, and never a setuid, setgid or sticky bit.
type Access struct {
	UID, GID int
	// Mode's group bits are those of the group GID, so not an ACL's mask.
	Mode fs.FileMode
}

// IdleCloser is a Store that keeps connections open. It stays usable without them.
type IdleCloser interface{ CloseIdleConnections() }

// Options adjust a Store that is reached over a network. Zero means the default.
type Options struct {
	// Emulator is the address of a server that stands in for the service.
	Emulator string
	// StallTimeout is how long a request may move no bytes before it is sent again.
	StallTimeout time.Duration
	// RetryTimeout is how long a request is retried if its context has no deadline.
	RetryTimeout time.Duration
	// OnFault hears of each fault that is retried, from any goroutine.
	OnFault func(error)
}

// Location is a store's URL, taken apart. That of a folder has no Bucket, and its
// path is a slash followed by Prefix.
type Location struct {
	Scheme, Bucket string
	Prefix         string // empty, or ending in a slash
}

func (l Location) String() string {
	return strings.TrimSuffix(l.Scheme+"://"+l.Bucket+"/"+l.Prefix, "/")
}

// IsName reports whether an object can have this name, its prefix included.
func IsName(name string) bool {
	return len(name) <= 1024 && utf8.ValidString(name) && !strings.ContainsFunc(name, unicode.IsControl)
}

// Object names stored bytes and says what they must be.
type Object struct {
	Name string
	Size int64
	CRC  CRC
	// NoCRC is set by List if the store does not tell the checksum. CRC is then 0.
	NoCRC bool
}

// Describe returns the Object that holds data under name.
func Describe(name string, data []byte) Object {
	return Object{Name: name, Size: int64(len(data)), CRC: CRC(0).Update(data)}
}
