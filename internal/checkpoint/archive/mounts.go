package archive

import (
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"spot-agent/internal/checkpoint/format/index"
	"spot-agent/internal/checkpoint/tree"
)

// mountsOf lists the mounts that hold files.
func (a *Archive) mountsOf(local *tree.Tree) map[string]string {
	mounts := map[string]string{}
	for _, mount := range local.Mounts {
		at, _ := local.Find(mount)
		for _, e := range local.Entries[min(at+1, len(local.Entries)):] {
			if !strings.HasPrefix(e.Path, mount+"/") {
				break
			} else if e.Kind != index.Folder {
				mounts[mount] = a.filesystem(filepath.Join(a.Path, mount))
				break
			}
		}
	}
	return mounts
}

// lostMount returns a folder that is no longer the filesystem which held work there, or "".
// If the folder has gone too, somebody meant that.
func (a *Archive) lostMount(s *state, local *tree.Tree) string {
	if local == nil {
		return ""
	}
	for _, mount := range slices.Sorted(maps.Keys(s.Mounts)) {
		if _, exists := local.Find(mount); !exists {
			continue
		}
		path := filepath.Join(a.Path, mount)
		if !slices.Contains(local.Mounts, mount) || a.filesystem(path) != s.Mounts[mount] && !s.knowsAny(local, mount+"/") {
			return path
		}
	}
	return ""
}
