package watcher

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"spot-agent/event"
	"spot-agent/internal/ui/humanize"
	"spot-agent/watcher/gce"
)

const (
	// The server ends a poll after pollWait, so a connection that is still quiet
	// at silenceLimit is dead.
	pollWait     = 5 * time.Second
	silenceLimit = 5700 * time.Millisecond
	// pollInterval bounds the rate when the server answers without waiting.
	pollInterval = 60 * time.Millisecond
	// While blind, a probe goes out every probeInterval and lasts probeLimit.
	probeInterval = 100 * time.Millisecond
	probeLimit    = 500 * time.Millisecond
)

func (w *Watcher) watchPreempted(ctx context.Context, emit func(Announcement)) {
	client := gce.NewClient(w.dial)
	defer client.Reconnect()
	pace := rate.NewLimiter(rate.Every(pollInterval), 3)
	var last gce.Reply
	for pace.Wait(ctx) == nil {
		var reply gce.Reply
		var err error
		if last.Value != "" {
			reply, err = readPreempted(ctx, client, last.ETag, silenceLimit)
		}
		if last.Value == "" || err != nil {
			if errors.Is(err, errSilent) && ctx.Err() == nil {
				w.health.lose(err)
			}
			if reply = w.probe(ctx, client, pace); ctx.Err() != nil {
				return
			}
		}
		if reply.Value != last.Value {
			w.emitPreemption(emit, w.preemptionNotice(reply.Value, last.Value == ""))
		}
		w.health.regain()
		if last.Value == "" {
			go func() { <-w.identified; w.endFirstLook() }()
		}
		last = reply
	}
}

func (w *Watcher) preemptionNotice(value string, first bool) Announcement {
	notice := Announcement{Source: FromPreempted, Seen: time.Now(), AtStart: first}
	if first {
		w.answeredAt.Store(&notice.Seen)
		close(w.answered)
	}
	if value == "TRUE" {
		notice.Reason = event.Preemption
		w.awaitIdentity()
	}
	return notice
}

func (w *Watcher) emitPreemption(emit func(Announcement), notice Announcement) {
	w.preemptionMu.Lock()
	defer w.preemptionMu.Unlock()
	notice.Warning = w.Warning()
	w.preemption = notice
	emit(notice)
}

// repeatPreemption follows a change of the attribute that says how long a notice is.
func (w *Watcher) repeatPreemption(emit func(Announcement)) {
	w.preemptionMu.Lock()
	defer w.preemptionMu.Unlock()
	if notice, warning := &w.preemption, w.Warning(); notice.Reason != "" && !notice.AtStart && warning != notice.Warning {
		notice.Warning = warning
		emit(*notice)
	}
}

func readPreempted(ctx context.Context, client *gce.Client, etag string, limit time.Duration) (gce.Reply, error) {
	reply, err := get(ctx, client, changeOf(gce.Preempted, etag, pollWait), limit)
	if err == nil && reply.Value != "TRUE" && reply.Value != "FALSE" {
		err = fmt.Errorf("the answer %q is neither TRUE nor FALSE", humanize.Shorten(reply.Value, 40))
	}
	if err != nil {
		client.Reconnect() // a 403 can belong to the connection
	}
	return reply, err
}

// probe asks for the key until it gets an answer or ctx ends. Probes overlap, so
// one that hangs does not hide the server's return. One at a time is patient,
// for a server that is merely slow.
func (w *Watcher) probe(ctx context.Context, client *gce.Client, pace *rate.Limiter) gce.Reply {
	type answer struct {
		reply gce.Reply
		err   error
	}
	var probes sync.WaitGroup
	defer probes.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	answers := make(chan answer)
	var patientOut atomic.Bool
	ask := func() {
		limit := probeLimit
		if patientOut.CompareAndSwap(false, true) {
			limit = silenceLimit
			defer patientOut.Store(false)
		}
		reply, err := readPreempted(ctx, client, "", limit)
		select {
		case answers <- answer{reply, err}:
		case <-ctx.Done():
		}
	}
	next := time.NewTimer(pace.Reserve().Delay())
	defer next.Stop()
	for {
		select {
		case <-next.C:
			probes.Go(ask)
			next.Reset(probeInterval)
		case a := <-answers:
			if a.err == nil || ctx.Err() != nil {
				return a.reply
			}
			w.health.lose(a.err)
		case <-ctx.Done():
			return gce.Reply{}
		}
	}
}

// IsPreempted asks once, with no Watcher. No answer within timeout counts as no.
func IsPreempted(ctx context.Context, timeout time.Duration) bool {
	client := gce.NewClient(nil)
	defer client.Reconnect()
	reply, err := get(ctx, client, gce.Preempted, timeout)
	return err == nil && reply.Value == "TRUE"
}
