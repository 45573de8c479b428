package jobdir

import (
	"errors"
	"os"
	"path"
	"syscall"
	"time"

	"spot-agent/internal/checkpoint/format"
	"spot-agent/internal/checkpoint/tree"
)

// MoveAside moves entries of a job's folder to a new one that no upload takes, and that belongs to owner. It returns its path.
func MoveAside(folder *os.Root, job string, owner int, names []string) (aside string, _ error) {
	aside = path.Join(Below(job), tree.AsideName+"."+format.NewID(time.Now()))
	if err := errors.Join(folder.Mkdir(aside, 0o700), folder.Lchown(aside, owner, -1)); err != nil {
		return "", err
	}
	for _, name := range names {
		err := folder.MkdirAll(path.Join(aside, path.Dir(name)), 0o755)
		// The user has chosen these names, so none may pass for a folder of the agent's.
		for above := path.Dir(name); above != "." && err == nil; above = path.Dir(above) {
			err = folder.Lchown(path.Join(aside, above), owner, -1)
		}
		if err == nil {
			err = folder.Rename(name, path.Join(aside, name))
		}
		if errors.Is(err, syscall.EXDEV) { // it is on a disk of its own
			err = folder.Rename(name, path.Join(path.Dir(name), path.Base(aside)+"."+path.Base(name)))
		}
		if err != nil {
			return "", err
		}
	}
	return aside, nil
}
