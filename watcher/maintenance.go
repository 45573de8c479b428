package watcher

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"strings"
	"sync"
	"time"

	"spot-agent/event"
	"spot-agent/internal/async"
	"spot-agent/watcher/gce"
)

const (
	upcomingMaintenance = gce.UpcomingMaintenance + "?alt=json"
	// maintenanceBackoff keeps an outage from using up a warning of a minute.
	maintenanceBackoff = 3 * time.Second
	// windowTimeout is how long a notice waits for its window. Without one, it
	// may start the handlers days early.
	windowTimeout = 2 * time.Second
)

var maintenanceReasons = map[string]event.Reason{
	"":                              "",
	"NONE":                          "",
	"TERMINATE_ON_HOST_MAINTENANCE": event.Maintenance,
	"MIGRATE_ON_HOST_MAINTENANCE":   event.Migration,
}

// maintenanceWatch turns the maintenance key into notices. The key gives no time,
// so while it announces the VM's end, and only then, the window is watched too.
type maintenanceWatch struct {
	w     *Watcher
	emit  func(Announcement)
	tasks *sync.WaitGroup
	// stopFollowing returns once the window's watch can emit no more. It is nil
	// while there is no such watch.
	stopFollowing func()
}

func (m *maintenanceWatch) apply(ctx context.Context, r reading) bool {
	reason, known := maintenanceReasons[r.value]
	if !known {
		return false
	}
	seen := time.Now()
	if m.stopFollowing != nil {
		m.stopFollowing()
		m.stopFollowing = nil
	}
	if reason != "" {
		m.w.awaitIdentity()
	}
	if reason != event.Maintenance {
		m.emit(Announcement{Source: FromMaintenance, Reason: reason, Seen: seen})
		return true
	}
	warned := maintenanceWarning{began: r.notBefore, length: m.w.machine.Load().MaintenanceWarning(), window: m.readWindow(ctx)}
	m.emit(warned.notice(seen))
	m.follow(ctx, warned)
	return true
}

func (m *maintenanceWatch) readWindow(ctx context.Context) (window maintenanceWindow) {
	ctx, cancel := context.WithTimeout(ctx, windowTimeout)
	defer cancel()
	client := gce.NewClient(m.w.dial)
	defer client.Reconnect()
	for {
		reply, err := client.Get(ctx, upcomingMaintenance)
		if err == nil || errors.Is(err, gce.ErrAbsent) || async.Sleep(ctx, probeLimit) != nil {
			window, _ = parseWindow(reply.Value)
			return window
		}
	}
}

// follow repeats the notice whenever its window changes.
func (m *maintenanceWatch) follow(ctx context.Context, warned maintenanceWarning) {
	ctx, cancel := context.WithCancel(ctx)
	stopped := make(chan struct{})
	m.stopFollowing = func() { cancel(); <-stopped }
	m.tasks.Go(func() {
		defer close(stopped)
		defer m.w.failures.forget(gce.UpcomingMaintenance)
		m.w.watchSlowly(ctx, slowKey{upcomingMaintenance, func(r reading) bool {
			window, known := parseWindow(r.value)
			// Maintenance that is called off may lose its window before its notice.
			if !known || window == warned.window || window == (maintenanceWindow{}) && async.Sleep(ctx, secondLook) != nil {
				return known
			}
			if warned.window = window; warned.length == gce.ShortMaintenanceWarning {
				warned.began = time.Now() // only the window had put the end off
			}
			m.emit(warned.notice(time.Now()))
			return true
		}, maintenanceBackoff})
	})
}

// maintenanceWarning is what the VM knows of when its host will stop it.
type maintenanceWarning struct {
	// began is the earliest that the key can have been set, or zero if that is unknown.
	began time.Time
	// length is the warning that the machine is certain to get.
	length time.Duration
	window maintenanceWindow
}

// notice takes the earliest end that fits what is known, but a minute at least:
// if the end comes sooner, the button or the kubelet brings the deadline forward.
func (m maintenanceWarning) notice(now time.Time) Announcement {
	notice := Announcement{Source: FromMaintenance, Reason: event.Maintenance, Seen: now}
	window, latest := m.window, cmp.Or(m.began, now).Add(m.length)
	var end time.Time
	switch {
	// A machine with a long warning of its own keeps to that. The window of any
	// other is all that tells a week's warning, as with Intel TDX, from a minute's.
	case window.pending && window.start.After(now) && (window.start.Before(latest) || m.length == gce.ShortMaintenanceWarning):
		end = window.start
	case window.ongoing && window.end.After(now) && window.end.Before(latest) && !m.began.IsZero():
		end = window.end
	case !m.began.IsZero():
		end, notice.Warning = latest, &m.length
	default:
		notice.AtStart, notice.Warning = true, &m.length
		if window.ongoing && window.start.Before(now) {
			end = window.start.Add(m.length) // the key is set when the maintenance starts, inside its window
		}
	}
	notice.Announced = now.Add(max(end.Sub(now), gce.ShortMaintenanceWarning))
	return notice
}

// maintenanceWindow is the value of upcoming-maintenance. A time that is missing
// or unreadable is zero.
type maintenanceWindow struct {
	pending, ongoing bool
	start, end       time.Time
}

func parseWindow(value string) (window maintenanceWindow, ok bool) {
	if value == "" || strings.Trim(value, `"`) == "NONE" {
		return window, true
	}
	var fields struct{ MaintenanceStatus, WindowStartTime, WindowEndTime string }
	// Google's pages spell the names both as window_start_time and as windowStartTime.
	if json.Unmarshal([]byte(strings.ReplaceAll(value, "_", "")), &fields) != nil {
		return window, false
	}
	start, _ := time.Parse(time.RFC3339, fields.WindowStartTime)
	end, _ := time.Parse(time.RFC3339, fields.WindowEndTime)
	return maintenanceWindow{fields.MaintenanceStatus == "PENDING", fields.MaintenanceStatus == "ONGOING", start.UTC(), end.UTC()}, true
}
