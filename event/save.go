package event

import "slices"

// SaveReport is all that is known of one `spot-agent save`. It is what --json prints.
type SaveReport struct {
	// Handlers has each handler that the save runs.
	Handlers []SaveResult `json:"handlers"`
	// Over says that the save has ended, apart from any resume that is still owed.
	Over bool `json:"over"`
}

// SaveResult is one handler's part in a save.
type SaveResult struct {
	// Name is the handler's, and Started says that it began.
	Name    string `json:"name"`
	Started bool   `json:"started"`
	// WaitsFor says what keeps it from starting.
	WaitsFor string `json:"waits_for,omitempty"`
	// TookMS is how long it ran.
	TookMS Millis `json:"took_ms"`
	Outcome
	// Resume says how its resume went, once that has run.
	Resume *Resumed `json:"resume,omitempty"`
	// ResumeOwed says that an event has put its resume off.
	ResumeOwed bool `json:"resume_owed,omitempty"`
}

// FellShort reports whether any handler is not ok, or any resume fell short. Unlike an
// event, a save that is skipped or unconfirmed has not done what it was run for.
func (r *SaveReport) FellShort() bool {
	return slices.ContainsFunc(r.Handlers, func(h SaveResult) bool {
		return h.Result != OK || h.Resume != nil && h.Resume.Result.FellShort()
	})
}
