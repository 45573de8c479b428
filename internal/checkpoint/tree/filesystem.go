package tree

import (
	"fmt"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// FilesystemOf names the filesystem that holds path by when it was made, or else by its ID. It is
// empty for one that has neither.
func FilesystemOf(path string) string {
	var top unix.Statx_t
	var topPath string
	for dir, found := path, false; ; dir = filepath.Dir(dir) {
		var stat unix.Statx_t
		if unix.Statx(unix.AT_FDCWD, dir, 0, unix.STATX_BTIME, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFDIR {
			if found && deviceOf(&stat) != deviceOf(&top) {
				break
			}
			top, topPath, found = stat, dir, true
		}
		if dir == filepath.Dir(dir) {
			break
		}
	}
	if top.Mask&unix.STATX_BTIME == 0 {
		return filesystemID(topPath)
	}
	return fmt.Sprintf("made %d.%09d", top.Btime.Sec, top.Btime.Nsec)
}

// filesystemID is only for the kinds that draw theirs when they are made. That of others can change with each mount.
func filesystemID(path string) string {
	var stat unix.Statfs_t
	if unix.Statfs(path, &stat) != nil || stat.Fsid == (unix.Fsid{}) || stat.Type != unix.EXT4_SUPER_MAGIC && stat.Type != unix.TMPFS_MAGIC {
		return ""
	}
	return fmt.Sprintf("id %08x%08x", uint32(stat.Fsid.Val[0]), uint32(stat.Fsid.Val[1]))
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
