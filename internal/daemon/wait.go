package daemon

import (
	"context"
	"slices"
	"time"

	"github.com/sirupsen/logrus"

	"spot-agent/event"
	"spot-agent/internal/async"
	"spot-agent/internal/record"
	"spot-agent/watcher"
)

// Wait returns the reason of the first notice that is one of reasons, or "" if ctx
// ends. It watches the keys itself, and reads the daemon's notice.json for what
// only the daemon hears of.
func Wait(ctx context.Context, log logrus.FieldLogger, runtimeDir string, reasons []event.Reason) event.Reason {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	noticed := newNoticeWait(reasons...)
	go watcher.New(log).Run(ctx, func() watcher.Timing { return watcher.Timing{} }, noticed.notify)
	return noticed.await(ctx, runtimeDir)
}

// noticeWait takes the first notice that has one of its reasons.
type noticeWait struct {
	reasons []event.Reason
	first   chan event.Reason
}

func newNoticeWait(reasons ...event.Reason) noticeWait {
	return noticeWait{reasons, make(chan event.Reason, 1)}
}

func (w noticeWait) notify(notice event.Notice) {
	if slices.Contains(w.reasons, notice.Reason) {
		async.Offer(w.first, notice.Reason)
	}
}

func (w noticeWait) await(ctx context.Context, runtimeDir string) event.Reason {
	for {
		if reason, noticed := async.Await(ctx, w.first, time.Now().Add(250*time.Millisecond)); noticed || ctx.Err() != nil {
			return reason
		}
		// A daemon that died leaves its file behind, so only a deadline ahead counts.
		if notice, err := record.ReadNotice(runtimeDir); err == nil && !notice.Rehearsal && time.Now().Before(notice.Deadline) {
			w.notify(event.Notice{Reason: notice.Reason})
		}
	}
}
