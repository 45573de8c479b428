// Package restore is that command: it brings back what a handler uploaded.
package restore

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sirupsen/logrus"

	"spot-agent/event"
	"spot-agent/internal/checkpoint"
	"spot-agent/internal/checkpoint/archive"
	"spot-agent/internal/checkpoint/format"
	"spot-agent/internal/checkpoint/tree"
	"spot-agent/internal/ui/humanize"
)

// Failed means that the restore was refused, or could not be done.
const Failed archive.Outcome = "failed"

// hasNoCheckpoint is an error for a store that was given by its URL: no job waits to start
// from nothing, and the URL is most likely mistyped.
const hasNoCheckpoint = " has no checkpoint"

// Result is one handler's restore. It is what `restore --json` prints.
type Result struct {
	// Handler names the handler, Path what was restored, and From the store.
	Handler string `json:"handler,omitempty"`
	Path    string `json:"path,omitempty"`
	From    string `json:"from,omitempty"`
	// Outcome says what the restore did.
	Outcome archive.Outcome `json:"result"`
	// Checkpoint is the one that Path now matches or follows on from, as the manifest has it.
	Checkpoint archive.Checkpoint `json:"checkpoint,omitzero"`
	// TookMS is how long the restore took.
	TookMS event.Millis `json:"took_ms"`
	// Missing counts the checkpoint's files that are absent from Path, if that was kept.
	Missing int `json:"missing_files,omitempty"`
	// Damage lists what was damaged in the store, and so passed over.
	Damage []string `json:"damage,omitempty"`
	// Warnings say what could not be restored exactly, or could not be noted.
	Warnings []string `json:"warnings,omitempty"`
	// RolledBack says that the checkpoint was chosen with `--checkpoint`, now or at an earlier restore.
	RolledBack bool `json:"rolled_back,omitempty"`
	// MovedAside has the files that were in the way and in no checkpoint. EarlierAside lists the folders of such files
	// that earlier restores left.
	MovedAside   *archive.MovedAside `json:"moved_aside,omitempty"`
	EarlierAside []string            `json:"earlier_aside,omitempty"`
	// Unfinished has what was moved aside because it was no whole save, and what came in its place.
	Unfinished *archive.Unfinished `json:"unfinished,omitempty"`
	// Error says why the restore failed.
	Error string `json:"error,omitempty"`
	// HasNewerWork says that only newer files in the checkpoint's own path stood in the way.
	HasNewerWork bool `json:"-"`

	files          int
	bytes, fetched int64
}

// Run restores one handler's checkpoint.
func Run(ctx context.Context, log logrus.FieldLogger, source Source, opts archive.RestoreOptions) Result {
	result := Result{Handler: source.Handler, Outcome: Failed}
	store, err := source.open(ctx)
	if err != nil {
		result.Error = err.Error()
		return result
	}
	result.Path, result.From = store.Path, store.Location.String()
	done, err := store.Restore(ctx, opts)
	result.TookMS, result.files, result.bytes, result.fetched = event.MillisOf(done.Elapsed), done.Files, done.Bytes, done.Fetched
	result.Warnings, result.RolledBack = done.Warnings, done.RolledBack && !opts.IntoFolder
	result.MovedAside, result.EarlierAside, result.Unfinished = done.MovedAside, done.EarlierAside, done.Unfinished
	if aside := done.MovedAside; aside != nil {
		log.WithFields(logrus.Fields{"handler": source.Handler, "folder": aside.Folder, "files": someOf(aside.Names)}).
			Warn("the restore moved aside files that no checkpoint holds")
	}
	for _, damage := range done.Damage {
		result.Damage = append(result.Damage, damage.Error())
	}
	isNewer, isUnrelated := errors.Is(err, archive.ErrNewerLocal), errors.Is(err, archive.ErrUnrelated)
	result.HasNewerWork = isNewer && done.OtherSource == ""
	switch {
	case len(opts.Only) > 0 && (isNewer || isUnrelated):
		result.Error = err.Error() + "; choose an empty folder, or move what is there aside with --force"
	case opts.IntoFolder && (isNewer || isUnrelated):
		result.Error = err.Error() + "; choose an empty folder, pick files with --only, or move what is there aside with --force"
	case opts.IntoFolder && err == nil && done.Outcome == archive.NothingSaved:
		result.Error = result.From + hasNoCheckpoint
	case done.OtherSource != "" && isUnrelated, isNewer && checkpoint.AreNested(done.OtherSource, result.Path):
		result.Error = fmt.Sprintf("checkpoint %s was uploaded from %s, not %s: correct `path`. If %s is right: %s",
			done.Checkpoint.ID, done.OtherSource, result.Path, result.Path, advise(err, result.Path))
	case !opts.IntoFolder && done.OtherSource != "" && isRefusal(err):
		result.Error = fmt.Sprintf("%s. The checkpoint was uploaded from %s, so see that `path` is right", advise(err, result.Path), done.OtherSource)
	case err != nil:
		result.Error = advise(err, result.Path)
	default:
		result.Outcome, result.Checkpoint, result.Missing = done.Outcome, done.Checkpoint, done.Missing
	}
	if made := result.Checkpoint.Created; !made.IsZero() {
		source.noteGood(log, made)
	}
	return result
}

// isRefusal reports whether what is in the path stopped the restore.
func isRefusal(err error) bool {
	return slices.ContainsFunc([]error{archive.ErrNewerLocal, archive.ErrUnrelated, tree.ErrInUse, archive.ErrMountPoint},
		func(refusal error) bool { return errors.Is(err, refusal) })
}

// advise adds to an error what can be done about it.
func advise(err error, path string) string {
	switch {
	case errors.Is(err, archive.ErrNewerLocal):
		return err.Error() + "; move it aside with --force, or go on from it with --keep-local"
	case errors.Is(err, archive.ErrUnrelated):
		return err.Error() + "; correct `path`, move them aside with --force, or go on from them with --keep-local"
	case errors.Is(err, tree.ErrInUse):
		return err.Error() + "; stop what uses " + path + ", and restore again"
	case errors.Is(err, archive.ErrLostMount):
		return err.Error() + "; mount it or an empty one there and restore again, put its files on the disk above with --force, or go on without it with --keep-local"
	case errors.Is(err, archive.ErrMountPoint):
		return err.Error() + "; change that mount, or `exclude` it to restore the rest. `restore --from URL --to FOLDER` fetches the whole checkpoint elsewhere"
	case errors.Is(err, context.Canceled):
		return "interrupted"
	}
	return err.Error()
}

// Lines tells a person what happened.
func (r Result) Lines() (lines []string) {
	say := func(format string, args ...any) {
		lines = append(lines, labelled(r.Handler, fmt.Sprintf(format, args...)))
	}
	for _, damage := range r.Damage {
		if cause, isManifest := strings.CutPrefix(damage, format.ManifestName+": "); isManifest {
			say("rebuilt the list of checkpoints, since %s could not be used (%s)", format.ManifestName, cause)
		} else {
			say("damaged, so falling back past it: %s", damage)
		}
	}
	if u := r.Unfinished; u != nil {
		for _, aside := range append([]archive.MovedAside{u.MovedAside}, u.Others...) {
			say("moved aside to %s, because it is unfinished or only told the job to stop: %s", aside.Folder, someOf(aside.Names))
		}
		if len(u.PutBack) > 0 {
			say("put back from the checkpoint: %s", someOf(u.PutBack))
		}
	}
	switch c, took := r.Checkpoint, r.TookMS.Duration(); {
	case r.Outcome == archive.Restored:
		size := humanize.Bytes(r.bytes)
		if r.fetched != r.bytes {
			size += "; fetched " + humanize.Bytes(r.fetched)
		}
		say("restored %s from checkpoint %s (%s old): %s, %s in %s at %s", r.Path, c.ID, humanize.Duration(time.Since(c.Created)),
			humanize.Count(r.files, "file"), size, humanize.Duration(took), humanize.Rate(r.fetched, took))
	case r.Outcome == archive.NothingSaved:
		say("nothing to restore: %s has no checkpoint yet", r.From)
	case r.Outcome == archive.UpToDate && r.Unfinished != nil:
		say("%s now matches checkpoint %s", r.Path, c.ID)
	case r.Outcome == archive.UpToDate:
		say("%s already matches checkpoint %s", r.Path, c.ID)
	case r.Outcome == archive.KeptLocal && r.Missing > 0:
		say("kept %s, which is newer than checkpoint %s but lacks %d of its %s; --force would restore it, and move the newer files aside",
			r.Path, c.ID, r.Missing, humanize.Count(c.Files, "file"))
	case r.Outcome == archive.KeptLocal && c.ID != "":
		say("kept %s, which is newer than checkpoint %s; --force would move it aside", r.Path, c.ID)
	case r.Outcome == archive.KeptLocal:
		say("kept %s; its next upload becomes the latest", r.Path)
	default:
		say("not restored: %s", r.Error)
	}
	if r.RolledBack {
		say("rolled back: this holds across boots, and this VM's next upload becomes the latest; `restore --force` undoes it")
	}
	for _, warning := range r.Warnings {
		say("%s", warning)
	}
	if aside := r.MovedAside; aside != nil {
		say("moved aside to %s, because no checkpoint holds it: %s", aside.Folder, someOf(aside.Names))
	}
	for _, folder := range r.EarlierAside {
		say("%s still holds what an earlier restore moved aside", folder)
	}
	return lines
}

// someOf keeps a long list to one line. --json has every name.
func someOf(names []string) string {
	const shown = 20
	switch {
	case len(names) == 0:
		return "all that is there"
	case len(names) > shown:
		return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
	}
	return strings.Join(names, ", ")
}
