package storage

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"spot-agent/event"
	"spot-agent/handlers/finding"
	"spot-agent/internal/checkpoint/format"
	"spot-agent/internal/store/gcs/gcstest"
	"spot-agent/test/internal/harness"
	"spot-agent/watcher/gce"
)

func TestAnOddTreeReachesAnotherVM(t *testing.T) {
	server := start(t)
	v := newVM(t, server, restoring)
	v.write(files{
		"with space/a b.txt": "1", "#hash": "2", "100%": "3", "%2F": "4", "what?x=1&y": "5", "a+b": "6", "-rf": "7",
		"модель/权重/وزن.bin": "8", "empty": "", "large.bin": random(1, 9*mib), "line\nbreak": "9", "latin1-\xe9": "10",
	})
	old := time.Date(2020, 2, 2, 2, 2, 2, 123456789, time.UTC)
	harness.Must(t, os.Mkdir(filepath.Join(v.data, "empty folder"), 0o710))
	harness.Must(t, os.Symlink("../config.yaml", filepath.Join(v.data, "link")))
	harness.Must(t, os.Chmod(filepath.Join(v.data, "100%"), 0o500))
	harness.Must(t, os.Chtimes(filepath.Join(v.data, "#hash"), old, old))
	if os.Geteuid() == 0 {
		harness.Must(t, os.Chown(filepath.Join(v.data, "a+b"), 1234, 5678))
	}

	expectText(t, v.preempt(event.OK).Detail, `^uploaded 13 files \(9.0 MiB\) to gs://checkpoints/run: sent 9.0 MiB at [\d.]+ .iB/s; checkpoint [^;]*$`)
	expectLatest(t, server, v.tree())

	v.write(files{"#hash": "changed"})
	expectText(t, v.preempt(event.OK).Detail, `sent 7 B at .*, reused 9.0 MiB; checkpoint [^;]*$`)
	expectLatest(t, server, v.tree())
}

func TestOnlyAConfirmedCheckpointReplacesTheLast(t *testing.T) {
	server := start(t)
	v := newVM(t, server, upload+", command: mkdir data && echo good >data/model")
	v.preempt(event.OK)
	good := v.tree()

	v.configure("", upload+", command: echo torn >data/model; exit 1")
	v.preempt(event.Failed)

	// A process that ends as a shell does on the signal says nothing of having saved.
	job := harness.Start(t, v.Command("sh", "-c", `trap 'exit 143' TERM; echo $$ >pid; touch up; while :; do sleep 0.05; done`))
	v.AwaitFile("up")
	v.configure("", upload+", signal: TERM, process: {pidfile: pid}, until: {exit: true}")
	expectText(t, v.preempt(event.Failed).Error, `does not show that it saved.*not confirmed by the job.*kept the earlier version of "model"`)
	job.Wait()

	harness.Must(t, os.Remove(filepath.Join(v.data, "model")))
	v.configure("", upload)
	expectText(t, v.preempt(event.Failed).Error, "nothing to upload: .* holds no files")
	v.configure("", upload+", optional: true")
	v.preempt(event.Skipped)
	expectLatest(t, server, good)
}

func TestACutUploadSaysWhatWasLeft(t *testing.T) {
	server := start(t)
	v := newVM(t, server, upload)
	v.write(files{"small": "1"})
	v.preempt(event.OK)
	good := v.tree()

	v.write(files{"large": random(1, mib/2)})
	inflict(server, gcstest.Insert, format.PackFolder, gcstest.Status(http.StatusServiceUnavailable, "busy"))
	// A loaded machine may need longer to get as far as the fault.
	var outcome event.Outcome
	for timeout := 2; timeout < 30 && !strings.Contains(outcome.Error, "last fault"); timeout *= 2 {
		v.configure("", fmt.Sprint(upload, ", timeout: ", timeout))
		outcome = v.preempt(event.Timeout)
	}
	expectText(t, outcome.Error, `still uploading to gs://checkpoints/run: sent 0 B at 0 B/s, reused 1 B, 512.0 KiB of 512.0 KiB left.*; waiting longest for "large"; last fault: HTTP 503 "busy"`)
	expectLatest(t, server, good)
}

func TestAStalledUploadNamesTheFile(t *testing.T) {
	server := start(t)
	v := newVM(t, server, upload)
	v.write(files{"a": "1", "z": "2"})
	v.Run(0, "save")

	v.write(files{"shards/7.pt": random(1, 1000)})
	inflict(server, gcstest.Insert, format.PackFolder, gcstest.Stall)
	// A loaded machine may need longer to get as far as the stall.
	var outcome event.Outcome
	for timeout := 2; timeout < 30 && !strings.Contains(outcome.Error, "waiting longest"); timeout *= 2 {
		v.configure("", fmt.Sprint(upload, ", timeout: ", timeout))
		outcome = v.preempt(event.Timeout)
	}
	expectText(t, outcome.Error, `still uploading .*; waiting longest for "shards/7.pt"`)
}

func TestThePrefixMayHoldTheVMsName(t *testing.T) {
	server := start(t)
	named := func(name string) vm {
		v := newVM(t, server, "restore: true, upload: 'gs://checkpoints/${SPOT_INSTANCE}/run'")
		v.Metadata.Set(gce.Name, name)
		return v
	}
	first := named("worker-1")
	first.write(files{"model": "1"})
	first.preempt(event.OK)

	expectText(t, named("worker-2").restore(0), "nothing to restore: gs://checkpoints/worker-2/run has no checkpoint")
	recreated := named("worker-1")
	recreated.restore(0)
	recreated.expect(first.tree())
}

func TestTheDaemonPrunesBetweenEvents(t *testing.T) {
	server := start(t)
	server.Put("run/packs/notes.txt", []byte("not the agent's"))
	v := newVM(t, server, upload+", keep: 2, command: echo $SPOT_EVENT_ID >data/model")
	v.write(files{"vocabulary": "never changes"})
	v.Daemon()
	for range 4 {
		v.Run(0, "rehearse", "--yes")
	}
	harness.Eventually(t, "pruning", func() bool { return len(server.Names("run/"+format.IndexFolder)) == 2 })
	expectText(t, v.restore(0, "job", "--list"), "job: 2 checkpoints", "spot-sim +rehearsal .* latest")
	expectLatest(t, server, v.tree())
	if len(packsWith(server, "not the agent's")) != 1 {
		t.Error("pruning took an object of someone else")
	}
}

func TestDoctorFindsWhatWouldStopAnUpload(t *testing.T) {
	server := start(t)
	v := newVM(t, server, upload)
	server.SetHook(func(r gcstest.Request) gcstest.Fault {
		if r.Op == gcstest.Insert || r.Op == gcstest.Delete {
			t.Errorf("doctor had a side effect: %v", r)
		}
		return nil
	})
	v.expectFinding("bucket", finding.Pass, "can be written")

	for permission, status := range map[string]finding.Status{"storage.objects.create": finding.Fail, "storage.objects.delete": finding.Fail, "storage.objects.get": finding.Warn} {
		inflict(server, gcstest.Ask, "", gcstest.Withhold(permission))
		v.expectFinding("bucket", status, "does not grant "+permission)
	}
	inflict(server, gcstest.List, "", gcstest.Status(http.StatusForbidden, "no"))
	v.expectFinding("bucket", finding.Fail, "roles/storage.objectUser")
	inflict(server, gcstest.Ask, "", gcstest.Status(http.StatusNotFound, "an emulator"))
	v.expectFinding("bucket", finding.Warn, "does not say who may write")

	v.configure("", "upload: gs://no-such-bucket/run")
	v.expectFinding("bucket", finding.Fail, "the bucket does not exist")

	v.Metadata.Set("instance/service-accounts/default/scopes", "https://www.googleapis.com/auth/devstorage.read_only\n")
	v.expectFinding("scope", finding.Fail, "--scopes=cloud-platform")
}
