// Package publish tells the log, the metrics and the platform what the engine does.
package publish

import (
	"encoding/json"
	"io"
	"time"

	"github.com/sirupsen/logrus"

	"spot-agent/event"
	"spot-agent/internal/async"
	"spot-agent/internal/config"
	"spot-agent/internal/ui/humanize"
)

// Options says where entries go.
type Options struct {
	Log logrus.FieldLogger
	// Config returns the one that is in force.
	Config func() *config.Config
	// Count gets each entry, and its event so far.
	Count func(event.Entry, *event.Report)
	// Results, if set, gets each event as a line of JSON when its handlers have ended.
	Results io.Writer
}

// Publisher does its work on a queue, so nothing that it writes to can hold the engine up.
type Publisher struct {
	options Options
	queue   *async.Queue[event.Entry]
	// Each output has its own queue, since any of them may block.
	console   *async.Queue[string]
	attribute *attribute
	results   *async.Queue[*event.Report]
	// consoleFailed keeps a missing console from being logged for every result.
	consoleFailed bool
	// report is the latest event. It belongs to the queue's consumer.
	report *event.Report
}

// New returns a Publisher that has seen no event.
func New(options Options) *Publisher {
	p := &Publisher{options: options, attribute: newAttribute(options.Log, putAttribute), report: &event.Report{}}
	p.console = async.New(consoleBacklog, p.writeConsole)
	p.results = async.New(64, func(reports []*event.Report) {
		for _, report := range reports {
			_ = json.NewEncoder(options.Results).Encode(report)
		}
	})
	p.queue = async.New(16<<10, func(entries []event.Entry) {
		for _, entry := range entries {
			p.publish(entry)
		}
	})
	return p
}

// CarryOn gives it an event that began before this agent.
func (p *Publisher) CarryOn(report *event.Report) { p.report = report.Clone() }

// Observe never blocks.
func (p *Publisher) Observe(entry event.Entry) {
	if entry.Kind != event.Noted {
		p.queue.Push(entry)
	}
}

// Flush waits for up to limit until all is out.
func (p *Publisher) Flush(limit time.Duration) {
	began := time.Now()
	p.queue.Flush(limit)
	p.console.Flush(limit - time.Since(began))
	p.results.Flush(limit - time.Since(began))
	p.attribute.queue.Flush(limit - time.Since(began))
}

func (p *Publisher) publish(e event.Entry) {
	log := p.options.Log.WithField("event", e.EventID)
	if e.Kind == event.Undone {
		logOutcome(log.WithField("handler", e.Handler).WithField("attempts", e.Resumed.Attempts), e.Resumed.Outcome, "resume ended")
	}
	if e.Kind != event.Opened && e.EventID != p.report.ID {
		return
	}
	r := p.report
	r.Apply(e)
	switch e.Kind {
	case event.Opened, event.Joined:
		logSignal(log, r, *e.Signal, e.Kind == event.Opened)
	case event.Due:
		p.started(r)
	case event.Started:
		log.WithField("handler", e.Handler).Info("handler started")
	case event.Ended:
		logOutcome(log.WithField("handler", e.Handler).WithField("took", humanize.Duration(r.Handler(e.Handler).Took())), *e.Outcome, "handler ended")
		p.handlerEnded(r, r.Handler(e.Handler))
	case event.Finished:
		log.WithField("results", r.Summary()).WithField("time_left", humanize.Duration(time.Until(r.Deadline))).Info("all handlers have ended")
		p.finished(r)
	case event.Closed:
		log.WithField("because", r.Closed).Info("the event is over; armed again")
	}
	p.options.Count(e, r)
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
