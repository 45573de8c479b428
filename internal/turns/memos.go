package turns

import (
	"strings"

	"spot-agent/event"
)

// Memory keeps a handler's memos across a restart of the agent.
type Memory interface {
	// Remember returns once the memo is written, or after a few milliseconds.
	Remember(key, value string)
	Recall(key string) string
}

// The keys of memos. Journals and records hold them, so they never change.
const (
	// BaselineMemo is the state of things before the ask, and LastBaselineMemo that of
	// the latest earlier turn which had one.
	BaselineMemo, LastBaselineMemo = "scene", "last-scene"
	// AskedMemo is set once the ask has been made: to Yes, or to what came in place of an answer.
	AskedMemo = "asked"
	// LeaderMemo is the process of a command that is the ask.
	LeaderMemo = "leader"
	// RequestsMemo lists the files with which that command has asked.
	RequestsMemo = "requests"
	// StoppedMemo says what a stop set out to stop, in a form that its subject chooses.
	StoppedMemo = "stopped"
	// SavedMemo is how long after its start a checkpoint had its evidence.
	SavedMemo = "saved"
	// RepeatMemo is the result of the turn before, and unset in the first.
	RepeatMemo = "repeat"
	// DisturbedMemo is Yes from just before an ask goes out, and No while none has.
	// A record without it cannot tell, which counts as Yes.
	DisturbedMemo = "disturbed"
	// UnitsMemo is the value of SPOT_UNITS.
	UnitsMemo = "units"
	// OwnPrefix starts the keys that a handler type chooses.
	OwnPrefix = "own:"

	Yes, No = "yes", "no"
)

// Remember writes a memo, if the turn has a Memory.
func (t *Turn) Remember(key, value string) {
	if t.Memory != nil {
		t.Memory.Remember(key, value)
	}
}

// Recall returns a memo, or "".
func (t *Turn) Recall(key string) string {
	if t.Memory == nil {
		return ""
	}
	return t.Memory.Recall(key)
}

// Lasts reports whether a resume needs the memo, so that it belongs in the record.
// A run between events has no journal, so its record also names its command, and what it stopped.
func Lasts(key string, reason event.Reason) bool {
	return key == DisturbedMemo || key == UnitsMemo || strings.HasPrefix(key, OwnPrefix) ||
		(key == LeaderMemo || key == StoppedMemo) && reason.BetweenEvents()
}

// KeptAs returns the key under which a later turn finds a memo, or "" if it does not.
func KeptAs(key string, reason event.Reason) string {
	switch {
	case key == BaselineMemo || key == LastBaselineMemo:
		return LastBaselineMemo
	case Lasts(key, reason):
		return key
	}
	return ""
}
