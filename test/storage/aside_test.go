package storage

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"spot-agent/event"
	"spot-agent/handlers/finding"
	"spot-agent/internal/checkpoint/restore"
	"spot-agent/test/internal/harness"
	"spot-agent/watcher/gce"
)

func (v vm) writeOld(name, text string) {
	v.Write(name, text)
	harness.Must(v.t, os.Chtimes(v.Path(name), time.Time{}, time.Now().Add(-24*time.Hour)))
}

func (v vm) editPath(to string) {
	v.Write("config.yaml", strings.Replace(v.Read("config.yaml"), "path: "+v.data, "path: "+v.Path(to), 1))
}

func TestRestoreNamesWhatItMovesAside(t *testing.T) {
	server := start(t)
	v := saved(t, server)
	successor := newVM(t, server, restoring)
	successor.restore(0)
	successor.write(files{"model": "second"})
	successor.preempt(event.OK)

	v.writeOld("data/rsynced", "the only copy")
	run := v.Run(0, "restore")
	v.expect(successor.tree())
	var next restore.Result
	harness.Must(t, json.Unmarshal([]byte(v.restore(0, "--json")), &next))
	if len(next.EarlierAside) != 1 || v.Read(filepath.Base(next.EarlierAside[0])+"/data/rsynced") != "the only copy" {
		t.Fatalf("result: %+v", next)
	}
	for _, said := range []string{run.Stdout.String(), run.Stderr.String()} {
		harness.WantText(t, said, "moved aside", next.EarlierAside[0], "data/rsynced")
	}
	v.expectFinding("restore", finding.Warn, next.EarlierAside[0])
}

func TestRestoreRefusesAPathEditedToItsParent(t *testing.T) {
	v := newVM(t, start(t), restoring)
	v.editPath("data/ckpt")
	v.writeOld("data/dataset/train.bin", "the only copy")
	v.writeOld("data/ckpt/model", "first")
	v.preempt(event.OK)
	before := v.tree()
	v.configure("", restoring)
	expectText(t, v.restore(1), "unrelated files.*correct `path`")
	v.expect(before)
}

func TestRestoreRefusesWhileTheJobHasAFileOpen(t *testing.T) {
	v := saved(t, start(t))
	v.write(files{"model": "being written"})
	before := v.tree()
	harness.Start(t, v.Command("/bin/sh", "-c", "exec 3>>data/model; touch opened; exec sleep 600"))
	v.AwaitFile("opened")
	expectText(t, v.restore(1, "--force"), `"model" is in use by process \d+`)
	v.expect(before)
}

func TestAPathThatAUserPointsAtRootsFolderIsRefusedEverywhere(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can make another user's files")
	}
	const refusal = "user 54321 could have pointed it at"
	server := start(t)
	saved(t, server)
	v := newVM(t, server, restoring)
	v.editPath("run/data")
	v.writeOld("vault/data/secret", "root's")
	harness.Must(t, os.Chmod(v.Path("vault"), 0o700))
	harness.Must(t, os.Symlink("vault", v.Path("run")))
	harness.Must(t, os.Lchown(v.Path("run"), 54321, 54321))

	expectText(t, v.restore(1, "--force"), refusal)
	v.expectFinding("upload", finding.Fail, refusal)
	expectText(t, v.preempt(event.Failed).Error, refusal)
	if sent := packsWith(server, "root's"); len(sent) > 0 || v.Read("vault/data/secret") != "root's" {
		t.Errorf("sent %v, and the file holds %q", sent, v.Read("vault/data/secret"))
	}
}

func TestAVMFromAnImageHasNotRestored(t *testing.T) {
	v := saved(t, start(t))
	uploaded := v.tree()
	v.write(files{"model": "as the image has it"})
	v.Metadata.Set(gce.ID, "2")
	expectText(t, v.restore(0), "kept ")
	unreachable := v.Agent("restore")
	unreachable.Env = append(unreachable.Env, "GCE_METADATA_HOST=127.0.0.1:1")
	said, _ := unreachable.Output()
	expectText(t, string(said), "kept ")

	v.Metadata.Set(gce.ID, "3")
	v.Metadata.Set(gce.Name, "from-the-image")
	v.expectFinding("restore", finding.Fail, "has not restored")
	expectText(t, v.restore(0), "restored ", "moved aside .*data/model")
	v.expect(uploaded)
	v.expectFinding("upload", finding.Pass, "the latest checkpoint is")
}
