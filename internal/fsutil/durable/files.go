// Package durable gets files and filesystems onto the disk.
package durable

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"spot-agent/internal/fsutil/confine"
)

// manyFiles is where one sync of the filesystem beats an fsync of each file.
const manyFiles = 64

// Trees makes files and folders durable, with everything in them or mounted below
// them, and the folder entries that lead to them.
func Trees(paths ...string) error {
	var tops []*confine.Path
	var resolved, folders, parents []string
	for _, path := range paths {
		top, err := confine.Resolve(path, confine.Read)
		if err != nil {
			return err
		}
		defer top.Close()
		tops, parents = append(tops, top), append(parents, filepath.Dir(path), filepath.Dir(top.Real))
		if top.IsDir() {
			folders = append(folders, top.Real)
		}
		if top.IsDir() || top.IsRegular() {
			resolved = append(resolved, top.Real)
		}
	}
	below, err := mountedBelow(folders)
	if err != nil {
		return err
	}
	syncFilesystems := sync.OnceValue(func() error { return Sync(append(Holding(resolved), below...), nil) })
	// The walk would wait for ever in a mount whose server is dead. This finds that out.
	if slices.ContainsFunc(below, func(f Filesystem) bool { return f.served }) {
		if err := syncFilesystems(); err != nil {
			return err
		}
	}
	var members []member
	for i, top := range tops {
		if members, err = appendMembers(members, top); err != nil {
			return fmt.Errorf("sync %s: %w", paths[i], err)
		}
	}
	if len(members) > manyFiles {
		if err := syncFilesystems(); err != nil {
			return err
		}
		return syncFolders(parents)
	}
	for _, m := range members {
		if err := m.sync(); err != nil {
			return err
		}
	}
	return syncFolders(parents)
}

// member is a file or folder of a tree.
type member struct {
	top  *confine.Path
	name string
}

// appendMembers stops once there are more than manyFiles. It only takes names, so
// a symlink that is swapped in meanwhile is left for sync to judge.
func appendMembers(members []member, top *confine.Path) ([]member, error) {
	if top.IsRegular() {
		return append(members, member{top, "."}), nil
	} else if !top.IsDir() {
		return members, nil
	}
	start := top.Pinned() + "/"
	err := filepath.WalkDir(start, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && (entry.IsDir() || entry.Type().IsRegular()) {
			members = append(members, member{top, "./" + strings.TrimPrefix(path, start)})
		}
		if len(members) > manyFiles {
			return filepath.SkipAll
		}
		return confine.UnlessGone(err) // the workload may remove a file during the walk
	})
	return members, err
}

func (m member) sync() error {
	if !m.top.IsDir() {
		return syncFound(m.top, unix.Fsync)
	}
	found, err := m.top.Resolve(m.name, confine.Read)
	if err != nil {
		return confine.UnlessGone(err)
	}
	defer found.Close()
	if !found.IsDir() && !found.IsRegular() {
		return nil // such as a socket that is mounted on a file
	}
	return syncFound(found, unix.Fsync)
}

// syncFolders syncs folders and those above them, any of which may be new.
func syncFolders(folders []string) error {
	var done []string
	for _, folder := range folders {
		for ; !slices.Contains(done, folder); folder = filepath.Dir(folder) {
			done = append(done, folder)
			if err := syncPath(folder, unix.Fsync); err != nil && !errors.Is(err, os.ErrPermission) {
				return err
			}
		}
	}
	return nil
}

func syncPath(path string, sync func(fd int) error) error {
	found, err := confine.Resolve(path, confine.Read)
	if err != nil {
		return err
	}
	defer found.Close()
	return syncFound(found, sync)
}

func syncFound(found *confine.Path, sync func(fd int) error) error {
	file, err := found.Open(os.O_RDONLY | unix.O_NONBLOCK)
	if err != nil {
		return err
	}
	defer file.Close()
	// EINVAL is how a filesystem says that it has nothing to sync.
	if err := sync(int(file.Fd())); err != nil && !errors.Is(err, unix.EINVAL) {
		return fmt.Errorf("sync %s: %w", file.Name(), err)
	}
	return nil
}
