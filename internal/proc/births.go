package proc

import (
	"encoding/binary"
	"errors"
	"os"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// maxBirths bounds the memory that a storm of new processes can take.
const maxBirths = 1 << 16

// Births learns who starts each new process, which /proc forgets as soon as one is reaped.
// It learns nothing where the kernel's process events are not to be had, as in a container.
type Births struct {
	events *os.File
	socket syscall.RawConn

	mu      sync.Mutex
	parents map[int]int
}

// WatchBirths starts watching. Close it after use.
func WatchBirths() *Births {
	b := &Births{events: openProcessEvents(), parents: map[int]int{}}
	if b.events != nil {
		b.socket, _ = b.events.SyscallConn()
		go func() { _ = b.socket.Read(func(fd uintptr) bool { b.readQueued(fd); return false }) }()
	}
	return b
}

// Parent returns the PID of the process that started pid, or 0 if it was not seen to start.
func (b *Births) Parent(pid int) int {
	if b.events != nil {
		_ = b.socket.Control(b.readQueued) // a birth is queued before the child runs
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.parents[pid]
}

// Close stops watching, and keeps what was seen.
func (b *Births) Close() {
	if b.events != nil {
		_, _ = b.events.Write(processEventsRequest(ignoreEvents))
		go b.events.Close() // closing a netlink socket can take milliseconds
	}
}

func (b *Births) readQueued(fd uintptr) {
	const birth = 1 // PROC_EVENT_FORK
	b.mu.Lock()
	defer b.mu.Unlock()
	for message := make([]byte, 256); ; {
		n, err := unix.Read(int(fd), message)
		if errors.Is(err, unix.ENOBUFS) {
			continue
		} else if err != nil {
			return
		}
		var e struct {
			Header               connectorHeader
			What, CPU            uint32
			Timestamp            uint64
			ParentThread, Parent uint32
			ChildThread, Child   uint32
		}
		if _, err := binary.Decode(message[:n], binary.NativeEndian, &e); err != nil || e.What != birth || e.ChildThread != e.Child {
			continue
		}
		if len(b.parents) >= maxBirths {
			clear(b.parents)
		}
		b.parents[int(e.Child)] = int(e.Parent)
	}
}
