package freeze

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"spot-agent/internal/fsutil/confine"
)

// private has the folders of which the job gets its own, with the file that holds each in an image.
// What it had open in the system's would be gone after a boot.
var private = map[string]string{"/tmp": "tmp.tar", "/dev/shm": "shm.tar"}

// IsPrivate reports whether a frozen job sees something else at a path than other processes do, unless that is shared with it.
func IsPrivate(path string) bool {
	return confine.IsWithin(path, "/tmp") || confine.IsWithin(path, "/dev/shm")
}

func isolateMounts() error {
	if os.Getpid() != 1 {
		return errors.New("init has no namespaces of its own")
	}
	// As slaves, the mounts still follow the system's, and nothing that is mounted here shows there.
	err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, "")
	if err == nil {
		err = unix.Mount("proc", "/proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, "")
	}
	if err != nil {
		return fmt.Errorf("cannot give the job a /proc of its own: %w", err)
	}
	return nil
}

// openExactly follows no symlink, since a user may have swapped a folder on the way for one.
func openExactly(path string, flags uint64) (*os.File, error) {
	fd, err := unix.Openat2(unix.AT_FDCWD, path, &unix.OpenHow{Flags: flags | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return os.NewFile(uintptr(fd), path), nil
}

func bind(from *os.File, to string) error {
	target, err := openExactly(to, unix.O_PATH)
	if err != nil {
		return err
	}
	defer target.Close()
	return unix.Mount(ownPath(from), ownPath(target), "", unix.MS_BIND|unix.MS_REC, "")
}

func (f *Freezer) mountPrivate() error {
	var shared []*os.File
	for _, path := range slices.Sorted(slices.Values(f.Shared)) {
		if _, isTop := private[path]; isTop || !IsPrivate(path) || f.isShown(path) {
			continue
		}
		if source, err := openExactly(path, unix.O_PATH); err == nil { // what has gone is for the thaw to name
			defer source.Close()
			shared, f.shown = append(shared, source), append(f.shown, path)
		}
	}
	if err := errors.Join(f.scratch.RemoveAll(librariesFolder), f.scratch.RemoveAll("tmp"), f.scratch.Mkdir("tmp", 0o700), f.scratch.Chmod("tmp", fs.ModeSticky|0o777)); err != nil {
		return err
	}
	tmp, err := f.scratch.Open("tmp")
	if err != nil {
		return err
	}
	defer tmp.Close()
	err = errors.Join(bind(tmp, "/tmp"), unix.Mount("shm", "/dev/shm", "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, "mode=1777"))
	for i := 0; i < len(shared) && err == nil; i++ {
		err = show(shared[i])
	}
	if err != nil {
		return err
	}
	return hide(f.dir.Path)
}

// hide shows the job an empty folder. Its image must not fail a `find .`, or land in a `tar c .`.
func hide(folder string) error {
	target, err := openExactly(folder, unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer target.Close()
	return unix.Mount("frozen", ownPath(target), "tmpfs", unix.MS_RDONLY, "mode=755,size=4k")
}

// show mounts a file or folder under its own name.
func show(source *os.File) error {
	info, err := source.Stat()
	switch {
	case err != nil:
	case info.IsDir():
		err = os.MkdirAll(source.Name(), 0o755)
	default:
		err = errors.Join(os.MkdirAll(filepath.Dir(source.Name()), 0o755), os.WriteFile(source.Name(), nil, 0o600))
	}
	if err != nil {
		return err
	}
	return bind(source, source.Name())
}

func (f *Freezer) isShown(path string) bool {
	return slices.ContainsFunc(f.shown, func(shown string) bool { return confine.IsWithin(path, shown) })
}
