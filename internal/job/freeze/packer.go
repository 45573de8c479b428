package freeze

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"path"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"spot-agent/internal/async"
	"spot-agent/internal/checkpoint/format"
	"spot-agent/internal/job/jobdir"
)

// packer turns criu's files of pages into packs and runs.
type packer struct {
	dir, draft *jobdir.Dir
	packs      []pack
	// places has the pack and the page of each sum.
	places map[pageSum][2]uint32
	// files has the sums of criu's files, as far as they have been read, and unknown counts those that are in no pack.
	files   map[string][]pageSum
	unknown map[string]int
	// written is how many bytes the new packs hold.
	written int64
}

// newPacker builds on the packs of the last image, unless most of one is of no use any more.
func newPacker(dir, draft *jobdir.Dir, last *image) *packer {
	p := &packer{dir: dir, draft: draft, places: map[pageSum][2]uint32{}, files: map[string][]pageSum{}, unknown: map[string]int{}}
	if last != nil && last.Processes != nil {
		for _, earlier := range last.Processes.Packs {
			if 2*earlier.Used >= len(earlier.sums) {
				p.add(earlier)
			}
		}
	}
	return p
}

func (p *packer) add(added pack) {
	for i, sum := range added.sums {
		p.places[sum] = [2]uint32{uint32(len(p.packs)), uint32(i)}
	}
	p.packs = append(p.packs, added)
}

// follow reads criu's files while it writes them, so that little is left when it is done.
func (p *packer) follow(ctx context.Context) {
	for async.Sleep(ctx, 20*time.Millisecond) == nil {
		_, _ = p.catchUp() // finish meets the same error
	}
}

// catchUp returns the names of criu's files of pages.
func (p *packer) catchUp() (names []string, _ error) {
	all, err := p.draft.Names()
	for _, name := range all {
		if err == nil && strings.HasPrefix(name, pagesPrefix) {
			names, err = append(names, name), p.read(name)
		}
	}
	return names, err
}

func (p *packer) read(name string) error {
	file, err := p.draft.Open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	before := len(p.files[name])
	p.files[name], err = appendSums(p.files[name], file)
	p.unknown[name] += p.countUnknown(p.files[name][before:])
	if len(p.files[name]) > before && 2*p.unknown[name] > len(p.files[name]) {
		_ = unix.SyncFileRange(int(file.Fd()), 0, 0, unix.SYNC_FILE_RANGE_WRITE) // it is likely to become a pack
	}
	return err
}

func (p *packer) countUnknown(sums []pageSum) (unknown int) {
	for _, sum := range sums {
		if _, isKnown := p.places[sum]; !isKnown {
			unknown++
		}
	}
	return unknown
}

// finish follows the dump, and returns the image's packs.
func (p *packer) finish() ([]pack, error) {
	names, err := p.catchUp()
	if err = errors.Join(err, p.dir.MkdirAll(packsFolder, 0o700)); err != nil {
		return nil, err
	}
	runs := map[string][]run{}
	for _, name := range names {
		if runs[name], err = p.store(name); err != nil {
			return nil, err
		}
	}
	used := p.dropUnused(runs)
	for name, list := range runs {
		data, _ := binary.Append(nil, binary.LittleEndian, list)
		if err := p.draft.WriteFile(name+runsEnding, data, 0o600); err != nil {
			return nil, err
		}
	}
	return used, nil
}

// store takes a file whose pages are mostly new for a pack as it is. Of any other it copies those that are.
func (p *packer) store(name string) (runs []run, err error) {
	sums, id, next := p.files[name], format.NewID(time.Now()), uint32(len(p.packs))
	from, to := path.Join(jobdir.Draft, name), path.Join(packsFolder, id)
	if info, err := p.dir.Stat(from); err != nil || info.Size() != int64(len(sums))*pageSize {
		return nil, fmt.Errorf("criu's %s does not hold whole pages", name)
	}
	if 2*p.countUnknown(sums) > len(sums) {
		p.add(describePack(id, sums))
		p.written += p.packs[next].Size
		return []run{{next, 0, uint32(len(sums))}}, p.dir.Rename(from, to)
	}
	var fresh []pageSum
	var wanted []run
	for i, sum := range sums {
		place, isKnown := p.places[sum]
		if !isKnown {
			place = [2]uint32{next, uint32(len(fresh))}
			p.places[sum], fresh, wanted = place, append(fresh, sum), extend(wanted, 0, uint32(i))
		}
		runs = extend(runs, place[0], place[1])
	}
	if len(fresh) > 0 {
		p.packs = append(p.packs, describePack(id, fresh))
		p.written += p.packs[next].Size
		err = copyRuns(p.dir, to, []string{from}, wanted)
	}
	return runs, errors.Join(err, p.dir.Remove(from))
}

func extend(runs []run, pack, page uint32) []run {
	if last := len(runs) - 1; last >= 0 && runs[last].Pack == pack && runs[last].First+runs[last].Count == page {
		runs[last].Count++
		return runs
	}
	return append(runs, run{pack, page, 1})
}

// dropUnused counts the pages that are used of each pack, and has the runs name only the packs that it returns.
func (p *packer) dropUnused(runs map[string][]run) (used []pack) {
	places, isUsed := map[uint32]uint32{}, map[uint32][]bool{}
	for _, list := range runs {
		for i, r := range list {
			if isUsed[r.Pack] == nil {
				places[r.Pack], isUsed[r.Pack] = uint32(len(used)), make([]bool, len(p.packs[r.Pack].sums))
				used = append(used, pack{part: p.packs[r.Pack].part, sums: p.packs[r.Pack].sums})
			}
			list[i].Pack = places[r.Pack]
			for page, pages := r.First, isUsed[r.Pack]; page < r.First+r.Count; page++ {
				if !pages[page] {
					pages[page] = true
					used[list[i].Pack].Used++
				}
			}
		}
	}
	return used
}

// size is that of criu's files.
func (p *packer) size() (bytes int64) {
	for _, sums := range p.files {
		bytes += int64(len(sums)) * pageSize
	}
	return bytes
}
