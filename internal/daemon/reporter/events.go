package reporter

import (
	"cmp"
	"slices"
	"time"

	"spot-agent/event"
	"spot-agent/internal/action"
	"spot-agent/internal/async"
	"spot-agent/internal/fleet/format"
	"spot-agent/internal/ui/humanize"
	"spot-agent/shutdown"
)

const (
	// headStart leaves the cores to the handlers that an entry has set going.
	headStart = 20 * time.Millisecond
	// progressGap bounds the revisions of an event with many handlers. Its last does not wait.
	progressGap = 100 * time.Millisecond
	// eventPatience is how long an agent that starts in an event waits to say which VM it is on.
	eventPatience = 500 * time.Millisecond
	// afterSteps leaves room in a revision for what follows an event: its closure and its resumes.
	afterSteps = 1000
)

// Observe never blocks.
func (r *Reporter) Observe(entry event.Entry) {
	if r.isOn() && entry.Kind != event.Noted && !event.IsPeriodic(entry.EventID) {
		r.changes.Push(entry.EventID)
	}
}

func (r *Reporter) sendChanged(ids []string) {
	if time.Since(r.lastSent) > progressGap {
		time.Sleep(headStart)
	}
	slices.Sort(ids)
	for _, id := range slices.Compact(ids) {
		report := r.Engine.Report(id)
		if report == nil || report.Origin == nil {
			continue
		}
		if !report.IsDue && report.DueMS > 0 {
			async.Nudge(r.news) // the boot's note says where its report is
		}
		if report.AwaitsAssessment() && r.assessed != id {
			r.assessed = id
			async.Within(diskTimeout, func() { r.assess(report) }) // a late one makes a revision of its own
		}
		if r.awaitVM(eventPatience); !report.Ended {
			time.Sleep(progressGap - time.Since(r.lastSent))
		}
		if report = r.Engine.Report(id); report != nil {
			r.send(report)
		}
		r.lastSent = time.Now()
	}
}

// send ranks a revision by how far the handlers had come. The store may have heard of more
// than the disk kept through the power cut, and the next boot's report must not hide that.
func (r *Reporter) send(report *event.Report) {
	r.outbox.Put(r.describeEvent(report).Encode(int64(report.Steps)*afterSteps + int64(min(report.StepsAfter, afterSteps-1))))
}

func (r *Reporter) describeEvent(report *event.Report) format.Report {
	described := format.Report{
		Origin: r.complete(*report.Origin, report.DryRun), ID: report.ID, Reason: report.Reason, Rehearsal: report.Rehearsal,
		NoticedAt: report.NoticedAt, DueMS: report.DueMS, DeadlineMS: event.MillisOf(report.Deadline.Sub(report.NoticedAt)),
		Ended: report.Ended, Closed: report.Closed, Handlers: make([]format.Handler, len(report.Handlers)),
	}
	for i, h := range report.Handlers {
		// One that has skipped its own turn has found no job.
		isExcused := h.Result == event.Skipped && (h.Started || h.Error == shutdown.LeftOutBy(report.Reason))
		handler := format.Handler{
			Name: h.Name, Type: h.Type, Started: h.Started, StartMS: h.StartMS, EndMS: h.EndMS, CutMS: h.CutMS, Result: h.Result,
			Cause: humanize.Shorten(action.WithoutOutput(h.Error), format.MaxCause), Saves: h.Saves && !isExcused,
		}
		if handler.Saves {
			handler.AtRiskMS, handler.Earlier = h.AtRiskMS, earlierSave(h)
		}
		if h.Resume != nil {
			handler.Resume = h.Resume.Result
		}
		described.Handlers[i] = handler
	}
	return described
}

// earlierSave keeps a revision from hiding what an earlier one has shown as saved.
func earlierSave(h event.Handler) *format.EarlierSave {
	for _, result := range []event.Result{event.OK, event.Unconfirmed} {
		for _, run := range slices.Backward(h.Earlier) {
			if run.Result == result {
				return &format.EarlierSave{StartMS: run.StartMS, Result: result}
			}
		}
	}
	return nil
}

// sendPast sends what the store lacks of the events in this VM's record, and of the notes of its earlier boots.
func (r *Reporter) sendPast(past []*event.Report) {
	vm := r.Watcher.Instance()
	r.outbox.Recover(string(r.Config().StateDir), func(note format.Note) bool { return note.VM.ID == "" || !vm.Disowns(note.VM.Instance) })
	for _, report := range past {
		if report.Origin != nil {
			// The engine may know more of it by now.
			r.send(cmp.Or(r.Engine.Report(report.ID), report))
		}
	}
}
