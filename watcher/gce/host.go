package gce

import (
	"cmp"
	"encoding/binary"
	"encoding/hex"
	"io/fs"
	"math/bits"
	"net"
	"net/http"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"time"

	"cloud.google.com/go/compute/metadata"
	"golang.org/x/sys/unix"
)

const (
	ipv4Host = "169.254.169.254"
	// ipv6Host serves only VMs that have no IPv4.
	ipv6Host = "fd20:ce::254"
)

// Host is the metadata server's address as a URL has it: $GCE_METADATA_HOST, or
// else the one that the VM has a route to now.
func Host() string { return chooseHost(os.Getenv("GCE_METADATA_HOST"), os.DirFS("/proc/net")) }

func chooseHost(given string, procNet fs.FS) string {
	if given == "" && !routesToIPv4(procNet) && routesToIPv6(procNet) {
		return "[" + ipv6Host + "]"
	}
	return cmp.Or(given, ipv4Host)
}

// routesToIPv4 leaves out a link's own 169.254.0.0/16, which a VM with no IPv4 may
// give itself: Compute Engine's routes go through a gateway, or name the server.
func routesToIPv4(procNet fs.FS) bool {
	const destination, flags, mask = 1, 3, 7
	server := binary.NativeEndian.Uint32(netip.MustParseAddr(ipv4Host).AsSlice())
	for _, route := range readTable(procNet, "route") {
		flags, mask := hexNumber(route[flags]), hexNumber(route[mask])
		if usable(flags) && server&mask == hexNumber(route[destination]) && (flags&unix.RTF_GATEWAY != 0 || bits.OnesCount32(mask) == 32) {
			return true
		}
	}
	return false
}

func routesToIPv6(procNet fs.FS) bool {
	const destination, length, flags = 0, 1, 8
	for _, route := range readTable(procNet, "ipv6_route") {
		raw, _ := hex.DecodeString(route[destination])
		address, _ := netip.AddrFromSlice(raw)
		if usable(hexNumber(route[flags])) && netip.PrefixFrom(address, int(hexNumber(route[length]))).Contains(netip.MustParseAddr(ipv6Host)) {
			return true
		}
	}
	return false
}

func usable(flags uint32) bool { return flags&(unix.RTF_UP|unix.RTF_REJECT) == unix.RTF_UP }

// readTable finds no routes in a file that is missing, as it is with IPv6 turned off.
func readTable(procNet fs.FS, name string) (routes [][]string) {
	const leastColumns = 10
	table, _ := fs.ReadFile(procNet, name)
	for line := range strings.Lines(string(table)) {
		if route := strings.Fields(line); len(route) >= leastColumns {
			routes = append(routes, route)
		}
	}
	return routes
}

// hexNumber is zero for a heading.
func hexNumber(text string) uint32 {
	number, _ := strconv.ParseUint(text, 16, 32)
	return uint32(number)
}

// addressedTo redirects a request. The library could be told of another host only
// through the environment, which users' commands would inherit.
func addressedTo(host string, req *http.Request) *http.Request {
	redirected, url := *req, *req.URL
	url.Host = host
	redirected.URL, redirected.Host = &url, host
	return &redirected
}

// Library returns Google's client, with its own retries and errors, for the server at Host.
func Library() *metadata.Client { return newLibrary(Host) }

func newLibrary(locate func() string) *metadata.Client {
	// The limits are those of the library's default client.
	transport := &http.Transport{DialContext: (&net.Dialer{Timeout: 2 * time.Second}).DialContext, DisableKeepAlives: true}
	return metadata.NewClient(&http.Client{Transport: redirector{locate, transport}, Timeout: 5 * time.Second})
}

type redirector struct {
	locate    func() string
	transport *http.Transport
}

func (r redirector) RoundTrip(req *http.Request) (*http.Response, error) {
	return r.transport.RoundTrip(addressedTo(r.locate(), req))
}
