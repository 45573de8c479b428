package storage

import (
	"testing"

	"spot-agent/internal/store/gcs/gcstest"
)

func TestASaveWithNoDaemonUploadsAndPrunes(t *testing.T) {
	server := start(t)
	v := newVM(t, server, upload+", keep: 1")
	v.write(files{"model": "step 1"})
	expectText(t, v.Run(0, "save").Stdout.String(), `^job: ok after .*1 file`)
	expectText(t, v.restore(0, "job", "--list"), ` save `)
	v.write(files{"model": "step 20"})
	// An upload need not list anything, but pruning has to.
	inflict(server, gcstest.List, "", gcstest.Status(403, ""))
	expectText(t, v.Run(0, "save").Stderr.String(), "cannot prune")
	server.SetHook(nil)
	expectLatest(t, server, v.tree())
}

func TestStatusAndMetricsShowWhenTheContentLastChanged(t *testing.T) {
	v := newVM(t, start(t), "")
	v.configure("listen: 127.0.0.1:0", upload)
	v.write(files{"model": "step 1"})
	v.Run(0, "save")
	v.Daemon()
	first := v.Status().Checkpoints[0]
	v.write(files{"model": "step 20"})
	v.Run(0, "save")
	if second := v.Status().Checkpoints[0]; first.LastChanged.IsZero() || !second.LastChanged.After(first.LastChanged) {
		t.Errorf("status had %+v, and after a change %+v", first, second)
	}
	expectText(t, v.Run(0, "status").Stdout.String(), `Saved +job: .* ago\); its content last changed .* ago\)`)
	expectText(t, v.Run(0, "status", "--json").Stdout.String(), `"checkpoints":\[{"handler":"job","last_good":"[^"]+","last_changed":"`)
	expectText(t, v.Metrics(), `spot_agent_checkpoint_content_age_seconds{handler="job"} \d`)
}
