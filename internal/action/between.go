package action

import (
	"time"

	"spot-agent/internal/config/strictyaml"
	"spot-agent/internal/ui/humanize"
)

// CheckEvery reports, at field, what makes the action unfit for a timer.
func (a *Action) CheckEvery(d *strictyaml.Decoder, field any, every time.Duration) {
	switch {
	case a.Stop != nil:
		d.Errorf(field, "`every` would end the workload each time, because of `stop`: use an ask that leaves it running")
	case a.Until != nil && a.Until.Exit:
		d.Errorf(field, "`every` would end the workload each time, because of `until: {exit: true}`: use `until: {file: PATH}`")
	case a.Signal != 0 && a.Until == nil:
		d.Errorf(field, "`every` needs evidence that a checkpoint is complete: add `until: {file: PATH}`")
	case a.Signal.ends():
		d.Warnf(field, "%s ends most programs, and `every` sends it every %s", a.Signal, humanize.Duration(every))
	}
}

// UnfitForSave is CheckEvery for a single run on request. It returns "" if there is no fault.
func (a *Action) UnfitForSave() string {
	switch {
	case a.Stop != nil:
		return "would end its job, because of `stop`"
	case a.Until != nil && a.Until.Exit:
		return "would end its job, because of `until: {exit: true}`"
	case a.Signal.ends():
		return "sends " + a.Signal.String() + ", which ends most programs"
	case a.Signal != 0 && a.Until == nil:
		return "has no `until` to show that its checkpoint is complete"
	}
	return ""
}
