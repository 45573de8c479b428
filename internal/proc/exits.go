package proc

import (
	"encoding/binary"
	"errors"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// Exits learns how processes end. Only a parent is told that, so it asks three
// witnesses: the pidfd (Linux 6.15 on), the kernel's process events (root, or
// Linux 6.6 on, and not in a container), and the zombie while it lasts.
type Exits struct {
	pidfds map[int]int
	events *os.File

	mu       sync.Mutex
	statuses map[int]unix.WaitStatus
}

// WatchExits starts watching. Call it before whatever may end the processes.
func WatchExits(processes []Process) *Exits {
	x := &Exits{pidfds: map[int]int{}, statuses: map[int]unix.WaitStatus{}}
	watched := map[int]bool{}
	for _, p := range processes {
		fd, err := unix.PidfdOpen(p.PID, 0)
		watched[p.PID] = !p.Exited()
		if err == nil && watched[p.PID] {
			x.pidfds[p.PID] = fd
		} else if err == nil {
			_ = unix.Close(fd)
		}
	}
	if x.events = openProcessEvents(); x.events != nil {
		go x.listen(watched)
	}
	return x
}

// Close stops watching.
func (x *Exits) Close() {
	for _, fd := range x.pidfds {
		_ = unix.Close(fd)
	}
	if x.events != nil {
		_, _ = x.events.Write(processEventsRequest(ignoreEvents))
		go x.events.Close() // closing a netlink socket can take milliseconds
	}
}

// Status returns how an exited process ended, if a witness has said so yet.
func (x *Exits) Status(p Process) (unix.WaitStatus, bool) {
	if status, known := p.zombieStatus(); known {
		return status, true
	}
	if fd, open := x.pidfds[p.PID]; open {
		info := unix.PidfdInfo{Mask: unix.PIDFD_INFO_EXIT}
		if unix.IoctlPidfdInfo(fd, &info) == nil && info.Mask&unix.PIDFD_INFO_EXIT != 0 {
			return unix.WaitStatus(info.Exit_code), true
		}
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	status, known := x.statuses[p.PID]
	return status, known
}

// From linux/connector.h and linux/cn_proc.h.
const (
	processConnector = 1
	listenToEvents   = 1
	ignoreEvents     = 2
	exitEvent        = 0x80000000
)

type connectorHeader struct {
	Netlink              unix.NlMsghdr
	Index, Value         uint32
	Sequence, Ack        uint32
	Length, PayloadFlags uint16
}

type processEvent struct {
	Header       connectorHeader
	What, CPU    uint32
	Timestamp    uint64
	Thread, Tgid uint32
	ExitCode     uint32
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

func (x *Exits) listen(watched map[int]bool) {
	message := make([]byte, 256)
	for {
		n, err := x.events.Read(message)
		if err != nil {
			if errors.Is(err, unix.ENOBUFS) {
				continue // some events were lost in a storm of them
			}
			return
		}
		var e processEvent
		if _, err := binary.Decode(message[:n], binary.NativeEndian, &e); err != nil || e.What != exitEvent {
			continue
		}
		// Threads that ended earlier left with zero, so only the first thread's
		// status, or one that is not zero, is the process's.
		if pid := int(e.Tgid); watched[pid] && (e.Thread == e.Tgid || e.ExitCode != 0) {
			x.mu.Lock()
			if x.statuses[pid] == 0 {
				x.statuses[pid] = unix.WaitStatus(e.ExitCode)
			}
			x.mu.Unlock()
		}
	}
}
