package repo

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/google/go-cmp/cmp"

	"spot-agent/internal/checkpoint/chunk"
	"spot-agent/internal/checkpoint/format"
	"spot-agent/internal/checkpoint/format/index"
	"spot-agent/internal/checkpoint/format/manifest"
	"spot-agent/internal/store"
	"spot-agent/internal/store/gcs"
	"spot-agent/internal/store/gcs/gcstest"
)

const (
	day       = 24 * time.Hour
	blockSize = 1000
)

func TestMain(m *testing.M) {
	if err := os.Setenv("GCE_METADATA_HOST", "127.0.0.1:1"); err != nil {
		panic(err)
	}
	m.Run()
}

// fixture is a store that a test fills by hand.
type fixture struct {
	Repo
	t      *testing.T
	server *gcstest.Server
	keep   int
	// letters names the blocks of each checkpoint.
	letters map[string]string
}

func newFixture(t *testing.T) *fixture {
	t.Parallel()
	return openFixture(t)
}

func openFixture(t *testing.T) *fixture {
	t.Helper()
	server := gcstest.Start(t, gcstest.Options{PageSize: 7})
	s, err := gcs.Open(store.Location{Scheme: "gs", Bucket: gcstest.Bucket}, store.Options{Emulator: server.Host})
	must(t, err)
	return &fixture{Repo: Repo{s}, t: t, server: server, keep: 1, letters: map[string]string{}}
}

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

// contentOf makes a block of each letter.
func contentOf(letters string) (data []byte) {
	for _, letter := range letters {
		data = append(data, strings.Repeat(string(letter), blockSize)...)
	}
	return data
}

func (f *fixture) head() *Head {
	f.t.Helper()
	head, err := f.ReadHead(f.t.Context())
	must(f.t, err)
	return head
}

// upload is all of a checkpoint but its commit.
type upload struct {
	manifest.Checkpoint
	// pack has the blocks that were new, if any.
	pack string
}

// send stores one file, and reuses each block that a kept checkpoint has.
func (f *fixture) send(began time.Time, letters string) upload {
	f.t.Helper()
	type held struct {
		pack   *index.Pack
		offset int64
	}
	head, stock := f.head(), map[format.Hash]held{}
	for _, c := range head.Checkpoints {
		table, err := f.ReadTable(f.t.Context(), c.Index)
		must(f.t, err)
		for _, b := range table.Blocks {
			stock[b.Hash] = held{&table.Packs[b.Pack], b.Offset}
		}
	}
	id := head.NewID(began)
	pack, data := &index.Pack{Name: format.NewPackName(id)}, []byte(nil)
	ix := &index.Index{Header: index.Header{ID: id, BlockSize: chunk.MinAverage}, Entries: []index.Entry{{Path: index.RootPath, Kind: index.File, Size: int64(len(letters) * blockSize)}}}
	var packs []*index.Pack
	for i, letter := range letters {
		block := contentOf(string(letter))
		at, found := stock[sha256.Sum256(block)]
		if !found {
			at, data = held{pack, int64(len(data))}, append(data, block...)
		}
		place := slices.IndexFunc(packs, func(p *index.Pack) bool { return p.Name == at.pack.Name })
		if place < 0 {
			place, packs = len(packs), append(packs, at.pack)
		}
		ix.Blocks = append(ix.Blocks, index.Block{Hash: sha256.Sum256(block), Pack: int32(place), Offset: at.offset, Size: blockSize})
		ix.Entries[0].Blocks = append(ix.Entries[0].Blocks, index.Ref(i))
	}
	if pack.Size, pack.CRC = int64(len(data)), store.CRC(0).Update(data); data != nil {
		f.server.Put(pack.Name, data)
	}
	for _, p := range packs {
		ix.Packs = append(ix.Packs, *p)
	}
	encoded, err := ix.Encode()
	must(f.t, err)
	ref, err := f.WriteIndex(f.t.Context(), id, encoded)
	must(f.t, err)
	f.letters[id] = letters
	return upload{manifest.Checkpoint{ID: id, Created: began.UTC(), Index: ref}, pack.Name}
}

// commit makes no copy of the manifest.
func (f *fixture) commit(c manifest.Checkpoint, now time.Time) *manifest.Manifest {
	f.t.Helper()
	head := f.head()
	next := head.Next(now)
	next.Retire([]string{c.ID}, time.Time{})
	next.Add(c, f.keep, now)
	must(f.t, f.Commit(f.t.Context(), head, next))
	return next
}

// save adds a checkpoint that follows the latest.
func (f *fixture) save(letters string) upload {
	f.t.Helper()
	u := f.send(time.Now(), letters)
	if latest := f.head().Latest(); latest != nil {
		u.Parent = latest.ID
	}
	must(f.t, f.Copy(f.t.Context(), f.commit(u.Checkpoint, time.Now())))
	return u
}

// sendV1 stores one file as version 1 did. Its pack is that file's object.
func (f *fixture) sendV1(began time.Time, letters string, aside bool) upload {
	id, data := format.NewID(began), contentOf(letters)
	object := format.FilesFolder + id + "/file"
	var zipped bytes.Buffer
	zipper := gzip.NewWriter(&zipped)
	lines := json.NewEncoder(zipper)
	must(f.t,
		lines.Encode(map[string]any{"version": 1, "id": id, "created": began, "files": 1, "bytes": len(data), "aside": aside}),
		lines.Encode(map[string]any{
			"path": ".", "type": "file", "size": len(data), "object": object,
			"crc32c": store.CRC(0).Update(data), "xxh64": binary.BigEndian.AppendUint64(nil, xxhash.Sum64(data)),
		}),
		zipper.Close())
	f.server.Put(object, data)
	f.server.Put(format.IndexName(id), zipped.Bytes())
	f.letters[id] = letters
	return upload{manifest.Checkpoint{ID: id}, object}
}

func (f *fixture) commitV1(u upload) {
	f.server.Put(format.ManifestName, fmt.Appendf(nil, `{"version": 1, "checkpoints": [{"id": %q}]}`, u.ID))
}

func (f *fixture) prune() int {
	f.t.Helper()
	pruned, err := f.Prune(f.t.Context(), day)
	must(f.t, err)
	return pruned.Deleted
}

// expectKept takes checkpoints newest first, and reads each one's file back.
func (f *fixture) expectKept(want ...upload) {
	f.t.Helper()
	var wanted, kept []string
	for _, u := range want {
		wanted = append(wanted, u.ID)
	}
	for _, c := range f.head().Checkpoints {
		kept = append(kept, c.ID)
		ix, err := f.ReadIndex(f.t.Context(), c.Index)
		must(f.t, err)
		var data bytes.Buffer
		for _, ref := range ix.Entries[0].Blocks {
			b := ix.Blocks[ref]
			pack := ix.Packs[b.Pack].Object()
			must(f.t, f.Verify(f.t.Context(), pack), f.ReadRange(f.t.Context(), pack, b.Offset, b.Size, &data))
		}
		if !bytes.Equal(data.Bytes(), contentOf(f.letters[c.ID])) {
			f.t.Errorf("%s does not have the blocks %q", c.ID, f.letters[c.ID])
		}
	}
	if diff := cmp.Diff(wanted, kept); diff != "" {
		f.t.Errorf("checkpoints (-want +got):\n%s", diff)
	}
}

func (f *fixture) expectObjects(prefix string, want ...string) {
	f.t.Helper()
	if diff := cmp.Diff(slices.Sorted(slices.Values(want)), f.server.Names(prefix)); diff != "" {
		f.t.Errorf("objects in %q (-want +got):\n%s", prefix, diff)
	}
}

func (f *fixture) expectPacked(blocks int) {
	f.t.Helper()
	size := 0
	for _, name := range f.server.Names(format.PackFolder) {
		size += len(f.server.Get(name))
	}
	if size != blocks*blockSize {
		f.t.Errorf("the packs have %d bytes, want %d blocks", size, blocks)
	}
}

// hooked shows each request to a hook, which makes it or does otherwise.
type hooked struct {
	store.Store
	hook func(op, name string, request func() error) error
}

func (h hooked) Create(ctx context.Context, want store.Object, src io.ReaderAt) error {
	return h.hook("create", want.Name, func() error { return h.Store.Create(ctx, want, src) })
}

func (h hooked) Replace(ctx context.Context, name string, data []byte, generation int64) error {
	return h.hook("replace", name, func() error { return h.Store.Replace(ctx, name, data, generation) })
}

func (h hooked) Delete(ctx context.Context, name string) error {
	return h.hook("delete", name, func() error { return h.Store.Delete(ctx, name) })
}

func (h hooked) List(ctx context.Context, prefix string, visit func(store.Object)) error {
	return h.hook("list", prefix, func() error { return h.Store.List(ctx, prefix, visit) })
}

func (h hooked) Read(ctx context.Context, name string, limit int64) (data []byte, generation int64, err error) {
	err = h.hook("read", name, func() (err error) {
		data, generation, err = h.Store.Read(ctx, name, limit)
		return err
	})
	return data, generation, err
}

// once returns the store as one VM sees it, whose first matching request goes to instead. There must be one.
func (f *fixture) once(op, prefix string, instead func(request func() error) error) Repo {
	var wasMet atomic.Bool
	f.t.Cleanup(func() {
		if !wasMet.Load() {
			f.t.Errorf("there was no request to %s %s", op, prefix)
		}
	})
	return Repo{hooked{f.Store, func(gotOp, name string, request func() error) error {
		if gotOp == op && strings.HasPrefix(name, prefix) && !wasMet.Swap(true) {
			return instead(request)
		}
		return request()
	}}}
}

// before lets another VM act while a request is on its way.
func (f *fixture) before(op, prefix string, meanwhile func()) Repo {
	return f.once(op, prefix, func(request func() error) error {
		meanwhile()
		return request()
	})
}

var errCut = errors.New("the power went")

// cutAfter fails every write but the first few.
func (f *fixture) cutAfter(writes int64) Repo {
	var made atomic.Int64
	return Repo{hooked{f.Store, func(op, _ string, request func() error) error {
		if op != "read" && op != "list" && made.Add(1) > writes {
			return errCut
		}
		return request()
	}}}
}
