package watcher

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	"spot-agent/watcher/gce"
)

var (
	errSilent = errors.New("the server did not answer")
	errEmpty  = errors.New("the answer is empty")
)

// get makes one request that lasts no longer than limit.
func get(ctx context.Context, client *gce.Client, key string, limit time.Duration) (gce.Reply, error) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	reply, err := client.Get(ctx, key)
	if err != nil && ctx.Err() != nil {
		err = errSilent
	}
	return reply, err
}

// changeOf asks for the key once it differs from etag. With no etag it asks for
// the value at once, because a wait would miss an earlier flip.
func changeOf(key, etag string, wait time.Duration) string {
	if etag == "" {
		return key
	}
	separator := "?"
	if strings.Contains(key, "?") {
		separator = "&"
	}
	return fmt.Sprintf("%s%swait_for_change=true&last_etag=%s&timeout_sec=%d", key, separator, url.QueryEscape(etag), wait/time.Second)
}

// pacer allows one action per interval, and a burst after a quiet spell.
type pacer struct {
	interval time.Duration
	burst    int
	next     time.Time
}

// delay is how long the next action has to wait.
func (p *pacer) delay() time.Duration {
	return max(time.Until(p.next), 0) - time.Duration(p.burst-1)*p.interval
}

func (p *pacer) spend() {
	if now := time.Now(); p.next.Before(now) {
		p.next = now
	}
	p.next = p.next.Add(p.interval)
}

// wait takes a turn. It returns false once ctx has ended.
func (p *pacer) wait(ctx context.Context) bool {
	alive := sleep(ctx, p.delay())
	p.spend()
	return alive
}

func sleep(ctx context.Context, d time.Duration) bool {
	if d > 0 {
		select {
		case <-time.After(d):
		case <-ctx.Done():
		}
	}
	return ctx.Err() == nil
}
