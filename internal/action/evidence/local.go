package evidence

import (
	"slices"
	"time"

	"spot-agent/internal/fsutil/filetime"

	"golang.org/x/sys/unix"
)

const zfsMagic = 0x2fc12fc1

// localTypes are the filesystems that date files by this kernel's clock.
var localTypes = []uint32{
	unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.F2FS_SUPER_MAGIC, unix.BCACHEFS_SUPER_MAGIC,
	zfsMagic, unix.TMPFS_MAGIC, unix.RAMFS_MAGIC, unix.OVERLAYFS_SUPER_MAGIC,
}

func isLocal(fd int) bool {
	var fs unix.Statfs_t
	return unix.Fstatfs(fd, &fs) == nil && slices.Contains(localTypes, uint32(fs.Type))
}

// kernelNow is no earlier than the time of any local file's last change.
func kernelNow() int64 { return readClock(unix.CLOCK_REALTIME) }

func readClock(id int32) int64 {
	var now unix.Timespec
	_ = unix.ClockGettime(id, &now)
	return now.Nano()
}

// awaitFileClock returns once a file that is written gets a later time than moment.
func awaitFileClock(moment int64) {
	const step = 250 * time.Microsecond
	for range filetime.Lag / step {
		if readClock(unix.CLOCK_REALTIME_COARSE) > moment {
			return
		}
		pause := unix.NsecToTimespec(int64(step))
		_ = unix.Nanosleep(&pause, nil)
	}
}
