package live

import (
	"path"
	"regexp"
	"slices"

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
	sinceAsk := slices.DeleteFunc(slices.Clone(q.changed), func(e *index.Entry) bool {
		return !q.isSinceAsk(e) || q.job.IsHabitual(e.Path) || q.found[e.Path] == unfinished.Request || q.isRecord(e)
	})
	wholeUpTo, isFollowed := q.lastWholeSave(sinceAsk), q.followedSaves()
	hasWholeSave := slices.ContainsFunc(sinceAsk, isFollowed)
	for _, e := range slices.DeleteFunc(sinceAsk, isFollowed) {
		cause, isNew := unfinished.Unconfirmed, q.first.Entry(e.Path) == nil && unfinished.Find(q.committed(), e.Path) == nil
		if q.isFailure() {
			cause = unfinished.Failed
		} else if e.Changed <= wholeUpTo || q.isInSaveFolder(q.Watch, e.Path) || isDelivered && isNew && !q.job.IsEvidence(e) {
			continue
		}
		isResult := q.found[e.Path] == 0 && q.mayBeLogged(e)
		isMissed := q.found[e.Path] != unfinished.UnderWay && (!isResult || q.isFailure()) && (!hasWholeSave || !isInDraft(e))
		if q.lacksAnswer = q.lacksAnswer || isMissed; !isResult {
			q.hold(cause, e.Path)
		}
	}
}

var draftEnding = regexp.MustCompile(`(?i)[._-](te?mp|part|partial|incomplete|new)$`)

func isInDraft(e *index.Entry) bool {
	return draftEnding.MatchString(e.Path) || draftEnding.MatchString(unfinished.NumberedFolder(e.Path))
}

// followedSaves returns a test for the files of a save that has ended, since the next has begun. After a
// failure that takes a draft of the next, which shows that the job renames only whole saves into place.
func (q *inquiry) followedSaves() func(*index.Entry) bool {
	saveOf := func(e *index.Entry) (name, series string, isDraft bool) {
		if folder := unfinished.NumberedFolder(e.Path); unfinished.IsNamedAsSave(folder) {
			return folder, unfinished.Family(draftEnding.ReplaceAllString(folder, "")), draftEnding.MatchString(folder)
		}
		return e.Path, draftEnding.ReplaceAllString(e.Path, ""), draftEnding.MatchString(e.Path)
	}
	latest := map[string]*index.Entry{}
	for _, e := range q.changed {
		if _, series, isDraft := saveOf(e); (isDraft || !q.isFailure()) && (latest[series] == nil || e.Changed > latest[series].Changed) {
			latest[series] = e
		}
	}
	return func(e *index.Entry) bool {
		name, series, isDraft := saveOf(e)
		if next := latest[series]; next != nil && !isDraft {
			nextName, _, _ := saveOf(next)
			return nextName != name && next.Changed > e.Changed
		}
		return false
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
		if counts[folder]%max(q.Count, 1) == 0 && (isReplaced || q.At.Sub(q.folder.LastChange(e)) > quietTime/2) {
			changed = max(changed, e.Changed)
		}
	}
	return changed
}
