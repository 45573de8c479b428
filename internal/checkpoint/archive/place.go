package archive

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/cespare/xxhash/v2"
	"golang.org/x/sys/unix"

	"spot-agent/internal/async"
	"spot-agent/internal/checkpoint/tree"
	"spot-agent/internal/fsutil/confine"
)

// stagedTree holds all that a restore has fetched, in its staging folder.
const stagedTree = "new"

// place is where a restore keeps its own folders: beside the path, or inside it
// if it is a mount point, which no rename can leave.
type place struct {
	parent *confine.Path // of the path
	name   string        // of the path, in parent
	inside bool

	dir     *confine.Path // the path's parent or, if inside, the path
	lock    *os.File      // dir, open and locked
	staging string

	// mounts has a place inside each folder that is mounted below the path, by its name there.
	mounts map[string]*place
}

// findPlace changes nothing. fs.ErrNotExist means that Path has no parent yet.
func (a *Archive) findPlace() (*place, error) {
	parent, err := tree.ResolveParent(a.Path)
	if err != nil {
		return nil, err
	}
	p := &place{parent: parent, name: filepath.Base(a.Path), mounts: map[string]*place{}}
	p.staging = tree.StagingName + "." + p.tag()
	pinned := parent.Pinned() + "/" + p.name
	p.inside = a.isFixed(pinned) || isFolder(pinned) && parent.Allows(confine.Write) != nil
	dir := "."
	if p.inside {
		dir = p.name
	}
	if p.dir, err = parent.Below(dir, confine.Enter); err != nil {
		_ = parent.Close()
		return nil, err
	}
	return p, nil
}

// tag tells this path's folders from those of its neighbours.
func (p *place) tag() string { return fmt.Sprintf("%016x", xxhash.Sum64String(p.name)) }

// claim waits for other restores to the same place, and clears up after any that was cut.
func (p *place) claim(ctx context.Context) (err error) {
	if p.lock, err = p.dir.Open(os.O_RDONLY); err != nil {
		return err
	}
	if err := waitForLock(ctx, p.lock); err != nil {
		return err
	}
	return p.clearStaging()
}

// claimMounts does for the mounts that a scan has found what claim does for the path.
func (r *restore) claimMounts(ctx context.Context) error {
	if r.local == nil {
		return nil
	}
	top := r.place
	for _, mount := range r.local.Mounts {
		if r.local.Folder(mount) == nil || top.mounts[mount] != nil {
			continue
		}
		dir, err := r.local.Top.Below(mount, confine.Enter)
		if err != nil {
			return err
		}
		// A folder can be mounted twice, and a second lock on it would wait for the first.
		isClaimed := slices.ContainsFunc(top.withMounts(), func(p *place) bool { return p.dir.Stat.Dev == dir.Stat.Dev && p.dir.Stat.Ino == dir.Stat.Ino })
		p := &place{parent: top.parent, name: top.name, inside: true, dir: dir, staging: top.staging}
		if top.mounts[mount] = p; isClaimed {
			p.lock, err = dir.Open(os.O_RDONLY)
		} else if err = p.claim(ctx); err == nil || errors.Is(err, unix.EROFS) {
			err, r.result.EarlierAside = nil, append(r.result.EarlierAside, p.asideFolders()...)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (p *place) withMounts() []*place { return slices.AppendSeq([]*place{p}, maps.Values(p.mounts)) }

func (p *place) isReadOnly() bool {
	var stat unix.Statfs_t
	return unix.Fstatfs(p.dir.Fd(), &stat) == nil && stat.Flags&unix.ST_RDONLY != 0
}

func (p *place) close() {
	for _, each := range p.withMounts() {
		_ = each.lock.Close()
		_ = each.dir.Close()
	}
	_ = p.parent.Close()
}

func waitForLock(ctx context.Context, f *os.File) error {
	// Any other error is a filesystem without locks, which must not stop a restore.
	for errors.Is(unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB), unix.EWOULDBLOCK) {
		if err := async.Sleep(ctx, 100*time.Millisecond); err != nil {
			return fmt.Errorf("waiting for another restore: %w", err)
		}
	}
	return nil
}

// clearStaging deletes the staged tree, which holds only what came from the bucket.
// Anything else that has the staging folder's name, or lies in it, is moved aside.
func (p *place) clearStaging() error {
	var stat unix.Stat_t
	if unix.Fstatat(p.dir.Fd(), p.staging, &stat, unix.AT_SYMLINK_NOFOLLOW) != nil || p.dir.AllowsRemoving(stat.Uid) != nil {
		return nil
	}
	if staging, err := p.dir.Below(p.staging, confine.Look); err == nil {
		defer staging.Close()
		if staging.IsPrivate() {
			if err := removeTree(staging, stagedTree); err != nil {
				return err
			}
			if unix.Unlinkat(p.dir.Fd(), p.staging, unix.AT_REMOVEDIR) == nil {
				return nil
			}
		}
	}
	return os.NewSyscallError("rename", renameNoReplace(p.dir, p.staging, p.dir, newAsideName(p.asidePrefix())))
}

// removeTree also removes read-only folders, which stop anyone but root.
func removeTree(dir *confine.Path, name string) error {
	root, err := os.OpenRoot(dir.Pinned())
	if err != nil {
		return err
	}
	defer root.Close()
	if err := root.RemoveAll(name); !errors.Is(err, fs.ErrPermission) {
		return err
	}
	_ = fs.WalkDir(root.FS(), name, func(path string, d fs.DirEntry, err error) error {
		if err == nil && d.IsDir() {
			_ = root.Chmod(path, 0o700)
		}
		return nil
	})
	return root.RemoveAll(name)
}

func isFolder(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && info.IsDir()
}

// isFixedFolder reports whether path is a folder from which this process can rename
// nothing into its parent.
func isFixedFolder(path string) bool {
	return isFolder(path) && (tree.IsMountPoint(path) || unix.Access(filepath.Dir(path), unix.W_OK) != nil)
}

// sync makes all that was written or moved durable. One call costs less than one for each file.
func (p *place) sync() (err error) {
	for _, each := range p.withMounts() {
		err = errors.Join(err, os.NewSyscallError("syncfs", unix.Syncfs(int(each.lock.Fd()))))
	}
	return err
}
