package tree

import (
	"fmt"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// FilesystemOf names the filesystem that holds path by when it was made. It is
// empty for one that does not say.
func FilesystemOf(path string) string {
	var top unix.Statx_t
	for dir, found := path, false; ; dir = filepath.Dir(dir) {
		var stat unix.Statx_t
		if unix.Statx(unix.AT_FDCWD, dir, 0, unix.STATX_BTIME, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFDIR {
			if found && deviceOf(&stat) != deviceOf(&top) {
				break
			}
			top, found = stat, true
		}
		if dir == filepath.Dir(dir) {
			break
		}
	}
	if top.Mask&unix.STATX_BTIME == 0 {
		return ""
	}
	return fmt.Sprintf("made %d.%09d", top.Btime.Sec, top.Btime.Nsec)
}

// IsMountPoint knows of bind mounts within one filesystem from Linux 5.8.
func IsMountPoint(path string) bool {
	var stat, parent unix.Statx_t
	if lstatAt(unix.AT_FDCWD, path, &stat) != nil {
		return false
	}
	return stat.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0 ||
		stat.Mode&unix.S_IFMT == unix.S_IFDIR && unix.Statx(unix.AT_FDCWD, filepath.Dir(path), 0, 0, &parent) == nil && deviceOf(&stat) != deviceOf(&parent)
}
