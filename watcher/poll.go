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
