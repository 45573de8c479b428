//go:build !race

package alive

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// folder has the content of each file, by its path, and an entry that ends in / for each folder. The job and the oracle read one in the same way.
type folder map[string][]byte

func readFolder(top string) folder {
	f := folder{}
	check(filepath.WalkDir(top, func(path string, e fs.DirEntry, err error) error {
		if err == nil && !e.IsDir() {
			f[must(filepath.Rel(top, path))], err = os.ReadFile(path)
		} else if err == nil && path != top {
			f[must(filepath.Rel(top, path))+"/"] = nil
		} else if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	}))
	return f
}

func (f folder) has(name string) bool { _, found := f[name]; return found }

func (f folder) equals(other folder) bool { return maps.EqualFunc(f, other, bytes.Equal) }

// String leaves out all but the last outputs of tasks.
func (f folder) String() string {
	var files []string
	names := slices.Sorted(maps.Keys(f))
	for i, name := range names {
		if strings.HasSuffix(name, "/") {
			files = append(files, name)
		} else if id := idOf(f[name]); id > 0 {
			files = append(files, fmt.Sprintf("%s (%d B of %d)", name, len(f[name]), id))
		} else if !strings.HasPrefix(names[min(i+2, len(names)-1)], "out/") || i+2 >= len(names) {
			files = append(files, fmt.Sprintf("%s (%d B)", name, len(f[name])))
		}
	}
	return strings.Join(files, ", ")
}

// content begins with its header, and goes on with bytes that follow from it.
func content(header string, size int) []byte {
	var seed [32]byte
	copy(seed[:], header)
	data := make([]byte, size)
	_, _ = rand.NewChaCha8(seed).Read(data)
	copy(data, header)
	return data
}

func (h habits) shardContent(id, shard int) []byte {
	return content(fmt.Sprintf("save %d shard %d\n", id, shard), h.Size)
}

// idOf returns the save that a file says it belongs to, or 0.
func idOf(data []byte) (id int) {
	_, _ = fmt.Sscanf(string(data[:min(len(data), 32)]), "save %d shard", &id)
	return id
}

// style is a way of laying a save out.
type style string

const (
	inPlace         style = "one file in place"
	renamed         style = "one file by rename"
	numbered        style = "numbered files"
	numberedRenamed style = "numbered files by rename"
	flatShards      style = "shards in place"
	folderWithDone  style = "a folder with a last file"
	folderWithMark  style = "a folder with a marker"
	folderRenamed   style = "a folder by rename"

	doneFile, markerFile, stopFile, draftEnding = "done", ".incomplete", "STOP", ".tmp"
)

var styles = []style{inPlace, renamed, numbered, numberedRenamed, flatShards, folderWithDone, folderWithMark, folderRenamed}

func (s style) hasFolders() bool {
	return s == folderWithDone || s == folderWithMark || s == folderRenamed
}
func (s style) isSharded() bool  { return s == flatShards || s.hasFolders() }
func (s style) isNumbered() bool { return s == numbered || s == numberedRenamed || s.hasFolders() }
func (s style) isRenamed() bool  { return s == renamed || s == numberedRenamed || s == folderRenamed }

// saveName is the file or folder of the save with this number. Flat shards have none.
func (h habits) saveName(number any) string {
	switch {
	case h.Style.hasFolders():
		return fmt.Sprint("step-", number)
	case h.Style.isNumbered():
		return fmt.Sprintf("ckpt-%v.bin", number)
	case h.Style == flatShards:
		return ""
	}
	return "model.bin"
}

func (h habits) shardName(saveName string, shard any) string {
	if !h.Style.isSharded() {
		return saveName
	}
	return filepath.Join(saveName, fmt.Sprintf("shard-%v.bin", shard))
}

// lastFile is the pattern for `watch`.
func (h habits) lastFile() string {
	if h.Style == folderWithDone {
		return filepath.Join(h.saveName("*"), doneFile)
	}
	return h.shardName(h.saveName("*"), h.Shards-1)
}

// evidence is the pattern and the count for `until`.
func (h habits) evidence() (pattern string, count int) {
	if h.Style == folderWithDone {
		return h.lastFile(), 1
	}
	return h.shardName(h.saveName("*"), "*"), h.Shards
}

// numbers lists those of the saves among these paths, whole or not, newest first.
func (h habits) numbers(paths []string) (numbers []int) {
	if !h.Style.isNumbered() {
		return []int{0}
	}
	for _, path := range paths {
		var number int
		top, _, _ := strings.Cut(path, "/")
		if _, err := fmt.Sscanf(top, h.saveName("%d"), &number); err == nil && top == h.saveName(number) {
			numbers = append(numbers, number)
		}
	}
	slices.SortFunc(numbers, func(a, b int) int { return b - a })
	return slices.Compact(numbers)
}

// savedState is the save from which a job would carry on.
type savedState struct {
	Number int
	// IDs has the save that each shard says it is of. It is empty if there is no save.
	IDs    []int
	Files  folder
	IsTorn bool
}

func (s savedState) isMixed() bool  { return len(slices.Compact(slices.Clone(s.IDs))) > 1 }
func (s savedState) isBroken() bool { return s.IsTorn || s.isMixed() }

// id is 0 unless it is one whole save.
func (s savedState) id() int {
	if len(s.IDs) == 0 || s.isBroken() {
		return 0
	}
	return s.IDs[0]
}

// newestSave goes by names alone, as a job does, and then looks at what it has got.
func (h habits) newestSave(f folder) savedState {
	if h.Style == "" {
		return savedState{}
	}
	for _, number := range h.numbers(slices.Collect(maps.Keys(f))) {
		name, s := h.saveName(number), savedState{Number: number, Files: folder{}}
		for shard := range h.Shards {
			data, isThere := f[h.shardName(name, shard)]
			if isThere {
				s.Files[h.shardName(name, shard)] = data
			}
			s.IDs = append(s.IDs, idOf(data))
			s.IsTorn = s.IsTorn || !bytes.Equal(data, h.shardContent(idOf(data), shard))
		}
		switch {
		case h.Style == folderWithDone && !f.has(filepath.Join(name, doneFile)):
		case h.Style == folderWithMark && f.has(filepath.Join(name, markerFile)):
		case h.Style == folderWithMark && len(s.Files) == 0: // it is about to get its marker, or to go
		case !h.Style.hasFolders() && len(s.Files) < h.Shards:
		default:
			return s
		}
	}
	return savedState{}
}

// record is one of the places in which the job notes each step of its work.
type record struct {
	Name string
	Kind recordKind
	// Offset is where a counter lies in its file.
	Offset int
}

func (r record) String() string { return r.Name }

type recordKind int

const (
	appendedLog recordKind = iota
	// plainLog is opened without O_APPEND.
	plainLog
	outputs
	counter
)

// records are in the order in which a step writes them. So at any moment, none is ahead of one before
// it, and the first is at most one step ahead of the last.
func (h habits) records() (all []record) {
	if h.HasLogs {
		all = append(all, record{Name: "train.log", Kind: appendedLog})
	}
	if h.Tasks != "" {
		all = append(all, record{Name: "out", Kind: outputs}, record{Name: "tasks.log", Kind: plainLog})
	}
	if h.Database != "" {
		all = append(all, record{"store.redo", counter, 0})
		for _, offset := range []int{h.DatabaseSize - 8, 0, h.DatabaseSize / 2} {
			all = append(all, record{"store.dat", counter, offset})
		}
	}
	if h.HasLogs {
		all = append(all, record{Name: "metrics.csv", Kind: plainLog})
	}
	return all
}

func outputName(step int) string    { return fmt.Sprintf("out/task-%05d.bin", step) }
func outputContent(step int) []byte { return content(fmt.Sprintf("task %d\n", step), 600) }

// wholeLines cuts off a line that was being written.
func wholeLines(log []byte) []byte { return log[:bytes.LastIndexByte(log, '\n')+1] }

// step is the last that the record has, with all before it.
func (r record) step(f folder) (step int) {
	switch data := f[r.Name]; r.Kind {
	case outputs:
		for bytes.Equal(f[outputName(step+1)], outputContent(step+1)) {
			step++
		}
	case counter:
		if len(data) >= r.Offset+8 {
			step = int(binary.NativeEndian.Uint64(data[r.Offset:]))
		}
	default:
		for line := range bytes.Lines(wholeLines(data)) {
			if !bytes.HasPrefix(line, fmt.Appendf(nil, "step %d on ", step+1)) {
				break
			}
			step++
		}
	}
	return step
}

// steps has that of each record.
func (h habits) steps(f folder) (steps []int) {
	for _, r := range h.records() {
		steps = append(steps, r.step(f))
	}
	return steps
}
