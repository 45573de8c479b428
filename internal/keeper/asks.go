package keeper

import "time"

// afterAsk is how long after an ask a job may still be on its way out because of it, and afterDump the same for a dump that failed.
const afterAsk, afterDump = time.Minute, 5 * time.Second

// askHistory is what the agent has done to one life of a job.
type askHistory struct {
	// isInEvent says that an event has had its turn and is not over, and isAskedInEvent that it has asked the job.
	isInEvent, isAskedInEvent bool
	// isTerminated says that it has had SIGTERM.
	isTerminated bool
	// isOpen says that a turn with an ask has begun, and has not been heard to end.
	isOpen                bool
	lastEnded, firstEnded time.Time
	answers               int
	// isOwed says that the latest has had no answer. A job may give that at the end of its epoch.
	isOwed bool
	// dumps counts those under way, and dumpFailed is when the last one did. A criu that is cut can take the job with it.
	dumps      int
	dumpFailed time.Time
}

func (h *askHistory) begin(isEvent bool) {
	h.isOpen, h.isAskedInEvent = true, h.isAskedInEvent || isEvent
}

// end is told whether the ask went out at all.
func (h *askHistory) end(now time.Time, wasSent, wasAnswered bool) {
	if h.isOpen = false; !wasSent {
		return
	}
	if h.lastEnded, h.isOwed = now, !wasAnswered; h.firstEnded.IsZero() {
		h.firstEnded = now
	}
	if wasAnswered {
		h.answers++
	}
}

// explains reports whether an ask may be why the job has ended. One that has answered a second ask, or
// has long outlived its first, is not ended by them. So between events its success is its own.
func (h askHistory) explains(status int, now time.Time) bool {
	livesOn := h.answers > 1 || !h.firstEnded.IsZero() && now.Sub(h.firstEnded) > afterAsk
	isDumped := h.dumps > 0 || now.Sub(h.dumpFailed) <= afterDump
	return h.isTerminated || status != 0 && isDumped || h.isAskedInEvent || h.isOwed || (h.isOpen || now.Sub(h.lastEnded) <= afterAsk) && (status != 0 || !livesOn)
}
