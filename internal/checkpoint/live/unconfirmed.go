package live

import (
	"path"
	"slices"

	"spot-agent/internal/action/evidence"
	"spot-agent/internal/checkpoint/format/index"
	"spot-agent/internal/checkpoint/unfinished"
)

// holdByAsk is for a job that has not confirmed its save. If that has failed, all that it wrote since the ask is in doubt, as it
// is while a command or request may be saving. Otherwise only what could be a part of a save is: a job that does not answer goes on with its work.
func (q *inquiry) holdByAsk() {
	if q.answer != nil && !q.answer.IsWhole && !q.isFailure() { // the job has ended well, or was never reached
		return
	}
	_, isDelivered := q.Ask.requestFiles()
	sinceAsk := q.sinceAsk()
	// A job that has begun no further save has failed in the one before.
	if q.isFailure() && !slices.ContainsFunc(sinceAsk, q.showsSave) && q.Ask.blameEarlier() {
		sinceAsk = q.sinceAsk()
	}
	wholeUpTo, isFollowed := q.lastWholeSave(sinceAsk), q.followedSaves(sinceAsk)
	hasWholeSave := slices.ContainsFunc(sinceAsk, isFollowed)
	for _, e := range slices.DeleteFunc(sinceAsk, isFollowed) {
		cause, isNew := unfinished.Unconfirmed, q.first.Entry(e.Path) == nil && unfinished.Find(q.committed(), e.Path) == nil
		if q.isFailure() {
			cause = unfinished.Failed
		} else if e.Changed <= wholeUpTo || q.isInSaveFolder(q.Watch, e.Path) || isDelivered && isNew && !q.job.IsEvidence(e) {
			continue
		}
		isResult := !q.mayBeOfSave(e)
		isMissed := q.found[e.Path] != unfinished.UnderWay && (!isResult || q.isFailure()) && (!hasWholeSave || !isInDraft(e))
		if q.lacksAnswer = q.lacksAnswer || isMissed; !isResult {
			q.hold(cause, e.Path)
		}
	}
}

func (q *inquiry) sinceAsk() []*index.Entry {
	return slices.DeleteFunc(slices.Clone(q.changed), func(e *index.Entry) bool {
		return !q.isSinceAsk(e) || q.job.IsHabitual(e.Path) || q.found[e.Path] == unfinished.Request || q.isRecord(e)
	})
}

// mayBeOfSave is false for a closed file that a log may have noted as a result.
func (q *inquiry) mayBeOfSave(e *index.Entry) bool { return q.found[e.Path] != 0 || !q.mayBeLogged(e) }

// showsSave reports whether a file is evidently of a save, as far as the config lets anything show that.
func (q *inquiry) showsSave(e *index.Entry) bool {
	pattern := q.Options.Evidence
	return q.job.IsEvidence(e) || isInDraft(e) || q.isInSaveFolder(pattern, e.Path) || unfinished.IsNamedAsSave(unfinished.NumberedFolder(e.Path)) ||
		pattern == "" && q.mayBeOfSave(e)
}

func isDraft(name string) bool {
	_, isDraft := evidence.FinalName(name)
	return isDraft
}

func isInDraft(e *index.Entry) bool {
	return isDraft(e.Path) || isDraft(unfinished.NumberedFolder(e.Path))
}

// followedSaves returns a test for the files of a save that has ended, since the next has begun. After a
// failure that takes a draft of the next, which shows that the job renames only whole saves into place.
func (q *inquiry) followedSaves(sinceAsk []*index.Entry) func(*index.Entry) bool {
	saveOf := func(e *index.Entry) (name, series string, isDraft bool) {
		if folder := unfinished.NumberedFolder(e.Path); unfinished.IsNamedAsSave(folder) {
			// Folders that are replaced under their own names, or numbered by rank, are the parts of one save.
			if series, isDraft = evidence.FinalName(folder); !evidence.RankNumber.MatchString(path.Base(folder)) && unfinished.Find(q.committed(), series) == nil {
				series = unfinished.Family(series)
			}
			return folder, series, isDraft
		}
		series, isDraft = evidence.FinalName(e.Path)
		return e.Path, series, isDraft
	}
	latest := map[string]*index.Entry{}
	for _, e := range q.changed {
		if _, series, isDraft := saveOf(e); (isDraft || !q.isFailure()) && (latest[series] == nil || e.Changed > latest[series].Changed) {
			latest[series] = e
		}
	}
	isFollowed := func(e *index.Entry) bool {
		name, series, isDraft := saveOf(e)
		if next := latest[series]; next != nil && !isDraft {
			nextName, _, _ := saveOf(next)
			return nextName != name && next.Changed > e.Changed
		}
		return false
	}
	// Of several files side by side, nothing shows which the next save has already replaced.
	inDoubt := map[string]bool{}
	for _, e := range sinceAsk {
		if name, _, isDraft := saveOf(e); !isDraft && !isFollowed(e) && q.mayBeOfSave(e) {
			inDoubt[path.Dir(name)] = true
		}
	}
	return func(e *index.Entry) bool {
		name, _, _ := saveOf(e)
		return isFollowed(e) && (name != e.Path || !inDoubt[path.Dir(name)])
	}
}

// lastWholeSave returns the change time of the latest evidence that is all there and has come to rest, or 0.
// It may not be the answer, but it is as whole as any save on the disk.
func (q *inquiry) lastWholeSave(files []*index.Entry) (changed int64) {
	counts, newest := map[string]int{}, map[string]*index.Entry{}
	for _, e := range files {
		if folder := path.Dir(e.Path); q.job.IsEvidence(e) && q.found[e.Path] == 0 && q.found[folder] == 0 {
			if q.Count <= 1 {
				folder = e.Path
			}
			if counts[folder]++; newest[folder] == nil || e.Changed > newest[folder].Changed {
				newest[folder] = e
			}
		}
	}
	for folder, e := range newest {
		before := q.first.Entry(e.Path)
		isReplaced := q.Count <= 1 && before != nil && before.Inode != e.Inode
		if counts[folder]%max(q.Count, 1) == 0 && (isReplaced || q.isRotatedAway(e) || q.At.Sub(q.folder.LastChange(e)) > quietTime/2) {
			changed = max(changed, e.Changed)
		}
	}
	return changed
}

// isRotatedAway reports whether the job has since deleted a save of the usual size for a later one.
func (q *inquiry) isRotatedAway(e *index.Entry) bool {
	now := q.folder.Tree
	return now != nil && now.Entry(e.Path) == nil && !q.isShorter(e) && slices.ContainsFunc(now.Entries, func(next index.Entry) bool {
		return next.Changed > e.Changed && unfinished.Family(next.Path) == unfinished.Family(e.Path)
	})
}
