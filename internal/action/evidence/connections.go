package evidence

import (
	"encoding/binary"
	"encoding/hex"
	"errors"
	"io/fs"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// socket is a line of /proc/net/tcp. Netlink is faster, but needs modules that a VM
// may lack, and more rights for another network namespace.
type socket struct {
	ends
	state uint64
	// unacknowledged counts the bytes that the client may not have yet, and a FIN as one more.
	unacknowledged uint64
}

type ends struct{ local, remote netip.AddrPort }

// isOwed reports whether the client may still be waiting for something. A connection
// in the accept queue shows as established.
func (s socket) isOwed() bool {
	switch s.state {
	case unix.BPF_TCP_ESTABLISHED, unix.BPF_TCP_CLOSE_WAIT:
		return true
	case unix.BPF_TCP_FIN_WAIT1, unix.BPF_TCP_CLOSING, unix.BPF_TCP_LAST_ACK:
		return s.unacknowledged > 1
	}
	return false
}

// Connections counts the TCP connections to a port of this machine whose clients may still be
// waiting, in every network namespace, and also where the port is forwarded to a container's.
func Connections(port int) (count int, err error) {
	sockets, err := socketsAt(port)
	return len(slices.DeleteFunc(sockets, func(s socket) bool { return !s.isOwed() })), err
}

// SeesServer reports whether anything listens on a port, or has lately been connected at it. If
// nothing does before the ask, a lack of connections after it shows nothing: the port may be wrong.
func SeesServer(port int) bool {
	sockets, _ := socketsAt(port)
	return len(sockets) > 0
}

func socketsAt(port int) (sockets []socket, err error) {
	pids, others := otherNetworks()
	isForwarded := forwardedFrom(uint16(port), pids)
	for _, pid := range append(others, "thread-self") {
		for _, table := range []string{"tcp", "tcp6"} {
			text, err := os.ReadFile("/proc/" + pid + "/net/" + table)
			if pid == "thread-self" && err != nil && (table == "tcp" || !errors.Is(err, fs.ErrNotExist)) {
				return nil, err
			}
			for line := range strings.Lines(string(text)) {
				if s, valid := parseSocket(line); valid && (int(s.local.Port()) == port || isForwarded(s)) {
					sockets = append(sockets, s)
				}
			}
		}
	}
	return sockets, nil
}

// otherNetworks lists all processes, and the first one in each network namespace but the agent's.
func otherNetworks() (pids, firsts []string) {
	processes, names := openAndList("/proc", -1)
	if processes == nil {
		return nil, nil
	}
	defer processes.Close()
	// Each namespace's table has an inode of its own, which anyone may see, unlike ns/net.
	seen := map[uint64]bool{}
	pids = slices.DeleteFunc(names, func(name string) bool { return !isNumber(name) })
	for i, pid := range append([]string{"thread-self"}, pids...) {
		var table unix.Stat_t
		if unix.Fstatat(int(processes.Fd()), pid+"/net/tcp", &table, 0) == nil && !seen[table.Ino] {
			if seen[table.Ino] = true; i > 0 {
				firsts = append(firsts, pid)
			}
		}
	}
	return pids, firsts
}

func parseSocket(line string) (s socket, valid bool) {
	fields := strings.Fields(line)
	if len(fields) < 5 {
		return s, false
	}
	queued, _, _ := strings.Cut(fields[4], ":")
	s.state, _ = strconv.ParseUint(fields[3], 16, 8)
	s.unacknowledged, _ = strconv.ParseUint(queued, 16, 32)
	s.ends = ends{parseEnd(fields[1]), parseEnd(fields[2])}
	return s, s.local.IsValid()
}

// parseEnd reads an address as the kernel prints it: each 32-bit word in the processor's byte order.
func parseEnd(text string) netip.AddrPort {
	digits, portDigits, _ := strings.Cut(text, ":")
	raw, _ := hex.DecodeString(digits)
	for word := raw; len(word) >= 4; word = word[4:] {
		binary.NativeEndian.PutUint32(word, binary.BigEndian.Uint32(word))
	}
	address, _ := netip.AddrFromSlice(raw)
	port, _ := strconv.ParseUint(portDigits, 16, 16)
	return netip.AddrPortFrom(address.Unmap(), uint16(port))
}
