package folder

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"spot-agent/internal/fsutil/confine"
	"spot-agent/internal/store"
)

// removedButOpen matches the name that an NFS client gives such a file.
var removedButOpen = regexp.MustCompile(`^\.nfs[0-9a-f]{16,}$`)

// isReserved reports whether a file or folder of this name is no part of any object.
func isReserved(part string) bool {
	return strings.HasPrefix(part, scratchName) || part == "lost+found" || removedButOpen.MatchString(part)
}

func checkName(name string) error {
	parts := strings.Split(name, "/")
	switch {
	case name == "." || !fs.ValidPath(name) || !store.IsName(name):
		return fmt.Errorf("%.200q cannot be an object's name", name)
	case slices.ContainsFunc(parts, func(part string) bool { return len(part) > unix.NAME_MAX }):
		return fmt.Errorf("%.200q has a part of more than %d bytes", name, unix.NAME_MAX)
	case slices.ContainsFunc(parts, isReserved):
		return fmt.Errorf("%.200q has a part that a folder keeps for its own use", name)
	}
	return nil
}

// foldersOf returns the parts of a name before its last slash.
func foldersOf(name string) []string {
	parts := strings.Split(name, "/")
	return parts[:len(parts)-1]
}

// chain holds open folders, from the store's own down.
type chain []*confine.Path

func (ch chain) last() *confine.Path { return ch[len(ch)-1] }

// entry is the place of the object that the chain leads to.
func (ch chain) entry(name string) entry { return entry{ch.last(), path.Base(name)} }

func (ch chain) close() {
	for _, folder := range ch {
		_ = folder.Close()
	}
}

// enter opens a folder of the store. No symlink in a store is followed.
func (e entry) enter() (*confine.Path, error) {
	folder, err := e.in.Below(e.name+"/", confine.Enter)
	if isGone(err) {
		e.refresh()
		folder, err = e.in.Below(e.name+"/", confine.Enter)
	}
	return folder, err
}

// descend opens the folders that lead to name. It returns none if one of them is absent.
func (c *call) descend(name string) (chain, error) {
	root, missing, err := c.findRoot()
	if err != nil {
		return nil, err
	}
	folders := chain{root}
	if len(missing) > 0 {
		folders.close()
		return nil, nil
	}
	for _, part := range foldersOf(name) {
		next, err := entry{folders.last(), part}.enter()
		if err != nil {
			folders.close()
			if confine.IsAbsent(err) {
				return nil, nil
			}
			return nil, err
		}
		folders = append(folders, next)
	}
	return folders, nil
}

// checkRemovable applies confine's rule to removing or overwriting what e holds.
func (e entry) checkRemovable() error {
	stat, err := e.stat()
	if errors.Is(err, fs.ErrNotExist) {
		return e.in.Allows(confine.Write | confine.Enter)
	} else if err != nil {
		return err
	}
	return e.in.AllowsRemoving(stat.Uid)
}
