package folder

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"spot-agent/internal/fsutil/confine"
	"spot-agent/internal/fsutil/mounts"
)

// errNotMounted is no store.ErrNotFound: a restore must not take it for a store that is empty.
var errNotMounted = errors.New("is not mounted")

// checkMounted refuses a folder that lies where fstab wants a filesystem that is not
// there. It asks about the open folder, so a mount or unmount meanwhile cannot fool it.
func (c *call) checkMounted(folder *confine.Path, missing []string) error {
	resolved := filepath.Join(folder.Real, filepath.Join(missing...))
	if isAutomount(folder) {
		return fmt.Errorf("%s %w: its automount failed", resolved, errNotMounted)
	}
	if err := checkMountPoint(folder); err != nil {
		return err
	}
	table, err := os.ReadFile(c.fstab)
	if err != nil {
		return confine.UnlessGone(err)
	}
	for line := range strings.Lines(string(table)) {
		fields := strings.Fields(line)
		if len(fields) < 2 || strings.HasPrefix(fields[0], "#") {
			continue
		}
		point := filepath.Clean(mounts.Unescape(fields[1]))
		// Only a point on the store's own path is touched: another may be a dead server's.
		if confine.IsWithin(c.path, point) && !confine.IsWithin(resolved, point) {
			point = confine.RealPath(point)
		}
		if point == "/" || !confine.IsWithin(resolved, point) {
			continue
		}
		if mount, err := mounts.Of(folder.Fd()); err != nil {
			return err
		} else if !confine.IsWithin(mount.MountPoint, point) {
			return fmt.Errorf("%s %w, though %s names it", point, errNotMounted, c.fstab)
		}
	}
	return nil
}

// checkMountPoint refuses what mkdir leaves for a script that mounts a disk later: an empty
// folder of the boot disk, directly in one of mountParents.
func checkMountPoint(folder *confine.Path) error {
	parent := filepath.Dir(folder.Real)
	if parent == "/" || !slices.Contains(mountParents, parent) || !isOnBootDisk(folder) || len(namesIn(folder, 1)) > 0 {
		return nil
	}
	if mount, err := mounts.Of(folder.Fd()); err != nil || mount.MountPoint == folder.Real {
		return err
	}
	return fmt.Errorf("%s %w: it is an empty folder of the boot disk (to use it as it is, put any file in it)", folder.Real, errNotMounted)
}

func isAutomount(folder *confine.Path) bool {
	var filesystem unix.Statfs_t
	return unix.Fstatfs(folder.Fd(), &filesystem) == nil && filesystem.Type == unix.AUTOFS_SUPER_MAGIC
}

func isOnBootDisk(folder *confine.Path) bool {
	var root unix.Stat_t
	return unix.Stat("/", &root) == nil && root.Dev == folder.Stat.Dev
}
