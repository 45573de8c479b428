//go:build !race

package index

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"math/rand/v2"
	"runtime"
	"strings"
	"testing"
)

func allocatedBy(run func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	run()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

const (
	headerV1 = `{"version":1,"files":1}` + "\n"
	root     = `{"path":".","type":"dir"}` + "\n"
)

func headerV2(packs, blocks, entries int) string {
	return fmt.Sprintf(`{"version":2,"files":1,"block_size":65536,"lines":{"packs":%d,"blocks":%d,"entries":%d}}`+"\n", packs, blocks, entries)
}

// bomb repeats a text. Zipped streams can be joined, which spares zipping all of it.
func bomb(start, repeated string, times int, end string) []byte {
	squeeze := func(text string) []byte {
		return zip(gzip.DefaultCompression, func(w io.Writer) { _, _ = io.WriteString(w, text) })
	}
	return bytes.Join([][]byte{squeeze(start), bytes.Repeat(squeeze(repeated), times), squeeze(end)}, nil)
}

// padded adds empty streams, by which an index may weigh more.
func padded(data []byte, size int) []byte {
	empty := zipText("")
	return append(data, bytes.Repeat(empty, (size-len(data))/len(empty))...)
}

func TestALimitIsRefusedBeforeMuchIsHeld(t *testing.T) {
	const small, tooHeavy = 700 << 10, "the limit for an index of"
	long := strings.Repeat("x", 4000)
	longLines := strings.Repeat(`{"path":"`+long+`","type":"dir"}`+"\n", 256)
	shortLines := strings.Repeat(`{"path":"x","type":"dir"}`+"\n", 10_000)
	mebibyte := func(text string) string { return strings.Repeat(text, 1<<20/len(text)) }
	fileV1 := `{"path":"x","type":"file","object":"files/` + upload + `/x","size":500000,"part_size":1,"xxh64":"`
	for _, c := range []struct {
		name string
		data []byte
		want string
		// mostMiB is above 1 where a long line must be held.
		mostMiB uint64
	}{
		{"version 1, 300 MiB of names", padded(bomb(headerV1+root, longLines, 300, ""), small+100<<10), tooHeavy, 1},
		{"version 2, 300 MiB of names", padded(bomb(headerV2(0, 0, 76_801)+root, longLines, 300, ""), small+100<<10), tooHeavy, 1},
		{"version 1, short entries", bomb(headerV1+root, shortLines, 49, ""), tooHeavy, 1},
		{"version 2, short entries", padded(bomb(headerV2(0, 0, 2)+root, shortLines, 49, ""), small), "more entries than its header says", 1},
		{"version 1, too many entries", padded(bomb(headerV1, shortLines, 50, root), 1<<20), "more than 500000 entries", 1},
		{"version 2, too many entries", padded(bomb(headerV2(0, 0, MaxEntries), shortLines, 50, root), 4<<20), "more than 500000 entries", 1},
		{"a header that promises entries", zipText(headerV2(0, 0, MaxEntries) + root), tooHeavy, 1},
		{"a header that promises blocks", padded(zipText(headerV2(1, MaxBlocks, 1)), small), tooHeavy, 1},
		{"a header that promises fewer", zipText(headerV2(0, 0, 80_000) + root), "lists no file", 1},
		{"too much text", padded(bomb(headerV1, strings.Repeat(" ", 1<<20-1)+"\n", 769, ""), 5<<20), "more than 768 MiB of text", 4},
		{"a header of 300 MiB", bomb(`{"version":1,"id":"`, mebibyte("x"), 300, `"}`), "a line of more than 8 MiB", 17},
		{"a line of 300 MiB", bomb(headerV1+`{"path":"`, mebibyte("x"), 300, `"}`), "a line of more than 8 MiB", 17},
		{"a line of 3 million holes", bomb(headerV2(0, 0, 1)+`{"path":".","type":"file","blocks":[`, mebibyte("-1,"), 7, `-1]}`), tooHeavy, 17},
		{"version 1, a line of half a million parts", bomb(headerV1+root+fileV1, mebibyte("AAAA"), 6, `"}`), tooHeavy, 40},
		{"a header of users", numberedUsers(250_000), "header has more than", 9},
		{"too many users", numberedUsers(maxOwners + 1), "more than 65536 users", 12},
	} {
		t.Run(c.name, func(t *testing.T) {
			var err error
			if got := allocatedBy(func() { _, err = decode(c.data) }); got > c.mostMiB<<20 {
				t.Errorf("%d KiB took %d MiB, want at most %d", len(c.data)>>10, got>>20, c.mostMiB)
			}
			expectDamage(t, err, c.want)
		})
	}
}

func numberedUsers(count int) []byte {
	return zip(gzip.BestSpeed, func(w io.Writer) {
		_, _ = io.WriteString(w, `{"version":2,"users":{`)
		for i := range count {
			fmt.Fprintf(w, `"%d":"",`, i)
		}
		_, _ = io.WriteString(w, `"0":""}}`)
	})
}

// A prune reads packs alone, and an upload one entry at a time.
func TestAReaderThatStreamsStopsAtTheLimitToo(t *testing.T) {
	name := "files/" + upload + "/" + strings.Repeat("x", 900)
	for _, data := range [][]byte{
		bomb(headerV1, strings.Repeat(`{"path":"x","type":"file","object":"`+name+`"}`+"\n", 1000), 30, ""),
		bomb(headerV2(30_000, 30_000, 1), strings.Repeat(`{"object":"`+name+`"}`+"\n", 1000), 30, ""),
	} {
		data := padded(data, max(len(data), 64<<10))
		r, err := Open(t.Context(), data)
		must(t, err)
		expectDamage(t, r.EachPack(func(Pack) {}), "the limit for an index of")
	}
}

func TestTheBudgetOfNamesAndBlocksEndsAtItsLimit(t *testing.T) {
	entry := &Entry{Path: "a", Target: "b", ACL: "c", Blocks: []Ref{0}}
	for _, spent := range []budget{{names: maxNames - 3}, {refs: maxRefs - 1}} {
		if first, second := spent.add(entry), spent.add(entry); first != nil || second == nil {
			t.Errorf("got %v, then %v", first, second)
		}
	}
}

func TestATreeThatZipsTooWellIsStillRead(t *testing.T) {
	ix := newIndex(Entry{Path: "zeros", Kind: File, Size: 500_000, Blocks: make([]Ref, 500_000)})
	ix.Packs, ix.Blocks = []Pack{{Name: packName(0, upload), Size: 1}}, []Block{{Size: 1}}
	for i := range 5000 {
		ix.Entries = append(ix.Entries, Entry{Path: fmt.Sprintf("%04000d", i), Kind: File})
	}
	data := mustEncode(t, ix)
	expectSame(t, ix.Content(), mustDecode(t, data).Content())
	moved, err := Relocate(t.Context(), data, nextUpload, func(from Pack, b Block) (Pack, int64) { return from, b.Offset })
	must(t, err)
	expectSame(t, ix.Content(), mustDecode(t, moved).Content())

	_, err = decode(zip(gzip.BestSpeed, func(w io.Writer) { _, _ = io.WriteString(w, unzip(t, data)) }))
	expectDamage(t, err, "the limit for an index of")
}

// With no free weight to help, this holds for any number of files.
func TestWhatVersion1WroteWeighsLessThanItsLimit(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for name, c := range map[string]struct {
		pathSize int
		differs  func() uint64
	}{
		"empty files of one mtime": {400, func() uint64 { return 0 }},
		"the longest paths":        {MaxPath, random.Uint64},
	} {
		var weight int64
		data := zip(gzip.BestSpeed, func(w io.Writer) {
			for i := range 2000 {
				path, object := fmt.Sprintf("%0*d", c.pathSize, i), fmt.Sprintf("renamed/%s/%d", upload, i)
				if c.pathSize < 900 {
					object = "files/" + upload + "/" + path
				}
				line := fmt.Appendf(nil, `{"path":%q,"type":"file","mode":420,"uid":1000,"gid":1000,"mtime":"2026-03-01T11:59:58.%09dZ","size":9,"object":%q,"crc32c":"%06x==","xxh64":"%016x"}`+"\n",
					path, c.differs()%1e9, object, c.differs()>>40, c.differs())
				weight += weigh(line) + partWeight
				_, _ = w.Write(line)
			}
		})
		if growth := weight / int64(len(data)); growth >= maxGrowthV1 {
			t.Errorf("%s weigh %d times their size", name, growth)
		}
	}
}
