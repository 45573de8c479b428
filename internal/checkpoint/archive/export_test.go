package archive

import (
	"context"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"

	"spot-agent/internal/checkpoint/format"
	"spot-agent/internal/store"
	"spot-agent/internal/store/gcs/gcstest"
)

func (v vm) exporting(to string, lines ...string) vm {
	v.Export = Export{Files: globs(v.t, lines...), To: func(context.Context) (store.Location, error) {
		return store.Location{Scheme: "gs", Bucket: gcstest.Bucket, Prefix: to}, nil
	}}
	return v
}

func expectObjects(t *testing.T, server *gcstest.Server, folder string, want files) {
	t.Helper()
	got := files{}
	for _, name := range server.Names(folder) {
		got[strings.TrimPrefix(name, folder)] = string(server.Get(name))
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("objects (-want +got):\n%s", diff)
	}
}

func TestExportsFollowEachCommitWithTheNewestLast(t *testing.T) {
	server := start(t)
	v := newVM(t, server).exporting("out/", "*.json", "results/")
	v.writeOld(files{"model": "0", "results/a b.csv": "1", "results/z.csv": "2"})
	var written []string
	var mu sync.Mutex
	server.SetHook(func(r gcstest.Request) gcstest.Fault {
		mu.Lock()
		defer mu.Unlock()
		if is(r, gcstest.Insert, "out/") || is(r, gcstest.Insert, format.ManifestName) {
			written = append(written, r.Object)
		}
		return nil
	})
	if v.save(files{"done.json": "3"}).Exported != 3 || written[0] != prefix+format.ManifestName || written[3] != "out/done.json" {
		t.Errorf("wrote %v", written)
	}
	if result := v.restarted().save(files{"done.json": "4"}); result.Exported != 1 {
		t.Errorf("exported %d", result.Exported)
	}
	v.prune()
	expectObjects(t, server, "out/", files{"results/a b.csv": "1", "results/z.csv": "2", "done.json": "4"})
}

func TestWorkThatIsSetAsideIsNotExported(t *testing.T) {
	server := start(t)
	first, second := newVM(t, server).exporting("out/", "status"), newVM(t, server).exporting("out/", "status")
	second.MustRestore = true
	first.save(files{"status": "step 5000"})
	second.save(files{"status": "step 1"})
	expectObjects(t, server, "out/", files{"status": "step 5000"})
}

func TestAnExportThatFailsLeavesTheCheckpointAndIsTriedAgain(t *testing.T) {
	server := start(t)
	v := newVM(t, server).exporting("out/", "*")
	v.write(files{"a": "1", "b": "2"})
	once(server, gcstest.Insert, "out/a", forbidden)
	if result, err := v.try(t.Context()); err == nil || !strings.Contains(err.Error(), `"a"`) || result.ID == "" || result.Exported != 1 {
		t.Errorf("%+v, %v", result, err)
	}
	expectLatest(t, server, v.tree())
	v.save(nil)
	expectObjects(t, server, "out/", files{"a": "1", "b": "2"})
}

func TestAnExportNeverReplacesTheAgentsOwnObjects(t *testing.T) {
	server := start(t)
	v := newVM(t, server).exporting(prefix, "*.json")
	v.write(files{format.ManifestName: "{}", "status.json": "1"})
	if result, err := v.try(t.Context()); err == nil || result.Exported != 1 {
		t.Errorf("%+v, %v", result, err)
	}
	expectLatest(t, server, v.tree())
}
