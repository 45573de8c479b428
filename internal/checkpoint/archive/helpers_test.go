package archive

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"

	"spot-agent/internal/checkpoint/archive/archivetest"
	"spot-agent/internal/store"
	"spot-agent/internal/store/gcs/gcstest"
)

// testPart is the size of a part in tests, so that small files have many.
const (
	testPart = 4 << 10
	prefix   = "run/"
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
		Client:    store.Options{Emulator: server.Host},
	})
	a.minPart, a.maxPart = testPart, testPart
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
	v.write(f)
	result, err := v.try(v.t.Context())
	if err != nil || result.Warning != nil {
		v.t.Errorf("upload: %v, warning: %v", err, result.Warning)
	}
	return result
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
	deleted, err := v.Prune(v.t.Context())
	if err != nil {
		v.t.Errorf("prune: %v", err)
	}
	return deleted
}

func (v vm) expect(want map[string]string) {
	v.t.Helper()
	if diff := cmp.Diff(want, v.tree()); diff != "" {
		v.t.Errorf("the tree differs (-want +got):\n%s", diff)
	}
	if left, _ := filepath.Glob(filepath.Join(filepath.Dir(v.Path), stagingName+"*")); left != nil {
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

// watchWrites returns a function that lists the files written since, by their last name.
func watchWrites(server *gcstest.Server) func() []string {
	var mu sync.Mutex
	var names []string
	server.SetHook(func(r gcstest.Request) gcstest.Fault {
		mu.Lock()
		defer mu.Unlock()
		if is(r, gcstest.Insert, filesFolder) || is(r, gcstest.Insert, partsFolder) {
			names = append(names, filepath.Base(r.Object))
		}
		return nil
	})
	return func() []string {
		mu.Lock()
		defer mu.Unlock()
		return slices.Compact(slices.Sorted(slices.Values(names)))
	}
}

func fileObject(id, name string) string { return prefix + filesFolder + id + "/" + name }
