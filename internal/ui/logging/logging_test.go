package logging

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/sirupsen/logrus"
)

func TestABlockedLogNeverHoldsItsCallerAndSaysWhatItDropped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const lines = 3 * backlog
		unblock := make(chan struct{})
		var written, dropped int64
		log := New(func(entry *logrus.Entry) {
			<-unblock
			if count, isCount := entry.Data["lines"].(int64); isCount {
				dropped += count
			} else {
				written++
			}
		}, logrus.InfoLevel)
		for range lines {
			log.Info("a line")
		}
		close(unblock)
		log.Flush(time.Minute)
		if dropped == 0 || written+dropped != lines {
			t.Errorf("wrote %d and dropped %d of %d lines", written, dropped, lines)
		}
	})
}
