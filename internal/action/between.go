package action

import (
	"time"

	"spot-agent/internal/config/strictyaml"
	"spot-agent/internal/ui/humanize"
)

// EndsJob names the keys by which the ask would end the job, or returns "". An `until` of
// the config's own, other than `exit`, says that the job lives through its signal.
func (a *Action) EndsJob(d *strictyaml.Decoder) string {
	switch {
	case a.Stop != nil:
		return "`stop`"
	case a.Until != nil && a.Until.Exit:
		return "`until: {exit: true}`"
	case a.Signal.ends() && !d.Has(&a.Until):
		return a.Signal.String()
	}
	return ""
}

// CheckEvery reports, at field, what makes an action that leaves its job running unfit for a timer.
func (a *Action) CheckEvery(d *strictyaml.Decoder, field any, every time.Duration) {
	switch {
	case a.Signal != 0 && a.Until == nil:
		d.Errorf(field, "`every` needs evidence that a checkpoint is complete: add `until: {file: PATH}`")
	case a.Signal.ends():
		d.Warnf(field, "%s ends most programs, and `every` sends it every %s", a.Signal, humanize.Duration(every))
	}
}

// UnfitForSave is CheckEvery for a single run on request. It returns "" if there is no fault.
func (a *Action) UnfitForSave() string {
	switch {
	case a.Signal.ends():
		return "sends " + a.Signal.String() + ", which ends most programs"
	case a.Signal != 0 && a.Until == nil:
		return "has no `until` to show that its checkpoint is complete"
	}
	return ""
}
