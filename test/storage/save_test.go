package storage

import (
	"fmt"
	"strings"
	"testing"

	"spot-agent/internal/store/gcs/gcstest"
	"spot-agent/test/internal/harness"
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
	second := v.Status().Checkpoints[0]
	if first.LastChanged.IsZero() || !second.LastChanged.After(first.LastChanged) {
		t.Errorf("status had %+v, and after a change %+v", first, second)
	}
	// A dead job is still saved, and only the content's age gives it away.
	expectText(t, v.Run(0, "save").Stdout.String(), "unchanged since")
	if idle := v.Status().Checkpoints[0]; !idle.LastGood.After(second.LastGood) || !idle.LastChanged.Equal(second.LastChanged) {
		t.Errorf("status had %+v, and after no change %+v", second, idle)
	}
	expectText(t, v.Run(0, "status").Stdout.String(), `Saved +job: .* ago\); its content last changed .* ago\)`)
	expectText(t, v.Run(0, "status", "--json").Stdout.String(), `"checkpoints":\[{"handler":"job","last_good":"[^"]+","last_changed":"`)
	page := v.Metrics()
	seconds := func(metric string) (value float64) {
		_, rest, _ := strings.Cut(page, "\nspot_agent_checkpoint_"+metric+`_seconds{handler="job"} `)
		_, err := fmt.Sscan(rest, &value)
		harness.Must(t, err)
		return value
	}
	if content, checkpoint := seconds("content_age"), seconds("age"); content <= checkpoint {
		t.Errorf("the content is %g s old, and the checkpoint %g s", content, checkpoint)
	}
}
