package witness

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"spot-agent/internal/fsutil/confine"
)

const (
	fileEvents  = unix.FAN_MODIFY | unix.FAN_CLOSE_WRITE
	entryEvents = unix.FAN_CREATE | unix.FAN_DELETE | unix.FAN_MOVE
	// mergeTime lets the kernel merge a busy writer's events, where each would wake the agent.
	mergeTime = 500 * time.Microsecond
	// maxHandles bounds the folders whose paths are remembered.
	maxHandles = 1 << 14
	// maxQueued is the kernel's own bound on a queue.
	maxQueued = 16384
)

// queue is one fanotify group. Its events have a folder's handle and a name if it is
// named. Otherwise they have an open file, and there are none for renames.
type queue struct {
	named, trees bool
	file         *os.File
	events       syscall.RawConn
	roots        []root

	mu      sync.Mutex
	buffer  []byte
	folders map[handle]string
}

// root is a folder that was asked for.
type root struct {
	name, real string
	filesystem unix.Fsid
	// open is what handles below a tree are looked up through.
	open *os.File
}

type handle struct {
	filesystem unix.Fsid
	kind       int32
	bytes      string
}

func (q *queue) start() error {
	// Only root may have unlimited marks. Others would get a group that hides every PID.
	flags := uint(unix.FAN_CLOEXEC | unix.FAN_NONBLOCK | unix.FAN_UNLIMITED_MARKS)
	if q.named {
		flags |= unix.FAN_REPORT_DFID_NAME
	}
	fd, err := unix.FanotifyInit(flags, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC|unix.O_LARGEFILE)
	if err != nil {
		return os.NewSyscallError("fanotify_init", err)
	}
	// Small, since each event in it may be an open file.
	q.file, q.buffer, q.folders = os.NewFile(uintptr(fd), "fanotify"), make([]byte, 4096), map[handle]string{}
	q.events, err = q.file.SyscallConn()
	return err
}

func (q *queue) add(name string, folder *confine.Path) (err error) {
	if q.file == nil {
		if err := q.start(); err != nil {
			return err
		}
	}
	r := root{name: name, real: folder.Real}
	flags, mask := uint(unix.FAN_MARK_ADD), uint64(fileEvents|unix.FAN_EVENT_ON_CHILD)
	if q.trees {
		flags |= unix.FAN_MARK_FILESYSTEM
	}
	if q.named {
		mask |= entryEvents | unix.FAN_ATTRIB | unix.FAN_ONDIR
		var filesystem unix.Statfs_t
		if err := unix.Fstatfs(folder.Fd(), &filesystem); err != nil {
			return err
		}
		own, _, err := unix.NameToHandleAt(folder.Fd(), "", unix.AT_EMPTY_PATH)
		if err != nil {
			return err
		}
		r.filesystem = filesystem.Fsid
		q.folders[handle{r.filesystem, own.Type(), string(own.Bytes())}] = name
	}
	_ = q.events.Control(func(fd uintptr) { err = unix.FanotifyMark(int(fd), flags, mask, unix.AT_FDCWD, folder.Pinned()) })
	if err != nil {
		return os.NewSyscallError("fanotify_mark", err)
	}
	if q.named && q.trees {
		if r.open, err = folder.Open(os.O_RDONLY); err != nil {
			return err
		}
	}
	q.roots = append(q.roots, r)
	return nil
}

// follow reads events as they come: a writer such as mv is gone a moment later.
func (q *queue) follow(record func(Write) bool) {
	if q.file == nil {
		return
	}
	go func() {
		for news := false; ; {
			if q.events.Read(func(fd uintptr) (done bool) {
				var count int
				count, news = q.read(fd, record)
				return count > 0
			}) != nil {
				return
			}
			if !news && !q.hasMore() {
				time.Sleep(mergeTime)
			}
		}
	}()
}

// hasMore reports whether the reader is falling behind.
func (q *queue) hasMore() (more bool) {
	_ = q.events.Control(func(fd uintptr) {
		queued, _ := unix.IoctlGetInt(int(fd), unix.TIOCINQ)
		more = queued > 16*unix.FAN_EVENT_METADATA_LEN
	})
	return more
}

// catchUp reads what was queued before the call, and ends however busy the writers are.
func (q *queue) catchUp(record func(Write) bool) {
	if q.file == nil {
		return
	}
	_ = q.events.Control(func(fd uintptr) {
		// The kernel counts each event as its fixed part alone.
		queued, err := unix.IoctlGetInt(int(fd), unix.TIOCINQ)
		left := queued / unix.FAN_EVENT_METADATA_LEN
		if err != nil {
			left = maxQueued
		}
		for { // at least once, which waits for the batch that follow is busy with
			count, _ := q.read(fd, record)
			if left -= count; count == 0 || left <= 0 {
				return
			}
		}
	})
}

// read records one batch of events.
func (q *queue) read(fd uintptr, record func(Write) bool) (count int, news bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	n, err := unix.Read(int(fd), q.buffer)
	if err == unix.EAGAIN {
		return 0, false
	} else if err != nil {
		return 1, false // the event's file could not be opened, and the event is gone
	}
	for rest, self := q.buffer[:n], os.Getpid(); ; count++ {
		var e unix.FanotifyEventMetadata
		if _, err := binary.Decode(rest, binary.NativeEndian, &e); err != nil || int(e.Event_len) > len(rest) || e.Event_len < uint32(e.Metadata_len) {
			return count, news
		}
		name := ""
		if e.Fd >= 0 {
			name = q.nameOfOpen(int(e.Fd))
		} else if int(e.Pid) != self {
			name = q.nameOfEntry(rest[e.Metadata_len:e.Event_len])
		}
		if q.trees && e.Mask&unix.FAN_ONDIR != 0 && e.Mask&unix.FAN_MOVE != 0 {
			clear(q.folders) // their paths may have changed
		}
		// A folder's own times and mode are not among its entries.
		isOfFolder := e.Mask&unix.FAN_ONDIR != 0 && e.Mask&entryEvents == 0
		if int(e.Pid) != self && e.Mask&unix.FAN_Q_OVERFLOW == 0 && !isOfFolder && (name != "" || !q.trees) {
			news = record(Write{Name: name, PID: int(e.Pid), Content: e.Mask&unix.FAN_MODIFY != 0, Entry: e.Mask&entryEvents != 0}) || news
		}
		rest = rest[e.Event_len:]
	}
}

// nameOfEntry reads a struct fanotify_event_info_fid, which a handle and a name follow.
func (q *queue) nameOfEntry(info []byte) string {
	var head struct {
		Type, _    uint8
		Length     uint16
		Filesystem unix.Fsid
		Size       uint32
		Kind       int32
	}
	n, err := binary.Decode(info, binary.NativeEndian, &head)
	if err != nil || head.Type != unix.FAN_EVENT_INFO_TYPE_DFID_NAME || int(head.Size) > len(info)-n {
		return ""
	}
	folder := q.nameOfFolder(handle{head.Filesystem, head.Kind, string(info[n:][:head.Size])})
	if folder == "" {
		return ""
	}
	name, _, _ := bytes.Cut(info[n:][head.Size:], []byte{0})
	return filepath.Join(folder, string(name))
}

// nameOfFolder is "" for one that is not watched.
func (q *queue) nameOfFolder(h handle) string {
	name, known := q.folders[h]
	if known || !q.trees {
		return name
	}
	for _, r := range q.roots {
		if name == "" && r.filesystem == h.filesystem {
			if fd, err := unix.OpenByHandleAt(int(r.open.Fd()), unix.NewFileHandle(h.kind, []byte(h.bytes)), unix.O_PATH|unix.O_CLOEXEC); err == nil {
				name = q.nameOfOpen(fd)
			}
		}
	}
	if len(q.folders) >= maxHandles {
		clear(q.folders)
	}
	q.folders[h] = name
	return name
}

// nameOfOpen closes fd. It is "" for what lies outside the roots.
func (q *queue) nameOfOpen(fd int) string {
	defer unix.Close(fd)
	path, _ := os.Readlink(fmt.Sprint("/proc/self/fd/", fd))
	path = strings.TrimSuffix(path, " (deleted)")
	for _, r := range q.roots {
		if filepath.Dir(path) == r.real || q.trees && confine.IsWithin(path, r.real) {
			return filepath.Join(r.name, strings.TrimPrefix(path, r.real))
		}
	}
	return ""
}

func (q *queue) close() {
	if q.file != nil {
		_ = q.file.Close()
	}
	q.mu.Lock() // the reader may be looking up a handle
	defer q.mu.Unlock()
	for _, r := range q.roots {
		if r.open != nil {
			_ = r.open.Close()
		}
	}
}
