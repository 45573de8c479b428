package evidence

import (
	"errors"
	"os"

	"github.com/prometheus/procfs"
)

const tcpEstablished = 1

// Connections counts the established TCP connections whose local port is port.
func Connections(port int) (count int, err error) {
	fs, err := procfs.NewDefaultFS()
	if err != nil {
		return 0, err
	}
	v4, err := fs.NetTCP() //nolint:staticcheck // netlink is faster, but needs modules that a VM may lack
	if err != nil {
		return 0, err
	}
	v6, err := fs.NetTCP6() //nolint:staticcheck // as above
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return 0, err
	}
	for _, socket := range append(v4, v6...) {
		if socket.St == tcpEstablished && socket.LocalPort == uint64(port) {
			count++
		}
	}
	return count, nil
}
