package durable

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"spot-agent/handlers/finding"
	"spot-agent/internal/fsutil/confine"
	"spot-agent/internal/fsutil/mounts"
)

const (
	// maxLinks is the kernel's bound on the symlinks in one path.
	maxLinks = 40
	// maxLayers bounds a descent through filesystems that lie on each other.
	maxLayers = 4
)

var (
	inMemory = []string{"tmpfs", "ramfs", "rootfs", "devtmpfs", "hugetlbfs"}
	// systemFUSE lists the FUSE filesystems that a machine has for its own ends. None sends files away.
	systemFUSE = []string{
		"fuse.lxcfs", "fuse.portal", "fuse.gvfsd-fuse", "fuse.snapfuse", "fuse.squashfuse", "fuse.squashfuse_ll",
		"fuse.fuse-overlayfs", "fuse.vmware-vmblock", "fuse.sysboxfs",
	}
)

// Doubt is "" if a sync of these files and trees, with what is mounted below them, shows that
// their data is on a disk or a server. Otherwise it is a sentence that names the mount, and
// says why not and what to do. It asks no server anything, so a dead one cannot hold it up.
func Doubt(paths ...string) string { return readTable().doubt(paths, true) }

// DoubtHolding is Doubt without what is mounted below the paths.
func DoubtHolding(paths ...string) string { return readTable().doubt(paths, false) }

// DoubtWritable is Doubt for a sync of every writable filesystem. Nobody expects that to
// keep what lies in memory, so only a mount that may send its writes later counts.
func DoubtWritable() string {
	for _, mount := range readTable() {
		if isFUSE(mount) && isWritable(mount) && !slices.Contains(systemFUSE, mount.FSType) {
			return fmt.Sprintf("%s %s: if nothing there has to be saved, mount it read-only, or name the other filesystems in `paths`",
				mount.MountPoint, maySendLater(mount))
		}
	}
	return ""
}

// Warning is a doubt as `doctor` shows it.
func Warning(check, doubt string) finding.Finding {
	i := strings.LastIndex(doubt, ": ") // before the remedy
	return finding.Warned(check, doubt[:i]+", so the result is at best unconfirmed", doubt[i+2:])
}

// table is the visible mounts. Without one, every path counts as on a disk.
type table []*procfs.MountInfo

func readTable() table {
	visible, _ := mounts.Visible()
	return visible
}

// holding goes by the names alone. It is nil if the table has no root.
func (t table) holding(path string) (holder *procfs.MountInfo) {
	for _, mount := range t {
		if (holder == nil || len(mount.MountPoint) >= len(holder.MountPoint)) && confine.IsWithin(path, mount.MountPoint) {
			holder = mount
		}
	}
	return holder
}

func (t table) doubt(paths []string, withBelow bool) string {
	judged, realFolders := map[*procfs.MountInfo]bool{nil: true}, map[string]string{}
	for _, path := range paths {
		// A save can have thousands of files in one folder.
		if !filepath.IsAbs(path) {
			path, _ = filepath.Abs(path)
		}
		folder, name := filepath.Split(path)
		if realFolders[folder] == "" {
			realFolders[folder] = t.resolve("/", folder)
		}
		path = t.resolve(realFolders[folder], name)
		suspects := []*procfs.MountInfo{t.holding(path)}
		for _, mount := range t {
			if withBelow && confine.IsWithin(mount.MountPoint, path) && isWritable(mount) {
				suspects = append(suspects, mount)
			}
		}
		for _, mount := range suspects {
			if judged[mount] {
				continue
			}
			if flaw := t.flaw(mount, maxLayers); flaw != "" {
				return fmt.Sprintf("%s %s: use a folder on a disk or on NFS, and give a bucket to `upload` as gs://BUCKET/PREFIX", mount.MountPoint, flaw)
			}
			judged[mount] = true
		}
	}
	return ""
}

// flaw says what is wrong with a mount, in words that follow its name, or is "".
func (t table) flaw(mount *procfs.MountInfo, layers int) string {
	switch {
	case mount == nil || layers == 0:
		return ""
	case isFUSE(mount):
		return maySendLater(mount)
	case slices.Contains(inMemory, mount.FSType):
		return fmt.Sprintf("is in memory (%s), and goes with the VM's power", mount.FSType)
	case strings.HasPrefix(mount.Source, "/dev/zram") || strings.HasPrefix(mount.Source, "/dev/ram"):
		return fmt.Sprintf("is in memory (%s), and goes with the VM's power", mount.Source)
	case mount.FSType == "overlay":
		if _, volatile := mount.SuperOptions["volatile"]; volatile || mount.SuperOptions["fsync"] == "volatile" {
			return "is a volatile overlay, which ignores a sync"
		}
		return t.flawBeneath(mounts.Unescape(mount.SuperOptions["upperdir"]), mount, layers)
	case strings.HasPrefix(mount.Source, "/dev/loop"):
		image, _ := os.ReadFile("/sys/dev/block/" + mount.MajorMinorVer + "/loop/backing_file")
		return t.flawBeneath(strings.TrimSuffix(string(image), "\n"), mount, layers)
	}
	return ""
}

// flawBeneath is flaw for a mount that keeps its writes at a path. In a container that
// is a path of the host, which leads nowhere, and so shows nothing.
func (t table) flawBeneath(path string, mount *procfs.MountInfo, layers int) string {
	if !filepath.IsAbs(path) {
		return ""
	}
	path = t.resolve("/", path)
	holder := t.holding(path)
	if holder == nil || holder == mount || !isServed(holder) && unix.Access(path, unix.F_OK) == unix.ENOENT {
		return ""
	}
	if flaw := t.flaw(holder, layers-1); flaw != "" {
		return fmt.Sprintf("keeps its writes on %s, which %s", holder.MountPoint, flaw)
	}
	return ""
}

func maySendLater(mount *procfs.MountInfo) string {
	return fmt.Sprintf("is a FUSE mount (%s), which may keep writes on the VM and send them later, even after a sync", mount.FSType)
}

// isFUSE leaves out fuseblk and virtiofs, which pass a sync on to a disk or to the host.
func isFUSE(mount *procfs.MountInfo) bool {
	return mount.FSType == "fuse" || strings.HasPrefix(mount.FSType, "fuse.")
}

func isWritable(mount *procfs.MountInfo) bool {
	_, here := mount.Options["rw"]
	_, atAll := mount.SuperOptions["rw"]
	return here && atAll
}

// resolve follows the symlinks of a path that starts at a folder which has none.
// On a server's mount it follows only those that the kernel has cached.
func (t table) resolve(real, path string) string {
	for rest, links := strings.Split(path, "/"), 0; len(rest) > 0; {
		next := filepath.Join(real, rest[0])
		if mount := t.holding(next); mount != nil && isServed(mount) {
			return resolveCached(filepath.Join(next, filepath.Join(rest[1:]...)))
		}
		rest = rest[1:]
		if target, err := os.Readlink(next); err != nil || links == maxLinks {
			real = next
		} else if links, rest = links+1, append(strings.Split(target, "/"), rest...); filepath.IsAbs(target) {
			real = "/"
		}
	}
	return real
}

func resolveCached(path string) string {
	const onlyCached = 0x20 // RESOLVE_CACHED, of Linux 5.12
	fd, err := unix.Openat2(unix.AT_FDCWD, path, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: onlyCached})
	if err != nil {
		return path
	}
	defer unix.Close(fd)
	if real, err := os.Readlink(fmt.Sprint("/proc/self/fd/", fd)); err == nil {
		return real
	}
	return path
}
