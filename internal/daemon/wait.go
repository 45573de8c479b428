package daemon

import (
	"context"
	"slices"
	"time"

	"github.com/sirupsen/logrus"

	"spot-agent/event"
	"spot-agent/internal/record"
	"spot-agent/watcher"
)

// Wait returns the reason of the first notice that is one of reasons, or "" if ctx
// ends. It watches the keys itself, and reads the daemon's notice.json for what
// only the daemon hears of.
func Wait(ctx context.Context, log logrus.FieldLogger, runtimeDir string, reasons []event.Reason) event.Reason {
	return awaitNotice(ctx, watcher.New(log), runtimeDir, reasons)
}

func awaitNotice(ctx context.Context, keys *watcher.Watcher, runtimeDir string, reasons []event.Reason) event.Reason {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	seen := make(chan event.Reason)
	go keys.Run(ctx, func(notice event.Notice) {
		select {
		case seen <- notice.Reason:
		case <-ctx.Done():
		}
	})
	for look := time.Tick(250 * time.Millisecond); ; {
		var reason event.Reason
		select {
		case reason = <-seen:
		case <-look:
			// A daemon that died leaves its file behind, so only a deadline ahead counts.
			if notice, err := record.ReadNotice(runtimeDir); err == nil && !notice.Rehearsal && time.Now().Before(notice.Deadline) {
				reason = notice.Reason
			}
		case <-ctx.Done():
			return ""
		}
		if slices.Contains(reasons, reason) {
			return reason
		}
	}
}
