package evidence

import (
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"spot-agent/internal/fsutil/confine"
)

// staleMarker is the age at which a marker, in a folder that all saves share, is taken
// to speak of the whole run or of a crash, and no longer of the save at hand.
const staleMarker = time.Minute

// marker is a file that says that a save is not whole yet.
type marker struct {
	node
	name string
}

func markersAmong(folder *confine.Path, names []string) (markers []marker) {
	for _, name := range names {
		if !hasMarkerWord(name) {
			continue
		}
		if n, err := statAt(folder.Fd(), name, unix.AT_SYMLINK_NOFOLLOW); err == nil && n.kind != unix.S_IFDIR {
			markers = append(markers, marker{n, name})
		}
	}
	return markers
}

// marksSibling reports whether it marks the folder of this name beside it, as step-5.incomplete does.
func (m marker) marksSibling(folder string) bool {
	rest, found := strings.CutPrefix(strings.TrimPrefix(m.name, "."), strings.TrimPrefix(folder, "."))
	return found && len(rest) > 1 && strings.ContainsAny(rest[:1], "._-") && MarksUnfinished(rest[1:])
}

// markerOver returns the path of a marker that says that e's save is unfinished, or "".
// moment is when that save was due.
func (w *walker) markerOver(e *entry, moment int64) string {
	folder := e.parent
	if e.isFolder() {
		folder = e
	} else if e.symlinks > folder.symlinks {
		if path := w.markerOverTarget(e, moment); path != "" {
			return path
		}
	}
	for below := e; folder.parent != nil; below, folder = folder, folder.parent {
		shared := folder.unspelled() == nil
		holds := func(m marker) bool { return m.id() != e.id() && (!shared || m.changed > moment-int64(staleMarker)) }
		// A marker in the folder of all saves' folders does not speak for each.
		if shared && below != e && !below.inNamedFolder() {
			break
		}
		for _, m := range w.markersIn(folder) {
			if MarksUnfinished(m.name) && holds(m) {
				return filepath.Join(folder.path(), m.name)
			}
		}
		if shared && !below.inNamedFolder() {
			break
		}
		for _, m := range w.markersIn(folder.parent) {
			if m.marksSibling(folder.name) && holds(m) {
				return filepath.Join(folder.parent.path(), m.name)
			}
		}
	}
	return ""
}

// markerOverTarget looks where a symlink to a file leads.
func (w *walker) markerOverTarget(link *entry, moment int64) string {
	found, err := confine.Resolve(link.path(), confine.Look)
	if err != nil {
		return ""
	}
	defer found.Close()
	folder := &entry{}
	for _, name := range split(filepath.Dir(found.Real)) {
		folder = &entry{parent: folder, name: name, part: name}
	}
	if filepath.Dir(found.Real) == confine.RealPath(link.parent.path()) {
		return ""
	}
	folder.part = "*"
	return w.markerOver(&entry{node: link.node, parent: folder, name: link.name, part: link.name}, moment)
}

// markersIn lists the folder if the walk had no need to.
func (w *walker) markersIn(folder *entry) []marker {
	if _, listed := w.markers[folder]; !listed {
		w.markers[folder] = nil
		if here, err := confine.Resolve(folder.path(), confine.Look); err == nil {
			defer here.Close()
			earlier := w.err // a folder that can only be entered is no fault
			w.list(here, folder, func([]string) {})
			w.err = earlier
		}
	}
	return w.markers[folder]
}
