package durable

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"

	"spot-agent/internal/fsutil/confine"
	"spot-agent/internal/fsutil/mounts"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// storeNothing lists the filesystem types whose content never reaches a disk.
var storeNothing = []string{
	"autofs", "binfmt_misc", "bpf", "cgroup", "cgroup2", "configfs", "debugfs", "devpts", "devtmpfs", "efivarfs",
	"fusectl", "hugetlbfs", "mqueue", "nfsd", "nsfs", "proc", "pstore", "ramfs", "rpc_pipefs", "securityfs",
	"selinuxfs", "sysfs", "tmpfs", "tracefs",
}

// onDisks lists the types that have no block device of their own, and no server either.
var onDisks = []string{"btrfs", "bcachefs", "overlay", "zfs"}

// Filesystem is reached through a path on it.
type Filesystem struct {
	Path string
	// found says that the path is a mount point which nobody asked for by name.
	found bool
	// inTree says that the path is a mount point below a folder that was asked for.
	inTree bool
	// served says that a server is behind it, as with NFS and FUSE, and may be dead.
	served bool
}

// Holding returns the filesystems of paths. It does not touch the paths.
func Holding(paths []string) []Filesystem {
	visible := readTable()
	filesystems := make([]Filesystem, len(paths))
	for i, path := range paths {
		mount := visible.holding(path)
		filesystems[i] = Filesystem{Path: path, served: mount != nil && isServed(mount)}
	}
	return filesystems
}

// mountedBelow returns the mounts below folders, whose paths have no symlinks. It does not
// touch them. A filesystem can come twice, since one of its mounts may be of a mere socket.
func mountedBelow(folders []string) ([]Filesystem, error) {
	if len(folders) == 0 {
		return nil, nil
	}
	table, err := mounts.Visible()
	if err != nil {
		return nil, fmt.Errorf("finding the mounts below %s: %v", folders[0], err) // unwrapped: it says nothing of the folder
	}
	var filesystems []Filesystem
	for _, mount := range table {
		isAbove := func(folder string) bool {
			return folder != mount.MountPoint && confine.IsWithin(mount.MountPoint, folder)
		}
		if slices.ContainsFunc(folders, isAbove) && !slices.Contains(storeNothing, mount.FSType) {
			filesystems = append(filesystems, Filesystem{Path: mount.MountPoint, inTree: true, served: isServed(mount)})
		}
	}
	return filesystems, nil
}

// Writable lists every writable filesystem once. It does not touch them.
func Writable() ([]Filesystem, error) {
	table, err := mounts.Visible()
	if err != nil {
		return nil, err
	}
	var filesystems []Filesystem
	seen := map[string]bool{}
	for _, mount := range table {
		if _, writable := mount.SuperOptions["rw"]; !writable || seen[mount.MajorMinorVer] || slices.Contains(storeNothing, mount.FSType) {
			continue
		}
		seen[mount.MajorMinorVer] = true
		filesystems = append(filesystems, Filesystem{Path: mount.MountPoint, found: true, served: isServed(mount)})
	}
	return filesystems, nil
}

func isServed(mount *procfs.MountInfo) bool {
	hasDevice := !strings.HasPrefix(mount.MajorMinorVer, "0:") && mount.FSType != "fuseblk"
	return !hasDevice && !slices.Contains(onDisks, mount.FSType) && (mount.FSType == "autofs" || !slices.Contains(storeNothing, mount.FSType))
}

func (f Filesystem) sync() error {
	var err error
	if f.served {
		err = syncApart(f.Path)
	} else {
		err = syncPath(f.Path, unix.Syncfs)
	}
	// It has gone since, or it is a socket, which cannot be opened and holds no data.
	if f.inTree && (confine.IsAbsent(err) || errors.Is(err, unix.ENXIO)) {
		return nil
	}
	return err
}

// Sync syncs each filesystem at the same time, so that a stuck one holds up no
// other. One whose server does not answer is left behind with an ErrNoAnswer.
// progress, if set, hears which are left whenever that changes.
func Sync(filesystems []Filesystem, progress func(left []string)) error {
	var mu sync.Mutex
	var errs []error
	left := map[string]bool{}
	for _, filesystem := range filesystems {
		left[filesystem.Path] = true
	}
	report := func() {
		if progress != nil {
			progress(slices.Sorted(maps.Keys(left)))
		}
	}
	report()
	var syncs sync.WaitGroup
	for _, filesystem := range filesystems {
		syncs.Go(func() {
			err := filesystem.sync()
			mu.Lock()
			defer mu.Unlock()
			// A mount may have gone since, or be another user's FUSE mount.
			if !filesystem.found || confine.UnlessGone(err) != nil && !errors.Is(err, os.ErrPermission) {
				errs = append(errs, err)
			}
			delete(left, filesystem.Path)
			report()
		})
	}
	syncs.Wait()
	return errors.Join(errs...)
}
