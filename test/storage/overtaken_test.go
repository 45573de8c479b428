//go:build !race

package storage

import (
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"spot-agent/internal/checkpoint/format"
	"spot-agent/internal/store/gcs/gcstest"
	"spot-agent/test/internal/harness"
)

func TestASaveWhoseUploadANoticeHasCutOutlivesTheFailureOfTheNext(t *testing.T) {
	t.Parallel()
	s := newStage(t, restoring, `
put("step-0/w", "old"); put("step-0/done", "1"); up()
asked(); put("step-1/w", "whole"); put("step-1/done", "1")
asked(); tell("asked-again"); put("step-2/w", "ha"); os._exit(1)`)
	s.Run(0, "save")
	s.configure("", bySignal+", every: 50ms, until: {file: 'data/step-*/done'}")
	var isConfirmed atomic.Bool
	s.server.SetHook(func(r gcstest.Request) gcstest.Fault {
		if _, err := os.Stat(s.Path("asked-again")); err == nil || r.Op != gcstest.Insert || !strings.Contains(r.Object, format.IndexFolder) {
			return nil
		}
		isConfirmed.Store(true)
		return gcstest.Status(http.StatusServiceUnavailable, "")
	})
	daemon := s.Daemon("--once", "--json")
	harness.Eventually(t, "the periodic run's index", isConfirmed.Load)
	s.Metadata.Preempt()
	harness.WantResults(t, daemon.Report(), "job=failed")
	s.Reboot()
	s.restore(0)
	for _, v := range []vm{s.vm, s.next()} {
		v.check(`assert sorted(os.listdir()) == ["step-0", "step-1"], os.listdir()`)
	}
}

func TestAServerDiesInASaveWhoseRequestANoticeHasCut(t *testing.T) {
	t.Parallel()
	s := newStage(t, restoring, `
import socket
server = socket.socket(socket.AF_UNIX); server.bind("../job.sock"); server.listen(); put("model", "good"); up()
first = server.accept(); put("model", "ha"); tell("half"); second, _ = server.accept()
second.recv(1); os._exit(1) # by now the agent knows who serves it`)
	s.Run(0, "save")
	s.write(files{"notes.log": "new"})
	s.configure("", restoring+", every: 50ms, http: {socket: job.sock, url: /save}")
	s.Daemon()
	s.AwaitFile("half")
	s.Metadata.Preempt()
	s.job.Wait()
	harness.Eventually(t, "a commit of what is whole", func() bool {
		time.Sleep(time.Second / 2)
		return s.next().texts()["notes.log"] == "new"
	})
	s.next().expectTexts(files{"model": "good", "notes.log": "new"})
}
