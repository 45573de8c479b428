package publish

import (
	"encoding/json"
	"fmt"
	"os"
	"syscall"
	"time"

	"spot-agent/event"
	"spot-agent/internal/async"
	"spot-agent/internal/fsutil/confine"
	"spot-agent/internal/ui/humanize"
)

const (
	// consoleBacklog holds several events of the largest plan.
	consoleBacklog = 4096
	// maxConsoleLine spares a slow port a summary whose results it has had one by one.
	maxConsoleLine = 2000
)

// outputs passes an event's results on: to stdout, and to the places that outlive
// a VM which is deleted. Each has its own queue, since any of them may block.
// Others can read those places, so they get only names, results and times.
type outputs struct {
	Options
	console   *async.Queue[string]
	attribute *attribute
	results   *async.Queue[*event.Report]
	// consoleFailed keeps a missing console from being logged for every result.
	consoleFailed bool
}

func newOutputs(options Options) *outputs {
	o := &outputs{Options: options, attribute: newAttribute(options.Log, putAttribute)}
	o.console = async.New(consoleBacklog, o.writeConsole)
	o.results = async.New(64, func(reports []*event.Report) {
		for _, report := range reports {
			_ = json.NewEncoder(options.Results).Encode(report)
		}
	})
	return o
}

// started, handlerEnded and finished each leave a trace, since the cut may come at any time.
func (o *outputs) started(r *event.Report) {
	line := lineAbout(r, "handlers running")
	o.console.Push(line)
	o.setAttribute(line, false)
}

func (o *outputs) handlerEnded(r *event.Report, h *event.Handler) {
	o.console.Push(lineAbout(r, fmt.Sprintf("%s=%s in %s", h.Name, h.Result, humanize.Duration(h.Took()))))
	o.setAttribute(lineAbout(r, "handlers running: "+r.Summary()), false)
}

func (o *outputs) finished(r *event.Report) {
	line := lineAbout(r, "ended "+humanize.Duration(max(time.Until(r.Deadline), 0))+" before the deadline: "+r.Summary())
	o.console.Push(humanize.Shorten(line, maxConsoleLine))
	o.setAttribute(line, true)
	if o.Results != nil {
		o.results.Push(r.Clone())
	}
}

func lineAbout(r *event.Report, news string) string {
	kind := string(r.Reason)
	if r.Rehearsal {
		kind = "rehearsal of " + kind
	}
	return fmt.Sprintf("spot-agent: %s %s: %s", kind, r.ID, news)
}

func (o *outputs) setAttribute(line string, final bool) {
	if o.Config().GuestAttribute {
		o.attribute.set(line, final)
	}
}

func (o *outputs) flush(limit time.Duration) {
	began := time.Now()
	o.console.Flush(limit)
	o.results.Flush(limit - time.Since(began))
	o.attribute.queue.Flush(limit - time.Since(began))
}

func (o *outputs) writeConsole(lines []string) {
	path := string(o.Config().Console)
	if path == os.DevNull {
		return
	}
	console, err := confine.OpenFile(path, os.O_WRONLY|os.O_APPEND|syscall.O_NOCTTY, 0)
	for i := 0; i < len(lines) && err == nil; i++ {
		_, err = console.WriteString(lines[i] + "\n")
	}
	_ = console.Close()
	if err != nil && !o.consoleFailed {
		o.Log.WithError(err).Info("cannot write to the console")
	}
	o.consoleFailed = err != nil
}
