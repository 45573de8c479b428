package storage

import (
	"net/http"
	"slices"
	"testing"

	"spot-agent/event"
	"spot-agent/handlers/finding"
	"spot-agent/internal/store/gcs/gcstest"
)

const exporting = restoring + ", export: {to: 'gs://" + gcstest.Bucket + "/results/${SPOT_INSTANCE}', files: ['*.csv', status.json]}"

func expectExported(t *testing.T, server *gcstest.Server, want files) {
	t.Helper()
	const prefix = "results/spot-sim/"
	names := server.Names("results/")
	for name, content := range want {
		if !slices.Contains(names, prefix+name) {
			t.Errorf("%s is missing", name)
		} else if got := string(server.Get(prefix + name)); got != content {
			t.Errorf("%s holds %q, want %q", name, got, content)
		}
	}
	if len(names) != len(want) {
		t.Errorf("exported: %q", names)
	}
}

func TestExportedFilesArePlainObjectsOfTheLatestCheckpoint(t *testing.T) {
	server := start(t)
	v := newVM(t, server, exporting)
	v.expectFinding("export", finding.Pass, "gs://checkpoints/results/spot-sim")
	v.write(files{"model": "weights", "eval/a b.csv": "1,2", "status.json": "1"})
	expectText(t, v.preempt(event.OK).Detail, "; exported 2 files$")
	expectExported(t, server, files{"eval/a b.csv": "1,2", "status.json": "1"})

	v.write(files{"status.json": "20"})
	expectText(t, v.preempt(event.OK).Detail, "; exported 1 file$")
	stranger := newVM(t, server, exporting)
	stranger.write(files{"status.json": "from scratch"})
	expectText(t, stranger.preempt(event.Failed).Error, "set aside")
	expectExported(t, server, files{"eval/a b.csv": "1,2", "status.json": "20"})
}

func TestAFailedExportKeepsItsCheckpointAndIsTriedAgain(t *testing.T) {
	server := start(t)
	v := newVM(t, server, exporting)
	v.write(files{"model": "weights", "status.json": "1"})
	inflict(server, gcstest.Insert, "results/", gcstest.Status(http.StatusForbidden, "no"))
	expectText(t, v.preempt(event.Failed).Error, "^uploaded 2 files .*, but could not export 1 file to gs://checkpoints/results/spot-sim")
	expectLatest(t, server, v.tree())

	server.SetHook(nil)
	expectText(t, v.preempt(event.OK).Detail, "unchanged since .*; exported 1 file$")
	expectExported(t, server, files{"status.json": "1"})
}

func TestAnExportToAFolder(t *testing.T) {
	v := newVM(t, start(t), upload+", export: {to: 'file://$DIR/results', files: ['*.csv']}")
	v.write(files{"model": "weights", "eval/loss.csv": "1,2"})
	v.Run(0, "save")
	if expectNames(t, v.Path("results"), "eval/loss.csv"); v.Read("results/eval/loss.csv") != "1,2" {
		t.Errorf("it holds %q", v.Read("results/eval/loss.csv"))
	}
}

func TestAnExportReplacesWhatOthersHaveWrittenOrDeleted(t *testing.T) {
	server := start(t)
	first, second := newVM(t, server, exporting), newVM(t, server, exporting)
	mine := files{"a.csv": "1", "b.csv": "2", "status.json": "first"}
	first.write(mine)
	first.save(0)
	second.restore(0)
	second.write(files{"status.json": "other"})
	second.save(0)
	first.restore(0, "--keep-local")
	expectText(t, first.save(0), "; exported 1 file\n")
	expectExported(t, server, mine)

	server.Remove("results/spot-sim/a.csv")
	server.Put("results/spot-sim/b.csv", []byte("3"))
	expectText(t, first.save(0), "; exported 2 files\n")
	expectExported(t, server, mine)
}

func TestAnExportSaysWhatItHeldBack(t *testing.T) {
	v := newVM(t, start(t), exporting)
	v.writeOld("data/a\tb.csv", "1")
	v.write(files{"status.json": "1"})
	expectText(t, v.save(1), "could not export 1 file .*leave it out of `export.files`; the newest file, \"status.json\", is held back")
}
