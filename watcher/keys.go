package watcher

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"spot-agent/event"
	"spot-agent/internal/ui/humanize"
	"spot-agent/watcher/gce"
)

const (
	shutdownDetails = gce.ShutdownDetails + "?recursive=true"
	// longestWarning is the most that Compute Engine offers. A longer one would
	// move the deadline past the power cut.
	longestWarning = 120 * time.Second
)

var stopReasons = map[string]event.Reason{
	"":             "",
	"NONE":         "",
	"UNSPECIFIED":  "",
	"PENDING_STOP": event.Shutdown,
	"STOPPING":     event.Shutdown,
}

func (w *Watcher) slowKeys(ctx context.Context, emit func(Announcement), maintenance *maintenanceWatch) []slowKey {
	// sayStop emits what state means, if it is known.
	sayStop := func(source event.Source, state string, announced time.Time) bool {
		reason, known := stopReasons[state]
		if known {
			notice := Announcement{Source: source, Reason: reason, Seen: time.Now(), Announced: announced}
			if reason != "" {
				w.awaitIdentity()
			}
			emit(notice)
		}
		return known
	}
	return []slowKey{
		{gce.NoticeAttribute, func(r reading) bool {
			defer w.repeatPreemption(emit)
			return w.setWarning(r.value)
		}, absentPause},
		{gce.Maintenance, func(r reading) bool { return maintenance.apply(ctx, r) }, maintenanceBackoff},
		{shutdownDetails, func(r reading) bool {
			state, stopAt, ok := parseStop(r.value)
			return ok && sayStop(FromShutdownDetails, state, stopAt)
		}, absentPause},
		{gce.ShutdownStatus, func(r reading) bool {
			var stopAt time.Time
			if stopReasons[r.value] != "" {
				stopAt = w.announcedStop(ctx)
			}
			return sayStop(FromShutdownStatus, r.value, stopAt)
		}, absentPause},
	}
}

// ParseWarning reads the value of the attribute spot-agent-notice.
func ParseWarning(value string) (time.Duration, error) {
	warning, err := humanize.ParseDuration(value)
	if err == nil && warning > longestWarning {
		err = fmt.Errorf("%s is longer than any notice that Compute Engine gives", warning)
	}
	return warning, err
}

func (w *Watcher) setWarning(value string) bool {
	warning, err := ParseWarning(value)
	if err != nil {
		w.warning.Store(nil)
		return value == ""
	}
	w.warning.Store(&warning)
	return true
}

// announcedStop fetches the time for the key that carries none, which would
// otherwise shorten the deadline that the other key gave.
func (w *Watcher) announcedStop(ctx context.Context) time.Time {
	client := gce.NewClient(w.dial)
	defer client.Reconnect()
	reply, _ := get(ctx, client, shutdownDetails, probeLimit)
	_, stopAt, _ := parseStop(reply.Value)
	return stopAt
}

// parseStop reads a graceful shutdown's details. A time that is missing or
// unreadable is zero, and does not hide the state.
func parseStop(value string) (state string, stopAt time.Time, ok bool) {
	var details struct {
		StopState        string          `json:"stopState"`
		MaxDuration      json.RawMessage `json:"maxDuration"`
		RequestTimestamp string          `json:"requestTimestamp"`
	}
	if value != "" && json.Unmarshal([]byte(value), &details) != nil {
		return "", time.Time{}, false
	}
	requested, timeErr := time.Parse(time.RFC3339, details.RequestTimestamp)
	grace, graceErr := humanize.ParseDuration(strings.Trim(string(details.MaxDuration), `"`))
	if timeErr == nil && graceErr == nil {
		stopAt = requested.Add(grace)
	}
	return details.StopState, stopAt, true
}
