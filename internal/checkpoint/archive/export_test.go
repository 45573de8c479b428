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
	v.writeOld(files{"a": "1", "b": "2"})
	v.write(files{"status": "done"})
	once(server, gcstest.Insert, "out/a", forbidden)
	if result, err := v.try(t.Context()); err == nil || !strings.Contains(err.Error(), `"a"`) || result.ID == "" || result.Exported != 1 {
		t.Errorf("%+v, %v", result, err)
	}
	expectLatest(t, server, v.tree())
	expectObjects(t, server, "out/", files{"b": "2"})
	v.save(nil)
	expectObjects(t, server, "out/", files{"a": "1", "b": "2", "status": "done"})
}

func TestAnExportThatSelectsNothingSaysSo(t *testing.T) {
	v := newVM(t, start(t)).exporting("out/", "*.csv")
	if !v.save(files{"a.tsv": "1"}).NothingToExport || v.save(files{"a.csv": "1"}).NothingToExport || v.save(nil).NothingToExport {
		t.Error("it must hold only while no file matches")
	}
}

func TestAnExportNeverReplacesTheAgentsOwnObjects(t *testing.T) {
	server := start(t)
	v := newVM(t, server).exporting(prefix, "*.json")
	v.writeOld(files{"status.json": "1"})
	v.write(files{format.ManifestName: "{}"})
	if result, err := v.try(t.Context()); err == nil || result.Exported != 1 {
		t.Errorf("%+v, %v", result, err)
	}
	expectLatest(t, server, v.tree())
}
