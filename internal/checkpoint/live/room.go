package live

import (
	"context"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"spot-agent/internal/async"
	"spot-agent/internal/checkpoint/format/index"
	"spot-agent/internal/checkpoint/tree"
	"spot-agent/internal/checkpoint/unfinished"
)

const (
	// A write that does not fit can leave this much free, or a 32nd of a small disk.
	leftOver = 4 << 20
	// ext4 keeps up to this many blocks, or a 50th of all, even from root.
	ext4Reserve = 4096
	// pageSize is the block of a file server, whatever it says.
	pageSize = 4 << 10
	// Between saves a disk is looked at this often, and more often at first.
	slowestRoomPoll = 10 * time.Second
)

// Room remembers when disks were full. A job that swallows the error leaves files that look
// finished, so only that shows them to be cut short. It is safe for concurrent use.
type Room struct {
	mu    sync.Mutex
	disks map[uint64]*disk
}

// disk has one record for root, who may use the blocks that are reserved, and one for everyone else.
type disk struct {
	forRoot, forUsers fullness
	blockSize         int64
}

type fullness struct {
	free int64
	// The disk was last full at some time between from and until. until is zero if it never was.
	from, until time.Time
	isFull      bool
	// lastRoomy is zero if it has been full since the first look.
	lastRoomy time.Time
}

func (f *fullness) note(free int64, isFull bool, began time.Time) {
	switch {
	case isFull && !f.isFull && f.lastRoomy.IsZero():
		f.from = began
	case isFull && !f.isFull:
		f.from = f.lastRoomy
	}
	if isFull || f.isFull {
		f.until = time.Now()
	}
	if f.free, f.isFull = free, isFull; !isFull {
		f.lastRoomy = began
	}
}

// Look notes the room on the disk of a file or folder, or of the nearest folder above it that exists.
func (r *Room) Look(path string) {
	began := time.Now()
	var file unix.Stat_t
	var fs unix.Statfs_t
	for ; unix.Stat(path, &file) != nil && path != filepath.Dir(path); path = filepath.Dir(path) {
	}
	if unix.Statfs(path, &fs) != nil || fs.Blocks == 0 {
		return
	}
	slack, hasNoInodes := min(leftOver, int64(fs.Blocks)*fs.Bsize/32), fs.Files > 0 && fs.Ffree == 0
	forUsers := int64(fs.Bavail) * fs.Bsize
	forRoot := forUsers
	if fs.Type == unix.EXT4_SUPER_MAGIC {
		forRoot = max(forUsers, (int64(fs.Bfree)-min(ext4Reserve, int64(fs.Blocks)/50))*fs.Bsize)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.disks == nil {
		r.disks = map[uint64]*disk{}
	}
	if r.disks[file.Dev] == nil {
		r.disks[file.Dev] = &disk{blockSize: min(fs.Bsize, pageSize)}
	}
	r.disks[file.Dev].forRoot.note(forRoot, forRoot < slack || hasNoInodes, began)
	r.disks[file.Dev].forUsers.note(forUsers, forUsers < slack || hasNoInodes, began)
}

// Observe looks now and then, until ctx ends.
func (r *Room) Observe(ctx context.Context, path string) {
	for began := time.Now(); ; {
		if r.Look(path); async.Sleep(ctx, min(slowestRoomPoll, time.Second/4+time.Since(began)/8)) != nil {
			return
		}
	}
}

// Follow looks as often as it cheaply can, since the job may make room again as soon as its save has failed.
func (r *Room) Follow(ctx context.Context, path string) {
	for cost := time.Second; ; {
		began := time.Now()
		r.Look(path)
		if cost = min(time.Since(began), 2*cost); async.Sleep(ctx, max(leastPoll/4, 50*cost)) != nil {
			return
		}
	}
}

// WasFull reports whether the disk may have had no room for a file's last write.
func (r *Room) WasFull(device uint64, owner uint32, written time.Time) bool {
	f, _ := r.of(device, owner)
	const clockTick = 20 * time.Millisecond
	return !f.until.IsZero() && written.After(f.from.Add(-clockTick)) && (f.isFull || written.Before(f.until))
}

func (r *Room) of(device uint64, owner uint32) (_ fullness, blockSize int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch d := r.disks[device]; {
	case d == nil:
		return fullness{}, 0
	case owner == 0:
		return d.forRoot, d.blockSize
	default:
		return d.forUsers, d.blockSize
	}
}

// suspects returns those of t's changed files that a full disk may have cut short. lastSize is that of the last commit.
func (r *Room) suspects(t *tree.Tree, changed []*index.Entry, lastSize int64, committed func() []index.Entry) (names []string) {
	var newest *index.Entry
	looked := map[uint64]bool{}
	for _, e := range changed {
		if !looked[e.Device] {
			looked[e.Device] = true
			r.Look(filepath.Join(t.Top.Real, filepath.Dir(e.Path)))
		}
		if newest == nil || e.Changed > newest.Changed {
			newest = e
		}
	}
	sizes := sync.OnceValue(func() map[string]int64 { return smallestByFamily(committed()) })
	for _, e := range changed {
		f, blockSize := r.of(e.Device, e.UID)
		// Where nobody saw the disk fill up, the file has to show it. Writing stops at the end of a block.
		isCutOff, isUnseen := blockSize > 0 && e.Size%blockSize == 0, f.isFull && f.lastRoomy.IsZero()
		if r.WasFull(e.Device, e.UID, time.Unix(0, e.Changed)) {
			names = append(names, e.Path)
		} else if isUnseen || isCutOff && f.free <= lastSize+leftOver {
			// The room that there is may be what the job made by deleting the save before this one.
			if size, isKnown := sizes()[unfinished.Family(e.Path)]; e.Size < size && f.free <= size+leftOver || isUnseen && isCutOff && !isKnown && e == newest {
				names = append(names, e.Path)
			}
		}
	}
	return names
}

func smallestByFamily(entries []index.Entry) map[string]int64 {
	sizes := map[string]int64{}
	for _, e := range index.Select(entries, func(e *index.Entry) bool { return e.Kind == index.File }) {
		if size, found := sizes[unfinished.Family(e.Path)]; !found || e.Size < size {
			sizes[unfinished.Family(e.Path)] = e.Size
		}
	}
	return sizes
}
