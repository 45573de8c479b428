//go:build !race

package alive

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"spot-agent/event"
)

// oracle judges one store's history, boot by boot. doc.go lists what it demands, and what it allows.
type oracle struct {
	scenario
	t       *testing.T
	covered coverage

	// latest is the checkpoint that a restore has to bring back, and all has every one by its ID.
	latest commit
	all    map[string]commit
	// floor is the oldest save that a checkpoint may hold from now on.
	floor int
	// excused has the broken saves that no observer could have told from whole ones.
	excused []folder
	// hasStateGoneBack says that an earlier boot has left the job with records of different ages.
	hasStateGoneBack bool

	// These are of the last boot. disk is the folder as the power cut left it.
	journal journal
	runs    []run
	disk    folder
}

func (o *oracle) fail(rule, format string, args ...any) {
	o.t.Helper()
	o.t.Errorf("VIOLATION [%s] %s", rule, fmt.Sprintf(format, args...))
}

// judgeBoot goes through a boot's commits and results in their order.
func (o *oracle) judgeBoot(j journal, runs []run, commits []commit, disk folder) {
	o.journal, o.runs, o.disk = j, runs, disk
	for _, e := range j.before(j.first(powerCut).At).of(jobIsUpset) {
		o.fail("disturbed", "the job saw %s", e.Text)
	}
	for _, r := range runs {
		for ; len(commits) > 0 && commits[0].At.Before(r.Ended); commits = commits[1:] {
			o.judgeCommit(commits[0])
		}
		o.judgeRun(r)
	}
	for _, c := range commits {
		o.judgeCommit(c)
	}
}

func (o *oracle) judgeCommit(c commit) {
	o.covered.add("checkpoints", "checked")
	if o.all[c.ID], o.latest = c, c; c.Files == nil || c.IsAside {
		o.fail("unusable", "checkpoint %s is set aside, or lacks an object", c.ID)
		return
	}
	o.judgeState("checkpoint "+c.ID, c.Files, c.At)
}

// judgeState checks that the job could carry on from a folder, which the agent has made no later than at.
func (o *oracle) judgeState(name string, f folder, at time.Time) {
	if f.has(stopFile) && !o.allows(o.excuseForStopFile(at)) {
		o.fail("stop file", "%s has the ask's %s file", name, stopFile)
	}
	o.judgeWork(name, f, at)
	switch s := o.Job.newestSave(f); {
	case s.isBroken() && o.allows(o.excuseForBroken(s, at)):
		o.excused, o.floor = append(o.excused, s.Files), 0
	case s.isBroken():
		o.fail("broken save", "the newest save in %s is not whole: %v", name, s.Files)
	case s.id() >= o.floor:
	case s.id() == 0 && o.allows(o.excuseForNoSave(at)):
		o.floor = 0
	default:
		o.fail("went back", "%s holds save %d, although save %d had been sent", name, s.id(), o.floor)
	}
}

func (o *oracle) wasExcused(s savedState) bool {
	return s.isBroken() && slices.ContainsFunc(o.excused, s.Files.equals)
}

func (o *oracle) allows(excuse string) bool {
	if excuse != "" {
		o.covered.add("allowed", excuse)
	}
	return excuse != ""
}

func (o *oracle) judgeWork(name string, f folder, at time.Time) {
	records, steps := o.Job.records(), o.Job.steps(f)
	for i, r := range records {
		switch log := wholeLines(f[r.Name]); {
		case (r.Kind == appendedLog || r.Kind == plainLog) && !bytes.HasPrefix(o.disk[r.Name], log):
			o.fail("log", "%s in %s is not the start of the real one", r.Name, name)
		case r.Kind == outputs && steps[i] < steps[i+1]:
			o.fail("lost output", "%s logs %d tasks, but %s is missing or torn", name, steps[i+1], outputName(steps[i]+1))
		case i > 0 && steps[i] > steps[i-1] || steps[i] < steps[0]-1:
			if o.allows(o.excuseForStateGoingBack(steps, at)) {
				continue
			}
			o.fail("no moment", "%s was never on the disk: %v are at the steps %v", name, records, steps)
		default:
			continue
		}
		return
	}
}

func (o *oracle) judgeRun(r run) {
	kind := map[bool]string{true: "asks", false: "runs with no ask"}[r.IsAsking]
	o.covered.add(kind, string(r.Result))
	if strings.Contains(r.Text, "paused the job") {
		o.covered.add("checkpoints", "taken in a pause")
	}
	if strings.Contains(r.Text, "left out") || strings.Contains(r.Text, "kept the earlier") {
		o.covered.add("checkpoints", "with a save held back")
	}
	held := o.Job.newestSave(o.latest.Files)
	if r.Result == event.OK && r.IsAsking {
		o.judgeAnswer(r, held)
	}
	if worked := o.journal.before(r.Began).last(jobWorked).Step; r.Result == event.OK && worked > 0 {
		if o.covered.add("checks", "ok holds the work before it"); slices.Min(o.Job.steps(o.latest.Files)) < worked {
			o.fail("old work", "step %d was done before a run began, but the checkpoint has %v: %s", worked, o.Job.steps(o.latest.Files), r.Text)
		}
	}
	if owed := o.owedSave(r); owed > 0 && !o.wasExcused(held) {
		if o.covered.add("checks", "a whole save has left"); held.id() < owed {
			o.fail("old save", "save %d was whole before a run began, but the checkpoint holds save %d: %s", owed, held.id(), r.Text)
		}
		o.floor = max(o.floor, min(owed, held.id()))
	}
	if o.isUndisturbed(r) {
		if o.covered.add("checks", "no false alarm"); r.Result == event.Failed {
			o.fail("false alarm", "nothing had gone wrong: %s", r.Text)
		}
	}
}

// judgeAnswer is for an ask that was ok.
func (o *oracle) judgeAnswer(r run, held savedState) {
	if o.wasExcused(held) {
		return
	}
	o.covered.add("checks", "ok holds the save that was asked for")
	if shown := o.journal.ofSave(held.id()).first(saveShows).At; held.id() == 0 || shown.Equal(never) || shown.Before(r.Began) && !o.allows(o.excuseForEarlyAnswer(held.id())) {
		o.fail("false ok", "the checkpoint holds save %d, which is no answer: %s", held.id(), r.Text)
	} else {
		o.floor = max(o.floor, held.id())
	}
}

// owedSave returns the last whole save that a run had time to send, or 0.
func (o *oracle) owedSave(r run) int {
	whole, sofar := o.journal.before(r.Began).last(saveIsWhole), o.journal.before(r.Ended)
	hasCommitted := o.latest.At.After(r.Began) && (o.latest.Reason == string(event.Preemption)) == r.IsEvent && (r.IsEvent || o.latest.At.After(r.Began.Add(time.Second)))
	switch {
	case whole.Save == 0 || r.Result == event.Interrupted || sofar.has(storeFails) || sofar.between(r.Began, r.Ended).has(agentIsKilled):
	case r.Result == event.Timeout && !hasCommitted:
		o.covered.add("proved less", "a timeout with no commit")
	case sofar.between(whole.At, never).has(saveSpoils, saveIsCut):
	case sofar.before(whole.At).has(diskFills) || sofar.has(diskFills) && sofar.first(diskFills).At.Sub(whole.At) < 2*time.Second:
	case o.isInDoubt(whole):
	case o.Job.Style.isNumbered() && len(sofar.between(r.Began, never).of(saveIsWhole)) >= o.Job.Keep && o.isInDoubt(sofar.last(saveIsWhole)):
		o.covered.add("proved less", "a save that was deleted for one in doubt")
	default:
		return whole.Save
	}
	return 0
}

// isInDoubt reports whether the job or the ask failed in a run that saw it make this save. The agent cannot know that the save was whole.
func (o *oracle) isInDoubt(whole entry) bool {
	failed := o.journal.first(saveBreaks, jobIsKilled).At
	if o.Config.Ask == byCommand { // it fails if the job ends without answering
		failed = minTime(failed, o.journal.first(jobFinishes).At)
	}
	for _, r := range o.runs {
		if r.Ended.After(whole.At) {
			isUnlogged := o.journal.between(whole.At, r.Ended).has(agentIsKilled) || r.IsEvent && o.hasRunsBetweenEvents()
			return r.Ended.After(failed) && (r.Began.Before(whole.At) || isUnlogged)
		}
	}
	return false
}

func (o *oracle) hasRunsBetweenEvents() bool { return o.Config.Every > 0 || o.Config.HasWatch }

// isUndisturbed reports whether a run had a healthy job, something to save, and a machine that kept up.
func (o *oracle) isUndisturbed(r run) bool {
	sofar := o.journal.before(r.Ended)
	if sofar.has(saveRaises, saveCrashes, saveStalls, jobGoesDeaf, jobIsKilled, diskFills, storeFails, agentIsKilled) || r.IsAsking && sofar.has(jobFinishes) {
		return false
	} else if !r.IsAsking && len(o.Job.records()) == 0 && o.owedSave(r) == 0 {
		return false
	} else if r.Result == event.Failed && strings.Contains(r.Text, "in a pause of") {
		o.covered.add("proved less", "a pause that ran out")
		return false
	} else if o.lostADoubtedSave(r) {
		o.covered.add("proved less", "a doubted save that the job overwrote as time ran out")
		return false
	}
	return true
}

// lostADoubtedSave is true if the job destroyed a whole save in a run that was waiting for a later one. The store then
// keeps an older save, so the failure is true.
func (o *oracle) lostADoubtedSave(r run) bool {
	during := o.journal.between(r.Began, r.Ended)
	return r.Result == event.Failed && strings.Contains(r.Text, "no later one was whole in time") &&
		during.has(saveIsWhole) && during.between(during.first(saveIsWhole).At, r.Ended).has(saveSpoils)
}
