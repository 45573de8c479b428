package keeper

import "time"

// afterAsk is how long after an ask a job may still be on its way out because of it.
const afterAsk = 10 * time.Second

// askHistory is what the agent has done to one life of a job.
type askHistory struct {
	// isInEvent says that an event has had its turn, and is not over.
	isInEvent bool
	// lastEnds is when the latest ask between events ended, or must have. firstEnded is that of the first.
	lastEnds, firstEnded time.Time
}

func (h *askHistory) begin(deadline time.Time) { h.lastEnds = deadline }

func (h *askHistory) end(now time.Time) {
	if h.lastEnds = now; h.firstEnded.IsZero() {
		h.firstEnded = now
	}
}

// explains reports whether an ask between events may be why the job has ended. One that has
// lived on after an ask is not ended by them, so its success is its own.
func (h askHistory) explains(status int, now time.Time) bool {
	hasLivedOn := !h.firstEnded.IsZero() && now.Sub(h.firstEnded) > afterAsk
	return !h.lastEnds.IsZero() && now.Sub(h.lastEnds) <= afterAsk && (status != 0 || !hasLivedOn)
}
