package checkpoint

import (
	"fmt"
	"time"

	"spot-agent/internal/checkpoint/archive"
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
		text = fmt.Sprintf("%s; still exporting to %s", describeStored(r, to), s.Export.To)
	case r.ID != "":
		text = describeStored(r, to)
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

func describeStored(r archive.UploadResult, to store.Location) string {
	size := fmt.Sprintf("%s (%s)", humanize.Count(r.Files, "file"), humanize.Bytes(r.Bytes))
	text := fmt.Sprintf("uploaded %s to %s: %s", size, to, describeSent(r))
	if r.Unchanged {
		text += fmt.Sprintf("; unchanged since checkpoint %s (%s old)", r.ID, humanize.Duration(time.Since(r.Created)))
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
