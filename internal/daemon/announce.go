package daemon

import (
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"spot-agent/event"
	"spot-agent/internal/async"
	"spot-agent/internal/ui/humanize"
)

// announcer tells the log, the metrics and the platform what the engine does.
type announcer struct {
	log     logrus.FieldLogger
	queue   *async.Queue[event.Entry]
	outside *outside
	// report is the latest event. It belongs to the queue's consumer.
	report *event.Report

	mu sync.Mutex
	// dueID is the latest event whose handlers became due under this agent.
	dueID  string
	counts counts
}

func newAnnouncer(a *Agent) *announcer {
	n := &announcer{log: a.log, outside: newOutside(a), report: &event.Report{}, counts: newCounts()}
	n.queue = async.New(16<<10, func(entries []event.Entry) {
		for _, entry := range entries {
			n.announce(entry)
		}
	})
	return n
}

// remember gives the announcer an event that began before this agent.
func (n *announcer) remember(report *event.Report) { n.report = report.Clone() }

func (n *announcer) observe(entry event.Entry) {
	if entry.Kind == event.Due {
		n.mu.Lock()
		n.dueID = entry.EventID
		n.mu.Unlock()
	}
	if entry.Kind != event.Noted {
		n.queue.Push(entry)
	}
}

func (n *announcer) sawDue(id string) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.dueID == id
}

func (n *announcer) flush(limit time.Duration) {
	began := time.Now()
	n.queue.Flush(limit)
	n.outside.flush(limit - time.Since(began))
}

func (n *announcer) announce(e event.Entry) {
	log := n.log.WithField("event", e.EventID)
	if e.Kind == event.Undone {
		logOutcome(log.WithField("handler", e.Handler).WithField("attempts", e.Resumed.Attempts), e.Resumed.Outcome, "resume ended")
	}
	if e.Kind != event.Opened && e.EventID != n.report.ID {
		return
	}
	r := n.report
	r.Apply(e)
	switch e.Kind {
	case event.Opened, event.Joined:
		logSignal(log, r, *e.Signal, e.Kind == event.Opened)
	case event.Due:
		n.outside.started(r)
	case event.Started:
		log.WithField("handler", e.Handler).Info("handler started")
	case event.Ended:
		logOutcome(log.WithField("handler", e.Handler).WithField("took", humanize.Duration(r.Handler(e.Handler).Took())), *e.Outcome, "handler ended")
		n.outside.handlerEnded(r, r.Handler(e.Handler))
	case event.Finished:
		log.WithField("results", r.Summary()).WithField("time_left", humanize.Duration(time.Until(r.Deadline))).Info("all handlers have ended")
		n.outside.finished(r)
	case event.Closed:
		log.WithField("because", r.Closed).Info("the event is over; armed again")
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.counts.add(e, r)
}

func logSignal(log *logrus.Entry, r *event.Report, signal event.Signal, first bool) {
	log = log.WithField("source", signal.Source)
	if signal.Reason == "" {
		log.Info("notice withdrawn")
		return
	}
	log = log.WithField("reason", r.Reason).WithField("deadline", r.Deadline.Format(time.RFC3339Nano))
	if r.DueMS > signal.AtMS {
		log = log.WithField("handlers_start_in", humanize.Duration((r.DueMS - signal.AtMS).Duration()))
	}
	if first {
		log.Warn("notice received")
	} else {
		log.Info("another signal joined the event")
	}
}

func logOutcome(log *logrus.Entry, outcome event.Outcome, message string) {
	log = log.WithField("result", outcome.Result)
	for key, value := range map[string]string{"error": outcome.Error, "detail": outcome.Detail, "output_tail": outcome.Output} {
		if value != "" {
			log = log.WithField(key, value)
		}
	}
	if outcome.Result.FellShort() {
		log.Error(message)
	} else {
		log.Info(message)
	}
}
