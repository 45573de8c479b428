//go:build !race

package alive

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"
)

// places are the paths of one boot. Only Data is the agent's to save.
type places struct{ Program, Data, Outside string }

func (p places) journal() string { return filepath.Join(p.Outside, "journal") }
func (p places) socket() string  { return filepath.Join(p.Outside, "job.sock") }
func (p places) pidFile() string { return filepath.Join(p.Outside, "job.pid") }

// happening is what an entry of the journal tells of. An incident's kind is one too.
type happening = incidentKind

const (
	jobIsReady happening = "the job is ready"
	jobIsAsked happening = "the job is asked"
	jobWorked  happening = "the job has done a step"
	jobLives   happening = "the job is alive"
	jobIsUpset happening = "the job was disturbed"
	// jobEnded is noted by the test, and so is no earlier than the end itself.
	jobEnded happening = "the job has ended"

	// saveBegins comes before a save's first change to the folder, and saveShows after it has opened its first file.
	saveBegins happening = "a save begins"
	saveShows  happening = "the save has opened a file"
	// saveSpoils comes before the job overwrites or deletes the last whole save that it has.
	saveSpoils happening = "the save destroys the last whole one"
	// saveBreaks comes before the last write of a save that raises or crashes.
	saveBreaks  happening = "the save breaks off"
	saveIsCut   happening = "the save finds the disk full"
	saveIsWhole happening = "the save is whole"
	diskHasRoom happening = "the disk has room again"

	agentStarts happening = "the agent starts"
	// machineLags says that the test, which shares its cores with the agent, has woken late by Lag.
	machineLags happening = "the machine lags"
)

// entry is one line of the journal. The job, the test and the agent's log share one clock, which gives their order.
type entry struct {
	At   time.Time
	What happening
	// Save is the ID of a save, and Step the step of the work.
	Save int           `json:",omitempty"`
	Step int           `json:",omitempty"`
	Lag  time.Duration `json:",omitempty"`
	// IsAnswer marks a save that was asked for.
	IsAnswer bool   `json:",omitempty"`
	Text     string `json:",omitempty"`
}

func (e entry) String() string {
	text := string(e.What)
	if e.Save > 0 {
		text += fmt.Sprintf(" (save %d)", e.Save)
	}
	if e.IsAnswer {
		text += ", as asked"
	}
	if e.Text != "" {
		text += ": " + e.Text
	}
	return text
}

type journalWriter struct{ file *os.File }

func openJournal(p places) journalWriter {
	return journalWriter{must(os.OpenFile(p.journal(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644))}
}

func (j journalWriter) note(e entry) {
	e.At = time.Now()
	must(j.file.Write(append(must(json.Marshal(e)), '\n')))
}

type journal []entry

// readJournal passes over a line that is being written, or was when its writer was killed.
func readJournal(p places) (j journal) {
	for line := range bytes.Lines(must(os.ReadFile(p.journal()))) {
		var e entry
		if json.Unmarshal(line[max(0, bytes.LastIndex(line, []byte(`{"At"`))):], &e) == nil {
			j = append(j, e)
		}
	}
	slices.SortStableFunc(j, func(a, b entry) int { return a.At.Compare(b.At) })
	return j
}

// never is later than any entry.
var never = time.Now().AddDate(1, 0, 0)

func (j journal) of(kinds ...happening) journal {
	return slices.DeleteFunc(slices.Clone(j), func(e entry) bool { return !slices.Contains(kinds, e.What) })
}

func (j journal) ofSave(id int) journal {
	return slices.DeleteFunc(slices.Clone(j), func(e entry) bool { return e.Save != id })
}

func (j journal) between(from, to time.Time) journal {
	return slices.DeleteFunc(slices.Clone(j), func(e entry) bool { return e.At.Before(from) || e.At.After(to) })
}

func (j journal) before(t time.Time) journal { return j.between(time.Time{}, t) }

func (j journal) has(kinds ...happening) bool { return len(j.of(kinds...)) > 0 }

// first and last give an entry at the time never if there is none.
func (j journal) first(kinds ...happening) entry { return append(j.of(kinds...), entry{At: never})[0] }

func (j journal) last(kinds ...happening) entry {
	found := append(journal{{At: never}}, j.of(kinds...)...)
	return found[len(found)-1]
}

// must is for what can only fail if the test itself is broken.
func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}
