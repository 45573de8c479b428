package freeze

import (
	"encoding/binary"
	"fmt"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

const usesLocalService = "the job is connected to a local service, such as D-Bus or a database"

// unixSocket is what sock_diag(7) says of one. Sockets are named by their inodes.
type unixSocket struct {
	isStream, isConnected, isShut bool
	// peer is 0 until the other side has accepted, and waiting has the sockets that a listener has yet to accept.
	peer    uint32
	waiting []uint32
}

// hasOuterStream finds a connection that leaves the job. criu refuses one that has been accepted.
// One that still waits for that it dumps, and then cannot thaw.
func hasOuterStream(inodes []uint32) bool {
	own, waiting := map[uint32]unixSocket{}, map[uint32]bool{}
	for _, inode := range inodes {
		if s, isUnix := describeUnixSocket(inode); isUnix {
			own[inode] = s
			for _, client := range s.waiting {
				waiting[client] = true
			}
		}
	}
	for inode, s := range own {
		if _, isInner := own[s.peer]; s.isStream && s.isConnected && !s.isShut && !isInner && !waiting[inode] {
			return true
		}
	}
	return false
}

// These are from linux/unix_diag.h.
type unixDiagRequest struct {
	Header              unix.NlMsghdr
	Family, _, _, _     uint8
	States, Inode, Show uint32
	Cookie              [2]uint32
}

const (
	showPeer, showWaiting               = 4, 8
	attrPeer, attrWaiting, attrShutdown = 2, 3, 6
	unixDiagReplySize, maxUnixDiagSize  = 16, 64 << 10
	bothDirections                      = 3
)

func describeUnixSocket(inode uint32) (s unixSocket, isUnix bool) {
	const anyCookie = ^uint32(0)
	request := unixDiagRequest{Family: unix.AF_UNIX, Inode: inode, Show: showPeer | showWaiting, Cookie: [2]uint32{anyCookie, anyCookie}}
	request.Header = unix.NlMsghdr{Len: uint32(binary.Size(request)), Type: unix.SOCK_DIAG_BY_FAMILY, Flags: unix.NLM_F_REQUEST}
	reply, err := askKernel(request)
	if err != nil {
		return s, false
	}
	s.isStream, s.isConnected = reply[1] != unix.SOCK_DGRAM, reply[2] == unix.BPF_TCP_ESTABLISHED
	for rest := reply[unixDiagReplySize:]; len(rest) > 0; {
		size := int(binary.NativeEndian.Uint16(rest))
		switch value := rest[unix.SizeofNlAttr:size]; binary.NativeEndian.Uint16(rest[2:]) {
		case attrPeer:
			s.peer = binary.NativeEndian.Uint32(value)
		case attrWaiting:
			for client := range slices.Chunk(value, 4) {
				s.waiting = append(s.waiting, binary.NativeEndian.Uint32(client))
			}
		case attrShutdown:
			s.isShut = value[0] == bothDirections
		}
		rest = rest[min(len(rest), (size+3)&^3):]
	}
	return s, true
}

func askKernel(request unixDiagRequest) ([]byte, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	buffer, _ := binary.Append(make([]byte, 0, maxUnixDiagSize), binary.NativeEndian, request)
	if _, err := unix.Write(fd, buffer); err != nil {
		return nil, err
	}
	n, err := unix.Read(fd, buffer[:maxUnixDiagSize]) // the kernel has answered within the write
	if err != nil {
		return nil, err
	}
	replies, err := syscall.ParseNetlinkMessage(buffer[:n])
	if err != nil || len(replies) == 0 || replies[0].Header.Type != unix.SOCK_DIAG_BY_FAMILY {
		return nil, fmt.Errorf("%d is no Unix socket", request.Inode)
	}
	return replies[0].Data, nil
}
