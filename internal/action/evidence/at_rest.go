package evidence

import (
	"cmp"
	"slices"
	"strings"
)

// AtRest lists the saves that pattern matches while no job is running, newest first. Unlike a
// Watcher it waits for no file to be quiet, since a restore may just have brought it.
func AtRest(pattern string) (files []string) {
	var found []*entry
	walk := &walker{visit: func(e *entry) {
		if !e.isFolder() && e.draftiness() != draft {
			found = append(found, new(*e))
		}
	}}
	walk.walk(pattern)
	slices.SortFunc(found, func(a, b *entry) int {
		return cmp.Or(cmp.Compare(b.modified, a.modified), strings.Compare(b.path(), a.path()))
	})
	for _, e := range found {
		if walk.markerOver(e, kernelNow()) == "" {
			files = append(files, e.path())
		}
	}
	return files
}
