// Package filetime knows the clock that dates files.
package filetime

import (
	"time"

	"golang.org/x/sys/unix"
)

const (
	// Tick is the longest step of that clock, which is that of a kernel at 100 Hz.
	Tick = 10 * time.Millisecond
	// Lag is more than file times lag behind the real clock.
	Lag = 2 * Tick
)

// Born returns when a file was created, if its filesystem says.
func Born(path string) (born time.Time, isKnown bool) {
	var stat unix.Statx_t
	err := unix.Statx(unix.AT_FDCWD, path, unix.AT_SYMLINK_NOFOLLOW, unix.STATX_BTIME, &stat)
	return time.Unix(stat.Btime.Sec, int64(stat.Btime.Nsec)), err == nil && stat.Mask&unix.STATX_BTIME != 0
}
