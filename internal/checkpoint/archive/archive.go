// Package archive keeps checkpoints of one local file or tree in one store, and brings them
// back. It remembers how the local work stands to the store's, and so decides which upload
// becomes the latest and what a restore may replace.
package archive

import (
	"cmp"
	"context"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"spot-agent/event"
	"spot-agent/internal/checkpoint/format/manifest"
	"spot-agent/internal/checkpoint/repo"
	"spot-agent/internal/checkpoint/transfer"
	"spot-agent/internal/checkpoint/tree"
	"spot-agent/internal/fsutil/ignore"
	"spot-agent/internal/proc"
	"spot-agent/internal/store"
	"spot-agent/internal/store/backend"
)

// Bounds on how many complete checkpoints stay.
const (
	DefaultKeep = 3
	MaxKeep     = 100
)

// Checkpoint describes one complete upload.
type Checkpoint = manifest.Checkpoint

// Config says what is archived, and where.
type Config struct {
	Location store.Location
	// Path is the local file or folder.
	Path string
	// Exclude is left out of uploads, and left alone by restores.
	Exclude ignore.Patterns
	// Export, if it has files, follows each upload whose content is the latest.
	Export Export
	// StateFile remembers how Path stands to the store. SpareFile, which need not outlive a
	// boot, does while that cannot be written. With neither, nothing is remembered.
	StateFile, SpareFile string
	// Keep is how many checkpoints of a line stay; 0 means DefaultKeep.
	Keep int
	// MustRestore sets an upload aside, instead of starting a new line, if the
	// store has a checkpoint and this VM has not restored.
	MustRestore bool
	// IsEvidence, if set, reports whether the workload writes this file to show that it has saved.
	IsEvidence func(path string) bool
	// Watch, if set, is the pattern of the file that each of the workload's saves ends with.
	Watch string
	// IsFrozen says that the workload goes on from an image of its memory, which may have an empty file open.
	IsFrozen bool
	// Instance, if set, gives as much as is known of this VM.
	Instance func() event.Instance
	Client   store.Options
	// Store, if set, is the store at Location, already open.
	Store store.Store
}

// Archive is safe for concurrent use. Uploads take turns.
type Archive struct {
	Config
	tuning

	mu      sync.Mutex
	clients map[store.Location]store.Store
	fault   atomic.Pointer[fault] // the last one that a store retried

	unsaved     atomic.Pointer[state] // newer than the files
	savingState sync.Mutex

	uploading chan struct{} // held by the one running Upload; guards carried
	carried   transfer.Carried
}

// fault explains a slow transfer.
type fault struct {
	err error
	at  time.Time
}

// tuning holds what tests replace.
type tuning struct {
	abandonAfter time.Duration
	filesystem   func(path string) string
	bootID       func() string
	isFixed      func(path string) bool
	accounts     accounts
	open         func(store.Location, store.Options) (store.Store, error)
	beforeMove   func()
	bootTime     func() time.Time
	awaitQuiet   func(context.Context, time.Time) error
}

// New touches neither the disk nor the network.
func New(config Config) *Archive {
	config.Keep = cmp.Or(config.Keep, DefaultKeep)
	config.Path = filepath.Clean(config.Path)
	return &Archive{
		Config: config,
		tuning: tuning{
			abandonAfter: 24 * time.Hour, filesystem: tree.FilesystemOf, bootID: proc.BootID, isFixed: isFixedFolder,
			accounts: systemAccounts, open: backend.Open, beforeMove: func() {}, bootTime: bootTime, awaitQuiet: awaitQuiet,
		},
		clients: map[store.Location]store.Store{config.Location: config.Store}, uploading: make(chan struct{}, 1),
	}
}

// Rest gives back the connections and memory of the last transfer, for a
// daemon that is about to idle.
func (a *Archive) Rest() {
	a.mu.Lock()
	for _, client := range a.clients {
		if client, ok := client.(store.IdleCloser); ok {
			client.CloseIdleConnections()
		}
	}
	a.mu.Unlock()
	runtime.GC() // pooled buffers outlive one collection
	debug.FreeOSMemory()
}

// connect opens a store on first use. A failure is not remembered.
func (a *Archive) connect(at store.Location) (store.Store, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.clients[at] == nil {
		opts := a.Client
		opts.OnFault = func(err error) { a.fault.Store(&fault{err, time.Now()}) }
		client, err := a.open(at, opts)
		if err != nil {
			return nil, err
		}
		a.clients[at] = client
	}
	return a.clients[at], nil
}

func (a *Archive) openHead(ctx context.Context) (r repo.Repo, head *repo.Head, err error) {
	if r.Store, err = a.connect(a.Location); err == nil {
		head, err = r.ReadHead(ctx)
	}
	return r, head, err
}

// Checkpoints lists what the store keeps, newest first.
func (a *Archive) Checkpoints(ctx context.Context) ([]Checkpoint, error) {
	_, head, err := a.openHead(ctx)
	if err != nil {
		return nil, err
	}
	return head.Checkpoints, nil
}

// Prune is repo.Repo's.
func (a *Archive) Prune(ctx context.Context) (repo.Pruned, error) {
	client, err := a.connect(a.Location)
	if err != nil {
		return repo.Pruned{}, err
	}
	return repo.Repo{Store: client}.Prune(ctx, a.abandonAfter)
}

func (a *Archive) excluder() tree.Excluder {
	if len(a.Exclude) == 0 {
		return nil
	}
	return a.Exclude.Match
}
