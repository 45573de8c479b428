// Package unfinished works out which files of a tree belong to a save that is not whole, and
// what the tree is without that save. It reads nothing but the entries that it is given.
package unfinished

import (
	"path"
	"slices"

	"spot-agent/internal/action/evidence"
	"spot-agent/internal/checkpoint/format/index"
)

// Folders lists the folders below top whose save is evidently not whole: they hold a marker
// that says so, or they match watch and lack its file. watch may be "".
func Folders(top string, entries []index.Entry, watch string) (folders []string) {
	for i := range entries {
		switch e := &entries[i]; {
		case e.Kind == index.File && path.Dir(e.Path) != index.RootPath && evidence.MarksUnfinished(path.Base(e.Path)):
			folders = append(folders, path.Dir(e.Path))
		case e.Kind == index.Folder && e.Path != index.RootPath && watch != "" && evidence.IsSaveFolder(watch, path.Join(top, e.Path)):
			isLast := func(below index.Entry) bool {
				return below.Kind != index.Folder && evidence.Names(watch, path.Join(top, below.Path))
			}
			if !slices.ContainsFunc(Below(entries, i), isLast) {
				folders = append(folders, e.Path)
			}
		}
	}
	slices.SortFunc(folders, index.ComparePaths)
	return slices.Compact(folders)
}

// Below returns all that lies in the folder entries[i].
func Below(entries []index.Entry, i int) []index.Entry {
	end := i + 1
	for end < len(entries) && index.IsWithin(entries[end].Path, entries[i].Path) {
		end++
	}
	return entries[i+1 : end]
}
