package evidence

import (
	"cmp"
	"hash/fnv"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"time"
)

const (
	// remembered is how many of the newest files and folders tell of the earlier saves.
	remembered = 256
	// Files of one save follow each other within saveGap, or within shardGap if their names say that they are shards.
	saveGap, shardGap = 2 * time.Second, time.Minute
	// unfinishedFolder stands in past.Folders for one that was marked, or had a draft's name.
	unfinishedFolder = -1
)

// past is what the earlier saves looked like.
type past struct {
	// Sizes has those of the newest whole files, under each of sizeKeys.
	Sizes map[uint64]int64 `json:"sizes,omitempty"`
	// Folders has, by id, how many whole files each of the newest folders held.
	Folders    map[uint64]int `json:"folders,omitempty"`
	UsualCount int            `json:"usual_count,omitempty"`
}

// sizeKeys lead to the version before a file, from the closest match: the same
// name, the same series in the same folder, and the same series anywhere.
func sizeKeys(f *entry) (keys [3]uint64) {
	tail := f.tail()
	for i, name := range []string{tail, filepath.Dir(tail) + "/" + seriesOf(f.name), seriesOf(tail)} {
		sum := fnv.New64a()
		_, _ = sum.Write([]byte(name))
		keys[i] = mix(uint64(i), sum.Sum64())
	}
	return keys
}

func newestFirst(entries []*entry) []*entry {
	slices.SortStableFunc(entries, func(a, b *entry) int { return cmp.Compare(b.modified, a.modified) })
	return entries
}

// newest may reorder entries.
func newest(entries []*entry, count int) []*entry {
	return newestFirst(entries)[:min(count, len(entries))]
}

// recall sums up the whole files and the folders that were there at the ask.
func recall(whole, folders []*entry, isUnfinished func(folder *entry) bool) past {
	p := past{Sizes: map[uint64]int64{}, Folders: map[uint64]int{}}
	whole = newestFirst(oneNameEach(whole))
	for _, f := range slices.Backward(whole[:min(remembered, len(whole))]) {
		for _, key := range sizeKeys(f) {
			p.Sizes[key] = f.size
		}
	}
	held := map[*entry]int{}
	for _, f := range whole {
		for folder := f.parent; folder != nil; folder = folder.parent {
			held[folder]++
		}
	}
	for i, folder := range newestFirst(oneNameEach(folders)) {
		if i < remembered && isUnfinished(folder) {
			p.Folders[folder.id()] = unfinishedFolder
		} else if i < remembered || folder.unspelled() == nil {
			p.Folders[folder.id()] = held[folder]
		}
	}
	p.UsualCount = usualCount(whole, held)
	return p
}

// sizeBefore returns the size of the version before f.
func (p past) sizeBefore(f *entry) (size int64, known bool) {
	for _, key := range sizeKeys(f) {
		if size, known = p.Sizes[key]; known {
			break
		}
	}
	return size, known
}

// hadInPlaceOf reports whether an earlier version of f lay whole in its folder.
func (p past) hadInPlaceOf(f *entry) bool {
	_, had := p.Sizes[sizeKeys(f)[1]]
	return had
}

// usualCount is the number of files in the last save. The newest file comes first.
func usualCount(files []*entry, held map[*entry]int) int {
	if len(files) == 0 {
		return 0
	}
	last := files[0]
	if folder := last.numberedFolder(); folder != nil && last.mayHaveCompanyIn(folder) {
		// The last one may have been under way, so the one before it has a say.
		for _, f := range files[:min(len(files), held[folder]+remembered)] {
			if earlier := f.numberedFolder(); earlier != nil && earlier != folder && earlier.family() == folder.family() {
				return max(held[folder], held[earlier])
			}
		}
		return held[folder]
	}
	var together []*entry
	series, saves := map[string]bool{}, map[string]bool{}
	began := last.modified
	for _, f := range files[:min(len(files), maxLocalNames)] {
		tail, gap := f.tail(), time.Duration(began-f.modified)
		if gap > saveGap && (gap > shardGap || !saves[withoutShard(tail)]) {
			continue
		}
		together = append(together, f)
		if name := seriesOf(tail); !series[name] {
			series[name], saves[withoutShard(tail)], began = true, true, f.modified
		}
	}
	if countFromZero(together) {
		return len(together)
	}
	return len(series)
}

var countsTime = regexp.MustCompile(`(?i)step|epoch|iter`)

// countFromZero reports whether files are numbered as ranks are, with no word that says so: 0.pt, 1.pt and so on.
func countFromZero(files []*entry) bool {
	kind, seen := kindOf(files[0].tail()), make([]bool, len(files))
	for _, f := range files {
		n, err := strconv.Atoi(number.FindString(f.tail()))
		if err != nil || n >= len(files) || seen[n] || kindOf(f.tail()) != kind {
			return false
		}
		seen[n] = true
	}
	return !countsTime.MatchString(kind)
}
