package archive

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"

	"golang.org/x/sys/unix"

	"spot-agent/internal/checkpoint/format/index"
	"spot-agent/internal/checkpoint/transfer"
	"spot-agent/internal/fsutil/acl"
	"spot-agent/internal/fsutil/confine"
)

// stage is a private folder in which a checkpoint is put together.
type stage struct {
	*place
	folder *confine.Path
	root   *os.Root // folder, open

	// Each checkpoint that is tried gets its own top, and takes what it can from the download before it.
	tries    int
	top      index.Top
	download *transfer.Download

	// inMounts has a stage in each mount that gets files. Each has its entries under their whole paths.
	inMounts map[string]*stage
}

// in returns the stage of a mount, or of the top.
func (s *stage) in(mount string) *stage {
	if mount == index.RootPath {
		return s
	}
	return s.inMounts[mount]
}

// staged returns where an entry waits to be moved in.
func (s *stage) staged(e *index.Entry) pathRef {
	own := s.in(mountOf(s.mounts, e.Path))
	return pathRef{own.folder, own.nameOf(e)}
}

// stageMounts leaves a mount alone unless it lacks something, or has to be asked whether it holds ACLs.
func (s *stage) stageMounts(entries []index.Entry, stays map[string]bool) error {
	for i := range entries {
		e := &entries[i]
		mount := mountOf(s.mounts, e.Path)
		if s.in(mount) != nil || stays[e.Path] && (e.ACL == "" || e.Kind != index.Folder || e.Path == mount || s.mounts[mount].isReadOnly()) {
			continue
		}
		made, err := s.mounts[mount].stage()
		if made != nil {
			s.inMounts[mount] = made
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (p *place) stage() (*stage, error) {
	folder, err := p.dir.MkdirPrivate(p.staging)
	if refusal, ok := errors.AsType[*fs.PathError](err); ok { // the staging folder's name would mean nothing
		return nil, fmt.Errorf("%s needs a new folder in %s: %w", path.Join(p.parent.Real, p.name), p.dir.Real, refusal.Err)
	} else if err != nil {
		return nil, err
	}
	s := &stage{place: p, folder: folder, inMounts: map[string]*stage{}}
	if s.root, err = os.OpenRoot(folder.Pinned()); err != nil {
		_ = folder.Close()
		return nil, err
	}
	return s, s.makeTree()
}

// makeTree drops the default ACL of the folder above, which every file would inherit.
func (s *stage) makeTree() error {
	if err := s.root.Mkdir(stagedTree, 0o700); err != nil {
		return err
	}
	folder, err := s.root.Open(stagedTree)
	if err != nil {
		return err
	}
	return errors.Join(acl.List(nil).Set(int(folder.Fd()), true), folder.Chmod(0o700), folder.Close())
}

func (s *stage) nameOf(e *index.Entry) string { return s.top.Join(e.Path) }

// discardStage removes what is left of the checkpoint. Should it fail, the next restore tries again.
func (r *restore) discardStage() {
	if r.stage != nil {
		r.stage.discard()
	}
	r.stage = nil
}

func (s *stage) discard() {
	for _, inner := range s.inMounts {
		inner.discard()
	}
	_ = s.root.Close()
	_ = removeTree(s.folder, stagedTree)
	_ = s.folder.Close()
	_ = unix.Unlinkat(s.dir.Fd(), s.staging, unix.AT_REMOVEDIR)
}
