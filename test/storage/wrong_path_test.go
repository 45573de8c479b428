package storage

import (
	"os"
	"strings"
	"testing"

	"spot-agent/event"
	"spot-agent/handlers/finding"
	"spot-agent/test/internal/harness"
)

func TestRestoreOfAFolderThatLostItsSave(t *testing.T) {
	v := newVM(t, start(t), restoring+", command: 'echo 7 >$DIR/data/state', until: {file: $DIR/data/state}")
	v.write(files{"weights": random(1, mib)})
	v.preempt(event.OK)
	uploaded := v.tree()
	lose := func() {
		harness.Must(t, os.Remove(v.Path("data/state")))
		v.write(files{"notes": "n"})
	}
	lose()
	expectText(t, v.restore(0), `restored .*: 2 files, 1.0 MiB; fetched 2 B in `, "moved aside .*notes")
	v.expect(uploaded)

	lose()
	v.configure("", restoring)
	expectText(t, v.restore(0), "kept .* lacks 1 of its 2 files")
}

func TestASaveOutsidePathIsNotOK(t *testing.T) {
	server := start(t)
	first := saved(t, server)
	const marker = restoring + ", until: {file: $DIR/done}, command: "
	v := newVM(t, server, marker+"'echo >>$DIR/done'")
	v.restore(0)
	for range 2 {
		expectText(t, v.preempt(event.Failed).Error, "done, which is outside .*correct `path`")
	}
	expectText(t, v.restore(0, "--list"), "1 checkpoint in")
	v.expectFinding("upload", finding.Warn, "was uploaded from "+first.data+", not "+v.data)

	v.write(files{"model": "saved before the ask"})
	v.preempt(event.OK)
	v.configure("", marker+"'rm $DIR/done; touch $DIR/done'")
	v.preempt(event.OK) // an idle job is no sign of a wrong path
	v.configure("", marker+"'printf \"saved before the ask\" >$DIR/data/model; echo >>$DIR/done'")
	expectText(t, v.preempt(event.OK).Detail, "sent 0 B")
}

func TestARefusalNamesThePathOfTheCheckpointFirst(t *testing.T) {
	v := newVM(t, start(t), restoring)
	config := v.Read("config.yaml")
	v.Write("config.yaml", strings.Replace(config, v.data, v.data+"/ckpt", 1))
	v.write(files{"ckpt/model": "1"})
	v.preempt(event.OK)
	v.write(files{"dataset/x": "recent"})
	before := v.tree()

	v.Write("config.yaml", config)
	origin := "was uploaded from " + v.data + "/ckpt, not " + v.data
	expectText(t, v.restore(1), `^job: not restored: checkpoint \S+ `+origin+": correct `path`")
	v.expectFinding("restore", finding.Fail, origin+" -> correct `path`")
	v.expect(before)
}

func TestNewerWorkInAnotherPathIsNamedFirst(t *testing.T) {
	server := start(t)
	first, v := saved(t, server), newVM(t, server, restoring)
	v.write(files{"model": "newer"})
	expectText(t, v.restore(1), "^job: not restored: newer local work.*uploaded from "+first.data)
	v.expectFinding("restore", finding.Fail, " -> run `spot-agent restore`")
}
