package confine

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// Reach says whether the agent could use a path now.
func Reach(path string, need Access) error {
	found, err := Resolve(path, need)
	if err != nil {
		return err
	}
	return found.Close()
}

// LookUp is os.Lstat under this package's rule: a symlink is there, wherever it points.
func LookUp(path string) error {
	if path == "" {
		return fs.ErrNotExist
	}
	folder, err := Resolve(filepath.Dir(path)+"/", Enter)
	if err != nil {
		return err
	}
	defer folder.Close()
	if _, err := os.Lstat(folder.Pinned() + "/" + filepath.Base(path)); err != nil {
		return &fs.PathError{Op: "lstat", Path: path, Err: errors.Unwrap(err)}
	}
	return nil
}

// IsAbsent reports whether an error says that a path does not exist.
func IsAbsent(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR)
}

// UnlessGone is nil for an fs.ErrNotExist, and otherwise err.
func UnlessGone(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// IsWithin reports whether path is folder or lies below it, going by the names alone.
func IsWithin(path, folder string) bool {
	return strings.HasPrefix(path+"/", strings.TrimSuffix(folder, "/")+"/")
}

// RealPath resolves the links in as much of a path or pattern as exists.
func RealPath(path string) string {
	if found, err := Resolve(path, Look); err == nil {
		defer found.Close()
		return found.Real
	}
	if folder := filepath.Dir(path); folder != path {
		return filepath.Join(RealPath(folder), filepath.Base(path))
	}
	return path
}
