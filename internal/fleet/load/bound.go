package load

import (
	"time"

	"spot-agent/event"
	"spot-agent/internal/fleet/format"
	"spot-agent/internal/ui/humanize"
)

const (
	// These leave room for any name, and any store's URL, that an agent sends.
	maxName, maxURL = 256, 1024
	// maxAge keeps every time and duration far from an overflow.
	maxAge = 10 * 365 * day
)

func boundReport(r format.Report) *format.Report {
	boundOrigin(&r.Origin)
	shorten(maxName, &r.ID, (*string)(&r.Reason), (*string)(&r.Closed))
	clamp(&r.DueMS, &r.DeadlineMS)
	r.NoticedAt = r.NoticedAt.UTC()
	for i := range r.Handlers {
		h := &r.Handlers[i]
		shorten(maxName, &h.Name, &h.Type, (*string)(&h.Result), (*string)(&h.Resume))
		shorten(format.MaxCause, &h.Cause)
		clamp(&h.StartMS, &h.EndMS, &h.CutMS, h.AtRiskMS)
		if h.Earlier != nil {
			shorten(maxName, (*string)(&h.Earlier.Result))
			clamp(&h.Earlier.StartMS)
		}
	}
	return &r
}

func boundNote(n format.Note) *format.Note {
	boundOrigin(&n.Origin)
	shorten(format.MaxCause, &n.Blind)
	n.WrittenAt = n.WrittenAt.UTC()
	// A time that cannot be true is not known.
	check := func(at *time.Time) {
		if *at = at.UTC(); at.Before(n.WrittenAt.Add(-maxAge)) || at.Year() < 1 || at.After(n.WrittenAt.Add(maxSkew)) {
			*at = time.Time{}
		}
	}
	check(&n.BootedAt)
	check(&n.ConfigSince)
	check(&n.AnnouncedAt)
	for i := range n.Handlers {
		shorten(maxName, &n.Handlers[i])
	}
	for i := range n.Saves {
		shorten(maxName, &n.Saves[i].Handler)
		check(&n.Saves[i].UnsavedSince)
	}
	for i := range n.Jobs {
		job := &n.Jobs[i]
		shorten(maxName, &job.Name, &job.State)
		shorten(maxURL, &job.Upload)
		check(&job.Since)
		job.Preemptions = max(job.Preemptions, 0)
	}
	return &n
}

func boundOrigin(o *format.Origin) {
	vm := &o.VM
	shorten(maxName, &o.Boot, &o.AgentVersion, &o.Config.Hash, &o.Config.Fallback,
		&vm.Name, &vm.Zone, &vm.ID, &vm.Project, &vm.Image, &vm.MachineType, &vm.Group)
	shorten(format.MaxCause, &o.Config.Problem)
}

func shorten(width int, texts ...*string) {
	for _, text := range texts {
		if len(*text) > width {
			*text = humanize.Shorten(*text, width)
		}
	}
}

func clamp(times ...*event.Millis) {
	for _, ms := range times {
		if ms != nil {
			*ms = min(max(*ms, 0), event.MillisOf(maxAge))
		}
	}
}
