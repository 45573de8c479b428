package confine

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// OpenFile is os.OpenFile under the rule. It creates no file through a dangling symlink.
func OpenFile(path string, flag int, perm fs.FileMode) (*os.File, error) {
	found, err := Resolve(path, Look)
	if errors.Is(err, fs.ErrNotExist) && flag&os.O_CREATE != 0 {
		return create(path, flag, perm)
	} else if err != nil {
		return nil, err
	}
	defer found.Close()
	return found.Open(flag)
}

func create(path string, flag int, perm fs.FileMode) (*os.File, error) {
	dir, name := filepath.Split(path)
	folder, err := Resolve(dir+".", Write|Enter)
	if err != nil {
		return nil, err
	}
	defer folder.Close()
	return openAs(path, folder.Pinned()+"/"+name, flag|unix.O_NOFOLLOW, perm)
}

// Open opens the file itself, if all who could have steered the path could do so.
func (p *Path) Open(flag int) (*os.File, error) {
	need := map[int]Access{os.O_RDONLY: Read, os.O_WRONLY: Write, os.O_RDWR: Read | Write}[flag&unix.O_ACCMODE]
	if err := p.Allows(need); err != nil {
		return nil, &fs.PathError{Op: "open", Path: p.name, Err: err}
	}
	return openAs(p.name, p.Pinned(), flag&^unix.O_NOFOLLOW, 0)
}

// openAs opens path, and has the file and its errors carry name.
func openAs(name, path string, flag int, perm fs.FileMode) (*os.File, error) {
	fd, err := unix.Open(path, flag|unix.O_CLOEXEC, uint32(perm.Perm()))
	for errors.Is(err, unix.EINTR) {
		fd, err = unix.Open(path, flag|unix.O_CLOEXEC, uint32(perm.Perm()))
	}
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: name, Err: err}
	}
	return os.NewFile(uintptr(fd), name), nil
}

// OpenSecret opens a file whose content will be handed to someone else. Here the
// owner of its folder counts too, who could have renamed another file into its place.
func OpenSecret(path string) (*os.File, error) {
	found, err := Resolve(path, Look)
	if err != nil {
		return nil, err
	}
	defer found.Close()
	found.addUser(found.folder().owner)
	return found.Open(os.O_RDONLY | unix.O_NONBLOCK)
}

// ReadJSON decodes a value from the first limit bytes of a file. A FIFO does not hold the open up.
func ReadJSON(path string, limit int64, into any) error {
	file, err := OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	return json.NewDecoder(io.LimitReader(file, limit)).Decode(into)
}

// WriteJSON replaces a private file in one step, and makes its folder if need be. With
// sync, a power cut leaves the old file or the new one.
func WriteJSON(path string, value any, sync bool) error {
	folder, err := MkdirWritable(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer folder.Close()
	draft, err := os.CreateTemp(folder.Pinned(), "."+filepath.Base(path))
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	if err = json.NewEncoder(draft).Encode(value); err == nil && sync {
		err = draft.Sync()
	}
	if err = errors.Join(err, draft.Close()); err != nil {
		return err
	}
	return os.Rename(draft.Name(), folder.Pinned()+"/"+filepath.Base(path))
}

// Dial connects to a Unix socket under the rule.
func Dial(ctx context.Context, dialer *net.Dialer, path string) (net.Conn, error) {
	socket, err := Resolve(path, Write)
	if err != nil {
		return nil, err
	}
	defer socket.Close()
	return dialer.DialContext(ctx, "unix", socket.Pinned())
}

// Stat is os.Stat under the rule.
func Stat(path string) (fs.FileInfo, error) {
	found, err := Resolve(path, Look)
	if err != nil {
		return nil, err
	}
	defer found.Close()
	return found.handle.Stat()
}

// MkdirAll makes the folder and its missing parents under the rule, and returns it.
// Each new one gets the owner of the folder above, who could have made it.
func MkdirAll(path string, perm fs.FileMode) (*Path, error) { return MkdirAllFor(path, perm, 0, 0) }

// MkdirWritable is MkdirAll for a folder, of mode 0700 if it is new, that the agent will add files to.
func MkdirWritable(path string) (*Path, error) {
	folder, err := MkdirAll(path, 0o700)
	if err != nil {
		return nil, err
	}
	if err := folder.Allows(Write | Enter); err != nil {
		return nil, errors.Join(err, folder.Close())
	}
	return folder, nil
}

// MkdirAllFor is MkdirAll that gives the new folders to uid and gid, unless uid is root.
func MkdirAllFor(path string, perm fs.FileMode, uid, gid uint32) (*Path, error) {
	found, err := Resolve(path+"/", Enter)
	if !errors.Is(err, fs.ErrNotExist) {
		return found, err
	}
	path = filepath.Clean(path)
	if filepath.Dir(path) == path {
		return nil, err
	}
	parent, err := MkdirAllFor(filepath.Dir(path), perm, uid, gid)
	if err != nil {
		return nil, err
	}
	defer parent.Close()
	name := filepath.Base(path)
	if err = parent.Allows(Write | Enter); err == nil {
		err = unix.Mkdirat(int(parent.handle.Fd()), name, uint32(perm.Perm()))
	}
	if uid == 0 {
		uid, gid = parent.Stat.Uid, parent.Stat.Gid
	}
	if err == nil && os.Geteuid() == 0 && uid != 0 {
		err = parent.giveEmptyFolder(name, uid, gid)
	}
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, &fs.PathError{Op: "mkdir", Path: path, Err: err}
	}
	return parent.Resolve(name+"/", Enter)
}

// giveEmptyFolder hands a new folder over. The owner of p may have swapped
// it for another by now, and gains nothing from one that is empty.
func (p *Path) giveEmptyFolder(name string, uid, gid uint32) error {
	folder, err := openAs(name, p.Pinned()+"/"+name, os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
	if err != nil {
		return err
	}
	defer folder.Close()
	if names, _ := folder.Readdirnames(1); len(names) > 0 {
		return nil
	}
	return folder.Chown(int(uid), int(gid))
}

// MkdirPrivate makes a folder in p that only the agent can enter, so that nobody
// steers what lies below it.
func (p *Path) MkdirPrivate(name string) (*Path, error) {
	err := p.Allows(Write | Enter)
	if err == nil {
		err = unix.Mkdirat(p.Fd(), name, 0o700)
	}
	if err != nil {
		return nil, &fs.PathError{Op: "mkdir", Path: filepath.Join(p.name, name), Err: err}
	}
	unsteered := *p
	unsteered.users = nil
	made, err := unsteered.Below(name, Enter)
	if err != nil {
		return nil, err
	}
	// The owner of p may have swapped it for another folder by now.
	if !made.IsPrivate() || !made.isEmpty() {
		_ = made.Close()
		return nil, fmt.Errorf("%s is not private to this user", made.name)
	}
	return made, nil
}

// IsPrivate reports whether it is a folder that only the agent's user can change.
func (p *Path) IsPrivate() bool {
	return p.IsDir() && int(p.Stat.Uid) == os.Geteuid() && p.Stat.Mode&0o022 == 0
}

func (p *Path) isEmpty() bool {
	folder, err := p.Open(os.O_RDONLY)
	if err != nil {
		return false
	}
	defer folder.Close()
	_, err = folder.Readdirnames(1)
	return errors.Is(err, io.EOF)
}
