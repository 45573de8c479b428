package model

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"spot-agent/internal/checkpoint/archive"
	"spot-agent/internal/store"
)

const manifestName = "spot-agent-manifest.json"

// shadow is what the store holds, going by the writes that landed. It reads the format with code of its own.
type shadow struct {
	objects map[string][]byte
	indexes map[string]*indexed
	// everNeeded has the packs that a kept checkpoint has used.
	everNeeded map[string]bool
	// history has each manifest that was written, and listing is the one in force.
	history []*listing
	*listing
	isLost bool
}

func newShadow() shadow {
	return shadow{objects: map[string][]byte{}, indexes: map[string]*indexed{}, everNeeded: map[string]bool{}, listing: &listing{}}
}

// listing is a manifest.
type listing struct {
	data []byte
	// kept is newest first, and indexOf names the index of each.
	kept    []*commit
	indexOf map[*commit]string
}

func (l *listing) latest() *commit {
	if i := slices.IndexFunc(l.kept, func(c *commit) bool { return !c.isAside }); i >= 0 {
		return l.kept[i]
	}
	return nil
}

// indexed is what an index needs.
type indexed struct {
	packs []string
	// blocks has the size for each place. Uploads that overlap may each send a block, and both are then needed.
	blocks map[string]int
}

// observe follows each request that lands.
func (w *world) observe(r *request) {
	t := r.task
	switch {
	case r.op == "read" && r.name == manifestName:
		t.sawNoManifest = r.err != nil || w.isLost || t.kind == "prune" && t.sawNoManifest
	case r.op == "read" && r.isPack() && t.kind == "restore" && errors.Is(r.err, store.ErrNotFound):
		w.seen[overtaken]++
	case r.op == "replace" && errors.Is(r.err, store.ErrConflict):
		w.seen[commitRace]++
	case r.op == "list" && r.name == "commits/":
		t.listedCopies = r.sent
	case !r.isWrite():
	case r.err != nil:
		w.fail("the store refused to %s %s: %v", r.op, r.name, r.err)
	case r.op == "create":
		w.objects[r.name] = r.data
		t.wroteIndex = t.wroteIndex || strings.HasPrefix(r.name, "indexes/")
	case r.op == "delete":
		if r.isPack() && !w.everNeeded[r.name] {
			w.seen[abandonment]++
		}
		delete(w.objects, r.name)
		w.checkWhole()
	default:
		next, made := w.readManifest(t, r.data), r.sent
		if r.expectsNone { // a look at the copies comes in between
			made = t.listedCopies
		}
		w.judgeWrite(t, next, made)
		w.history, w.isLost = append(w.history, next), false
		w.setListing(next)
	}
}

func (w *world) setListing(l *listing) {
	w.listing = l
	for _, t := range w.tasks {
		t.listings = append(t.listings, l)
	}
	w.checkWhole()
}

// readManifest knows a checkpoint by the upload whose write first listed it.
func (w *world) readManifest(writer *task, data []byte) *listing {
	var manifest struct {
		Checkpoints []struct {
			ID    string
			Aside bool
			Index struct{ ID string }
		}
	}
	w.must(json.Unmarshal(data, &manifest))
	l := &listing{data: data, indexOf: map[*commit]string{}}
	for i, listed := range manifest.Checkpoints {
		c := w.commits[listed.ID]
		if c == nil && i == 0 && writer.kind == "upload" && (writer.commit == nil || time.Since(writer.beganAt) > day) {
			// After a day, nothing tells a write whose reply was lost from an upload that was abandoned.
			c = &commit{id: listed.ID, isAside: listed.Aside, version: writer.before.version, vm: writer.vm, number: len(w.commits)}
			w.commits[c.id], writer.commit = c, c
		} else if !slices.Contains(w.kept, c) || c.isAside != listed.Aside {
			w.fail("%s lists %s, which is neither its own nor kept", writer, listed.ID)
		}
		l.kept, l.indexOf[c] = append(l.kept, c), "indexes/"+listed.Index.ID+".jsonl.gz"
	}
	return l
}

// lastCopied returns the place in the history of the last manifest that has a copy, or -1.
func (w *world) lastCopied() int {
	for i, l := range slices.Backward(w.history) {
		for name, data := range w.objects {
			if strings.HasPrefix(name, "commits/") && bytes.Equal(data, l.data) {
				return i
			}
		}
	}
	return -1
}

// checkWhole holds at every moment. Objects never change, so each index is put together only once.
func (w *world) checkWhole() {
	for _, c := range w.kept {
		name := w.indexOf[c]
		if w.indexes[name] == nil {
			w.indexes[name] = w.readIndex(c, name)
		}
		for _, needed := range append([]string{name}, w.indexes[name].packs...) {
			w.objectOf(c, needed)
			w.everNeeded[needed] = true
		}
	}
}

func (w *world) objectOf(c *commit, name string) []byte {
	data, exists := w.objects[name]
	if !exists {
		w.fail("%s is kept, but its %s is gone", c, name)
	}
	return data
}

func (w *world) readIndex(c *commit, name string) *indexed {
	text, err := gzip.NewReader(bytes.NewReader(w.objectOf(c, name)))
	w.must(err)
	ix, found := &indexed{blocks: map[string]int{}}, files{}
	var blocks [][]byte
	for lines := json.NewDecoder(text); lines.More(); {
		var line struct {
			Object, SHA256, Type, Path string
			Pack, Offset, Size         int
			Blocks                     []int
		}
		w.must(lines.Decode(&line))
		switch {
		case line.Object != "":
			ix.packs = append(ix.packs, line.Object)
		case line.SHA256 != "":
			pack := ix.packs[line.Pack]
			blocks = append(blocks, w.objectOf(c, pack)[line.Offset:][:line.Size])
			ix.blocks[fmt.Sprint(pack, " ", line.Offset)] = line.Size
		case line.Type == "file":
			var content strings.Builder
			for _, block := range line.Blocks {
				content.Write(blocks[block])
			}
			found[line.Path] = content.String()
		}
	}
	if !maps.Equal(found, c.version.files) {
		w.fail("%s does not have the files of %s", name, c)
	}
	return ix
}

// checkTidy follows a prune at rest. It asks the store itself what it holds.
func (w *world) checkTidy() {
	if len(w.history) == 0 {
		return // with no manifest, nothing says that the objects are the agent's to delete
	}
	blocks := map[string]int{}
	for _, name := range w.indexOf {
		maps.Copy(blocks, w.indexes[name].blocks)
	}
	var needed, packed int64
	for _, size := range blocks {
		needed += int64(size)
	}
	var packs, others []string
	w.must(w.network.List(context.Background(), "", func(o store.Object) {
		if strings.HasPrefix(o.Name, "packs/") {
			packed, packs = packed+o.Size, append(packs, fmt.Sprint(o.Name, " ", o.Size))
		} else {
			others = append(others, o.Name)
		}
	}))
	if packed > 2*needed {
		for _, c := range w.kept {
			w.note("%s uses %s", c, w.indexes[w.indexOf[c]].packs)
		}
		w.fail("the packs have %d bytes, and the kept checkpoints need %d: %q", packed, needed, packs)
	}
	if len(others) != len(w.kept)+2 || w.lastCopied() != len(w.history)-1 {
		w.fail("want %d indexes, the manifest and its copy, but the store has %q", len(w.kept), others)
	}
}

// restoreAll has a fresh VM fetch each kept checkpoint by name, and the latest with no name.
func (w *world) restoreAll() {
	restore := func(c *commit, opts archive.RestoreOptions) {
		v := w.newVM()
		if _, err := v.agent.Restore(context.Background(), opts); err != nil || !maps.Equal(w.readFiles(v.path()), c.version.files) {
			w.fail("%s does not come back (error: %v)", c, err)
		}
		w.must(os.RemoveAll(v.dir))
	}
	for _, c := range w.kept {
		restore(c, archive.RestoreOptions{Checkpoint: c.id})
	}
	if c := w.latest(); c != nil {
		restore(c, archive.RestoreOptions{})
	}
}
