package folder

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"spot-agent/internal/fsutil/confine"
	"spot-agent/internal/store"
)

// maxMissing is how many of the last parts of the store's path a write creates, as
// in /mnt/nfs/${SPOT_INSTANCE}/${SPOT_HANDLER}. More than that is a mistake.
const maxMissing = 2

// mountParents hold mount points. A folder that is missing there is a missing disk.
var mountParents = []string{"/", "/mnt", "/mnt/disks", "/media"}

// findRoot returns the store's folder, or the nearest one above it and the parts
// that a write would create.
func (c *call) findRoot() (*confine.Path, []string, error) {
	found, missing, err := nearest(c.path)
	if err == nil && (len(missing) > 0 || isAutomount(found)) {
		// The absence may be cached, and confine's steps set off no automount.
		if len(missing) > 0 {
			entry{found, missing[0]}.refresh()
		}
		_ = found.Close()
		_ = unix.Access(c.path+"/.", unix.F_OK)
		found, missing, err = nearest(c.path)
	}
	if err != nil {
		return nil, nil, err
	}
	if err = c.checkMounted(found, missing); err == nil && len(missing) > 0 {
		err = checkCreatable(found, missing)
	}
	if err != nil {
		_ = found.Close()
		return nil, nil, err
	}
	return found, missing, nil
}

func nearest(path string) (found *confine.Path, missing []string, err error) {
	for {
		if found, err = confine.Resolve(path+"/", confine.Enter); !errors.Is(err, fs.ErrNotExist) || path == "/" {
			return found, missing, err
		}
		path, missing = filepath.Dir(path), slices.Insert(missing, 0, filepath.Base(path))
	}
}

func checkCreatable(above *confine.Path, missing []string) error {
	first := entry{above, missing[0]}
	if stat, err := first.stat(); err == nil && stat.Mode&unix.S_IFMT == unix.S_IFLNK {
		return fmt.Errorf("%s is a symlink to nothing: is its disk mounted?", first)
	}
	if len(missing) > maxMissing || slices.Contains(mountParents, above.Real) && isOnBootDisk(above) {
		return store.MissingFolder(first.String())
	}
	return nil
}

// makeRoot returns the store's folder, which it creates if need be.
func (c *call) makeRoot(access grant) (*confine.Path, error) {
	folder, missing, err := c.findRoot()
	for _, name := range missing {
		c.rootSynced.Store(false)
		above := folder
		folder, err = c.makeFolder(entry{above, name}, above, access(above.Stat))
		if _ = above.Close(); err != nil {
			break
		}
	}
	return folder, err
}

// syncRoot syncs the folders that this writer, or one that died, may have added an entry to.
func (c *call) syncRoot(root *confine.Path) error {
	if c.rootSynced.Load() {
		return nil
	}
	path := root.Real
	for range maxMissing {
		path = filepath.Dir(path)
		above, err := confine.Resolve(path, confine.Look)
		if err == nil {
			if above.Stat.Dev == root.Stat.Dev {
				err = c.syncFolder(above)
			}
			_ = above.Close()
		}
		if err != nil && !errors.Is(err, os.ErrPermission) {
			return err
		}
	}
	c.rootSynced.Store(true)
	return nil
}
