package metrics

import (
	"net/http"
	"strconv"
	"sync"
	"time"

	"spot-agent/event"
	"spot-agent/internal/daemon/control"
)

// Counts are the totals since the agent started. They are safe for concurrent use.
type Counts struct {
	mu      sync.Mutex
	events  map[eventKey]int
	results map[resultKey]int
}

type eventKey struct {
	reason    event.Reason
	rehearsal bool
}

type resultKey struct {
	handler string
	result  event.Result
}

// NewCounts returns totals of zero.
func NewCounts() *Counts {
	c := &Counts{events: map[eventKey]int{}, results: map[resultKey]int{}}
	// A counter that starts at zero lets increase() see the first event.
	for _, reason := range event.Reasons {
		c.events[eventKey{reason, false}] = 0
	}
	return c
}

// Add counts an entry of the event r.
func (c *Counts) Add(e event.Entry, r *event.Report) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch e.Kind {
	case event.Opened:
		c.events[eventKey{r.Reason, r.Rehearsal}]++
	case event.Ended:
		c.results[resultKey{e.Handler, e.Outcome.Result}]++
	}
}

// Serve answers a scrape.
func Serve(w http.ResponseWriter, s control.Status, totals *Counts) {
	m := Page{}
	m.Gauge("spot_agent_build_info", "The agent's version.", 1, "version", s.Version)
	m.Gauge("spot_agent_start_time_seconds", "When the agent started.", Time(s.StartedAt))
	m.Gauge("spot_agent_watching", "Whether the preempted key can be read, so that a notice would be seen.", Bool(s.Watching))
	m.Gauge("spot_agent_watching_changed_time_seconds", "When spot_agent_watching last changed.", Time(s.Since))
	m.Counter("spot_agent_outages_total", "Times that the preempted key became unreadable.", float64(s.Outages))
	m.Gauge("spot_agent_failing_keys", "Metadata keys other than preempted that keep failing.", float64(len(s.FailingKeys)))
	for _, failure := range s.FailingKeys {
		m.Gauge("spot_agent_key_failing_since_time_seconds", "Since when each failing metadata key has failed.", Time(failure.Since), "key", failure.Key)
	}
	m.Gauge("spot_agent_lock_held", "Whether a shutdown would wait for the handlers.", Bool(s.Lock.Held))
	m.Gauge("spot_agent_lock_limit_seconds", "How long logind would wait.", s.Lock.LimitSeconds)
	m.Gauge("spot_agent_ready", "Whether /ready answers 200.", Bool(s.Ready))
	m.Gauge("spot_agent_phase", "What the agent is doing.", 1, "phase", string(s.Phase))
	m.Gauge("spot_agent_config_reload_successful", "Whether the config loaded, at the start or at the last reload.", Bool(s.ReloadError == ""))
	m.Gauge("spot_agent_dry_run", "Whether handlers are skipped.", Bool(s.DryRun))
	if s.ReportTo != "" {
		m.Gauge("spot_agent_reporting", "Whether report_to has taken all that was sent.", Bool(s.ReportError == ""))
	}
	m.Gauge("spot_agent_handlers", "Handlers in the plan.", float64(len(s.Plan)))
	for _, h := range s.Plan {
		m.Gauge("spot_agent_handler_allowance_seconds", "The most time that a handler has in a preemption.", h.Seconds, "handler", h.Name, "type", h.Type)
	}
	totals.mu.Lock()
	for key, count := range totals.events {
		m.Counter("spot_agent_events_total", "Events, by their first reason.", float64(count), "reason", string(key.reason), "rehearsal", strconv.FormatBool(key.rehearsal))
	}
	for key, count := range totals.results {
		m.Counter("spot_agent_handler_results_total", "Results of handlers.", float64(count), "handler", key.handler, "result", string(key.result))
	}
	totals.mu.Unlock()
	if s.LastEvent != nil {
		addLastEvent(m, s.LastEvent)
	}
	for _, checkpoint := range s.Checkpoints {
		addCheckpoint(m, checkpoint)
	}
	m.Serve(w)
}

// addLastEvent describes an event that usually ended the previous boot, where no
// scrape may have seen it.
func addLastEvent(m Page, r *event.Report) {
	m.Gauge("spot_agent_last_event_time_seconds", "When the last event was noticed.", Time(r.NoticedAt),
		"reason", string(r.Reason), "rehearsal", strconv.FormatBool(r.Rehearsal))
	for _, h := range r.Handlers {
		if h.Result == "" {
			continue
		}
		m.Gauge("spot_agent_last_handler_result", "Each handler's result in the last event.", 1, "handler", h.Name, "type", h.Type, "result", string(h.Result))
		m.Gauge("spot_agent_last_handler_duration_seconds", "How long each handler ran in the last event.", h.Took().Seconds(), "handler", h.Name, "type", h.Type)
		if h.Resume != nil {
			m.Gauge("spot_agent_last_resume_successful", "Whether each resume of the last event worked.", Bool(!h.Resume.Result.FellShort()), "handler", h.Name)
		}
	}
}

func addCheckpoint(m Page, c control.Checkpoint) {
	now := time.Now()
	age := func(t time.Time) float64 { return max(0, now.Sub(t).Round(time.Millisecond).Seconds()) }
	if !c.LastGood.IsZero() {
		m.Gauge("spot_agent_checkpoint_age_seconds", "The age of the last good checkpoint that was made or restored here.", age(c.LastGood), "handler", c.Handler)
	}
	if !c.LastChanged.IsZero() {
		m.Gauge("spot_agent_checkpoint_content_age_seconds", "The time since the uploaded checkpoint's content last changed.", age(c.LastChanged), "handler", c.Handler)
	}
	if c.EverySeconds > 0 {
		m.Gauge("spot_agent_checkpoint_interval_seconds", "How often a periodic checkpoint runs.", c.EverySeconds, "handler", c.Handler)
	}
	if last := c.LastPeriodic; last != nil {
		m.Gauge("spot_agent_last_periodic_result", "The result of the last periodic checkpoint.", 1, "handler", c.Handler, "result", string(last.Result))
		m.Gauge("spot_agent_last_periodic_duration_seconds", "How long the last periodic checkpoint ran.", last.TookMS.Duration().Seconds(), "handler", c.Handler)
	}
}
