// Package archive keeps checkpoints of one local file or tree under one Cloud
// Storage prefix, and brings them back.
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
	"time"

	"spot-agent/event"
	"spot-agent/internal/store/gcs"
)

// Bounds on how many complete checkpoints stay.
const (
	DefaultKeep = 3
	MaxKeep     = 100
)

// Config says what is archived, and where.
type Config struct {
	Location Location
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
	Client   gcs.Options
}

// Archive is safe for concurrent use. Uploads take turns.
type Archive struct {
	Config
	tuning

	mu     sync.Mutex
	client *gcs.Bucket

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
	if a.client != nil {
		a.client.Rest()
	}
	a.mu.Unlock()
	runtime.GC() // pooled buffers outlive one collection
	debug.FreeOSMemory()
}

// connect opens the bucket on first use. A failure is not remembered.
func (a *Archive) connect() (remote, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.client == nil {
		client, err := gcs.Open(a.Location.Bucket, a.Client)
		if err != nil {
			return remote{}, err
		}
		a.client = client
	}
	return remote{Bucket: a.client, prefix: a.Location.Prefix}, nil
}

// remote is the bucket and the prefix. Names in manifests and indexes leave the
// prefix out, so that a copy of it works elsewhere.
type remote struct {
	*gcs.Bucket
	prefix string
}

func (r remote) object(e *entry) gcs.Object {
	return gcs.Object{Name: r.prefix + e.Object, Size: e.Size, CRC: e.CRC}
}
