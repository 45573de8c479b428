package evidence

import "slices"

// severalShards is how many other shards it takes to show what size a shard has.
const severalShards = 2

// looksWhole reports whether every file was evidently finished on purpose.
func (w *Files) looksWhole(fresh []*entry) bool {
	shards, largest := map[string]int{}, map[string]int64{}
	kind := func(f *entry) string { return kindOf(f.tail()) }
	for _, f := range fresh {
		shards[kind(f)]++
		largest[kind(f)] = max(largest[kind(f)], f.size)
	}
	return !slices.ContainsFunc(fresh, func(f *entry) bool {
		before, known := w.past.sizeBefore(f)
		switch {
		case w.wasRenamed(f):
			return false
		case f.size == 0:
			return true
		case known:
			return f.size < before
		case w.Baseline.Listing == nil && f.born <= w.Baseline.moment():
			return true // it had a version before, of a size that nobody saw
		}
		return shards[kind(f)] <= severalShards || f.size < largest[kind(f)]
	})
}

// wasRenamed reports whether the file, or a folder above it, got its name after the file's last write.
func (w *Files) wasRenamed(f *entry) bool {
	if w.history[f.id()].wasDraft && f.changed >= f.modified && f.parent.modified >= f.modified {
		return true
	}
	for e := f; e.parent != nil; e = e.parent {
		if e.showsRename() && e.changed >= f.modified {
			return true
		}
	}
	return false
}

// showsRename goes by times: a rename moves the change time but not the date, and dates the folder
// that it happens in. One that follows the last write within a tick of the clock may not show.
func (e *entry) showsRename() bool { return e.changed > e.modified && e.parent.modified >= e.changed }
