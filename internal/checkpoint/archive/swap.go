package archive

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"spot-agent/internal/checkpoint/format/index"
	"spot-agent/internal/checkpoint/tree"
	"spot-agent/internal/fsutil/acl"
	"spot-agent/internal/fsutil/confine"
)

// swap exchanges the local tree for a staged one, with renames that replace nothing.
// What leaves goes straight into the aside folder, so a cut at any point loses nothing.
type swap struct {
	*stage
	ix    *index.Index
	local []index.Entry
	// stays has the paths that are the same on both sides, and are not moved.
	stays map[string]bool
	// beside has the endings of the files beside Path that leave with it.
	beside []string
	aside  asideFolders
	// leftovers go to folders of their own.
	leftovers      subtrees
	leftoversAside asideFolders
	done           []move

	beforeMove func()
}

// pathRef is a name below a folder.
type pathRef struct {
	top  *confine.Path
	name string
}

type move struct{ from, to pathRef }

func (p *place) live(name string) pathRef { return pathRef{p.parent, path.Join(p.name, name)} }

// run puts everything back if a rename fails. If it is cut, or cannot, the marker
// stops uploads until a restore has finished.
func (s *swap) run() error {
	s.makeFoldersWritable()
	marked, err := s.mark()
	if err != nil {
		return err
	}
	if err := s.exchange(); err != nil {
		if undoErr := s.undo(); undoErr != nil || !marked {
			return errors.Join(err, undoErr)
		}
		return errors.Join(err, s.unmark())
	}
	if err := errors.Join(s.finishFolders(s.ix.Entries), s.sync()); err != nil {
		return err
	}
	return s.unmark()
}

// exchange moves out all that is old first, so that old and new files are never mixed.
// A database leaves before its companions and comes after them, so nobody can open it without them.
func (s *swap) exchange() error {
	for _, name := range s.leftovers.tops() {
		if err := s.moveOutTo(s.leftoversAside, name); err != nil {
			return err
		}
	}
	for _, e := range topmost(s.local, s.stays) {
		if s.leftovers[e.Path] {
			continue
		}
		if err := s.moveOut(e.Path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	if err := s.exchangeCompanions(); err != nil {
		return err
	}
	for _, e := range topmost(s.ix.Entries, s.stays) {
		in := move{s.staged(e), s.live(e.Path)}
		err := s.do(in)
		if errors.Is(err, fs.ErrExist) { // a special file, or one that has just appeared
			if err = s.moveOut(e.Path); err == nil {
				err = s.do(in)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// topmost returns the entries that move, but not those that go along with their folder.
func topmost(entries []index.Entry, stays map[string]bool) []*index.Entry {
	return index.Select(entries, func(e *index.Entry) bool {
		return !stays[e.Path] && (e.Path == index.RootPath || stays[path.Dir(e.Path)])
	})
}

func (s *swap) moveOut(name string) error { return s.moveOutTo(s.aside, name) }

func (s *swap) moveOutTo(aside asideFolders, name string) error {
	to, err := aside[mountOf(s.mounts, name)].makeRoom(name)
	if err != nil {
		return err
	}
	return s.do(move{s.live(name), to})
}

func (s *swap) do(m move) error {
	s.beforeMove()
	err := m.rename()
	if err == nil {
		s.done = append(s.done, m)
	}
	return err
}

func (s *swap) undo() error {
	for _, m := range slices.Backward(s.done) {
		if err := (move{m.to, m.from}).rename(); err != nil {
			return err
		}
	}
	return s.sync()
}

func (m move) rename() error { return m.with(renameNoReplace) }

func (m move) with(rename func(from *confine.Path, oldName string, to *confine.Path, newName string) error) error {
	from, err := m.from.folder()
	if err != nil {
		return err
	}
	defer from.Close()
	to, err := m.to.folder()
	if err != nil {
		return err
	}
	defer to.Close()
	var stat unix.Stat_t
	if err = unix.Fstatat(from.Fd(), path.Base(m.from.name), &stat, unix.AT_SYMLINK_NOFOLLOW); err == nil {
		err = from.AllowsRemoving(stat.Uid)
	}
	if err == nil {
		err = rename(from, path.Base(m.from.name), to, path.Base(m.to.name))
	}
	if err != nil {
		return fmt.Errorf("moving %q: %w", m.from.name, err)
	}
	return nil
}

// folder returns the folder that holds l, if the agent may add to it.
func (l pathRef) folder() (*confine.Path, error) {
	return l.top.Below(path.Dir(l.name), confine.Write|confine.Enter)
}

func renameNoReplace(from *confine.Path, oldName string, to *confine.Path, newName string) error {
	err := unix.Renameat2(from.Fd(), oldName, to.Fd(), newName, unix.RENAME_NOREPLACE)
	if !errors.Is(err, unix.EINVAL) {
		return err
	}
	// NFS has no such flag.
	if unix.Fstatat(to.Fd(), newName, new(unix.Stat_t), unix.AT_SYMLINK_NOFOLLOW) == nil {
		return unix.EEXIST
	}
	return unix.Renameat(from.Fd(), oldName, to.Fd(), newName)
}

// mark reports false if the marker was there already, or none is needed.
func (s *swap) mark() (bool, error) {
	var marker pathRef
	switch isFile := s.ix.Entries[0].Kind == index.File; {
	case s.stays[index.RootPath] && !isFile:
		marker = s.live(tree.SwapMarker)
	case len(s.beside) > 0 || isFile && len(s.ix.Entries) > 1:
		marker = s.markerBeside()
	default:
		return false, nil
	}
	folder, err := marker.folder()
	if err != nil {
		return false, err
	}
	defer folder.Close()
	fd, err := unix.Openat(folder.Fd(), path.Base(marker.name), unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return false, nil
	} else if err != nil {
		return false, &fs.PathError{Op: "create", Path: path.Join(folder.Real, path.Base(marker.name)), Err: err}
	}
	return true, errors.Join(unix.Close(fd), s.sync())
}

// markerBeside is the marker of a path that is a file.
func (p *place) markerBeside() pathRef { return pathRef{p.parent, tree.SwapMarker + "." + p.tag()} }

// unmark removes the markers that there are.
func (p *place) unmark() (err error) {
	for _, marker := range []pathRef{p.live(tree.SwapMarker), p.markerBeside()} {
		if _, exists := marker.lstat(); exists {
			err = errors.Join(err, marker.remove(index.File), p.sync())
		}
	}
	return err
}

func (l pathRef) lstat() (stat unix.Stat_t, exists bool) {
	exists = unix.Fstatat(l.top.Fd(), l.name, &stat, unix.AT_SYMLINK_NOFOLLOW) == nil
	return stat, exists
}

func (l pathRef) remove(k index.Kind) error {
	folder, err := l.folder()
	if err != nil {
		return err
	}
	defer folder.Close()
	flags := 0
	if k == index.Folder {
		flags = unix.AT_REMOVEDIR
	}
	return os.NewSyscallError("unlink", unix.Unlinkat(folder.Fd(), path.Base(l.name), flags))
}

// makeFoldersWritable is for users other than root, whom a read-only folder stops.
func (s *swap) makeFoldersWritable() {
	for i := range s.local {
		if e := &s.local[i]; e.Kind == index.Folder && e.Mode != writable(e).Mode {
			_ = s.live(e.Path).setAttributes(writable(e), e.Inode) // the rename says what is wrong
		}
	}
}

// finishFolders gives their attributes to the folders that stayed or came writable.
func (s *swap) finishFolders(entries []index.Entry) error {
	local := index.ByPath(s.local)
	for i := range slices.Backward(entries) {
		var err error
		switch e := &entries[i]; {
		case e.Kind != index.Folder:
		case s.stays[e.Path]:
			err = s.live(e.Path).setAttributes(e, local[e.Path].Inode)
		case e.Mode != writable(e).Mode:
			err = s.live(e.Path).setAttributes(e, 0)
		}
		if err != nil && !errors.Is(err, unix.EROFS) { // a read-only mount whose files are right stays as it is
			return err
		}
	}
	return nil
}

// setAttributes leaves alone a folder that lacks inode, unless that is zero, and one
// that this user, or one who steered the path, could not change.
func (l pathRef) setAttributes(e *index.Entry, inode uint64) error {
	found, err := l.top.Below(l.name, confine.Look)
	if err != nil {
		return err
	}
	defer found.Close()
	if inode != 0 && found.Stat.Ino != inode || found.Allows(confine.Own) != nil {
		return nil
	}
	folder, err := found.Open(os.O_RDONLY | unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	if !isRoot() && int(found.Stat.Uid) != os.Geteuid() {
		return folder.Close()
	}
	if e.ACL == "" { // the folder may have one
		err = acl.List(nil).Set(int(folder.Fd()), true)
	}
	return errors.Join(err, setAttributes(folder, e), folder.Close())
}
