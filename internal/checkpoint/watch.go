package checkpoint

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"spot-agent/event"
	"spot-agent/handlers"
	"spot-agent/internal/action/evidence"
	"spot-agent/internal/async"
	"spot-agent/internal/checkpoint/alarm"
	"spot-agent/internal/fsutil/confine"
)

const (
	// The pause after a run that fell short doubles from firstRetry to longestRetry.
	firstRetry, longestRetry = time.Second, 5 * time.Minute
	// restorePoll is how soon the end of a restore is seen.
	restorePoll = 200 * time.Millisecond
	// restorePatience is how long a new save waits for a restore's lock. A restore places
	// its files last, so a lock that lasts longer is some other program's.
	restorePatience = time.Minute
	// maxAnswer is how many files of an ask's answer are remembered. More cost a second run.
	maxAnswer = 4096
)

// follower has each save that `watch` finds made into a checkpoint, while the daemon is armed.
type follower struct {
	saver *Saver
	host  handlers.Host
	began time.Time
	// said is why the saves wait, as it was last logged.
	said string

	mu      sync.Mutex
	watcher evidence.Watcher
	// These count the looks that found a save: all so far, those that came before the moment
	// of the run under way, and those that came before the moment of a good checkpoint.
	seen, covered, kept int
	// answer has the files that answered the last run's ask, as they were before its moment.
	// The watcher may be slower to call them whole.
	answer map[string]version
	// answerIsKept says that that run has ended well.
	answerIsKept bool
	// newSince is when a save was first found that is not kept, and was made after began.
	newSince time.Time
	// withdraw takes back the request for a run, if there is one.
	withdraw context.CancelFunc
}

// followSaves returns when ctx ends.
func (s *Saver) followSaves(ctx context.Context, host handlers.Host) {
	if s.Watch == "" {
		return
	}
	f := &follower{saver: s, host: host, began: time.Now(), watcher: evidence.Watcher{Pattern: string(s.Watch), IsStanding: standingFiles(time.Time{})}, withdraw: func() {}}
	s.follower.Store(f)
	defer s.follower.CompareAndSwap(f, nil)
	changes := alarm.New(string(s.Watch))
	defer changes.Close()

	retry := async.NewBackoff(firstRetry, longestRetry)
	// After an attempt at the saves up to tried, the next is due at retryAt, or with a new save.
	tried, retryAt := 0, time.Time{}
	for ctx.Err() == nil {
		changes.Arm()
		switch seen, owed := f.look(); {
		case !owed:
			retry.Reset()
			changes.Wait(ctx, 0)
		case seen == tried && time.Now().Before(retryAt):
			changes.Wait(ctx, max(time.Until(retryAt), time.Nanosecond))
		default:
			tried, retryAt = seen, time.Now().Add(restorePoll)
			if f.attempt(ctx) {
				retryAt = time.Now().Add(retry.NextBackOff())
			} else {
				retry.Reset()
			}
		}
	}
}

// look reports whether a save is whole, and in no good checkpoint.
func (f *follower) look() (seen int, owed bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	files := f.watcher.Next()
	isAnswer := !slices.ContainsFunc(files, func(file string) bool {
		was, answered := f.answer[file]
		return !answered || was != versionOf(file)
	})
	if len(files) > 0 && (!isAnswer || !f.answerIsKept) {
		if isAnswer && f.covered == f.seen {
			f.covered++
		}
		if f.seen++; f.newSince.IsZero() && slices.ContainsFunc(files, f.isNew) {
			f.newSince = time.Now()
		}
	}
	if f.saver.Upload != "" && f.saver.learner.look(f.watcher.Pattern, files, f.host.Log) {
		f.seen++
	}
	return f.seen, f.seen > f.kept
}

// isNew goes by the file's own time, since a disk that is mounted late brings old saves.
func (f *follower) isNew(file string) bool { return versionOf(file).changed >= f.began.UnixNano() }

// version tells one save of a file from the next. It is zero for a file that is gone.
type version struct {
	inode         uint64
	size, changed int64
}

func versionOf(file string) version {
	found, err := confine.Resolve(file, confine.Look)
	if err != nil {
		return version{}
	}
	defer found.Close()
	return version{found.Stat.Ino, found.Stat.Size, found.Stat.Ctim.Nano()}
}

// attempt asks for a run and waits for it, unless that would get in the way of a restore. It
// returns false while one is running.
func (f *follower) attempt(ctx context.Context) (made bool) {
	waiting, withdraw := context.WithCancel(ctx)
	defer withdraw()
	f.mu.Lock()
	newSince, owed := f.newSince, f.seen > f.kept
	f.withdraw = withdraw
	f.mu.Unlock()
	if !owed {
		return true
	}
	cause, restoring := f.awaitedRestore(waiting, newSince)
	if cause == "" {
		f.host.RunUnasked(waiting)
	} else if cause != f.said && waiting.Err() == nil {
		f.host.Log.WithField("cause", cause).Info("the save that `watch` found is not uploaded yet")
	}
	f.said = cause
	return !restoring
}

// awaitedRestore says why the saves have to wait for `spot-agent restore`, or returns "". At a
// boot, what an earlier life left in the folder would only be set aside. A new save is new
// work, so it is uploaded even then, and its result says what is wrong.
func (f *follower) awaitedRestore(ctx context.Context, newSince time.Time) (cause string, running bool) {
	if !f.saver.Restore {
		return "", false
	}
	remote, err := f.saver.Archive(ctx, f.host.StateDir, f.host.Instance)
	switch {
	case err != nil: // the run reports it
		return "", false
	case (newSince.IsZero() || time.Since(newSince) < restorePatience) && remote.IsBeingRestored():
		return "a restore is running", true
	case !newSince.IsZero():
		return "", false
	}
	ctx, cancel := context.WithTimeout(ctx, restorePatience)
	defer cancel()
	setback, err := remote.Standing(ctx)
	if err != nil {
		return fmt.Sprintf("cannot tell whether this VM has to restore first: %v", err), false
	} else if setback != nil {
		return setback.Cause + ": " + setback.Remedy, false
	}
	return "", false
}

// Run saves. A run that ends well holds every save that was whole before its
// moment, whatever it was run for, so `watch` asks for no second one.
func (s *Saver) Run(ctx context.Context, turn *handlers.Turn, manner Manner) (Receipt, error) {
	f := s.coverWholeSaves(turn, nil)
	receipt, err := s.save(ctx, turn, manner)
	if f != nil && err == nil {
		f.keepCovered(turn.Reason != event.Watch)
	}
	return receipt, err
}

// coverWholeSaves is called before the turn takes its moment, with the files that answered its
// ask, if any. An event has no time for the look, and no need: `watch` starts anew after it.
func (s *Saver) coverWholeSaves(turn *handlers.Turn, answer []string) *follower {
	f := s.follower.Load()
	if f == nil || !turn.Reason.BetweenEvents() {
		return nil
	}
	seen, _ := f.look()
	f.mu.Lock()
	defer f.mu.Unlock()
	f.covered, f.answer, f.answerIsKept = seen, map[string]version{}, false
	for _, file := range answer[:min(len(answer), maxAnswer)] {
		f.answer[file] = versionOf(file)
	}
	return f
}

func (f *follower) keepCovered(withdraw bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.kept, f.answerIsKept = f.covered, true; f.kept == f.seen {
		if f.newSince = (time.Time{}); withdraw {
			f.withdraw()
		}
	}
}
