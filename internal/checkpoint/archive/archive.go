// Package archive keeps checkpoints of one local file or tree in one store,
// and brings them back.
//
// Every object but the manifest is written once, under a name that holds its
// upload's ID, so no upload can damage another. An upload sends the files that
// changed, then an index of the whole tree, and becomes a checkpoint when a
// conditional write adds it to the manifest. The manifest also tells Prune what
// is safe to delete: see manifest.mayDelete.
package archive

import (
	"cmp"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"spot-agent/event"
	"spot-agent/internal/store"
	"spot-agent/internal/store/backend"
)

// Bounds on how many complete checkpoints stay.
const (
	DefaultKeep = 3
	MaxKeep     = 100
)

// Config says what is archived, and where.
type Config struct {
	Location store.Location
	// Path is the local file or folder.
	Path string
	// StateFile remembers which checkpoint Path last matched.
	StateFile string
	// Keep is how many checkpoints stay; 0 means DefaultKeep.
	Keep int
	// MustRestore sets an upload aside, instead of making it the latest, if the
	// bucket has a checkpoint and this VM has not restored.
	MustRestore bool
	// IsEvidence, if set, reports whether the workload writes this file to show that it has saved.
	IsEvidence func(path string) bool
	// Instance, if set, gives as much as is known of this VM.
	Instance func() event.Instance
	Client   store.Options
}

// Archive is safe for concurrent use. Uploads take turns.
type Archive struct {
	Config
	tuning

	mu     sync.Mutex
	client store.Store
	fault  atomic.Pointer[fault] // the last one that the store retried

	uploading chan struct{} // held by the one running Upload; guards carried
	carried   carryOver
}

// tuning holds what tests replace.
type tuning struct {
	minPart, maxPart int64
	abandonAfter     time.Duration
	filesystem       func(path string) string
	isFixed          func(path string) bool
	beforeMove       func()
}

// New touches neither the disk nor the network.
func New(config Config) *Archive {
	config.Keep = cmp.Or(config.Keep, DefaultKeep)
	config.Path = filepath.Clean(config.Path)
	return &Archive{
		Config: config,
		tuning: tuning{
			minPart: 8 << 20, maxPart: 32 << 20, abandonAfter: 24 * time.Hour,
			filesystem: filesystemOf, isFixed: isFixedFolder, beforeMove: func() {},
		},
		uploading: make(chan struct{}, 1),
	}
}

// Rest gives back the connections and memory of the last transfer, for a
// daemon that is about to idle.
func (a *Archive) Rest() {
	a.mu.Lock()
	if client, ok := a.client.(store.IdleCloser); ok {
		client.CloseIdleConnections()
	}
	a.mu.Unlock()
	runtime.GC() // pooled buffers outlive one collection
	debug.FreeOSMemory()
}

// connect opens the store on first use. A failure is not remembered.
func (a *Archive) connect() (_ remote, err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.client == nil {
		opts := a.Client
		opts.OnFault = func(err error) { a.fault.Store(&fault{err, time.Now()}) }
		a.client, err = backend.Open(a.Location, opts)
	}
	return remote{a.client}, err
}

// remote reads and writes the manifest and the indexes.
type remote struct{ store.Store }
