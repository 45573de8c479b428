package storage

import (
	"encoding/json"
	"testing"

	"spot-agent/event"
	"spot-agent/internal/checkpoint/archive"
	"spot-agent/internal/checkpoint/restore"
	"spot-agent/test/internal/harness"
	"spot-agent/watcher/gce"
)

// checkpoints lists what the store keeps, newest first.
func (v vm) checkpoints() []archive.Checkpoint {
	v.t.Helper()
	var listing restore.Listing
	harness.Must(v.t, json.Unmarshal([]byte(v.restore(0, "job", "--list", "--json")), &listing))
	return listing.Checkpoints
}

func TestTheListShowsLineWriterSizeAndNewBytes(t *testing.T) {
	server := start(t)
	first, fresh := newVM(t, server, upload), newVM(t, server, upload)
	first.Metadata.Set(gce.Name, "vm-a")
	fresh.Metadata.Set(gce.Name, "vm-b")
	first.write(files{"weights": random(1, mib), "step": "1"})
	first.Run(0, "save")
	first.write(files{"step": "200"})
	first.preempt(event.OK)
	fresh.write(files{"step": "from scratch"})
	fresh.Run(0, "save")

	// Of a line that was replaced, only the last checkpoint stays.
	expectText(t, fresh.restore(0, "job", "--list"), `^job: 2 checkpoints in gs://checkpoints/run
  ID +AGE +LINE +WRITER +REASON +FILES +SIZE +NEW +STATE
  \S+ .* 2 +vm-b +save +1 +12 B +12 B +latest
  \S+ .* 1 +vm-a +preemption +2 +1.0 MiB +3 B +earlier, until \d{4}-\d\d-\d\d
$`)
}

func TestAVMThatWasReplacedDoesNotDisplaceItsSuccessor(t *testing.T) {
	server := start(t)
	old, successor := saved(t, server), newVM(t, server, restoring)
	successor.restore(0)
	successor.write(files{"model": "step 5000"})
	successor.Run(0, "save")

	old.write(files{"model": "step 10"})
	failure := old.preempt(event.Failed).Error
	aside := old.checkpoints()[0].ID
	expectText(t, failure, "set aside as "+aside+", not the latest")
	expectText(t, old.Run(1, "save").Stdout.String(), "^job: failed .*not the latest")
	expectText(t, old.restore(0, "--list"), aside+" .* set aside")
	expectLatest(t, server, successor.tree())

	byName := newVM(t, server, restoring)
	byName.restore(0, "--checkpoint", aside)
	byName.expect(old.tree())
}

func TestARollbackHoldsAcrossBoots(t *testing.T) {
	server := start(t)
	v := saved(t, server)
	good := v.tree()
	v.write(files{"model": "diverged"})
	v.preempt(event.OK)
	bad, target := v.tree(), v.checkpoints()[1].ID

	expectText(t, v.restore(0, "--checkpoint", target), "restored .* from checkpoint "+target, "rolled back")
	v.Reboot()
	expectText(t, v.restore(0), "already matches checkpoint "+target, "rolled back")
	v.expect(good)

	v.restore(0, "--force")
	v.Reboot()
	v.restore(0)
	v.expect(bad)

	v.restore(0, "--checkpoint", target)
	v.write(files{"model": "a second try"})
	v.Reboot()
	expectText(t, v.restore(0), "kept ")
	v.preempt(event.OK)
	if expectLatest(t, server, v.tree()); v.Read("data/model") != "a second try" {
		t.Errorf("the model is %q", v.Read("data/model"))
	}
}
