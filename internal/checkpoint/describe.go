package checkpoint

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"spot-agent/internal/checkpoint/archive"
	"spot-agent/internal/checkpoint/format/index"
	"spot-agent/internal/checkpoint/unfinished"
	"spot-agent/internal/store"
	"spot-agent/internal/ui/humanize"
)

func describeSent(r archive.UploadResult) string {
	text := fmt.Sprintf("sent %s at %s", humanize.Bytes(r.Sent), humanize.Rate(r.Sent, r.Elapsed))
	if r.Reused > 0 {
		text += ", reused " + humanize.Bytes(r.Reused)
	}
	return text
}

// describeProgress explains a timeout, should the cut come now.
func (s *Saver) describeProgress(r archive.UploadResult, to store.Location) string {
	var text string
	switch {
	case r.ID != "" && r.Setback == nil && s.Export != nil:
		text = fmt.Sprintf("%s; still exporting to %s", s.describeStored(r, to), s.Export.To)
	case r.ID != "":
		text = s.describeStored(r, to)
	case r.WaitsFor != "":
		text = fmt.Sprintf("still waiting for %s: %s to %s", r.WaitsFor, describeSent(r), to)
	default:
		text = fmt.Sprintf("still uploading to %s: %s, %s of %s left", to, describeSent(r), humanize.Bytes(r.Left), humanize.Bytes(r.Bytes))
		if r.Left == 0 {
			text += ", but not committed"
		} else if r.InFlight > 0 {
			text += fmt.Sprintf(" (%s of it in flight)", humanize.Bytes(r.InFlight))
		}
	}
	if r.Awaited != "" {
		text += "; waiting longest for " + r.Awaited
	}
	if r.Fault != nil {
		text += "; last fault: " + r.Fault.Error()
	}
	return text
}

func (s *Saver) describeStored(r archive.UploadResult, to store.Location) string {
	size := fmt.Sprintf("%s (%s)", humanize.Count(r.Files, "file"), humanize.Bytes(r.Bytes))
	text := fmt.Sprintf("uploaded %s to %s: %s", size, to, describeSent(r))
	if r.Unchanged {
		text += fmt.Sprintf("; unchanged since checkpoint %s (%s old)", r.ID, humanize.Duration(time.Since(r.Created)))
	} else if r.Setback == nil {
		text += "; checkpoint " + r.ID
	}
	if r.IsConfirmed {
		text += "; confirmed by the job" + s.describeEvidence(r.Evidence)
	}
	if r.Paused > 0 {
		text += "; paused the job for " + humanize.Duration(r.Paused)
	}
	if len(r.HeldBack) > 0 {
		text += "; " + describeHeldBack(r.HeldBack, string(s.Path))
	}
	if r.Skipped > 0 {
		text += "; left out " + humanize.Count(r.Skipped, "special file")
	}
	if r.Exported > 0 {
		text += "; exported " + humanize.Count(r.Exported, "file")
	} else if r.NothingToExport {
		text += "; no file matches `export.files`"
	}
	switch {
	case r.Setback == nil:
		return text
	case r.Unchanged && !r.Aside:
		text += "; that is not the latest, because " + r.Setback.Cause
	default:
		text += fmt.Sprintf("; set aside as %s, not the latest, because %s", r.ID, r.Setback.Cause)
	}
	if !r.Setback.IsHarmless() {
		text += ": " + r.Setback.Remedy
	}
	return text
}

func (s *Saver) describeEvidence(files []string) string {
	if len(files) == 0 {
		return ""
	}
	name := strings.TrimPrefix(files[0], string(s.Path)+"/")
	if len(files) > 1 {
		return fmt.Sprintf(" with %.200q and %s", name, humanize.Count(len(files)-1, "other file"))
	}
	return fmt.Sprintf(" with %.200q", name)
}

// describeInterim is for a commit after which the save went on.
func (s *Saver) describeInterim(r archive.UploadResult, to store.Location, wasAsked bool) string {
	if r.Setback != nil {
		return "meanwhile " + s.describeStored(r, to)
	}
	what := "what was whole"
	if r.Outcome.MayMix {
		what = "what may mix two saves"
	}
	text := fmt.Sprintf("meanwhile uploaded %s, %s (%s), to %s as checkpoint %s", what, humanize.Count(r.Files, "file"), humanize.Bytes(r.Bytes), to, r.ID)
	if r.Unchanged {
		text = fmt.Sprintf("%s is unchanged since checkpoint %s in %s (%s old)", what, r.ID, to, humanize.Duration(time.Since(r.Created)))
	}
	if wasAsked && !r.IsConfirmed {
		text += ", not confirmed by the job"
	}
	if len(r.HeldBack) > 0 {
		text += "; " + describeHeldBack(r.HeldBack, string(s.Path))
	}
	return text
}

var causes = map[unfinished.Cause]string{
	unfinished.UnderWay: "unfinished", unfinished.Unconfirmed: "not confirmed", unfinished.Failed: "written by a failed save",
	unfinished.DiskFull: "written to a full disk", unfinished.Unsteady: "never at rest", unfinished.Request: "written by the ask",
	unfinished.CutShort: "cut short", unfinished.Displaced: "deleted before another save was whole",
}

// describeHeldBack names the first few files of each kind.
func describeHeldBack(files []unfinished.File, top string) string {
	const named = 4
	type kind struct {
		isKept bool
		cause  unfinished.Cause
	}
	var kinds []kind
	names := map[kind][]string{}
	// A file comes before those that are held back only because of it.
	for _, f := range slices.SortedStableFunc(slices.Values(files), func(a, b unfinished.File) int { return min(len(a.Follows), 1) - min(len(b.Follows), 1) }) {
		k, name := kind{f.IsKept, f.Cause}, f.Path
		if names[k] == nil {
			kinds = append(kinds, k)
		}
		if name == index.RootPath {
			name = filepath.Base(top)
		}
		names[k] = append(names[k], fmt.Sprintf("%.200q", name))
	}
	var parts []string
	for _, k := range kinds {
		verb, list := "left out", strings.Join(names[k][:min(named, len(names[k]))], ", ")
		if k.isKept {
			verb = "kept the earlier version of"
		}
		if len(names[k]) > named {
			list += fmt.Sprintf(" and %d more", len(names[k])-named)
		}
		parts = append(parts, fmt.Sprintf("%s %s (%s)", verb, list, causes[k.cause]))
	}
	return strings.Join(parts, "; ")
}
