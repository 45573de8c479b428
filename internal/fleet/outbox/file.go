package outbox

import (
	"maps"
	"path/filepath"
	"slices"
	"time"

	"spot-agent/internal/fleet/format"
	"spot-agent/internal/fsutil/confine"
)

const (
	fileFormat, fileVersion = "spot-agent-outbox", 1
	// keptSent is more than the events that state_dir keeps, and keptNotes the boots whose notes wait.
	keptSent, keptNotes = 200, 50
	maxFile             = 64 << 20
)

// stored is the outbox in state_dir. It has no report, since the record of its event makes that again.
type stored struct {
	Format  string `json:"format"`
	Version int    `json:"version"`
	// Sent has the names of the latest reports that have arrived.
	Sent  []string     `json:"sent"`
	Notes []storedNote `json:"unsent_notes"`
}

type storedNote struct {
	Name string `json:"name"`
	Text string `json:"text"`
}

// Recover takes up what earlier agents have left in stateDir, and keeps the outbox there
// from now on. It sends those of their notes that isOwn accepts. Only the daemon may call it.
func (o *Outbox) Recover(stateDir string, isOwn func(format.Note) bool) {
	var earlier stored
	file := filepath.Join(stateDir, "reports", "outbox.json")
	// At worst a report is sent once more, and the note of an earlier boot is lost.
	if confine.ReadJSON(file, maxFile, &earlier) != nil || earlier.Format != fileFormat || earlier.Version != fileVersion {
		earlier = stored{}
	}
	for _, text := range earlier.Notes {
		name, _ := format.ParseName(text.Name)
		document := format.Document{Name: name, Data: []byte(text.Text)}
		if note, err := document.Note(); err == nil && isOwn(note) {
			o.Put(document)
		}
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, text := range earlier.Sent {
		if name, isName := format.ParseName(text); isName && name.Revision > o.sent[name.Subject].Revision {
			o.sent[name.Subject] = name
		}
	}
	o.file = file
	o.saves.Push(struct{}{})
}

// Save writes the outbox to the disk, and waits up to limit for that.
func (o *Outbox) Save(limit time.Duration) {
	o.saves.Push(struct{}{})
	o.saves.Flush(limit)
}

func (o *Outbox) save() {
	file, content := o.snapshot()
	if file == "" || slices.Equal(content.Sent, o.saved.Sent) && slices.Equal(content.Notes, o.saved.Notes) && o.saved.Format != "" {
		return
	}
	// A mark that a power cut loses costs only a repeat, and in an event the disk has better things to do.
	if err := confine.WriteJSON(file, content, len(content.Notes) > 0); err != nil {
		o.log.WithError(err).Warn("cannot keep the outbox in state_dir")
		return
	}
	o.saved = content
}

func (o *Outbox) snapshot() (file string, content stored) {
	o.mu.Lock()
	defer o.mu.Unlock()
	content = stored{Format: fileFormat, Version: fileVersion}
	for i, name := range slices.SortedFunc(maps.Values(o.sent), newestFirst) {
		if i >= keptSent {
			delete(o.sent, name.Subject)
		} else if name.Kind == format.Reports {
			content.Sent = append(content.Sent, name.String())
		}
	}
	for _, document := range o.waiting() {
		if document.Name.Kind == format.Notes && len(content.Notes) < keptNotes {
			content.Notes = append(content.Notes, storedNote{document.Name.String(), string(document.Data)})
		}
	}
	return o.file, content
}
