package publish

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"spot-agent/internal/async"
	"spot-agent/watcher/gce"
)

const (
	guestAttribute = gce.GuestAttributes + "spot-agent/last-event"
	// Compute Engine allows 10 writes a minute and 3 a second, shared with the
	// rest of the VM. The agent takes at most these.
	writesPerMinute, writesPerSecond = 6, 2
	writeAttempts                    = 3
	writeTimeout                     = 2 * time.Second
)

// progressGaps is the pause before a line of progress, by the number of writes in
// the last minute. It spreads them over an event, and saves two for its last line.
var progressGaps = []time.Duration{0, time.Second, 4 * time.Second, 10 * time.Second}

// attribute keeps the guest attribute at the latest line, as fast as its rate allows.
type attribute struct {
	put   func(line string) error
	log   logrus.FieldLogger
	queue *async.Queue[struct{}]

	mu   sync.Mutex
	next *attributeLine

	// The rest belongs to the queue's consumer. writes is oldest first.
	writes []time.Time
	later  *time.Timer
}

type attributeLine struct {
	text     string
	final    bool
	attempts int
}

func newAttribute(log logrus.FieldLogger, put func(line string) error) *attribute {
	a := &attribute{put: put, log: log, writes: make([]time.Time, writesPerMinute)}
	a.queue = async.New(1, func([]struct{}) { a.catchUp() })
	return a
}

func putAttribute(line string) error {
	client := gce.NewClient(nil)
	defer client.Reconnect()
	ctx, cancel := context.WithTimeout(context.Background(), writeTimeout)
	defer cancel()
	return client.Put(ctx, guestAttribute, line)
}

// set never blocks. It replaces a line that has not been written yet.
func (a *attribute) set(text string, final bool) {
	a.mu.Lock()
	a.next = &attributeLine{text: text, final: final}
	a.mu.Unlock()
	a.queue.Push(struct{}{})
}

func (a *attribute) catchUp() {
	if a.later != nil {
		a.later.Stop()
	}
	for {
		a.mu.Lock()
		line := a.next
		a.mu.Unlock()
		if line == nil {
			return
		}
		switch wait := time.Until(a.allowedAt(line.final)); {
		case wait <= 0:
			a.write(line)
		case line.final:
			time.Sleep(wait) // in the queue, so that a flush waits too
		default:
			a.later = time.AfterFunc(wait, func() { a.queue.Push(struct{}{}) })
			return
		}
	}
}

func (a *attribute) allowedAt(final bool) time.Time {
	// ago(1) is the latest write.
	ago := func(n int) time.Time { return a.writes[len(a.writes)-n] }
	later := func(x, y time.Time) time.Time { return slices.MaxFunc([]time.Time{x, y}, time.Time.Compare) }
	if final {
		return later(ago(writesPerMinute).Add(time.Minute), ago(writesPerSecond).Add(time.Second))
	}
	var chances []time.Time
	for recent, gap := range progressGaps {
		chances = append(chances, later(ago(recent+1).Add(time.Minute), ago(1).Add(gap)))
	}
	return slices.MinFunc(chances, time.Time.Compare)
}

func (a *attribute) write(line *attributeLine) {
	a.writes = append(slices.Delete(a.writes, 0, 1), time.Now())
	err := a.put(line.text)
	line.attempts++
	if status, answered := gce.StatusOf(err); err != nil && line.attempts < writeAttempts && (!answered || status == 429 || status >= 500) {
		return
	} else if err != nil {
		a.log.WithError(err).Warn("cannot write the guest attribute; the VM needs enable-guest-attributes=TRUE")
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.next == line {
		a.next = nil
	}
}
