package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"spot-agent/event"
	"spot-agent/handlers"
	"spot-agent/internal/checkpoint/archive"
	"spot-agent/internal/checkpoint/history"
	"spot-agent/internal/checkpoint/live"
	"spot-agent/internal/fsutil/filetime"
	"spot-agent/internal/store"
	"spot-agent/internal/ui/humanize"
)

// cutGrace keeps an upload's own deadline behind the cut, which gives the result.
const cutGrace = time.Second

// Archive returns where the Saver uploads to. It waits for the VM's name only if
// a prefix has it, and loads no credentials.
func (s *Saver) Archive(ctx context.Context, stateDir string, identify func() event.Instance) (_ *archive.Archive, err error) {
	config := archive.Config{
		Path: string(s.Path), Exclude: s.Exclude, Keep: s.Keep, MustRestore: s.Restore, Instance: identify, IsEvidence: s.evidenceTest(),
		Watch: s.underPath(string(s.Watch)), IsFrozen: s.IsFrozen,
	}
	if config.Location, err = s.Upload.await(ctx, s.Name(), identify); err != nil {
		return nil, err
	}
	// Renaming the handler must not make this a VM that has not restored.
	subject := config.Location.String() + " " + string(s.Path)
	if config.StateFile = history.File(stateDir, subject, "archive"); s.RuntimeDir != "" {
		config.SpareFile = history.File(s.RuntimeDir, subject, "spare")
	}
	if s.Export != nil {
		// The checkpoint must not wait for a name that only its export needs.
		config.Export = archive.Export{Files: s.Export.Files, To: func(ctx context.Context) (store.Location, error) {
			return s.Export.To.await(ctx, s.Name(), identify)
		}}
	}
	s.opening.Lock()
	defer s.opening.Unlock()
	if s.opened == nil {
		s.opened = archive.New(config)
	}
	return s.opened, nil
}

// uploading is one save that has an `upload`. The upload starts with the turn, and the ask goes on beside it.
type uploading struct {
	*Saver
	Manner
	turn *handlers.Turn
	// ask is nil if the job is not asked.
	ask  *asking
	disk *syncer

	remote *archive.Archive
	result archive.UploadResult
}

func (s *Saver) saveAndUpload(ctx context.Context, turn *handlers.Turn, manner Manner, receipt *Receipt) error {
	u := &uploading{Saver: s, Manner: manner, turn: turn, disk: startSyncer(string(s.Path))}
	defer u.disk.stop()
	if !turn.Unasked && !s.ask.Idle() {
		u.ask = s.startAsking(ctx, turn, u.disk, manner)
		defer u.ask.close(ctx, &s.unanswered)
	} else {
		u.disk.begin(nil)
	}
	uploadErr := u.upload(ctx)
	saved, verdict := u.ask.await()
	*receipt = u.receipt(verdict == nil || saved.Whole, uploadErr)
	detail, err := u.judge(saved, verdict, uploadErr)
	if err != nil {
		detail = err.Error()
	}
	turn.Progress("%s; still syncing %s to disk", detail, s.Path)
	switch syncErr := u.syncAndNote(ctx, u.result); {
	case ctx.Err() != nil:
		return ctx.Err()
	case err == nil && syncErr != nil:
		return fmt.Errorf("%s, but: %w", detail, syncErr)
	}
	turn.Progress("%s", detail)
	return err
}

func (u *uploading) receipt(isWhole bool, uploadErr error) Receipt {
	r := u.result
	receipt := Receipt{IsKept: r.ID != "" && uploadErr == nil && r.Setback == nil && !r.IsFailure, Sent: r.Sent, Elapsed: r.Elapsed}
	if u.ask != nil && !u.ask.SentAt().IsZero() {
		receipt.WasAsked, receipt.WasAnswered = true, isWhole
	}
	if r.Setback != nil && r.Setback.IsTakenOver {
		receipt.ReplacedBy = r.Setback.Cause
	}
	return receipt
}

// syncAndNote saves the state once the disk has all that it vouches for. The upload has not waited for that:
// it reads the page cache, and the disk may not outlive the VM anyway.
func (u *uploading) syncAndNote(ctx context.Context, result archive.UploadResult) error {
	err := u.disk.await(ctx, result.LastChange)
	if err == nil && u.remote != nil {
		if err := u.remote.SaveStateOf(result.State); err != nil {
			u.turn.Log.WithError(err).Warn("this VM could not note its upload")
		}
	}
	return err
}

// progress leaves the turn's text to the ask while that is waiting.
func (u *uploading) progress(format string, args ...any) {
	if text, hasEnded := u.ask.shortfall(); hasEnded && text != "" {
		u.turn.Progress("%s; %s", text, fmt.Sprintf(format, args...))
	} else if hasEnded {
		u.turn.Progress(format, args...)
	}
}

func (u *uploading) upload(ctx context.Context) (err error) {
	turn := u.turn
	ctx, cancel := context.WithDeadline(ctx, turn.Deadline().Add(cutGrace))
	defer cancel()
	habits := u.learner.habits()
	options := archive.UploadOptions{
		Reason: string(turn.Reason), IsElsewhere: u.savedElsewhere, Unsynced: true, IsResult: u.IsResult, SavedApart: habits.savedApart,
		Options: live.Options{
			Evidence: u.underPath(u.evidence()), IsWatched: turn.Reason == event.Watch && habits.passed == "", Deadline: turn.Deadline, Patience: u.patience(turn),
			Count: u.Saver.ask.Keys().Count, ExitCodes: u.Saver.ask.Keys().ExitCodes, Passed: habits.passed, SavedWith: habits.savedWith,
			IsExact: u.IsExact, HasCopy: u.HasCopy, IsPrompt: u.IsPrompt, IsEvent: !turn.Reason.BetweenEvents(), Room: &u.room, ScratchDir: turn.StateDir, OnClosed: u.disk.hint,
		},
	}
	if turn.Rehearsal {
		options.Reason = archive.ReasonRehearsal
	}
	if u.ask != nil {
		options.Ask = u.ask.Ask
		defer u.ask.Abandon()
	}
	u.progress("nothing was uploaded: still waiting for the VM's name")
	if u.remote, err = u.Archive(ctx, turn.StateDir, turn.Instance); err != nil {
		return err
	}
	u.progress("nothing was uploaded: still listing %s", u.Path)
	options.Instance = turn.Instance().Name
	options.Progress = func(sofar archive.UploadResult) {
		if sofar.Files > 0 {
			u.progress("%s", u.describeProgress(sofar, u.remote.Location))
		}
	}
	options.OnInterim = func(interim archive.UploadResult) {
		turn.Note("%s", u.describeInterim(interim, u.remote.Location, u.ask != nil))
		u.noteGood(interim)
		go func() { _ = u.syncAndNote(ctx, interim) }() // the turn's own sync reports a failure
	}
	u.result, err = u.remote.Upload(ctx, options)
	if u.result.Warning != nil {
		turn.Log.WithField("checkpoint", u.result.ID).WithError(u.result.Warning).Warn("the upload is whole, but a step after it failed")
	}
	return err
}

// noteGood dates the last checkpoint, unless the job's latest save is not in it.
func (u *uploading) noteGood(result archive.UploadResult) {
	if (result.Setback == nil || result.Setback.IsHarmless() && !u.turn.Rehearsal) && result.Shortfall == "" && !u.IsPartial && (u.ask == nil || result.IsConfirmed) {
		u.NoteGood(u.turn.StateDir, u.turn.Instance(), u.turn.Log, result.Taken, result.Created)
	}
}

// lacksWatchedSave spares the timer, which may well come before a job's first save.
func (u *uploading) lacksWatchedSave() bool {
	isRoutine := u.turn.Reason == event.Periodic || u.turn.Reason == event.Watch
	if u.Watch == "" || u.ask != nil || isRoutine || u.IsExact || u.IsPrompt {
		return false
	}
	matches, _ := filepath.Glob(string(u.Watch))
	return len(matches) == 0 && u.NewestSave() == "" // which also takes a name with brackets as it is
}

func (u *uploading) wasWrittenSinceAsk() bool {
	return u.ask != nil && u.result.LastChange.After(u.ask.SentAt().Add(-filetime.Lag))
}

// judge words the result. It says what became of the ask, and then what was committed.
func (u *uploading) judge(saved handlers.Evidence, verdict, uploadErr error) (detail string, err error) {
	result := u.result
	if result.ID == "" {
		return "", u.explain(uploadErr, saved.Files, verdict)
	}
	detail = u.describeStored(result, u.remote.Location)
	if uploadErr != nil {
		detail += ", but " + uploadErr.Error()
	}
	isStored := uploadErr == nil && (result.Setback == nil || result.Setback.IsHarmless())
	switch left := u.findLeftBehind(saved.Files); {
	case verdict != nil && !saved.Whole:
		text := humanize.Join("; ", verdict.Error(), result.Shortfall, "not confirmed by the job: "+detail)
		if isStored && !result.IsFailure && !saved.Failed {
			return "", wrapped{text, verdict}
		}
		return "", errors.New(text)
	case left.isTheSave(result.Unchanged):
		return "", fmt.Errorf("%s: %s; %s", left, left.remedy(), detail)
	case verdict == nil && left.mayBeTheSave(result.Unchanged && !u.wasWrittenSinceAsk()):
		verdict = handlers.Unconfirmed("%s: %s", left, left.remedy())
	case verdict == nil && result.Shortfall == "" && u.lacksWatchedSave():
		verdict = handlers.Unconfirmed("`watch` matches nothing, so the job has not saved yet or the pattern is wrong")
	case left.count > 0:
		detail += "; " + left.String()
	}
	if verdict == nil && isStored {
		verdict = u.doubtStores(u.turn)
	}
	if verdict == nil {
		u.noteGood(result)
	}
	switch text := humanize.Join("; ", errorText(verdict), result.Shortfall, detail); {
	case !isStored || result.IsFailure:
		return "", errors.New(text)
	case verdict != nil || result.Shortfall != "":
		return "", handlers.Unconfirmed("%s", text)
	}
	return detail, nil
}

// wrapped gives an error another text.
type wrapped struct {
	text  string
	cause error
}

func (w wrapped) Error() string { return w.text }
func (w wrapped) Unwrap() error { return w.cause }

func errorText(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}

// explain words an upload that has made no checkpoint. That fails even an ask which was only
// unconfirmed: the config wants the work off the VM.
func (u *uploading) explain(failure error, saved []string, verdict error) error {
	isEmpty := errors.Is(failure, archive.ErrEmpty)
	nothingWhole, isUnfinished := errors.AsType[*live.NothingWhole](failure)
	switch left := u.findLeftBehind(saved); {
	case isUnfinished:
		failure = fmt.Errorf("%v: %s", failure, describeHeldBack(nothingWhole.HeldBack, string(u.Path)))
	case isEmpty && errors.Is(verdict, handlers.ErrNotRunning):
		return verdict
	case isEmpty && left.isTheSave(true): // the workload runs, so `optional` does not apply
		failure = fmt.Errorf("%s: %s; %w", left, left.remedy(), failure)
	case isEmpty && u.optional && verdict == nil:
		return fmt.Errorf("%w: %w", handlers.ErrNotRunning, failure)
	case errors.Is(failure, archive.ErrWrongPath):
		failure = fmt.Errorf("not uploaded: the save wrote %s, which is outside %s, and %w: correct `path`", saved[0], u.Path, failure)
	case !isEmpty && u.remote != nil:
		failure = fmt.Errorf("upload to %s: %w", u.remote.Location, failure)
	}
	if verdict != nil {
		return fmt.Errorf("%v; %v", verdict, failure)
	}
	return failure
}
