package storage

import (
	"syscall"
	"testing"

	"spot-agent/event"
	"spot-agent/test/internal/harness"
)

func TestALookAlikeLivesAndDoesNotStopTheUpload(t *testing.T) {
	server := start(t)
	v := newVM(t, server, upload+", signal: USR1, process: {match: '$DIR/model'}, until: {file: data/model}")
	v.write(files{"model": "old"})
	v.Write("model", "")
	// To `match` a shell is a launcher, so the job runs under another name.
	harness.Start(t, v.Command("sh", "-c", `cp /bin/sh job; exec ./job -c 'trap "echo new >data/model" USR1; touch up; while :; do sleep 0.05; done' "$0"`, v.Path("model")))
	viewer := harness.Start(t, v.Command("tail", "-f", v.Path("model")))
	v.AwaitFile("up")
	v.preempt(event.OK)
	expectLatest(t, server, v.tree())
	if viewer.Stop(syscall.SIGTERM); viewer.Cmd.ProcessState.String() != "signal: terminated" {
		t.Errorf("the look-alike ended with %s", viewer.Cmd.ProcessState)
	}
}
