// Package record stores events: durably in state_dir, for people and for the next
// boot, and unsynced in runtime_dir, for an agent that restarts.
//
// Both use one format: a header line, then one event.Entry per line as JSON. A
// line that does not parse is passed over, so a file opens wherever it was cut.
package record

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"spot-agent/event"
	"spot-agent/internal/proc"
)

const (
	formatName    = "spot-agent-event"
	formatVersion = 1
	// maxFile is far above what 256 handlers can write.
	maxFile = 64 << 20
	// backlog is how many entries wait for a stuck disk.
	backlog = 16 << 10
)

type header struct {
	Format  string `json:"format"`
	Version int    `json:"version"`
	BootID  string `json:"boot_id"`
	// UptimeMS is the time from the boot to the first notice.
	UptimeMS event.Millis `json:"uptime_ms"`
}

// line is an entry on its way to a file.
type line struct {
	event.Entry
	// uptime is taken when the entry is made, since writing may come much later.
	uptime time.Duration
}

func newLine(entry event.Entry) line {
	l := line{Entry: entry}
	if entry.Kind == event.Opened {
		l.uptime = proc.SinceBoot() - entry.AtMS.Duration()
	}
	return l
}

// appendTo encodes the entry, after the header if it is an event's first.
func (l line) appendTo(data []byte) []byte {
	if l.Kind == event.Opened {
		data = appendJSON(data, header{formatName, formatVersion, proc.BootID(), event.MillisOf(l.uptime)})
	}
	return appendJSON(data, l.Entry)
}

func appendJSON(data []byte, value any) []byte {
	encoded, _ := json.Marshal(value)
	return append(append(data, encoded...), '\n')
}

// errEmpty is a file that was cut before it said which event it is about.
var errEmpty = errors.New("no event in it")

// parse returns at least the event's first entry, or an error.
func parse(data []byte) (head header, entries []event.Entry, err error) {
	first, rest, _ := bytes.Cut(data, []byte("\n"))
	if json.Unmarshal(first, &head) != nil || head.Format != formatName {
		return head, nil, errEmpty
	}
	if head.Version > formatVersion {
		return head, nil, fmt.Errorf("it has format version %d, which needs a newer spot-agent", head.Version)
	}
	for text := range bytes.Lines(rest) {
		var entry event.Entry
		// Some filesystems leave zeros where the power cut lost a block.
		if json.Unmarshal(bytes.Trim(text, "\x00\n"), &entry) != nil || (entry.Opening != nil) != (len(entries) == 0) {
			continue
		}
		if len(entries) == 0 {
			entry.Kind, entry.EventID = event.Opened, entry.Opening.ID
		} else {
			entry.EventID = entries[0].EventID
		}
		entries = append(entries, entry)
	}
	if len(entries) == 0 || len(entries[0].Opening.Handlers) > 1<<12 {
		return head, nil, errEmpty
	}
	return head, entries, nil
}
