package evidence

import (
	"encoding/binary"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"spot-agent/internal/fsutil/confine"
)

// From linux/netfilter/nfnetlink_conntrack.h.
const (
	conntrackGet                 = unix.NFNL_SUBSYS_CTNETLINK<<8 | 1
	attrOriginal, attrReply      = 1, 2
	attrAddresses, attrProtocol  = 1, 2
	attrSourceV4, attrSourceV6   = 1, 3
	attrNumber, attrSourcePort   = 1, 2
	sourceToDestination          = 1 // each destination's attribute follows its source's
	netfilterHeader, receiveSize = 4, 64 << 10
)

// forwardedFrom returns a test for the sockets whose clients connected to port, and were led elsewhere
// by NAT. That is how a container's port is published: the host has no socket for such a connection.
func forwardedFrom(port uint16, pids []string) func(socket) bool {
	if translated, err := translatedFrom(port); err == nil {
		return func(s socket) bool { return translated[s.ends] }
	}
	targets := dockerTargets(port, pids)
	return func(s socket) bool { return slices.Contains(targets, s.local) }
}

// translatedFrom asks the kernel's connection tracking, which takes CAP_NET_ADMIN.
func translatedFrom(port uint16) (map[ends]bool, error) {
	// Where nothing is tracked, a request would only load the modules.
	if count, err := os.ReadFile("/proc/sys/net/netfilter/nf_conntrack_count"); err != nil || string(count) == "0\n" {
		return nil, confine.UnlessGone(err)
	}
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.NETLINK_NETFILTER)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	request := make([]byte, unix.NLMSG_HDRLEN+netfilterHeader)
	binary.NativeEndian.PutUint32(request, uint32(len(request)))
	binary.NativeEndian.PutUint16(request[4:], conntrackGet)
	binary.NativeEndian.PutUint16(request[6:], unix.NLM_F_REQUEST|unix.NLM_F_DUMP)
	if err := unix.Sendto(fd, request, 0, &unix.SockaddrNetlink{Family: unix.AF_NETLINK}); err != nil {
		return nil, err
	}
	translated, buffer := map[ends]bool{}, make([]byte, receiveSize)
	for {
		// The kernel has each part of its answer ready once the one before is read.
		length, _, err := unix.Recvfrom(fd, buffer, unix.MSG_DONTWAIT)
		if err != nil {
			return nil, err
		}
		messages, err := syscall.ParseNetlinkMessage(buffer[:length])
		if err != nil {
			return nil, err
		}
		for _, m := range messages {
			switch {
			case m.Header.Type == unix.NLMSG_DONE:
				return translated, nil
			case m.Header.Type == unix.NLMSG_ERROR || len(m.Data) < netfilterHeader:
				return nil, os.ErrPermission
			}
			_, asked := parseTuple(attribute(m.Data[netfilterHeader:], attrOriginal))
			if server, client := parseTuple(attribute(m.Data[netfilterHeader:], attrReply)); asked.Port() == port && server != asked {
				translated[ends{server, client}] = true
			}
		}
	}
}

// parseTuple returns nothing unless the protocol is TCP.
func parseTuple(tuple []byte) (source, destination netip.AddrPort) {
	addresses, protocol := attribute(tuple, attrAddresses), attribute(tuple, attrProtocol)
	end := func(side uint16) netip.AddrPort {
		raw, port := attribute(addresses, attrSourceV4+side), attribute(protocol, attrSourcePort+side)
		if raw == nil {
			raw = attribute(addresses, attrSourceV6+side)
		}
		address, valid := netip.AddrFromSlice(raw)
		if !valid || len(port) != 2 || !slices.Equal(attribute(protocol, attrNumber), []byte{unix.IPPROTO_TCP}) {
			return netip.AddrPort{}
		}
		return netip.AddrPortFrom(address, binary.BigEndian.Uint16(port))
	}
	return end(0), end(sourceToDestination)
}

// attribute returns the content of the netlink attribute of this type, or nil.
func attribute(list []byte, wanted uint16) []byte {
	for len(list) >= unix.NLA_HDRLEN {
		length := int(binary.NativeEndian.Uint16(list))
		if length < unix.NLA_HDRLEN || length > len(list) {
			break
		}
		if binary.NativeEndian.Uint16(list[2:])&^(unix.NLA_F_NESTED|unix.NLA_F_NET_BYTEORDER) == wanted {
			return list[unix.NLA_HDRLEN:length]
		}
		list = list[min(len(list), (length+unix.NLA_ALIGNTO-1)&^(unix.NLA_ALIGNTO-1)):]
	}
	return nil
}

// dockerTargets reads where Docker publishes a port to from its proxies' arguments, which anyone may do.
func dockerTargets(port uint16, pids []string) (targets []netip.AddrPort) {
	for _, pid := range pids {
		// Reading the arguments of a process that is stuck can block.
		if name, _ := os.ReadFile(filepath.Join("/proc", pid, "comm")); string(name) != "docker-proxy\n" {
			continue
		}
		line, _ := os.ReadFile(filepath.Join("/proc", pid, "cmdline"))
		arguments := append(strings.Split(string(line), "\x00"), "")
		value := func(flag string) string { return arguments[slices.Index(arguments, flag)+1] }
		address, err := netip.ParseAddr(value("-container-ip"))
		inside, _ := strconv.ParseUint(value("-container-port"), 10, 16)
		if err == nil && value("-proto") == "tcp" && value("-host-port") == strconv.Itoa(int(port)) {
			targets = append(targets, netip.AddrPortFrom(address, uint16(inside)))
		}
	}
	return targets
}
