//go:build !race

package alive

import (
	"bytes"
	"slices"
	"strings"
	"time"

	"spot-agent/event"
)

// These are the times after which the manual says that the agent takes a save for whole, less a margin.
const (
	exitWatch = 900 * time.Millisecond
	longHeld  = 9 * time.Second
)

// firstLook is how long a run may take to see which files are open, on a machine with a load of 100.
const firstLook = 1500 * time.Millisecond

// excuseForBroken says why nobody could have told by the time at that a save is broken, or returns "".
func (o *oracle) excuseForBroken(s savedState, at time.Time) string {
	if o.wasExcused(s) {
		return "a broken save that was allowed before"
	}
	for _, begin := range o.journal.before(at).of(saveBegins) {
		story := o.journal.ofSave(begin.Save)
		isNamed := slices.Contains(s.IDs, begin.Save) || slices.Contains(s.IDs, 0)
		switch {
		case !isNamed:
		case story.has(saveIsCut):
			if o.journal.between(story.first(saveIsCut).At, at).has(diskHasRoom) {
				return "the disk had room again"
			} else if o.isSameDisk(at) && !slices.ContainsFunc(o.runs, func(r run) bool { return r.Began.After(story.first(saveIsCut).At) && r.Result != event.Timeout }) {
				return "the same disk has a save that was cut short after the last run"
			}
		case s.IsTorn && minTime(at, story.first(saveIsWhole).At, o.journal.first(jobEnded).At).Sub(begin.At) > longHeld:
			return "a save was open as long as a log"
		case !story.has(saveIsWhole) && o.isOnDisk(s) && o.journal.first(saveBreaks, jobIsKilled, powerCut).At.Before(at):
			if excuse := o.excuseForMissing(begin, o.journal.first(jobEnded).At, at); excuse != "" {
				return "a save broke off " + excuse
			} else if broke := story.first(saveBreaks).At; !broke.Equal(never) && o.journal.first(jobEnded).At.Sub(broke) > exitWatch {
				return "a save broke off long before the exit"
			}
		case !s.IsTorn && o.Job.Style == flatShards && isBetweenShards(s.IDs, begin.Save):
			if excuse := o.excuseForMissing(begin, story.first(saveIsWhole).At, at); excuse != "" {
				return "shards in place were half replaced " + excuse
			}
		}
	}
	return ""
}

// isSameDisk reports whether a folder of this time is the disk itself, after the next boot's restore.
func (o *oracle) isSameDisk(at time.Time) bool { return at.After(o.journal.first(powerCut).At) }

func minTime(times ...time.Time) time.Time { return slices.MinFunc(times, time.Time.Compare) }

func (o *oracle) isOnDisk(s savedState) bool {
	for name, data := range s.Files {
		if !o.disk.has(name) || !bytes.Equal(o.disk[name], data) {
			return false
		}
	}
	return true
}

// isBetweenShards reports whether the first shards are of this save, and all the others of one earlier save.
func isBetweenShards(ids []int, id int) bool {
	ids = slices.Compact(slices.Clone(ids))
	return len(ids) == 2 && ids[0] == id && ids[1] < id
}

// excuseForMissing says why the agent may not have followed a save to its end.
func (o *oracle) excuseForMissing(begin entry, end, at time.Time) string {
	if !begin.IsAnswer {
		return "unasked"
	}
	// A job that is busy hears an ask late, so that may date from before its previous save.
	asked := begin.At
	if earlier := o.journal.before(begin.At.Add(-1)).last(saveBegins); earlier.Save != 0 && !o.hasRunEnded(earlier.At, begin.At) {
		asked = earlier.At
	}
	asked = minTime(asked, o.journal.before(begin.At).last(jobIsAsked).At.Add(-o.Job.Tick-logDelay))
	switch killed := o.journal.between(asked, at).first(agentIsKilled, powerCut).At; {
	case !killed.Equal(never) && !o.hasRunEnded(end, killed):
		return "with the agent dead"
	case slices.ContainsFunc(o.runs, func(r run) bool {
		return r.Result.FellShort() && r.Ended.After(asked) && r.Ended.Before(minTime(end, at)) && !o.hasSeenBreak(r)
	}):
		return "after its ask had timed out"
	}
	return ""
}

func (o *oracle) hasRunEnded(from, to time.Time) bool {
	return slices.ContainsFunc(o.runs, func(r run) bool { return r.Ended.After(from) && r.Ended.Before(to) })
}

// hasSeenBreak allows for the test's noting the job's end later than the agent does.
func (o *oracle) hasSeenBreak(r run) bool {
	return r.Result == event.Failed && o.journal.first(saveBreaks, jobIsKilled).At.Before(r.Ended)
}

// excuseForNoSave is for a job that deletes its only save before it makes the next.
func (o *oracle) excuseForNoSave(at time.Time) string {
	if o.Job.Style.isNumbered() && o.journal.before(at).has(saveSpoils) && !o.Config.HasWatch && !o.Config.HasUntil {
		return "the job had deleted its only save"
	}
	return ""
}

// excuseForStopFile is for a disk on which the agent had no time to note that the file is the ask's.
func (o *oracle) excuseForStopFile(at time.Time) string {
	if o.isSameDisk(at) && !slices.ContainsFunc(o.runs, func(r run) bool { return r.IsEvent }) {
		return "a STOP file on the same disk, with the agent dead"
	}
	return ""
}

// excuseForStateGoingBack is for a log or a database that the agent never saw open, and so took for a part of a save that it held back.
// Those that it knows by name have no such excuse, and set the step that no other may be ahead of.
func (o *oracle) excuseForStateGoingBack(steps []int, at time.Time) string {
	var named []int
	for i, r := range o.Job.records() {
		if r.Kind == outputs || strings.HasSuffix(r.Name, ".log") {
			named = append(named, steps[i])
		} else if len(named) > 0 && steps[i] > slices.Min(named) {
			return ""
		}
	}
	if len(named) > 0 && (slices.Max(named) > named[0] || slices.Min(named) < named[0]-1) {
		return ""
	} else if o.hasStateGoneBack {
		return "a log or a database that went back before"
	} else if o.Config.Ask == "" && !o.journal.before(at).has(saveBreaks, saveIsCut, saveStalls, jobIsKilled, diskFills) {
		return "" // nothing can have been held back
	}
	ended := o.journal.first(jobEnded).At
	if o.isSameDisk(at) && len(o.runs) > 0 { // the restore goes by the last run's marks
		at = o.runs[len(o.runs)-1].Ended.Add(-1)
	}
	hasSeenJob := func(r run) bool { return r.Began.Add(firstLook).Before(ended) && r.Ended.After(at) }
	if ended.Before(at) && !slices.ContainsFunc(o.runs, hasSeenJob) {
		return "the job had ended before a run could see its files open"
	}
	return ""
}

// excuseForEarlyAnswer is for a save that was under way at the ask, and after which the job did no more work.
func (o *oracle) excuseForEarlyAnswer(save int) string {
	if save != 0 && o.journal.last(saveBegins).Save == save && !o.journal.ofSave(save).first(saveBegins).At.Before(o.journal.first(jobFinishes).At) {
		return "the answer was the save with which the job finished"
	}
	return ""
}
