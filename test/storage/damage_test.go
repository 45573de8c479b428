package storage

import (
	"strings"
	"testing"

	"spot-agent/handlers/finding"
	"spot-agent/internal/checkpoint/format"
)

func TestALostIndexIsNamedAndDropped(t *testing.T) {
	server := start(t)
	v := newVM(t, server, upload)
	for _, step := range []string{"1", "22"} {
		v.write(files{"model": step})
		v.save(0)
	}
	kept := v.checkpoints()
	server.Remove("run/" + format.IndexName(kept[1].ID))
	v.expectFinding("store", finding.Warn, "checkpoint "+kept[1].ID+" cannot be restored")
	expectText(t, v.Run(0, "save").Stderr.String(), "dropped an earlier checkpoint.*"+kept[1].ID)
	expectText(t, v.restore(0, "job", "--list"), "1 checkpoint in")

	server.Remove("run/" + format.IndexName(kept[0].ID))
	v.expectFinding("store", finding.Fail, "the latest checkpoint, "+kept[0].ID+", cannot be restored")
}

func TestALostManifestIsSaidToBeRebuilt(t *testing.T) {
	server := start(t)
	first, v := saved(t, server), newVM(t, server, restoring)
	server.Remove("run/" + format.ManifestName)
	v.expectFinding("store", finding.Warn, "the manifest had to be rebuilt (missing)")
	said := v.restore(0)
	if expectText(t, said, `rebuilt the list of checkpoints.*\(missing\)`); strings.Contains(said, "falling back") {
		t.Error(said)
	}
	v.expect(first.tree())
}
