package evidence

import (
	"slices"

	"golang.org/x/sys/unix"

	"spot-agent/internal/fsutil/confine"
)

const zfsMagic = 0x2fc12fc1

// localTypes are the filesystems that date files by this kernel's clock.
var localTypes = []uint32{
	unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.F2FS_SUPER_MAGIC, unix.BCACHEFS_SUPER_MAGIC,
	zfsMagic, unix.TMPFS_MAGIC, unix.RAMFS_MAGIC, unix.OVERLAYFS_SUPER_MAGIC,
}

// localDevices remembers which devices hold one of localTypes.
type localDevices map[uint64]bool

func (l localDevices) has(f file) bool {
	if local, known := l[f.device]; known {
		return local
	}
	found, err := confine.Resolve(f.path, confine.Look)
	if err != nil {
		return false
	}
	defer found.Close()
	var fs unix.Statfs_t
	if unix.Fstatfs(found.Fd(), &fs) == nil {
		l[found.Stat.Dev] = slices.Contains(localTypes, uint32(fs.Type))
	}
	return l[f.device]
}
