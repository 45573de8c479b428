package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"spot-agent/event"
	"spot-agent/handlers"
	"spot-agent/internal/action/evidence"
	"spot-agent/internal/async"
	"spot-agent/internal/checkpoint/archive"
	"spot-agent/internal/checkpoint/history"
	"spot-agent/internal/fsutil/confine"
	"spot-agent/internal/fsutil/durable"
	"spot-agent/internal/ui/humanize"
)

// cutGrace keeps an upload's own deadline behind the cut, which gives the result.
const cutGrace = time.Second

// Archive returns where the Saver uploads to. It waits for the VM's name only if
// the prefix has it, and loads no credentials.
func (s *Saver) Archive(ctx context.Context, stateDir string, identify func() event.Instance) (*archive.Archive, error) {
	var instance event.Instance
	for pauses := async.NewBackoff(5*time.Millisecond, time.Second); s.Upload.lacks(instance); {
		if instance = identify(); s.Upload.lacks(instance) && pauses.Sleep(ctx) != nil {
			break
		}
	}
	location, err := s.Upload.locate(s.Name(), instance)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", s.Upload, err)
	}
	s.opening.Lock()
	defer s.opening.Unlock()
	if s.opened == nil {
		s.opened = archive.New(archive.Config{
			Location: location, Path: string(s.Path), Keep: s.Keep, MustRestore: s.Restore, Instance: identify,
			IsEvidence: s.isEvidence,
			// Renaming the handler must not make this a VM that has not restored.
			StateFile: history.File(stateDir, location.String()+" "+string(s.Path), "archive"),
		})
	}
	return s.opened, nil
}

func (s *Saver) isEvidence(path string) bool {
	pattern := s.ask.Keys().UntilFile
	return pattern != "" && evidence.Names(pattern, path)
}

// savedElsewhere reports whether files confirmed the save, and none of them is in `path`.
func (s *Saver) savedElsewhere(saved []string) bool {
	if len(saved) == 0 {
		return false
	}
	top := confine.RealPath(string(s.Path))
	return !slices.ContainsFunc(saved, func(file string) bool { return confine.IsWithin(confine.RealPath(file), top) })
}

// syncAndUpload does both at once: the upload reads the page cache, and must not
// wait for a disk that may not outlive the VM anyway.
func (s *Saver) syncAndUpload(ctx context.Context, turn *handlers.Turn, saved []string) error {
	synced := make(chan error, 1)
	go func() { synced <- durable.Trees(append(saved, string(s.Path))...) }()
	detail, err := s.upload(ctx, turn, saved)
	if err != nil {
		detail = err.Error()
	}
	turn.Progress("%s; still syncing %s to disk", detail, s.Path)
	select {
	case syncErr := <-synced:
		if err == nil && syncErr != nil {
			return fmt.Errorf("%s, but: %w", detail, syncErr)
		}
	case <-ctx.Done():
		return ctx.Err()
	}
	turn.Progress("%s", detail)
	return err
}

func (s *Saver) upload(ctx context.Context, turn *handlers.Turn, saved []string) (detail string, err error) {
	ctx, cancel := context.WithDeadline(ctx, turn.Deadline().Add(cutGrace))
	defer cancel()
	turn.Progress("nothing was uploaded: still waiting for the VM's name")
	remote, err := s.Archive(ctx, turn.StateDir, turn.Instance)
	if err != nil {
		return "", err
	}
	turn.Progress("nothing was uploaded: still listing %s", s.Path)
	reason := string(turn.Reason)
	if turn.Rehearsal {
		reason = "rehearsal"
	}
	result, err := remote.Upload(ctx, archive.UploadOptions{
		Instance: turn.Instance().Name, Reason: reason, SavedElsewhere: s.savedElsewhere(saved),
		Progress: func(sofar archive.UploadResult) {
			turn.Progress("still uploading to %s: %s", remote.Location, describeProgress(sofar))
		},
	})
	switch {
	case errors.Is(err, archive.ErrEmpty) && s.optional:
		return "", fmt.Errorf("%w: %w", handlers.ErrNotRunning, err)
	case errors.Is(err, archive.ErrWrongPath):
		return "", notUploaded(fmt.Errorf("the save wrote %s, which is outside %s, and %w: correct `path`", saved[0], s.Path, err))
	case errors.Is(err, archive.ErrEmpty):
		return "", err
	case err != nil:
		return "", fmt.Errorf("upload to %s: %w", remote.Location, err)
	}
	log := turn.Log.WithField("checkpoint", result.ID)
	if result.Warning != nil {
		log.WithError(result.Warning).Warn("the upload is whole, but this VM could not note it")
	}
	if result.Aside {
		log.Warn("the upload was set aside, because this VM has not restored; see `spot-agent restore --help`")
	} else {
		s.NoteGood(turn.StateDir, turn.Instance(), turn.Log, result.Created, result.Created)
	}
	return describeUpload(result, remote.Location), nil
}

// notUploaded fails even what was only unconfirmed: the config wants the work off the VM.
func notUploaded(cause error) error { return errors.New("not uploaded: " + cause.Error()) }

func describeSent(r archive.UploadResult) string {
	text := fmt.Sprintf("sent %s at %s", humanize.Bytes(r.Sent), humanize.Rate(r.Sent, r.Elapsed))
	if r.Reused > 0 {
		text += ", reused " + humanize.Bytes(r.Reused)
	}
	return text
}

func describeProgress(r archive.UploadResult) string {
	text := fmt.Sprintf("%s, %s of %s left", describeSent(r), humanize.Bytes(r.Left), humanize.Bytes(r.Bytes))
	if r.Left == 0 {
		text += ", but not committed"
	} else if r.InFlight > 0 {
		text += fmt.Sprintf(" (%s of it in flight)", humanize.Bytes(r.InFlight))
	}
	if r.Fault != nil {
		text += "; last fault: " + r.Fault.Error()
	}
	return text
}

func describeUpload(r archive.UploadResult, to fmt.Stringer) string {
	text := fmt.Sprintf("uploaded %s (%s) to %s: %s", humanize.Count(r.Files, "file"), humanize.Bytes(r.Bytes), to, describeSent(r))
	if r.Skipped > 0 {
		text += "; left out " + humanize.Count(r.Skipped, "special file")
	}
	if r.Aside {
		text += fmt.Sprintf("; set aside as %s, not the latest, because this VM has not restored", r.ID)
	}
	return text
}
