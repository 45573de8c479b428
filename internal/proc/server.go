package proc

import (
	"bufio"
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// portForwarders listen for a server that runs elsewhere, so their end says nothing of it.
var portForwarders = []string{"docker-proxy", "rootlessport", "rootlesskit", "slirp4netns", "pasta", "conmon", "socat", "ssh", "kubectl", "systemd-socket-"}

// ServerOf finds the process on this machine that listens at the other end of conn. Of several
// that share the socket it is the oldest. Init, which only holds it for another, is none.
func ServerOf(conn net.Conn) (server Process, found bool) {
	var pids []int
	if local, ok := conn.(*net.UnixConn); ok {
		pids = peerOf(local)
	} else if address, ok := conn.RemoteAddr().(*net.TCPAddr); ok && isOwn(address, conn.LocalAddr()) {
		pids = holdersOf(listenersAt(address.Port))
	}
	var servers []Process
	for _, pid := range pids {
		if p, err := Find(pid); err == nil && pid != 1 && pid != os.Getpid() && !slices.Contains(portForwarders, p.Name) {
			servers = append(servers, p)
		}
	}
	if len(servers) == 0 {
		return Process{}, false
	}
	return slices.MinFunc(servers, byAge), true
}

func isOwn(remote *net.TCPAddr, local net.Addr) bool {
	own, ok := local.(*net.TCPAddr)
	return remote.IP.IsLoopback() || ok && own.IP.Equal(remote.IP)
}

func peerOf(conn *net.UnixConn) (pids []int) {
	if raw, err := conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			if peer, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil {
				pids = []int{int(peer.Pid)}
			}
		})
	}
	return pids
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

func holdersOf(sockets []string) (pids []int) {
	// A server opens its socket early, and may have a great many descriptors after it.
	const firstDescriptors = 256
	if len(sockets) == 0 {
		return nil
	}
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		p := Process{PID: pid}
		descriptors := p.list("fd")
		if slices.ContainsFunc(descriptors[:min(firstDescriptors, len(descriptors))], func(fd string) bool {
			target, _ := os.Readlink(p.path("fd/" + fd))
			return slices.Contains(sockets, target)
		}) {
			pids = append(pids, pid)
		}
	}
	return pids
}
