package proc

import (
	"bufio"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// portForwarders listen for a server that runs elsewhere, so their end says nothing of it.
var portForwarders = []string{"docker-proxy", "rootlessport", "rootlesskit", "slirp4netns", "pasta", "conmon", "socat", "ssh", "kubectl", "systemd-socket-"}

// ServerOf finds the process on this machine that listens at the other end of conn. Of several
// that share the socket it is the others' parent. Init, which only holds it for another, is none.
func ServerOf(conn net.Conn) (server Process, found bool) {
	pid := 0
	if local, ok := conn.(*net.UnixConn); ok {
		pid = peerOf(local)
	} else if address, ok := conn.RemoteAddr().(*net.TCPAddr); ok && isOwn(address, conn.LocalAddr()) {
		pid = holderOf(listenersAt(address.Port))
	}
	server, err := Find(pid)
	return server, err == nil && isOther(pid) && !slices.Contains(portForwarders, server.Name)
}

func isOther(pid int) bool { return pid > 1 && pid != os.Getpid() }

func isOwn(remote *net.TCPAddr, local net.Addr) bool {
	own, ok := local.(*net.TCPAddr)
	return remote.IP.IsLoopback() || ok && own.IP.Equal(remote.IP)
}

func peerOf(conn *net.UnixConn) (pid int) {
	if raw, err := conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			if peer, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil {
				pid = int(peer.Pid)
			}
		})
	}
	return pid
}

// listenersAt names the sockets as their descriptors' links do.
func listenersAt(port int) (sockets []string) {
	const addressField, stateField, inodeField, listening = 1, 3, 9, "0A"
	for _, table := range []string{"/proc/net/tcp", "/proc/net/tcp6"} {
		file, err := os.Open(table)
		if err != nil {
			continue
		}
		lines := bufio.NewScanner(file)
		lines.Scan() // the heading
		// Listeners come first, and the rest can be very long.
		for lines.Scan() {
			fields := strings.Fields(lines.Text())
			if len(fields) <= inodeField || fields[stateField] != listening {
				break
			} else if strings.HasSuffix(fields[addressField], fmt.Sprintf(":%04X", port)) {
				sockets = append(sockets, "socket:["+fields[inodeField]+"]")
			}
		}
		if _ = file.Close(); len(sockets) > 0 {
			break
		}
	}
	return sockets
}

// holderOf returns 0 if it finds none. It holds up the request, so it looks at only so many
// descriptors, those of the youngest processes first.
func holderOf(sockets []string) int {
	// A server opens its socket early, and may have a great many descriptors after it.
	const firstDescriptors, allDescriptors = 256, 10_000
	if len(sockets) == 0 {
		return 0
	}
	seen := 0
	holds := func(pid int) bool {
		links := Process{PID: pid}.links(firstDescriptors)
		seen += len(links)
		return isOther(pid) && slices.ContainsFunc(links, func(link string) bool { return slices.Contains(sockets, link) })
	}
	for _, pid := range slices.Backward(allPIDs()) {
		if holds(pid) {
			for stat, err := readStat(pid); err == nil && holds(stat.PPID); stat, err = readStat(pid) {
				pid = stat.PPID
			}
			return pid
		} else if seen > allDescriptors {
			break
		}
	}
	return 0
}
