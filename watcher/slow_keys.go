package watcher

import (
	"cmp"
	"context"
	"errors"
	"time"

	"golang.org/x/time/rate"

	"spot-agent/internal/async"
	"spot-agent/watcher/gce"
)

// The other keys give a minute's warning or more, so they trade speed for idle CPU.
const (
	slowWait     = time.Minute
	slowLimit    = 70 * time.Second
	slowInterval = 2 * time.Second
	absentPause  = 30 * time.Second
	// A key that had a value counts as gone if it still is after this long.
	secondLook = 5 * time.Second
)

// slowKey is a key and what its values mean.
type slowKey struct {
	path string
	// apply takes each new value. It returns false for one that it does not know,
	// which changes nothing.
	apply func(reading) bool
	// longestBackoff bounds the pause after a failure.
	longestBackoff time.Duration
}

// reading is a key's new value. An absent key has the empty one.
type reading struct {
	value string
	// notBefore is the earliest that the key can have changed: now, unless the
	// server was out of reach. It is zero at the first look.
	notBefore time.Time
}

func (w *Watcher) watchSlowly(ctx context.Context, key slowKey) {
	async.Await(ctx, w.looked, time.Now().Add(time.Second)) // by then it is known whether the server is well
	client := gce.NewClient(w.dial)
	defer client.Reconnect()
	pace := rate.NewLimiter(rate.Every(slowInterval), 3)
	var last gce.Reply
	var lastRead time.Time
	pauses := async.NewBackoff(time.Second, key.longestBackoff)
	known, doubted, failing := false, false, false
	for pace.Wait(ctx) == nil {
		limit := slowLimit
		if last.ETag == "" {
			limit = silenceLimit // the answer is due at once
		}
		reply, err := get(ctx, client, changeOf(key.path, last.ETag, slowWait), limit)
		absent := errors.Is(err, gce.ErrAbsent)
		// A sick server says 404, or nothing, of every key. That must withdraw no notice.
		if err != nil && !absent || reply.Value == "" && !w.health.current().Watching {
			w.failures.note(ctx, key.path, cmp.Or(err, errEmpty))
			doubted = false
			client.Reconnect()
			last.ETag = ""
			if failing { // the first retry is at once
				_ = pauses.Sleep(ctx)
			}
			failing = true
			continue
		}
		if !failing && !lastRead.IsZero() {
			lastRead = time.Now() // the watch was unbroken
		}
		failing = false
		pauses.Reset()
		if doubted = reply.Value == "" && last.Value != "" && !doubted; doubted {
			last.ETag = ""
			_ = async.Sleep(ctx, secondLook)
			continue
		}
		if lastRead.IsZero() || reply.Value != last.Value {
			if known = key.apply(reading{reply.Value, lastRead}); !known {
				_ = async.Sleep(ctx, probeLimit) // by then it is known whether every key gets nonsense
			}
		}
		if known {
			w.failures.note(ctx, key.path, nil)
		} else {
			w.failures.note(ctx, key.path, unknownValue(reply.Value))
		}
		last, lastRead = reply, time.Now()
		if absent {
			_ = async.Sleep(ctx, absentPause)
		}
	}
}
