package durable

import (
	"errors"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"

	"spot-agent/internal/fsutil/confine"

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
	// served says that a server is behind it, as with NFS and FUSE, and may be dead.
	served bool
}

// Holding returns the filesystems of paths. It does not touch the paths.
func Holding(paths []string) []Filesystem {
	mounts, _ := procfs.GetMounts() // without them, each counts as local
	filesystems := make([]Filesystem, len(paths))
	for i, path := range paths {
		filesystems[i].Path = path
		longest := 0
		for _, mount := range mounts {
			if point := mountPoint(mount); len(point) >= longest && confine.IsWithin(path, point) {
				longest, filesystems[i].served = len(point), isServed(mount)
			}
		}
	}
	return filesystems
}

// Writable lists every writable filesystem once. It does not touch them.
func Writable() ([]Filesystem, error) {
	mounts, err := procfs.GetMounts()
	if err != nil {
		return nil, err
	}
	var filesystems []Filesystem
	seen := map[string]bool{}
	for _, mount := range mounts {
		if _, writable := mount.SuperOptions["rw"]; !writable || seen[mount.MajorMinorVer] || slices.Contains(storeNothing, mount.FSType) {
			continue
		}
		seen[mount.MajorMinorVer] = true
		filesystems = append(filesystems, Filesystem{Path: mountPoint(mount), found: true, served: isServed(mount)})
	}
	return filesystems, nil
}

func mountPoint(mount *procfs.MountInfo) string {
	// The kernel writes a space in a mount point as \040, as Go would.
	path, err := strconv.Unquote(`"` + strings.ReplaceAll(mount.MountPoint, `"`, `\"`) + `"`)
	if err != nil {
		return mount.MountPoint
	}
	return path
}

func isServed(mount *procfs.MountInfo) bool {
	hasDevice := !strings.HasPrefix(mount.MajorMinorVer, "0:") && mount.FSType != "fuseblk"
	return !hasDevice && !slices.Contains(onDisks, mount.FSType) && (mount.FSType == "autofs" || !slices.Contains(storeNothing, mount.FSType))
}

func (f Filesystem) sync() error {
	if f.served {
		return syncApart(f.Path)
	}
	return syncPath(f.Path, unix.Syncfs)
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
