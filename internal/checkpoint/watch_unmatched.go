package checkpoint

import (
	"path/filepath"
	"slices"

	"spot-agent/internal/action/evidence"
	"spot-agent/internal/checkpoint/unfinished"
)

// unmatched follows the folders of saves until `watch` first matches. With a misspelt
// last file, a folder that follows another is the only sign that the job has saved.
type unmatched struct {
	hasMatched bool
	// folders were there at the last look. It is nil before the first.
	folders map[string]bool
	// newest is the last to have appeared, and passed the one before. What was there at the
	// first look does not count: a restore may yet move it aside.
	newest, passed string
}

// look reports whether a folder has followed another since the last look.
func (u *unmatched) look(pattern string) (isFollowed bool) {
	if u.hasMatched {
		return false
	}
	found, _ := filepath.Glob(filepath.Dir(pattern))
	found = slices.DeleteFunc(found, func(folder string) bool {
		return !unfinished.IsNumberedSave(folder) || !evidence.IsSaveFolder(pattern, folder)
	})
	if len(found) > 0 {
		if matches, _ := filepath.Glob(pattern); len(matches) > 0 {
			*u = unmatched{hasMatched: true}
			return false
		}
	}
	folders := map[string]bool{}
	for _, folder := range found {
		if folders[folder] = true; u.folders != nil && !u.folders[folder] && folder != u.newest {
			u.passed, u.newest = u.newest, folder
			isFollowed = u.passed != ""
		}
	}
	u.folders = folders
	return isFollowed
}
