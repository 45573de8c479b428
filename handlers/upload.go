package handlers

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"spot-agent/event"
	"spot-agent/internal/action/evidence"
	"spot-agent/internal/checkpoint/archive"
	"spot-agent/internal/checkpoint/history"
	"spot-agent/internal/fsutil/durable"
	"spot-agent/internal/proc"
	"spot-agent/internal/ui/humanize"
)

const (
	// cutGrace keeps an upload's own deadline behind the cut, which gives the result.
	cutGrace = time.Second
	// Between periodic runs, pruning has only other VMs' leftovers to find.
	pruneInterval = 24 * time.Hour
	pruneRetry    = time.Hour
)

// offsite is the part of a checkpoint that lives in Cloud Storage.
type offsite struct {
	Upload  destination `yaml:"upload"`
	Restore bool        `yaml:"restore"`
	Keep    int         `yaml:"keep"`

	opening sync.Mutex
	// opened is shared by periodic runs and events, so that one carries on from the other.
	opened *archive.Archive
}

// archive waits for the VM's name only if the prefix has it. It loads no credentials.
func (h *checkpoint) archive(ctx context.Context, stateDir string, identify func() event.Instance) (*archive.Archive, error) {
	instance := event.Instance{}
	for wait := time.Duration(0); h.Upload.lacks(instance); wait = min(2*wait+5*time.Millisecond, time.Second) {
		if pause(ctx, wait) != nil {
			break
		}
		instance = identify()
	}
	location, err := h.Upload.locate(h.spec.Name, instance)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", h.Upload, err)
	}
	h.opening.Lock()
	defer h.opening.Unlock()
	if h.opened == nil {
		h.opened = archive.New(archive.Config{
			Location: location, Path: string(h.Path), Keep: h.Keep, MustRestore: h.Restore, Instance: identify,
			IsEvidence: h.isEvidence,
			// Renaming the handler must not make this a VM that has not restored.
			StateFile: history.File(stateDir, location.String()+" "+string(h.Path), "archive"),
		})
	}
	return h.opened, nil
}

func (h *checkpoint) isEvidence(path string) bool {
	return h.Until != nil && h.Until.File != "" && evidence.Names(string(h.Until.File), path)
}

// savedElsewhere reports whether files confirmed the save, and none of them is in `path`.
func (h *checkpoint) savedElsewhere(saved []string) bool {
	if len(saved) == 0 {
		return false
	}
	top := realPath(string(h.Path))
	return !slices.ContainsFunc(saved, func(file string) bool { return isWithin(realPath(file), top) })
}

// syncAndUpload does both at once: the upload reads the page cache, and must not
// wait for a disk that may not outlive the VM anyway.
func (h *checkpoint) syncAndUpload(ctx context.Context, turn *Turn, saved []string) error {
	synced := make(chan error, 1)
	go func() { synced <- durable.Trees(append(saved, string(h.Path))...) }()
	detail, err := h.upload(ctx, turn, saved)
	if err != nil {
		detail = err.Error()
	}
	turn.Note("%s; still syncing %s to disk", detail, h.Path)
	select {
	case syncErr := <-synced:
		if err == nil && syncErr != nil {
			return fmt.Errorf("%s, but: %w", detail, syncErr)
		}
	case <-ctx.Done():
		return ctx.Err()
	}
	turn.Note("%s", detail)
	return err
}

func (h *checkpoint) upload(ctx context.Context, turn *Turn, saved []string) (detail string, err error) {
	ctx, cancel := context.WithDeadline(ctx, turn.Deadline().Add(cutGrace))
	defer cancel()
	turn.Note("nothing was uploaded: still waiting for the VM's name")
	store, err := h.archive(ctx, turn.StateDir, turn.Identify)
	if err != nil {
		return "", err
	}
	turn.Note("nothing was uploaded: still listing %s", h.Path)
	reason := string(turn.Reason)
	if turn.Rehearsal {
		reason = "rehearsal"
	}
	result, err := store.Upload(ctx, archive.UploadOptions{
		Instance: turn.Instance.Name, Reason: reason, SavedElsewhere: h.savedElsewhere(saved),
		Progress: func(sofar archive.UploadResult) {
			turn.Note("still uploading to %s: %s", store.Location, describeProgress(sofar))
		},
	})
	switch {
	case errors.Is(err, archive.ErrEmpty) && h.optional:
		return "", fmt.Errorf("%w: %w", proc.ErrNotRunning, err)
	case errors.Is(err, archive.ErrWrongPath):
		return "", notUploaded(fmt.Errorf("the save wrote %s, which is outside %s, and %w: correct `path`", saved[0], h.Path, err))
	case errors.Is(err, archive.ErrEmpty):
		return "", err
	case err != nil:
		return "", fmt.Errorf("upload to %s: %w", store.Location, err)
	}
	log := turn.Log.WithField("handler", turn.Handler).WithField("checkpoint", result.ID)
	if result.Warning != nil {
		log.WithError(result.Warning).Warn("the upload is whole, but this VM could not note it")
	}
	if result.Aside {
		log.Warn("the upload was set aside, because this VM has not restored; see `spot-agent restore --help`")
	} else {
		h.noteGood(turn, result.Created)
	}
	return describeUpload(result, store.Location), nil
}

// notUploaded fails even what was only unconfirmed: the config wants the work off the VM.
func notUploaded(cause error) error { return errors.New("not uploaded: " + cause.Error()) }

func (h *checkpoint) caution() string {
	if h.Upload == "" {
		return ""
	}
	return "the upload is real, and can become the latest checkpoint in " + string(h.Upload)
}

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

// prune tidies the bucket, and returns how long it can be left.
func (h *checkpoint) prune(ctx context.Context, host Host) time.Duration {
	store, err := h.archive(ctx, host.StateDir, host.Instance)
	deleted := 0
	if err == nil {
		deleted, err = store.Prune(ctx)
	}
	if ctx.Err() != nil {
		return 0 // an event may need the connections now
	}
	if store != nil {
		store.Rest()
	}
	if err != nil {
		host.Log.WithError(err).Warn("cannot prune old checkpoints; run `spot-agent doctor`")
		return pruneRetry
	}
	if deleted > 0 {
		host.Log.WithField("objects", deleted).Info("pruned old checkpoints")
	}
	return pruneInterval
}

// Archive returns where the handler uploads to, or nil if it does not. It asks
// host for the VM's name, until ctx ends, only if the prefix has it.
func (s *Spec) Archive(ctx context.Context, host Host) (*archive.Archive, error) {
	if uploads, _ := s.Uploads(); !uploads {
		return nil, nil
	}
	return s.Handler.(*checkpoint).archive(ctx, host.StateDir, host.Instance)
}

// Uploads reports whether the handler has `upload`, and `restore: true`.
func (s *Spec) Uploads() (uploads, restores bool) {
	h, ok := s.Handler.(*checkpoint)
	return ok && h.Upload != "", ok && h.Restore
}
