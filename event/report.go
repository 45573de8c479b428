package event

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// Result is how a handler ended. It is empty until then.
type Result string

// The results.
const (
	// OK means that the handler did its work, and that its `until` held if it has one.
	OK Result = "ok"
	// Unconfirmed means that the workload was asked, but nothing proves that it saved, or that the save will last.
	Unconfirmed Result = "unconfirmed"
	// Failed means that the ask, the sync or the upload failed, or that the target was not running or died without
	// saving.
	Failed Result = "failed"
	// Timeout means that the handler ran out of time. The error says what it was waiting for.
	Timeout Result = "timeout"
	// Skipped means that `when`, `needs` or a dry run left the handler out, or that it is `optional` and its target
	// was not running.
	Skipped Result = "skipped"
	// Interrupted means that the power went first, or that a real notice took over from a rehearsal or a migration.
	Interrupted Result = "interrupted"
)

// Results lists every result.
var Results = []Result{OK, Unconfirmed, Failed, Timeout, Skipped, Interrupted}

// FellShort reports whether the result calls for exit status 1.
func (r Result) FellShort() bool { return r == Failed || r == Timeout || r == Interrupted }

// Millis is a time in milliseconds since the event's first notice.
type Millis float64

// MillisOf converts a duration, keeping microseconds.
func MillisOf(d time.Duration) Millis { return Millis(d.Microseconds()) / 1000 }

// Duration converts back.
func (m Millis) Duration() time.Duration {
	return time.Duration(m * Millis(time.Millisecond)).Round(time.Microsecond)
}

// Report is all that is known of one event. It is what --json prints.
type Report struct {
	// ID names the event, and Reason says why it began.
	ID     string `json:"id"`
	Reason Reason `json:"reason"`
	// Rehearsal and DryRun mark an event of those kinds.
	Rehearsal bool `json:"rehearsal"`
	DryRun    bool `json:"dry_run,omitempty"`
	// NoticedAt is when the agent saw the first notice, and Deadline when the handlers must have ended.
	NoticedAt time.Time `json:"noticed_at"`
	Deadline  time.Time `json:"deadline"`
	// DueMS is when the handlers start. It is above zero only for maintenance.
	DueMS Millis `json:"due_ms"`
	// Ended says that every handler has its result.
	Ended bool `json:"ended"`
	// Closed says how the event came to be over, once it is.
	Closed Closure `json:"closed,omitempty"`
	// Settled says that every resume has had its turn too.
	Settled bool `json:"settled"`
	// Signals lists each notice and withdrawal, and Handlers each handler of the plan.
	Signals  []Signal  `json:"signals"`
	Handlers []Handler `json:"handlers"`
	// Starts names the handlers that have started, in the order of their first starts.
	Starts []string `json:"-"`
	// Renewal is the latest, and Round counts them.
	Renewal *Renewal `json:"-"`
	Round   int      `json:"-"`
	// Origin is that of its Opening.
	Origin *Origin `json:"-"`
	// Steps counts the entries that tell how its handlers went, and StepsAfter those that only add to that.
	Steps      int `json:"-"`
	StepsAfter int `json:"-"`
	// IsDue and IsAssessed say that it has had those entries.
	IsDue      bool `json:"-"`
	IsAssessed bool `json:"-"`
}

// Closure is the way in which an event was left behind.
type Closure string

// The closures.
const (
	// Spared means that the notice was withdrawn, and the VM stayed.
	Spared Closure = "spared"
	// Rehearsed means that the event was a rehearsal, and has ended.
	Rehearsed Closure = "rehearsed"
	// Replaced means that a new event took its place.
	Replaced Closure = "replaced"
	// Rebooted means that the VM went down, and has booted again.
	Rebooted Closure = "rebooted"
)

// Signal is a notice, or its withdrawal, as it joined the event.
type Signal struct {
	// Source names where the notice came from: a metadata key, logind, `trigger` or a rehearsal.
	Source Source `json:"source"`
	// Reason is empty for a withdrawal.
	Reason Reason `json:"reason"`
	// AtMS is when the agent saw it.
	AtMS Millis `json:"at_ms"`
	// AtStart says that the key was already set when the agent first looked.
	AtStart bool `json:"at_start,omitempty"`
}

// Handler is one handler's part in an event.
type Handler struct {
	// Name and Type are as in the config.
	Name string `json:"name"`
	Type string `json:"type"`
	// Started says that the handler began its latest turn, which ran from StartMS to EndMS.
	Started bool   `json:"started"`
	StartMS Millis `json:"start_ms"`
	EndMS   Millis `json:"end_ms"`
	Outcome
	// Resume says how its resume went, once that has run.
	Resume *Resumed `json:"resume,omitempty"`
	// Earlier holds its turns before the latest, oldest first.
	Earlier []Run `json:"earlier,omitempty"`
	// NotRepeated says why it did not run again when a later signal called for that.
	NotRepeated string `json:"not_repeated,omitempty"`

	// CutMS is when the latest turn that has ended would have been cut.
	CutMS Millis `json:"-"`
	// Saves says that it is a checkpoint or a job, unless that had no work. AtRiskMS is that of its Risk.
	Saves    bool    `json:"-"`
	AtRiskMS *Millis `json:"-"`

	// OfferedIn is the last Round that called for it, and RepeatedIn the last in which it ran.
	OfferedIn  int `json:"-"`
	RepeatedIn int `json:"-"`
	// Definition is the ID of its config when it started. Old records have none.
	Definition string `json:"-"`
	// Memos holds those that are Lasting.
	Memos map[string]string `json:"-"`
}

// Run is a turn that a handler has had before its latest.
type Run struct {
	Started bool   `json:"started"`
	StartMS Millis `json:"start_ms"`
	EndMS   Millis `json:"end_ms"`
	Outcome
}

// Took is the handler's running time.
func (h Handler) Took() time.Duration { return (h.EndMS - h.StartMS).Duration() }

// Outcome is a result with its explanation.
type Outcome struct {
	// Result is empty until the handler has ended.
	Result Result `json:"result"`
	// Error explains any result but ok.
	Error string `json:"error"`
	// Detail says what was done.
	Detail string `json:"detail,omitempty"`
	// Output is the end of what a command printed, kept when it fell short.
	Output string `json:"output,omitempty"`
}

// Resumed is how a handler's resume went.
type Resumed struct {
	Outcome
	// Attempts counts how often the resume was tried.
	Attempts int `json:"attempts"`
}

// Clone returns a copy that later entries leave alone.
func (r *Report) Clone() *Report {
	clone := *r
	clone.Signals = slices.Clone(r.Signals)
	clone.Handlers = slices.Clone(r.Handlers)
	clone.Starts = slices.Clone(r.Starts)
	return &clone
}

// Handler finds a handler by name in any letter case, or returns nil.
func (r *Report) Handler(name string) *Handler {
	for i := range r.Handlers {
		if strings.EqualFold(r.Handlers[i].Name, name) {
			return &r.Handlers[i]
		}
	}
	return nil
}

// FellShort reports whether any handler or resume did.
func (r *Report) FellShort() bool {
	return slices.ContainsFunc(r.Handlers, func(h Handler) bool {
		return h.Result.FellShort() || h.Resume != nil && h.Resume.Result.FellShort()
	})
}

// Summary gives the results so far on one line: "train=ok web=timeout".
func (r *Report) Summary() string {
	var parts []string
	for _, h := range r.Handlers {
		if h.Result != "" {
			parts = append(parts, fmt.Sprintf("%s=%s", h.Name, h.Result))
		}
	}
	return strings.Join(parts, " ")
}

// Interrupt gives every handler that has no result the result interrupted.
func (r *Report) Interrupt() {
	for i := range r.Handlers {
		h := &r.Handlers[i]
		if h.Result != "" {
			continue
		}
		h.Result, h.EndMS = Interrupted, h.StartMS
		h.Error = "the power went, or the agent was killed, before its turn"
		if h.Started {
			h.Error = "the power went, or the agent was killed, while it ran"
		}
	}
}

// PeriodicRun is a turn that a handler has had on its timer, or in a save.
type PeriodicRun struct {
	// Reason is Periodic, Save or Watch.
	Reason Reason
	// Unasked says that it left the job alone.
	Unasked bool
	Began   time.Time
	Took    time.Duration
	// CommandTook is the time of its ask, if that is a command and succeeded.
	CommandTook time.Duration
	Outcome
	// Resume is nil until that has ended.
	Resume *Resumed
}
