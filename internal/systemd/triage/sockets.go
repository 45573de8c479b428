package triage

import (
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"syscall"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// listener is a socket that takes connections. It has a port or a path.
type listener struct {
	port    uint64
	path    string
	network string
	// public says that other machines can reach it.
	public bool
	pids   []int
}

// link is an open connection between two processes.
type link struct{ client, server int }

// connection is one end of a TCP connection.
type connection struct {
	network       string
	local, remote netip.AddrPort
}

func (m *machine) link(clients, servers []int) {
	// The holders of one socket are nearly always of one unit, and may be hundreds.
	if len(clients) > 0 && len(servers) > 0 {
		m.links = append(m.links, link{clients[len(clients)-1], servers[len(servers)-1]})
	}
}

// serversOf lists the units that the processes have a connection to.
func (m *machine) serversOf(clients []int) []string {
	var servers []int
	for _, link := range m.links {
		if slices.Contains(clients, link.client) {
			servers = append(servers, link.server)
		}
	}
	return m.unitsOf(servers)
}

// IsThisMachine reports whether a URL's host is, as far as can be told without DNS.
func IsThisMachine(host string) bool {
	hostname, _ := os.Hostname()
	ip := net.ParseIP(host)
	own, _ := net.InterfaceAddrs()
	return strings.EqualFold(host, "localhost") || strings.EqualFold(host, hostname) || ip.IsLoopback() || ip.IsUnspecified() ||
		slices.ContainsFunc(own, func(address net.Addr) bool { network, ok := address.(*net.IPNet); return ok && network.IP.Equal(ip) })
}

func addressOf(ip net.IP, port uint64) netip.AddrPort {
	address, _ := netip.AddrFromSlice(ip)
	return netip.AddrPortFrom(address.Unmap(), uint16(port))
}

// findTCP reads the table of every network namespace, since containers have their own.
func (m *machine) findTCP() {
	inodes := map[connection]uint64{}
	read := map[string]bool{"": true}
	for pid, p := range m.processes {
		fs, err := procfs.NewFS(fmt.Sprint("/proc/", pid))
		if read[p.network] || err != nil {
			continue
		}
		v4, err := fs.NetTCP() //nolint:staticcheck // netlink sees only this process's namespace
		v6, _ := fs.NetTCP6()  //nolint:staticcheck // as above
		read[p.network] = err == nil
		for _, socket := range append(v4, v6...) {
			local := addressOf(socket.LocalAddr, socket.LocalPort)
			if socket.St == unix.BPF_TCP_LISTEN {
				m.listeners = append(m.listeners, listener{port: socket.LocalPort, network: p.network, public: !local.Addr().IsLoopback(), pids: m.holders[socket.Inode]})
			} else {
				inodes[connection{p.network, local, addressOf(socket.RemAddr, socket.RemPort)}] = socket.Inode
			}
		}
	}
	m.pairTCP(inodes)
}

// pairTCP keeps the connections whose far end is on this machine too. A socket that
// has been closed has the inode 0.
func (m *machine) pairTCP(inodes map[connection]uint64) {
	networks := map[netip.Addr]string{}
	for c := range inodes {
		networks[c.local.Addr()] = c.network
	}
	for c, inode := range inodes {
		far := connection{networks[c.remote.Addr()], c.remote, c.local}
		if c.remote.Addr().IsLoopback() {
			far.network = c.network
		}
		if far.network == "" {
			continue
		}
		if len(m.listenersAt(c)) > 0 { // keyed by its client's end, which may be gone
			c, far, inode = far, c, inodes[far]
		}
		if _, known := m.connections[c]; known {
			continue
		}
		m.connections[c] = inode != 0
		servers := m.holders[inodes[far]]
		for _, l := range m.listenersAt(far) {
			if len(servers) == 0 { // it has not been accepted yet
				servers = l.pids
			}
		}
		m.link(m.holders[inode], servers)
	}
}

// listenersAt returns those on the port of this end of a connection.
func (m *machine) listenersAt(end connection) (found []listener) {
	for _, l := range m.listeners {
		if l.port == uint64(end.local.Port()) && l.network == end.network {
			found = append(found, l)
		}
	}
	return found
}

// From linux/unix_diag.h. Only this interface tells a Unix socket's peer.
type (
	unixRequest struct {
		Header           unix.NlMsghdr
		Family, Protocol uint8
		_                uint16
		States, Inode    uint32
		Show             uint32
		Cookie           [2]uint32
	}
	unixReply struct {
		Family, Type, State, _ uint8
		Inode                  uint32
		Cookie                 [2]uint32
	}
	unixSocket struct {
		listens bool
		path    string
		peer    uint64
	}
)

const (
	showName, showPeer           = 0x1, 0x4
	nameAttribute, peerAttribute = 0, 2
)

func (m *machine) findUnix() error {
	sockets, err := readUnixSockets()
	for inode, socket := range sockets {
		if socket.listens && strings.HasPrefix(socket.path, "/") {
			m.listeners = append(m.listeners, listener{path: socket.path, pids: m.holders[inode]})
		} else if socket.path != "" {
			m.link(m.holders[socket.peer], m.holders[inode]) // the server's end has the name
		}
	}
	return os.NewSyscallError("unix_diag", err)
}

func readUnixSockets() (map[uint64]unixSocket, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	request := unixRequest{Family: unix.AF_UNIX, States: ^uint32(0), Show: showName | showPeer}
	request.Header = unix.NlMsghdr{Len: uint32(binary.Size(request)), Type: unix.SOCK_DIAG_BY_FAMILY, Flags: unix.NLM_F_REQUEST | unix.NLM_F_DUMP}
	encoded, _ := binary.Append(nil, binary.NativeEndian, request)
	if _, err := unix.Write(fd, encoded); err != nil {
		return nil, err
	}
	sockets := map[uint64]unixSocket{}
	for buffer := make([]byte, 64<<10); ; {
		n, err := unix.Read(fd, buffer)
		if err != nil {
			return nil, err
		}
		messages, err := syscall.ParseNetlinkMessage(buffer[:n])
		if err != nil {
			return nil, err
		}
		for _, message := range messages {
			var reply unixReply
			size, err := binary.Decode(message.Data, binary.NativeEndian, &reply)
			switch {
			case message.Header.Type == unix.NLMSG_DONE:
				return sockets, nil
			case message.Header.Type == unix.NLMSG_ERROR || err != nil:
				return nil, unix.EOPNOTSUPP
			}
			sockets[uint64(reply.Inode)] = parseUnixSocket(reply, message.Data[size:])
		}
	}
}

func parseUnixSocket(reply unixReply, attributes []byte) unixSocket {
	socket := unixSocket{listens: reply.State == unix.BPF_TCP_LISTEN}
	for len(attributes) >= unix.SizeofRtAttr {
		length := max(int(binary.NativeEndian.Uint16(attributes)), unix.SizeofRtAttr)
		value := attributes[unix.SizeofRtAttr:min(length, len(attributes))]
		switch kind := binary.NativeEndian.Uint16(attributes[2:]); {
		case kind == nameAttribute:
			socket.path = strings.TrimRight(string(value), "\x00")
		case kind == peerAttribute && len(value) == 4:
			socket.peer = uint64(binary.NativeEndian.Uint32(value))
		}
		attributes = attributes[min((length+3)&^3, len(attributes)):]
	}
	return socket
}
