package job

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"time"

	"spot-agent/event"
	"spot-agent/handlers"
	"spot-agent/internal/checkpoint"
	"spot-agent/internal/fsutil/confine"
	"spot-agent/internal/fsutil/durable"
	"spot-agent/internal/job/freeze"
	"spot-agent/internal/ui/humanize"
)

const (
	// folderTime is kept for the folder by a dump that does not end, or a fifth of the turn if that is less.
	folderTime = 5 * time.Second
	// longestGrace bounds the wait after SIGTERM, which is otherwise two thirds of the turn.
	longestGrace = 5 * time.Minute
	// cutTime is how long a run that was cut may go on pausing the job, which keeps criu out.
	cutTime = 1500 * time.Millisecond
)

// save is one turn.
type save struct {
	*Job
	turn *handlers.Turn
	Beginning
	live     Live
	receipt  checkpoint.Receipt
	hasImage bool
}

// Save is the handler's Run.
func (j *Job) Save(ctx context.Context, turn *handlers.Turn) (err error) {
	s := &save{Job: j, turn: turn, Beginning: Beginning{
		ID: rand.Text(), Reason: turn.Reason, Rehearsal: turn.Rehearsal, Asks: !turn.Unasked && !j.ask.Idle(), Deadline: turn.Deadline(), Daemon: os.Getpid(),
	}}
	turn.Progress("still waiting for `job exec` to answer")
	if s.live, err = call[Live](ctx, j, BeginRoute, s.Beginning); errors.Is(err, ErrNoKeeper) {
		return s.saveWhatIsLeft(ctx)
	} else if err != nil {
		return err
	}
	turn.Progress("")
	defer func() {
		telling, cancel := context.WithTimeout(context.WithoutCancel(ctx), lookTimeout)
		defer cancel()
		_, _ = call[struct{}](telling, j, EndRoute, Ending{s.ID, s.receipt, s.savedAt(err)}) // a keeper that does not hear goes by the deadline
	}()
	if !s.live.IsOf(j) {
		return errors.New("the job runs with another folder or upload than this config's, so it is not saved")
	}
	if err := s.run(ctx); err != nil {
		return err
	}
	return s.doubtEmptyFolder()
}

// doubtEmptyFolder keeps an upload of only the agent's own notes from passing for a save, as when the job writes elsewhere.
func (s *save) doubtEmptyFolder() error {
	isStop := s.Reason == event.Save && s.live.IsStopping
	if s.Saver.Upload == "" || s.Freeze || s.isFirstCommit() || isStop || s.live.Phase == Finishing || s.Reason == event.Periodic {
		return nil
	}
	if s.IsEmpty() {
		return handlers.Unconfirmed("the job has written nothing in %s, so it would start from nothing: if it saves elsewhere, correct `dir` or `path`", s.Folder())
	}
	return nil
}

// isFirstCommit is true of the keeper's own turn at a job's start, and not of a notice that overtakes it.
func (s *save) isFirstCommit() bool {
	return s.Reason == event.Save && s.live.IsTakingOver && s.turn.Unasked
}

// savedAt does not take an upload of the folder for a save of the job's.
func (s *save) savedAt(verdict error) time.Time {
	switch {
	case !s.receipt.IsKept:
	case s.live.HasResult, s.hasImage, s.receipt.WasAnswered, s.EndsWithSIGTERM() && verdict == nil:
		return time.Now()
	case s.Saver.HasEvidence():
		return s.OwnSaveDate()
	}
	return time.Time{}
}

// OwnSaveDate is that of the newest file that `until.file` or `watch` matches, or zero.
func (j *Job) OwnSaveDate() time.Time {
	if newest := j.Saver.NewestSave(); newest != "" {
		if info, err := confine.Stat(newest); err == nil {
			return info.ModTime()
		}
	}
	return time.Time{}
}

func (s *save) run(ctx context.Context) error {
	isRunning := s.live.Phase == Running
	switch {
	case s.live.Phase == Finishing:
		// What a failure has left may hold a save that is torn.
		s.turn.LeaveUnasked()
		s.turn.Note("the job has ended with status %d", *s.live.ExitStatus)
		return s.saveFolder(ctx, checkpoint.Manner{IsExact: *s.live.ExitStatus == 0 || s.Freeze, IsResult: s.live.HasResult})
	case !s.live.Phase.IsLive() || s.live.Phase == Starting:
		return handlers.Skipped("the job has not started, so it has no work to lose")
	case s.Freeze && (s.turn.Unasked || !isRunning && s.Reason.BetweenEvents()):
		s.turn.LeaveUnasked()
		return s.saveFolder(ctx, checkpoint.Manner{IsExact: true, HasCopy: true, IsPartial: true})
	case s.Freeze:
		return s.saveImage(ctx)
	case s.EndsWithSIGTERM() && !s.turn.Unasked && (s.IsEnding() || s.live.IsStopping):
		return s.endAndSave(ctx)
	case s.Asks && s.Reason.BetweenEvents() && !s.live.IsStopping && (s.live.DiesOfAsks || !isRunning):
		s.turn.LeaveUnasked()
		s.turn.Note("without asking, since the job ends when it is asked")
	}
	// The commit at a job's start takes the line over, and must not be slow. make is never done writing.
	return s.saveFolder(ctx, checkpoint.Manner{IsPrompt: s.isFirstCommit() || s.live.IsMaking})
}

func (s *save) saveFolder(ctx context.Context, manner checkpoint.Manner) (err error) {
	// The power may go before the job has answered.
	manner.OnRequests = func(files []string) {
		go func() { _, _ = call[struct{}](context.WithoutCancel(ctx), s.Job, RequestsRoute, files) }()
	}
	s.saving.Add(1)
	defer s.saving.Add(-1)
	s.receipt, err = s.Saver.Run(ctx, s.turn, manner)
	return err
}

// saveWhatIsLeft is for a job with no keeper. If that was killed, the folder may still hold work that is not saved.
func (s *save) saveWhatIsLeft(ctx context.Context) error {
	state := s.State(s.turn.StateDir, s.turn.Instance())
	if !state.IsUnsaved || state.Phase == Replaced || state.Phase == Refused || state.Phase == Starting {
		return handlers.Skipped("the job is not running, and has no work to lose")
	}
	s.turn.LeaveUnasked()
	if err := s.saveFolder(ctx, checkpoint.Manner{IsExact: s.Freeze, IsPartial: true}); err != nil {
		return err
	}
	return handlers.Unconfirmed("the job is not running, and was not saved when it ended; its folder is now")
}

func (s *save) endAndSave(ctx context.Context) error {
	grace := min(time.Until(s.turn.Deadline())*2/3, longestGrace)
	s.turn.Progress("the job has not ended on SIGTERM")
	exit, err := s.terminate(ctx, grace)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	s.turn.Progress("")
	if err == nil && !exit.WasKilled {
		s.turn.Note("the job ended on SIGTERM, and has not finished")
		return s.saveFolder(ctx, checkpoint.Manner{IsExact: true})
	} else if err == nil {
		err = fmt.Errorf("the job had not ended %s after SIGTERM, and was killed, so a file may be cut short", humanize.Duration(grace))
	}
	if saveErr := s.saveFolder(ctx, checkpoint.Manner{IsPartial: true}); saveErr != nil {
		return fmt.Errorf("%v; %w", err, saveErr)
	}
	return handlers.Unconfirmed("%v; its folder is saved", err)
}

// saveImage leaves the job running in a rehearsal, since a thaw that failed would cost real work.
func (s *save) saveImage(ctx context.Context) error {
	s.awaitEarlierUpload(ctx)
	left := time.Until(s.turn.Deadline())
	s.turn.Progress("still dumping the job")
	image, err := s.freeze(ctx, FreezeRequest{IsFinal: s.IsLeaving() || s.live.IsStopping, Limit: left - min(folderTime, left/5)})
	if ctx.Err() != nil {
		return ctx.Err()
	}
	s.turn.Progress("")
	if err != nil {
		s.turn.Note("not frozen: %v", err)
		// An earlier image comes back with its own copy of the folder.
		if saveErr := s.saveFolder(ctx, checkpoint.Manner{IsPartial: true}); saveErr != nil {
			return fmt.Errorf("its memory is not saved; %v", saveErr)
		}
		return errors.New("only its folder is saved, and not its memory")
	}
	if s.hasImage = true; s.Saver.Upload == "" {
		s.turn.Progress("%s", describeImage(image))
		s.receipt.IsKept = true
		s.Saver.NoteGood(s.turn.StateDir, s.turn.Instance(), s.turn.Log, time.Now(), time.Time{})
	} else {
		s.turn.Note("%s", describeImage(image))
		err = s.saveFolder(ctx, checkpoint.Manner{IsExact: true, HasCopy: !image.IsFinal})
	}
	return cmp.Or(err, s.doubtImage(image))
}

func (s *save) awaitEarlierUpload(ctx context.Context) {
	for giveUp := time.Now().Add(cutTime); s.saving.Load() > 0 && time.Now().Before(giveUp) && ctx.Err() == nil; {
		time.Sleep(time.Millisecond)
	}
}

func describeImage(image freeze.Result) string {
	size := humanize.Bytes(image.Bytes)
	if image.NewBytes < image.Bytes {
		size += " (" + humanize.Bytes(image.NewBytes) + " new)"
	}
	text := fmt.Sprintf("froze %s: %s on the disk in %s", countProcesses(image.Processes), size, humanize.Duration(image.Took))
	if !image.IsFinal {
		text += ", and the job runs on"
	}
	if image.Connections > 0 {
		text += "; a thaw will find " + humanize.Count(image.Connections, "connection") + " closed"
	}
	return text
}

func countProcesses(n int) string {
	if n == 1 {
		return "1 process"
	}
	return fmt.Sprint(n, " processes")
}

// doubtImage is for one that a thaw is likely to refuse.
func (s *save) doubtImage(image freeze.Result) error {
	if len(image.Outside) > 0 && (s.Saver.Upload != "" || !image.IsFinal) {
		return handlers.Unconfirmed("the job is writing %s, which is not saved with %s, and it is thawed only beside that file as it is now: keep the file in its folder",
			image.Outside[0], s.Folder())
	} else if doubt := durable.Doubt(s.Folder()); doubt != "" && s.Saver.Upload == "" {
		return handlers.Unconfirmed("%s, but %s", describeImage(image), doubt)
	}
	return nil
}
