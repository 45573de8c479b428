package checkpoint

import (
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"spot-agent/internal/checkpoint/format/index"
	"spot-agent/internal/fsutil/confine"
)

const (
	// maxBeside is how many entries a folder may have for its files to be followed.
	maxBeside = index.MaxSavedWith
	// savesToLearn is how many saves in a row have to write a file, each within saveSpan before its last.
	savesToLearn, saveSpan = 2, 10 * time.Second
)

// together learns which files beside that of `watch` belong to a save in place. One look cannot tell them
// from a status, but they are left alone between saves, and written just before the last file.
type together struct {
	// last is the file of the latest save, which was written at saved.
	last  string
	saved time.Time
	files map[string]*besideFile
}

type besideFile struct {
	// modified is as the latest save left it, and stillAt is when that was last seen to hold.
	modified, stillAt time.Time
	// next is the first time that it was seen to have after that.
	next time.Time
	// saves counts those in a row that have written it just before their last file, and misses those that have not.
	saves, misses int
}

// look takes the files of a new save, if there is one.
func (g *together) look(newSave []string) {
	last := g.last
	if len(newSave) > 0 {
		last = newSave[0]
	}
	if last == "" {
		return
	}
	dates := datesIn(filepath.Dir(last))
	if len(newSave) > 0 { // the first look after an event has the earlier saves too
		last = slices.MaxFunc(newSave, func(a, b string) int { return dates[a].Compare(dates[b]) })
	}
	g.observe(time.Now(), last, len(newSave) > 0, dates)
}

func (g *together) observe(now time.Time, last string, isNewSave bool, dates map[string]time.Time) {
	saved := dates[last]
	for path, f := range g.files {
		switch modified := dates[path]; {
		case modified.Equal(f.modified):
			f.stillAt = now
		case modified.IsZero():
		case modified.Before(f.modified): // a restore has put it back
			f.modified, f.next = modified, time.Time{}
		case f.next.IsZero():
			f.next = modified
		case modified.Sub(f.next) > saveSpan && saved.Before(f.next): // it is written without a save too
			f.saves, f.misses = 0, savesToLearn
		}
	}
	if !isNewSave || last == g.last && saved.Equal(g.saved) {
		return
	}
	files, midway := map[string]*besideFile{}, g.saved.Add(saved.Sub(g.saved)/2)
	for path, modified := range dates {
		files[path] = &besideFile{modified: modified}
		if modified.After(saved) { // the next save may have begun
			files[path].next = modified
		}
		switch f := g.files[path]; {
		case f == nil:
		case path == last || f.next.IsZero() || saved.Sub(f.next) > saveSpan || f.next.Before(midway):
			files[path].misses = f.misses + 1
		case f.stillAt.After(midway) && !modified.After(saved):
			files[path].saves = f.saves + 1
		default: // an upload has kept the looks away, so this save shows nothing
			files[path].saves, files[path].misses = f.saves, f.misses
		}
	}
	g.last, g.saved, g.files = last, saved, files
}

// names lists the files that it has learned of.
func (g *together) names() []string {
	return g.namesWhere(func(f *besideFile) bool { return f.saves >= savesToLearn })
}

// apart lists those that are no part of a save, whatever was learned before. One slow save does not show that.
func (g *together) apart() []string {
	return g.namesWhere(func(f *besideFile) bool { return f.misses >= savesToLearn })
}

func (g *together) namesWhere(holds func(*besideFile) bool) (names []string) {
	for path, f := range g.files {
		if holds(f) {
			names = append(names, filepath.Base(path))
		}
	}
	slices.Sort(names)
	return names
}

// datesIn has the modification time of each file in a small folder, by its path.
func datesIn(folder string) map[string]time.Time {
	listing, err := confine.OpenFile(folder+"/", os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		return nil
	}
	defer listing.Close()
	found, _ := listing.Readdir(maxBeside + 1)
	dates := map[string]time.Time{}
	for i := 0; i < len(found) && len(found) <= maxBeside; i++ {
		if found[i].Mode().IsRegular() {
			dates[filepath.Join(folder, found[i].Name())] = found[i].ModTime()
		}
	}
	return dates
}
