// Package store says what the agent needs of a place that outlives the VM.
// Package backend opens one by its URL, and storetest holds each to this contract.
package store

import (
	"context"
	"errors"
	"io"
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
)

// Store holds the objects at one Location. Names leave its prefix out, so that a
// copy works elsewhere. A Store is safe for concurrent use, and retries faults
// that may pass. A write is whole or absent, and durable once it returns. If the
// store itself does not exist, Create and List give ErrNotFound.
type Store interface {
	// Create stores the first want.Size bytes of src. It never overwrites, so a
	// request that arrives late can damage nothing. If the name already holds those
	// bytes, that is success; other bytes, there or in src, give ErrCorrupt.
	Create(ctx context.Context, want Object, src io.ReaderAt) error
	// Replace writes a JSON document if name is still at generation (0: absent).
	// ErrConflict may also mean that an earlier try succeeded unseen.
	Replace(ctx context.Context, name string, document []byte, generation int64) error
	// Read returns a whole object and its generation, which every write changes.
	// An object of more than limit bytes gives ErrCorrupt, with the generation.
	Read(ctx context.Context, name string, limit int64) (data []byte, generation int64, err error)
	// ReadRange copies size > 0 bytes at offset to w, each once, and returns their
	// checksum for the caller to compare. An object of another size gives ErrCorrupt.
	ReadRange(ctx context.Context, of Object, offset, size int64, w io.Writer) (CRC, error)
	// Verify reports ErrNotFound or ErrCorrupt unless the store holds want.
	Verify(ctx context.Context, want Object) error
	// List calls visit for each object whose name starts with prefix, in any order.
	// The CRC is 0 if the store does not tell it.
	List(ctx context.Context, prefix string, visit func(Object)) error
	// Delete removes an object. One that is already gone is success.
	Delete(ctx context.Context, name string) error
}

// MaxSources is how many objects one Compose can join.
const MaxSources = 32

// Composer is a Store that joins objects, so that a file can be sent in parts.
type Composer interface {
	// Compose joins sources under a new name and deletes them. It is safe to repeat.
	Compose(ctx context.Context, want Object, sources []Object) error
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

// Location is a store's URL, taken apart.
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
}

// Describe returns the Object that holds data under name.
func Describe(name string, data []byte) Object {
	return Object{Name: name, Size: int64(len(data)), CRC: CRC(0).Update(data)}
}
