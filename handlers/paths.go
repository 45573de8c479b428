package handlers

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"spot-agent/handlers/finding"
	"spot-agent/internal/fsutil/confine"
)

// reach says whether the agent could use a path now.
func reach(path string, need confine.Access) error {
	found, err := confine.Resolve(path, need)
	if err != nil {
		return err
	}
	return found.Close()
}

// lookUp is os.Lstat under confine's rule: a symlink is there, wherever it points.
func lookUp(path string) error {
	if path == "" {
		return fs.ErrNotExist
	}
	folder, err := confine.Resolve(filepath.Dir(path)+"/", confine.Enter)
	if err != nil {
		return err
	}
	defer folder.Close()
	if _, err := os.Lstat(folder.Pinned() + "/" + filepath.Base(path)); err != nil {
		return &fs.PathError{Op: "lstat", Path: path, Err: errors.Unwrap(err)}
	}
	return nil
}

func isAbsence(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR)
}

func isGone(path string) bool { return isAbsence(lookUp(path)) }

func isRefusal(err error) bool {
	_, refused := errors.AsType[*confine.Refusal](err)
	return refused
}

// remedyFor replaces the usual remedy if the path was refused.
func remedyFor(err error, usual string) string {
	if isRefusal(err) {
		return "name the real path in the config, or one whose links and folders belong to root"
	}
	return usual
}

// diagnoseFolder checks a path that the workload may create only when asked.
func diagnoseFolder(path string) finding.Finding {
	switch err := reach(path, confine.Read); {
	case isRefusal(err):
		return finding.Failed("path", err.Error(), remedyFor(err, ""))
	case err != nil:
		return finding.Warned("path", path+" does not exist yet", "correct the path, unless the workload creates it")
	}
	return finding.Passed("path", "%s exists", path)
}

// realPath resolves the links in as much of a path or pattern as exists.
func realPath(path string) string {
	if found, err := confine.Resolve(path, confine.Look); err == nil {
		defer found.Close()
		return found.Real
	}
	if folder := filepath.Dir(path); folder != path {
		return filepath.Join(realPath(folder), filepath.Base(path))
	}
	return path
}
