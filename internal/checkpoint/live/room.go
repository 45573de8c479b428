package live

import (
	"context"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"spot-agent/internal/async"
	"spot-agent/internal/fsutil/filetime"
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
	const eagerTime = 30 * time.Second // an upload that takes longer is mostly waiting for its store
	for cost, eagerUntil := time.Second, time.Now().Add(eagerTime); ; {
		began := time.Now()
		r.Look(path)
		if cost = min(time.Since(began), 2*cost); async.Sleep(ctx, max(leastPoll/4, 50*cost, time.Since(eagerUntil)/50)) != nil {
			return
		}
	}
}

// WasFull reports whether the disk may have had no room for a file's last write.
func (r *Room) WasFull(device uint64, owner uint32, written time.Time) bool {
	f, _ := r.of(device, owner)
	return !f.until.IsZero() && written.After(f.from.Add(-filetime.Lag)) && (f.isFull || written.Before(f.until))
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
