package proc

import (
	"encoding/binary"
	"errors"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// exits learns how processes end. Only a parent is told that, so it asks three
// witnesses: the pidfd (Linux 6.15 on), the kernel's process events (root, or
// Linux 6.6 on, and not in a container), and the zombie while it lasts.
type exits struct {
	events *os.File

	mu sync.Mutex
	// pidfds is nil once it is closed.
	pidfds   map[int]int
	watched  map[int]bool
	statuses map[int]unix.WaitStatus
}

func newExits() *exits {
	return &exits{events: openProcessEvents(), pidfds: map[int]int{}, watched: map[int]bool{}, statuses: map[int]unix.WaitStatus{}}
}

func (x *exits) watch(p Process) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.watched[p.PID] || x.pidfds == nil {
		return
	}
	fd, err := unix.PidfdOpen(p.PID, 0)
	stat, statErr := readStat(p.PID)
	x.watched[p.PID] = statErr == nil && stat.Starttime == p.Start
	if err == nil && x.watched[p.PID] {
		x.pidfds[p.PID] = fd
	} else if err == nil {
		_ = unix.Close(fd)
	}
}

func (x *exits) close() {
	x.mu.Lock()
	defer x.mu.Unlock()
	for _, fd := range x.pidfds {
		_ = unix.Close(fd)
	}
	if x.pidfds = nil; x.events != nil {
		_, _ = x.events.Write(processEventsRequest(ignoreEvents))
		go x.events.Close() // closing a netlink socket can take milliseconds
	}
}

// Status returns how a head or an orphan ended, if a witness has said so yet.
func (f *Family) Status(p Process) (unix.WaitStatus, bool) { return f.exits.status(p) }

// ExitWatch learns how one process ends. Unlike a Family it keeps nothing of the descendants, so it can last for days.
type ExitWatch struct {
	Process
	exits *exits
}

// WatchExit starts watching. Close the watch after use.
func WatchExit(p Process) *ExitWatch {
	x := newExits()
	if x.watch(p); x.events != nil {
		go x.awaitEvents(func() { x.drain() })
	}
	return &ExitWatch{p, x}
}

// HasFailed is false while the process lives, if no witness has told its status, and of a nil watch.
func (w *ExitWatch) HasFailed() bool {
	if w == nil {
		return false
	}
	status, _ := w.exits.status(w.Process)
	return status != 0
}

// Close may be called on a nil watch.
func (w *ExitWatch) Close() {
	if w != nil {
		w.exits.close()
	}
}

func (x *exits) status(p Process) (unix.WaitStatus, bool) {
	if status, known := p.zombieStatus(); known {
		return status, true
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	if fd, open := x.pidfds[p.PID]; open {
		info := unix.PidfdInfo{Mask: unix.PIDFD_INFO_EXIT}
		if unix.IoctlPidfdInfo(fd, &info) == nil && info.Mask&unix.PIDFD_INFO_EXIT != 0 {
			return unix.WaitStatus(info.Exit_code), true
		}
	}
	status, known := x.statuses[p.PID]
	return status, known
}

// From linux/connector.h and linux/cn_proc.h.
const (
	processConnector = 1
	listenToEvents   = 1
	ignoreEvents     = 2
	forkEvent        = 0x1
	exitEvent        = 0x80000000
)

type connectorHeader struct {
	Netlink              unix.NlMsghdr
	Index, Value         uint32
	Sequence, Ack        uint32
	Length, PayloadFlags uint16
}

type processEvent struct {
	Header    connectorHeader
	What, CPU uint32
	Timestamp uint64
	// Thread and Tgid are those of the process that exits, or of the parent in a fork.
	Thread, Tgid uint32
	// Data has an exit's status, or the thread and the process that a fork made.
	Data [2]uint32
}

func processEventsRequest(operation uint32) []byte {
	header := connectorHeader{Index: processConnector, Value: processConnector, Length: 4}
	header.Netlink = unix.NlMsghdr{Len: uint32(binary.Size(header) + 4), Type: unix.NLMSG_DONE}
	request, _ := binary.Append(nil, binary.NativeEndian, header)
	return binary.NativeEndian.AppendUint32(request, operation)
}

func openProcessEvents() *os.File {
	// Events carry the PIDs of the first namespace, which has this fixed number.
	if namespace, _ := os.Readlink("/proc/self/ns/pid"); namespace != "pid:[4026531836]" {
		return nil
	}
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_CONNECTOR)
	if err != nil {
		return nil
	}
	events := os.NewFile(uintptr(fd), "process events")
	if err = unix.Bind(fd, &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: processConnector}); err == nil {
		_, err = events.Write(processEventsRequest(listenToEvents))
	}
	if err != nil {
		_ = events.Close()
		return nil
	}
	return events
}

// awaitEvents calls take whenever there may be events, until close.
func (x *exits) awaitEvents(take func()) {
	if raw, err := x.events.SyscallConn(); err == nil {
		_ = raw.Read(func(uintptr) bool { take(); return false })
	}
}

// change is a fork, or with no child an exit.
type change struct{ pid, child int }

// drain takes the events that are waiting. lost says that there was a storm of them.
func (x *exits) drain() (changes []change, lost bool) {
	if x.events == nil {
		return nil, false
	}
	raw, err := x.events.SyscallConn()
	if err != nil {
		return nil, false
	}
	_ = raw.Control(func(fd uintptr) {
		for message := make([]byte, 256); ; {
			n, err := unix.Read(int(fd), message)
			var e processEvent
			if errors.Is(err, unix.ENOBUFS) {
				lost = true
			} else if err != nil {
				return
			} else if _, err := binary.Decode(message[:n], binary.NativeEndian, &e); err == nil {
				changes = append(changes, x.note(e)...)
			}
		}
	})
	return changes, lost
}

func (x *exits) note(e processEvent) []change {
	switch pid := int(e.Tgid); {
	case e.What == forkEvent && e.Data[0] == e.Data[1]:
		return []change{{pid, int(e.Data[1])}}
	// Threads that ended earlier left with zero, so only the first thread's
	// status, or one that is not zero, is the process's.
	case e.What == exitEvent && (e.Thread == e.Tgid || e.Data[0] != 0):
		x.mu.Lock()
		defer x.mu.Unlock()
		if x.watched[pid] && x.statuses[pid] == 0 {
			x.statuses[pid] = unix.WaitStatus(e.Data[0])
		}
		return []change{{pid: pid}}
	}
	return nil
}
