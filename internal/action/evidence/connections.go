package evidence

import (
	"bufio"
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

// ownNetwork stands for the agent's among the PIDs of /proc.
const ownNetwork = "thread-self"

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
	pids, networks := listNetworks()
	isForwarded := forwardedFrom(uint16(port), pids)
	err = eachSocket(networks, func(s socket) bool {
		if s.isOwed() && (int(s.local.Port()) == port || isForwarded(s)) {
			count++
		}
		return true
	})
	return count, err
}

// SeesServer reports whether anything listens on a port, or has lately been connected at it. If
// nothing does before the ask, a lack of connections after it shows nothing: the port may be wrong.
func SeesServer(port int) (seen bool) {
	search := func(networks []string, isServers func(socket) bool) bool {
		_ = eachSocket(networks, func(s socket) bool { seen = isServers(s); return !seen })
		return seen
	}
	// The ask waits for this, and mostly one of the first lines settles it.
	isAtPort := func(s socket) bool { return int(s.local.Port()) == port }
	if search([]string{ownNetwork}, isAtPort) {
		return true
	}
	pids, networks := listNetworks()
	isForwarded := forwardedFrom(uint16(port), pids)
	return search(networks, func(s socket) bool { return isAtPort(s) || isForwarded(s) })
}

// eachSocket fails only for the agent's own network: another may go at any time.
func eachSocket(networks []string, visit func(socket) (more bool)) error {
	for _, pid := range networks {
		for _, table := range []string{"tcp", "tcp6"} {
			more, err := readTable("/proc/"+pid+"/net/"+table, visit)
			if err != nil && pid == ownNetwork && (table == "tcp" || !errors.Is(err, fs.ErrNotExist)) {
				return err
			} else if !more {
				return nil
			}
		}
	}
	return nil
}

func readTable(path string, visit func(socket) bool) (more bool, err error) {
	table, err := os.Open(path)
	if err != nil {
		return true, err
	}
	defer table.Close()
	lines := bufio.NewScanner(table)
	for lines.Scan() {
		if s, valid := parseSocket(lines.Text()); valid && !visit(s) {
			return false, nil
		}
	}
	return true, lines.Err()
}

// listNetworks lists all processes, and one in each network namespace.
func listNetworks() (pids, networks []string) {
	networks = []string{ownNetwork}
	processes, names := openAndList("/proc", -1)
	if processes == nil {
		return nil, networks
	}
	defer processes.Close()
	// Each namespace's table has an inode of its own, which anyone may see, unlike ns/net.
	seen := map[uint64]bool{}
	pids = slices.DeleteFunc(names, func(name string) bool { return !isNumber(name) })
	for _, pid := range append([]string{ownNetwork}, pids...) {
		var table unix.Stat_t
		if unix.Fstatat(int(processes.Fd()), pid+"/net/tcp", &table, 0) == nil && !seen[table.Ino] {
			if seen[table.Ino] = true; pid != ownNetwork {
				networks = append(networks, pid)
			}
		}
	}
	return pids, networks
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
