package archive

import (
	"context"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"spot-agent/internal/checkpoint/archive/archivetest"
	"spot-agent/internal/checkpoint/chunk"
	"spot-agent/internal/checkpoint/format/index"
	"spot-agent/internal/checkpoint/tree"
	"spot-agent/internal/store"
	"spot-agent/internal/store/gcs/gcstest"
)

const (
	// block is the average size of one in a small checkpoint.
	block  = chunk.MinAverage
	prefix = "run/"
)

type files = map[string]string

var random = archivetest.Random

// vm is an Archive with a disk of its own.
type vm struct {
	*Archive
	t *testing.T
}

func start(t *testing.T) *gcstest.Server {
	t.Parallel()
	return gcstest.Start(t, gcstest.Options{PageSize: 7})
}

func newVM(t *testing.T, server *gcstest.Server) vm {
	disk := t.TempDir()
	a := New(Config{
		Location:  store.Location{Scheme: "gs", Bucket: gcstest.Bucket, Prefix: prefix},
		Path:      filepath.Join(disk, "data", "ckpt"),
		StateFile: filepath.Join(disk, "state", "ckpt.json"),
		SpareFile: filepath.Join(disk, "run", "ckpt.json"),
		Client:    store.Options{Emulator: server.Host},
	})
	return vm{Archive: a, t: t}
}

// restarted returns the same VM with a new agent process.
func (v vm) restarted() vm {
	a := New(v.Config)
	a.tuning = v.tuning
	return vm{Archive: a, t: v.t}
}

func (v vm) file(name string) string { return filepath.Join(v.Path, name) }

func (v vm) write(f files) { archivetest.Write(v.t, v.Path, f) }

func (v vm) tree() map[string]string { return archivetest.Describe(v.t, v.Path) }

func (v vm) try(ctx context.Context) (UploadResult, error) {
	return v.Upload(ctx, UploadOptions{Instance: "vm", Reason: "preemption"})
}

// save writes f and uploads the tree.
func (v vm) save(f files) UploadResult {
	v.t.Helper()
	return v.saveFor("preemption", f)
}

func (v vm) saveFor(reason string, f files) UploadResult {
	v.t.Helper()
	v.write(f)
	result, err := v.Upload(v.t.Context(), UploadOptions{Instance: "vm", Reason: reason})
	if err != nil || result.Warning != nil {
		v.t.Errorf("upload: %v, warning: %v", err, result.Warning)
	}
	return result
}

func (r UploadResult) isAside() bool { return r.Setback != nil }

// kept lists the IDs of the store's checkpoints, newest first.
func (v vm) kept() (ids []string) {
	v.t.Helper()
	checkpoints, err := v.Checkpoints(v.t.Context())
	must(v.t, err)
	for _, c := range checkpoints {
		ids = append(ids, c.ID)
	}
	return ids
}

// indexOf reads the index of a kept checkpoint.
func (v vm) indexOf(id string) *index.Index {
	v.t.Helper()
	r, head, err := v.openHead(v.t.Context())
	must(v.t, err)
	ix, err := r.ReadIndex(v.t.Context(), head.Find(id).Index)
	must(v.t, err)
	return ix
}

// packOf names the object that holds the start of a file.
func (v vm) packOf(id, name string) string {
	v.t.Helper()
	ix := v.indexOf(id)
	return v.Location.Prefix + ix.Packs[ix.Blocks[index.ByPath(ix.Entries)[name].Blocks[0]].Pack].Name
}

func (v vm) restore(opts RestoreOptions, want Outcome) RestoreResult {
	v.t.Helper()
	result, err := v.Restore(v.t.Context(), opts)
	if err != nil || result.Outcome != want {
		v.t.Fatalf("restore: %q, %v (damage: %v), want %q", result.Outcome, err, result.Damage, want)
	}
	return result
}

func (v vm) prune() int {
	v.t.Helper()
	pruned, err := v.Prune(v.t.Context())
	if err != nil {
		v.t.Errorf("prune: %v", err)
	}
	return pruned.Deleted
}

func (v vm) expect(want map[string]string) {
	v.t.Helper()
	if diff := cmp.Diff(want, v.tree()); diff != "" {
		v.t.Errorf("the tree differs (-want +got):\n%s", diff)
	}
	if left, _ := filepath.Glob(filepath.Join(filepath.Dir(v.Path), tree.StagingName+"*")); left != nil {
		v.t.Errorf("left behind: %v", left)
	}
}

// expectLatest restores on a new VM, which must meet no damage.
func expectLatest(t *testing.T, server *gcstest.Server, want map[string]string) {
	t.Helper()
	fresh := newVM(t, server)
	if result := fresh.restore(RestoreOptions{}, Restored); result.Damage != nil {
		t.Errorf("damage: %v", result.Damage)
	}
	fresh.expect(want)
}

// expectKept restores a checkpoint by its ID on a new VM.
func expectKept(t *testing.T, server *gcstest.Server, id string, want map[string]string) {
	t.Helper()
	fresh := newVM(t, server)
	fresh.restore(RestoreOptions{Checkpoint: id}, Restored)
	fresh.expect(want)
}

// storedBytes sums up the objects whose names start alike.
func storedBytes(server *gcstest.Server, start string) (size int64) {
	for _, name := range server.Names(start) {
		size += int64(len(server.Get(name)))
	}
	return size
}

func needRoot(t *testing.T) {
	if !isRoot() {
		t.Skip("only root can make another user's files")
	}
}

func must(t *testing.T, errs ...error) {
	t.Helper()
	for _, err := range errs {
		if err != nil {
			t.Fatal(err)
		}
	}
}

func readFile(t *testing.T, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	return data
}

func is(r gcstest.Request, op gcstest.Op, inName string) bool {
	return r.Op == op && strings.Contains(r.Object, inName)
}

// once gives the first matching request a fault, or pauses it while fault runs.
func once(server *gcstest.Server, op gcstest.Op, inName string, fault func() gcstest.Fault) {
	first := make(chan struct{}, 1)
	first <- struct{}{}
	server.SetHook(func(r gcstest.Request) gcstest.Fault {
		if is(r, op, inName) {
			select {
			case <-first:
				return fault()
			default:
			}
		}
		return nil
	})
}

func forbidden() gcstest.Fault { return gcstest.Status(http.StatusForbidden, "") }
