// Package unfinished works out which files of a tree belong to a save that is not whole, and
// what the tree is without that save. It reads nothing but the entries that it is given.
package unfinished

import (
	"cmp"
	"path"
	"slices"
	"strings"
	"time"

	"spot-agent/internal/action/evidence"
	"spot-agent/internal/checkpoint/format/index"
)

// Folders lists the folders below top whose save is evidently not whole: they hold a marker
// that says so, or they match watch and lack its file. watch may be "".
func Folders(top string, entries []index.Entry, watch string) (folders []string) {
	for i := range entries {
		switch e := &entries[i]; {
		case e.Kind == index.File && path.Dir(e.Path) != index.RootPath && evidence.MarksUnfinished(path.Base(e.Path)):
			if marksOneSave(entries, e) {
				folders = append(folders, path.Dir(e.Path))
			}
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

// marksOneSave is false for a marker that is about a whole run: its folder has folders of its own and no
// number, or has gone on filling for longer than a save takes.
func marksOneSave(entries []index.Entry, marker *index.Entry) bool {
	const longestSave = 10 * time.Minute
	folder := path.Dir(marker.Path)
	isNumbered := numbers.MatchString(path.Base(folder))
	return !slices.ContainsFunc(Below(entries, placeOf(entries, folder)), func(e index.Entry) bool {
		return e.Kind == index.Folder && (!isNumbered || IsNamedAsSave(e.Path)) || e.Modified.Sub(marker.Modified) > longestSave
	})
}

// Thinner lists the newest folders of saves, such as step-4, that have only some of the files of the one before.
func Thinner(entries []index.Entry) (folders []string) {
	series := map[string][]int{}
	for i := range entries {
		if e := &entries[i]; e.Kind == index.Folder && IsNamedAsSave(e.Path) {
			family := path.Dir(e.Path) + "/" + Family(path.Base(e.Path))
			series[family] = append(series[family], i)
		}
	}
	for _, places := range series {
		if len(places) < 2 {
			continue
		}
		// A longer number is a larger one.
		slices.SortFunc(places, func(a, b int) int {
			return cmp.Or(cmp.Compare(len(entries[a].Path), len(entries[b].Path)), cmp.Compare(entries[a].Path, entries[b].Path))
		})
		last, before := places[len(places)-1], places[len(places)-2]
		isExtra := func(e index.Entry) bool {
			return Find(entries, entries[before].Path+strings.TrimPrefix(e.Path, entries[last].Path)) == nil
		}
		if len(Below(entries, last)) < len(Below(entries, before)) && !slices.ContainsFunc(Below(entries, last), isExtra) {
			folders = append(folders, entries[last].Path)
		}
	}
	slices.SortFunc(folders, index.ComparePaths)
	return folders
}

// Below returns all that lies in the folder entries[i].
func Below(entries []index.Entry, i int) []index.Entry {
	end := i + 1
	for end < len(entries) && index.IsWithin(entries[end].Path, entries[i].Path) {
		end++
	}
	return entries[i+1 : end]
}
