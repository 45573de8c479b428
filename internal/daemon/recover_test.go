package daemon

import (
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sirupsen/logrus"

	"spot-agent/event"
	"spot-agent/internal/record"
	"spot-agent/watcher"
)

func TestRecordsWaitAMinuteForAMetadataServerThatStaysSilent(t *testing.T) {
	for maker, wait := range map[string]time.Duration{"worker-1": time.Minute, "": 0} {
		synctest.Test(t, func(t *testing.T) {
			log := logrus.New()
			log.SetOutput(io.Discard)
			r, started := &recovery{log: log, watcher: watcher.New(log)}, time.Now()
			kept := r.leaveOutOtherVMs(t.Context(), []record.Stored{{Maker: event.Instance{Name: maker}}})
			if waited := time.Since(started); len(kept) != 1 || waited != wait {
				t.Errorf("made by %q: kept %d records after %s, want 1 after %s", maker, len(kept), waited, wait)
			}
		})
	}
}
