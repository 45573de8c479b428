package freeze

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"os"
	"path"
	"strings"
	"sync"

	"github.com/cespare/xxhash/v2"

	"spot-agent/internal/async"
	"spot-agent/internal/job/jobdir"
)

// Memory changes a page here and a page there, which would leave no block of an upload as it was. So
// an image keeps its pages in packs that never change, and lists the runs of them that make up each of
// criu's files. Only the pages that no pack has yet need a sync and an upload.

const (
	packsFolder = "packs"
	// criu's files of pages start with pagesPrefix. An image has a list of runs in place of each.
	pagesPrefix, runsEnding = "pages-", ".runs"
	pageSize                = 4 << 10
)

// pageSum has two hashes, since one of 64 bits would let two of some billion pages pass for each other.
type pageSum struct {
	xxh uint64
	crc uint32
}

var castagnoli = sync.OnceValue(func() *crc32.Table { return crc32.MakeTable(crc32.Castagnoli) })

// appendSums reads the whole pages that follow those that have a sum.
func appendSums(sums []pageSum, file *os.File) ([]pageSum, error) {
	buffer := copyBuffers.Get().(*copyBuffer)
	defer copyBuffers.Put(buffer)
	for {
		n, err := file.ReadAt(buffer[:], int64(len(sums))*pageSize)
		for read := buffer[:n]; len(read) >= pageSize; read = read[pageSize:] {
			sums = append(sums, pageSum{xxhash.Sum64(read[:pageSize]), crc32.Checksum(read[:pageSize], castagnoli())})
		}
		if errors.Is(err, io.EOF) {
			return sums, nil
		} else if err != nil {
			return sums, err
		}
	}
}

// pack is a file of pages. Its hash is that of their hashes.
type pack struct {
	part
	// Used counts the pages of it that the image has.
	Used int `json:"used"`
	sums []pageSum
}

func describePack(name string, sums []pageSum) pack {
	digest := xxhash.New()
	var word [8]byte
	for _, sum := range sums {
		binary.LittleEndian.PutUint64(word[:], sum.xxh)
		_, _ = digest.Write(word[:])
	}
	return pack{part: part{name, int64(len(sums)) * pageSize, formatHash(digest)}, sums: sums}
}

// run is some pages of a pack, which it names by its place in the image's list.
type run struct{ Pack, First, Count uint32 }

// copyRuns makes a file of runs of others.
func copyRuns(dir *jobdir.Dir, to string, from []string, runs []run) error {
	out, err := dir.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer out.Close()
	sources := make([]*os.File, len(from))
	for i, name := range from {
		if sources[i], err = dir.Open(name); err != nil {
			return err
		}
		defer sources[i].Close()
	}
	buffered := bufio.NewWriterSize(struct{ io.Writer }{out}, 1<<20)
	for _, r := range runs {
		if int(r.Pack) >= len(sources) {
			return errors.New("a run names no pack")
		}
		size := int64(r.Count) * pageSize
		if _, err := io.CopyN(buffered, io.NewSectionReader(sources[r.Pack], int64(r.First)*pageSize, size), size); err != nil {
			return err
		}
	}
	return errors.Join(buffered.Flush(), out.Close())
}

// readPacks checks each, and learns its pages for the next dump.
func (f *Freezer) readPacks(packs []pack) error {
	return async.ForEach(context.Background(), readers, len(packs), func(_ context.Context, i int) error {
		name := path.Join(packsFolder, packs[i].Name)
		file, err := f.dir.OpenOwn(name)
		if err != nil {
			return err
		}
		defer file.Close()
		if packs[i].sums, err = appendSums(nil, file); err != nil {
			return err
		}
		return packs[i].differsFrom(describePack(packs[i].Name, packs[i].sums).part, path.Join(f.dir.Path, name))
	})
}

// layOut makes the draft what criu wrote. It holds links, but for the files of pages that are not one pack.
// held is f.dir, by a name that leads past the mount that hides it.
func (f *Freezer) layOut(p *processes, held string) error {
	packs := make([]string, len(p.Packs))
	for i, stored := range p.Packs {
		packs[i] = path.Join(packsFolder, stored.Name)
	}
	for _, stored := range p.Parts {
		from := path.Join(jobdir.Image, stored.Name)
		name, isRuns := strings.CutSuffix(stored.Name, runsEnding)
		to := path.Join(jobdir.Draft, name)
		if isRuns {
			data, err := f.dir.ReadFile(from)
			runs := make([]run, len(data)/binary.Size(run{}))
			if _, decodeErr := binary.Decode(data, binary.LittleEndian, runs); err != nil || decodeErr != nil {
				return errors.Join(err, decodeErr)
			}
			if len(runs) != 1 || int(runs[0].Pack) >= len(packs) || int64(runs[0].Count)*pageSize != p.Packs[runs[0].Pack].Size {
				if err := copyRuns(f.dir, to, packs, runs); err != nil {
					return err
				}
				continue
			}
			from = packs[runs[0].Pack]
		}
		if err := f.dir.Symlink(path.Join(held, from), to); err != nil {
			return err
		}
	}
	return nil
}

// sweepPacks moves those that the image does not name out of an upload's sight. Tidy removes them.
func (f *Freezer) sweepPacks() {
	needed := map[string]bool{}
	if f.HasProcesses() {
		for _, stored := range f.image.Processes.Packs {
			needed[stored.Name] = true
		}
	}
	for _, name := range f.namesIn(packsFolder) {
		if !needed[name] && f.dir.MkdirAll(jobdir.Draft, 0o700) == nil {
			_ = f.dir.Rename(path.Join(packsFolder, name), path.Join(jobdir.Draft, name))
		}
	}
}
