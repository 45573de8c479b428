// Package restore is that command: it brings back what a config's handlers uploaded.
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
	"spot-agent/internal/config/strictyaml"
	"spot-agent/internal/ui/humanize"
)

// nameTimeout outlasts a metadata server that is not up yet at boot.
const nameTimeout = time.Minute

// Host is the machine that restores.
type Host struct {
	StateDir string
	// Identify asks once which VM this is.
	Identify func(context.Context) event.Instance
}

func (h Host) open(ctx context.Context, saver *checkpoint.Saver) (*archive.Archive, error) {
	naming, cancel := context.WithTimeout(ctx, nameTimeout)
	defer cancel()
	return saver.Archive(naming, h.StateDir, func() event.Instance { return h.Identify(ctx) })
}

// Failed is the outcome beside those of the archive.
const Failed archive.Outcome = "failed"

// Select returns the named handlers or, with no names, all with `restore: true`.
func Select(all checkpoint.Savers, names []string) (chosen checkpoint.Savers, err error) {
	var uploaders []string
	for _, saver := range all {
		if saver.Upload == "" {
			continue
		}
		uploaders = append(uploaders, saver.Name())
		if containsFold(names, saver.Name()) || len(names) == 0 && saver.Restore {
			chosen = append(chosen, saver)
		}
	}
	for _, name := range names {
		if len(uploaders) == 0 {
			return nil, errors.New("no handler has an `upload`")
		} else if !containsFold(uploaders, name) {
			return nil, fmt.Errorf("no handler %q has an `upload`: %s", name, strictyaml.Hint(name, uploaders))
		}
	}
	return chosen, nil
}

func containsFold(names []string, name string) bool {
	return slices.ContainsFunc(names, func(other string) bool { return strings.EqualFold(other, name) })
}

// Result is one handler's restore. It is what `restore --json` prints.
type Result struct {
	Handler string          `json:"handler"`
	Path    string          `json:"path,omitempty"`
	From    string          `json:"from,omitempty"`
	Outcome archive.Outcome `json:"result"`
	// Checkpoint is the one that Path now matches or follows on from.
	Checkpoint archive.Checkpoint `json:"checkpoint,omitzero"`
	TookMS     event.Millis       `json:"took_ms"`
	// Missing counts the files of Checkpoint that a Path which was kept does not have.
	Missing int `json:"missing_files,omitempty"`
	// Damage lists what was passed over.
	Damage []string `json:"damage,omitempty"`
	// MovedAside is what left Path and is in no checkpoint, and EarlierAside lists
	// the folders that earlier restores left.
	MovedAside   *archive.MovedAside `json:"moved_aside,omitempty"`
	EarlierAside []string            `json:"earlier_aside,omitempty"`
	Error        string              `json:"error,omitempty"`

	fetched int64
}

// Run restores one handler's checkpoint.
func Run(ctx context.Context, log logrus.FieldLogger, host Host, saver *checkpoint.Saver, opts archive.RestoreOptions) Result {
	result := Result{Handler: saver.Name(), Outcome: Failed}
	store, err := host.open(ctx, saver)
	if err != nil {
		result.Error = err.Error()
		return result
	}
	result.Path, result.From = store.Path, store.Location.String()
	done, err := store.Restore(ctx, opts)
	result.TookMS, result.fetched = event.MillisOf(done.Elapsed), done.Fetched
	result.MovedAside, result.EarlierAside = done.MovedAside, done.EarlierAside
	if aside := done.MovedAside; aside != nil {
		log.WithFields(logrus.Fields{"handler": saver.Name(), "folder": aside.Folder, "files": someOf(aside.Names)}).
			Warn("the restore moved aside files that no checkpoint holds")
	}
	for _, damage := range done.Damage {
		result.Damage = append(result.Damage, damage.Error())
	}
	switch {
	case done.OtherSource != "" && isRefusal(err):
		result.Error = fmt.Sprintf("checkpoint %s was uploaded from %s, not %s: correct `path`. If %s is right: %s",
			done.Checkpoint.ID, done.OtherSource, result.Path, result.Path, advise(err, result.Path))
	case err != nil:
		result.Error = advise(err, result.Path)
	default:
		result.Outcome, result.Checkpoint, result.Missing = done.Outcome, done.Checkpoint, done.Missing
	}
	if made := result.Checkpoint.Created; !made.IsZero() {
		saver.NoteGood(host.StateDir, event.Instance{}, log, made, made)
	}
	return result
}

// isRefusal reports whether what is in the path stopped the restore.
func isRefusal(err error) bool {
	return slices.ContainsFunc([]error{archive.ErrNewerLocal, archive.ErrUnrelated, archive.ErrInUse, archive.ErrMountPoint},
		func(refusal error) bool { return errors.Is(err, refusal) })
}

// advise adds to an error what can be done about it.
func advise(err error, path string) string {
	switch {
	case errors.Is(err, archive.ErrNewerLocal):
		return err.Error() + "; move it aside with --force, or go on from it with --keep-local"
	case errors.Is(err, archive.ErrUnrelated):
		return err.Error() + "; correct `path`, move them aside with --force, or go on from them with --keep-local"
	case errors.Is(err, archive.ErrInUse):
		return err.Error() + "; stop what uses " + path + ", and restore again"
	case errors.Is(err, context.Canceled):
		return "interrupted"
	}
	return err.Error()
}

// Lines tells a person what happened.
func (r Result) Lines() (lines []string) {
	say := func(format string, args ...any) {
		lines = append(lines, humanize.Line(r.Handler+": "+fmt.Sprintf(format, args...)))
	}
	for _, damage := range r.Damage {
		say("damaged, so falling back past it: %s", damage)
	}
	switch c, took := r.Checkpoint, r.TookMS.Duration(); {
	case r.Outcome == archive.Restored:
		size := humanize.Bytes(c.Bytes)
		if r.fetched != c.Bytes {
			size += "; fetched " + humanize.Bytes(r.fetched)
		}
		say("restored %s from checkpoint %s (%s old): %s, %s in %s at %s", r.Path, c.ID, humanize.Duration(time.Since(c.Created)),
			humanize.Count(c.Files, "file"), size, humanize.Duration(took), humanize.Rate(r.fetched, took))
	case r.Outcome == archive.NothingSaved:
		say("nothing to restore: %s has no checkpoint yet", r.From)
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
