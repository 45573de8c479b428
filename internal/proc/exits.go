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
func (f *Family) Status(p Process) (unix.WaitStatus, bool) {
	if status, known := p.zombieStatus(); known {
		return status, true
	}
	x := f.exits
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

func (x *exits) listen(family *Family) {
	message := make([]byte, 256)
	for {
		n, err := x.events.Read(message)
		if errors.Is(err, unix.ENOBUFS) { // there was a storm of them
			family.lostEvents()
			continue
		} else if err != nil {
			return
		}
		var e processEvent
		if _, err := binary.Decode(message[:n], binary.NativeEndian, &e); err != nil {
			continue
		}
		// Threads that ended earlier left with zero, so only the first thread's
		// status, or one that is not zero, is the process's.
		if pid := int(e.Tgid); e.What == exitEvent && (e.Thread == e.Tgid || e.Data[0] != 0) {
			x.mu.Lock()
			if x.watched[pid] && x.statuses[pid] == 0 {
				x.statuses[pid] = unix.WaitStatus(e.Data[0])
			}
			x.mu.Unlock()
			family.exited(pid)
		} else if e.What == forkEvent && e.Data[0] == e.Data[1] {
			family.forked(pid, int(e.Data[1]))
		}
	}
}
