//go:build !race

package index

import (
	"compress/gzip"
	"fmt"
	"io"
	"strings"
	"testing"
)

// A costlyTree writes an index of count entries, or the like, that costs much for its text.
type costlyTree func(w io.Writer, count int)

func writeHeader(w io.Writer, packs, blocks, files, size int) {
	fmt.Fprintf(w, `{"version":2,"files":%d,"bytes":%d,"block_size":65536,"lines":{"packs":%d,"blocks":%d,"entries":%d}}`+"\n", files, size, packs, blocks, files+1)
}

func writeEach(w io.Writer, count int, line string) {
	for i := range count {
		fmt.Fprintf(w, line+"\n", i)
	}
}

var costlyTrees = map[string]costlyTree{
	"short entries": func(w io.Writer, count int) {
		writeHeader(w, 0, 0, count, 0)
		fmt.Fprint(w, root)
		writeEach(w, count, `{"path":"%x","type":"file"}`)
	},
	"a pack for each block": func(w io.Writer, count int) {
		writeHeader(w, count, count, 1, 0)
		writeEach(w, count, `{"object":"packs/%012x-`+upload+`","size":1}`)
		writeEach(w, count, `{"pack":%d,"size":1}`)
		fmt.Fprint(w, root, `{"path":"x","type":"file"}`)
	},
	"hard links to a file of as many holes": func(w io.Writer, count int) {
		writeHeader(w, 0, 0, count+1, count)
		fmt.Fprintf(w, root+`{"path":"x","type":"file","size":%d,"blocks":[%s-1]}`+"\n", count, strings.Repeat("-1,", count-1))
		writeEach(w, count, fmt.Sprintf(`{"path":"%%x","type":"file","target":"x","size":%d}`, count))
	},
	"long ACLs": func(w io.Writer, count int) {
		writeHeader(w, 0, 0, count/100, 0)
		fmt.Fprint(w, root)
		writeEach(w, count/100, `{"path":"%x","type":"file","acl":"user::rw-,`+strings.Repeat("user:1:r--,", 1000)+`group::---,mask::r--,other::---"}`)
	},
	"version 1, files of many parts": func(w io.Writer, count int) {
		fmt.Fprintf(w, `{"version":1,"files":%d,"bytes":%d}`+"\n"+root, count/10, count/10*30)
		writeEach(w, count/10, `{"path":"%x","type":"file","size":30,"part_size":1,"object":"files/`+upload+`/x","xxh64":"`+strings.Repeat("AAAA", 80)+`"}`)
	},
}

// smallest zips a tree, and pads it only as far as a reader demands.
func (tree costlyTree) smallest(t *testing.T, count int) (data []byte, weight int64) {
	data = zip(gzip.BestSpeed, func(w io.Writer) { tree(w, count) })
	r, err := Open(t.Context(), padded(data, max(len(data), 200*count)))
	must(t, err)
	table, err := r.Table()
	must(t, err)
	must(t, r.EachEntry(table, func(*Entry, *Table) error { return nil }))
	return padded(data, max(len(data), int((r.text.weight-freeWeight)/r.text.growth)+64)), r.text.weight
}

// The limit on an index's weight is one on memory only if no tree takes much more than it weighs.
func TestATreeBelowTheLimitsTakesMemoryByItsWeight(t *testing.T) {
	for name, tree := range costlyTrees {
		for _, count := range []int{2000, 8000} {
			data, weight := tree.smallest(t, count)
			allocated := allocatedBy(func() { mustDecode(t, data).Content() })
			if allocated > 4*uint64(weight)+512<<10 {
				t.Errorf("%s: %d of them weigh %d KiB, and took %d", name, count, weight>>10, allocated>>10)
			}
		}
	}
}
