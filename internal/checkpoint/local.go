package checkpoint

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"spot-agent/handlers"
	"spot-agent/internal/async"
	"spot-agent/internal/fsutil/confine"
	"spot-agent/internal/fsutil/durable"
	"spot-agent/internal/ui/humanize"
)

const (
	// syncTime is left for the sync by a save that waits, or a quarter of its time if that is less.
	syncTime = 3 * time.Second
	openPoll = 50 * time.Millisecond
)

// saveLocally is save with no `upload`. Nothing can be held back from the disk, so what is unfinished only shows in the result.
func (s *Saver) saveLocally(ctx context.Context, turn *handlers.Turn, manner Manner, receipt *Receipt) error {
	began := time.Now()
	shortAt := func() time.Time { return turn.Deadline().Add(-min(syncTime, turn.Deadline().Sub(began)/4)) }
	saved, verdict := handlers.Evidence{}, error(nil)
	defer func() { saved.Close() }()
	if !turn.Unasked {
		watching, stop := context.WithCancel(ctx)
		defer stop()
		if folder := s.evidenceFolder(); folder != "" && !s.ask.Idle() {
			go s.room.Follow(watching, folder)
		}
		options := s.saveOptions(turn)
		if !s.ask.Idle() {
			options.BeforeAsk, options.OnSent = func(time.Time) { receipt.WasAsked = true }, manner.tellRequests
		}
		saved, verdict = s.ask.Save(ctx, turn, options)
		receipt.WasAnswered = receipt.WasAsked && (verdict == nil || saved.Whole)
		s.coverWholeSaves(turn, saved.Files) // the answer needs no run of its own
	}
	if verdict != nil && !errors.Is(verdict, handlers.ErrUnconfirmed) {
		_ = syncAll("", saved.Files) // what other targets have saved
		return verdict
	}
	// First what is whole, in case the power goes during the wait.
	done, err := s.sync(turn, saved, verdict == nil)
	if err != nil || verdict != nil {
		return cmp.Or(err, verdict)
	}
	receipt.IsKept = true
	hasWaited, open := false, ""
	if !manner.IsExact && !manner.IsPrompt {
		hasWaited, open = s.awaitOpenSaves(ctx, turn, began, shortAt)
	}
	if hasWaited {
		if _, err := s.sync(turn, saved, true); err != nil {
			return err
		}
	}
	turn.Progress("%s", humanize.Join("; ", done, "still watching how the job goes on"))
	files, verdict := saved.Verdict(ctx, shortAt())
	if verdict == nil && !slices.Equal(files, saved.Files) {
		verdict = syncAll(string(s.Path), files)
	}
	turn.Progress("%s", done)
	if full := s.firstOnFullDisk(files); verdict == nil && full != "" {
		return fmt.Errorf("the disk was full when %s was written", full)
	} else if verdict != nil {
		return verdict
	}
	if s.Path != "" {
		files = append(files, string(s.Path))
	}
	switch doubt := durable.Doubt(files...); {
	case open != "" && !turn.Unasked && !s.ask.Idle():
		return fmt.Errorf("%s, but %s was still being written", done, open)
	case open != "":
		return handlers.Unconfirmed("%s, but %s was still being written", done, open)
	case len(files) > 0 && doubt != "":
		return handlers.Unconfirmed("%s", doubt)
	case s.SavesByItself() && !manner.IsPartial:
		s.NoteGood(turn.StateDir, turn.Instance(), turn.Log, time.Now(), time.Time{})
	}
	return nil
}

// sync returns what to say of it.
func (s *Saver) sync(turn *handlers.Turn, saved handlers.Evidence, confirmed bool) (done string, err error) {
	files := saved.Files
	if s.Path != "" {
		files = append(slices.Clip(files), string(s.Path))
	}
	if len(files) == 0 || !confirmed && confine.IsAbsent(confine.LookUp(string(s.Path))) {
		return saved.Detail, nil
	}
	turn.Progress("still syncing %s to disk", files[len(files)-1])
	if err = syncAll(string(s.Path), saved.Files); saved.Detail == "" {
		return files[0] + " is on disk", err
	}
	return saved.Detail + " and synced", err
}

// awaitOpenSaves waits while a save is being written in `path`. It returns a file of one that has not ended in time.
func (s *Saver) awaitOpenSaves(ctx context.Context, turn *handlers.Turn, began time.Time, shortAt func() time.Time) (hasWaited bool, open string) {
	for giveUp := time.Now().Add(s.patience(turn)); s.Path != ""; hasWaited = true {
		var isLate bool
		open, isLate = firstSaving(confine.RealPath(string(s.Path)), began)
		if isOver := time.Now().After(giveUp) || time.Now().After(shortAt()); isOver && !isLate {
			return hasWaited, ""
		} else if isOver || open == "" {
			break
		}
		if turn.Progress("%s is still being written", open); async.Sleep(ctx, openPoll) != nil {
			break
		}
	}
	return hasWaited, open
}

func (s *Saver) firstOnFullDisk(files []string) string {
	for i, file := range files {
		if i == 0 {
			s.room.Look(file)
		}
		if found, err := confine.Resolve(file, confine.Look); err == nil {
			if _ = found.Close(); s.room.WasFull(found.Stat.Dev, found.Stat.Uid, time.Unix(found.Stat.Ctim.Unix())) {
				return file
			}
		}
	}
	return ""
}
