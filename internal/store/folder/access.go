package folder

import (
	"errors"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"spot-agent/internal/store"
)

// grant gives the access for something new from the folder that it goes by.
type grant func(folder unix.Stat_t) store.Access

// isShared reports whether a folder was set up for its group to work in.
func isShared(folder unix.Stat_t) bool {
	const shared = unix.S_ISGID | unix.S_IWGRP
	return folder.Mode&shared == shared
}

func ownedLike(folder unix.Stat_t, private, shared fs.FileMode) store.Access {
	access := store.Access{UID: int(folder.Uid), GID: int(folder.Gid), Mode: private}
	if isShared(folder) {
		access.Mode = shared
	}
	return access
}

func privateFile(folder unix.Stat_t) store.Access { return ownedLike(folder, 0o600, 0o660) }

func privateFolder(folder unix.Stat_t) store.Access {
	return ownedLike(folder, 0o700, 0o770|fs.ModeSetgid)
}

// publicFolder lets in those whom the folder lets in. Each file in it has its own access.
func publicFolder(folder unix.Stat_t) store.Access {
	mode := fs.FileMode(folder.Mode)&0o055 | 0o700
	return ownedLike(folder, mode, mode|0o070|fs.ModeSetgid)
}

// give sets the access of a new file or folder. An agent that is not root, or whose
// root NFS squashes, cannot give it away. It then opens it to nobody whom access leaves out.
func give(file *os.File, access store.Access) error {
	// An inherited ACL would let its users in as far as the mode's group bits go.
	_ = unix.Fremovexattr(int(file.Fd()), "system.posix_acl_access")
	err := file.Chown(access.UID, access.GID)
	if mayNotChown(err) {
		err = file.Chown(-1, access.GID)
	}
	if mayNotChown(err) {
		both := access.Mode & (access.Mode >> 3) & 0o007
		access.Mode, err = access.Mode&0o700|both<<3|both, nil
	}
	if err != nil {
		return err
	}
	return file.Chmod(access.Mode)
}

// mayNotChown counts EINVAL, the answer for an id that the server or the namespace cannot map.
func mayNotChown(err error) bool {
	return errors.Is(err, fs.ErrPermission) || errors.Is(err, unix.EINVAL) || errors.Is(err, errors.ErrUnsupported)
}
