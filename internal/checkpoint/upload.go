package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"time"

	"spot-agent/event"
	"spot-agent/handlers"
	"spot-agent/internal/checkpoint/archive"
	"spot-agent/internal/checkpoint/history"
	"spot-agent/internal/fsutil/durable"
	"spot-agent/internal/store"
)

// cutGrace keeps an upload's own deadline behind the cut, which gives the result.
const cutGrace = time.Second

// Archive returns where the Saver uploads to. It waits for the VM's name only if
// a prefix has it, and loads no credentials.
func (s *Saver) Archive(ctx context.Context, stateDir string, identify func() event.Instance) (_ *archive.Archive, err error) {
	config := archive.Config{
		Path: string(s.Path), Exclude: s.Exclude, Keep: s.Keep, MustRestore: s.Restore, Instance: identify, IsEvidence: s.isEvidence,
		Watch: string(s.Watch),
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

// syncAndUpload does both at once: the upload reads the page cache, and must not
// wait for a disk that may not outlive the VM anyway.
func (s *Saver) syncAndUpload(ctx context.Context, turn *handlers.Turn, saved []string) error {
	synced := make(chan error, 1)
	go func() { synced <- durable.Trees(append(saved, string(s.Path))...) }()
	remote, detail, err := s.upload(ctx, turn, saved)
	if err != nil {
		detail = err.Error()
	}
	turn.Progress("%s; still syncing %s to disk", detail, s.Path)
	select {
	case syncErr := <-synced:
		if err == nil && syncErr != nil {
			return fmt.Errorf("%s, but: %w", detail, syncErr)
		} else if syncErr == nil && remote != nil {
			if err := remote.SaveState(); err != nil {
				turn.Log.WithError(err).Warn("this VM could not note its upload")
			}
		}
	case <-ctx.Done():
		return ctx.Err()
	}
	turn.Progress("%s", detail)
	return err
}

func (s *Saver) upload(ctx context.Context, turn *handlers.Turn, saved []string) (remote *archive.Archive, detail string, err error) {
	ctx, cancel := context.WithDeadline(ctx, turn.Deadline().Add(cutGrace))
	defer cancel()
	turn.Progress("nothing was uploaded: still waiting for the VM's name")
	if remote, err = s.Archive(ctx, turn.StateDir, turn.Instance); err != nil {
		return nil, "", err
	}
	turn.Progress("nothing was uploaded: still listing %s", s.Path)
	reason := string(turn.Reason)
	if turn.Rehearsal {
		reason = archive.ReasonRehearsal
	}
	result, err := remote.Upload(ctx, archive.UploadOptions{
		Instance: turn.Instance().Name, Reason: reason, SavedElsewhere: s.savedElsewhere(saved), Unsynced: true,
		Progress: func(sofar archive.UploadResult) { turn.Progress("%s", s.describeProgress(sofar, remote.Location)) },
	})
	if result.ID == "" {
		return remote, "", s.explain(err, remote, saved)
	}
	if result.Warning != nil {
		turn.Log.WithField("checkpoint", result.ID).WithError(result.Warning).Warn("the upload is whole, but a step after it failed")
	}
	detail = describeStored(result, remote.Location)
	if result.Setback != nil && !result.Setback.IsHarmless() {
		return remote, "", errors.New(detail)
	}
	if left := s.findLeftBehind(saved); left.isTheSave(result.Unchanged) {
		return remote, "", fmt.Errorf("%s: %s; %s", left, left.remedy(), detail)
	} else if left.count > 0 {
		detail += "; " + left.String()
	}
	if result.Setback == nil || !turn.Rehearsal {
		s.NoteGood(turn.StateDir, turn.Instance(), turn.Log, result.Taken, result.Created)
	}
	if err != nil {
		return remote, "", fmt.Errorf("%s, but %w", detail, err)
	}
	return remote, detail, nil
}

func (s *Saver) explain(failure error, remote *archive.Archive, saved []string) error {
	if errors.Is(failure, archive.ErrEmpty) {
		if left := s.findLeftBehind(saved); left.isTheSave(true) { // the workload runs, so `optional` does not apply
			return fmt.Errorf("%s: %s; %w", left, left.remedy(), failure)
		}
	}
	switch {
	case errors.Is(failure, archive.ErrEmpty) && s.optional:
		return fmt.Errorf("%w: %w", handlers.ErrNotRunning, failure)
	case errors.Is(failure, archive.ErrWrongPath):
		return notUploaded(fmt.Errorf("the save wrote %s, which is outside %s, and %w: correct `path`", saved[0], s.Path, failure))
	case errors.Is(failure, archive.ErrEmpty):
		return failure
	}
	return fmt.Errorf("upload to %s: %w", remote.Location, failure)
}

// notUploaded fails even what was only unconfirmed: the config wants the work off the VM.
func notUploaded(cause error) error { return errors.New("not uploaded: " + cause.Error()) }
