package record

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sirupsen/logrus/hooks/test"

	"spot-agent/event"
)

const goldenID = "20260301T101500.123456Z-5f3a"

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func golden(t testing.TB, name string) []byte {
	data, err := os.ReadFile(filepath.Join("testdata", "v1", name))
	must(t, err)
	return data
}

func put(t testing.TB, stateDir, id string, data []byte) {
	must(t, os.MkdirAll(eventsDir(stateDir), 0o700))
	must(t, os.WriteFile(filepath.Join(eventsDir(stateDir), id+extension), data, 0o600))
}

func mustRead(t *testing.T, stateDir string) []Stored {
	t.Helper()
	events, err := Read(stateDir)
	must(t, err)
	return events
}

func opening(id string, rehearsal bool) event.Entry {
	return event.Entry{
		EventID: id, Kind: event.Opened, Terms: &event.Terms{Reason: event.Preemption, DeadlineMS: 25000},
		Opening: &event.Opening{ID: id, Rehearsal: rehearsal, NoticedAt: time.Now().UTC(), Handlers: []event.Member{{Name: "a", Type: "hook"}}},
	}
}

func record(r *Recorder, entries ...event.Entry) {
	for _, entry := range entries {
		r.Observe(entry)
	}
	r.Flush(time.Minute)
}

// The files in testdata/v1 are what users have on their disks. They never change.
func TestVersion1OpensWhole(t *testing.T) {
	dir := t.TempDir()
	put(t, dir, goldenID, golden(t, "event.jsonl"))
	var want bytes.Buffer
	must(t, json.Compact(&want, golden(t, "report.json")))
	if got, _ := json.Marshal(mustRead(t, dir)[0].Report); string(got) != want.String() {
		t.Errorf("got  %s\nwant %s", got, &want)
	}
}

func TestTheRecorderWritesVersion1(t *testing.T) {
	dir, want := t.TempDir(), golden(t, "event.jsonl")
	_, entries, err := parse(want)
	must(t, err)
	log, _ := test.NewNullLogger()
	record(NewRecorder(dir, log, func() {}), entries...)
	got, err := os.ReadFile(filepath.Join(eventsDir(dir), goldenID+extension))
	must(t, err)
	head, body, _ := bytes.Cut(got, []byte("\n"))
	if _, wantBody, _ := bytes.Cut(want, []byte("\n")); !bytes.Equal(body, wantBody) || !bytes.HasPrefix(head, []byte(`{"format":"spot-agent-event","version":1,`)) {
		t.Errorf("got\n%s", got)
	}
}

func TestARecordOpensWhereverThePowerCutIt(t *testing.T) {
	dir, whole := t.TempDir(), golden(t, "event.jsonl")
	put(t, dir, "2025", bytes.ReplaceAll(whole, []byte(goldenID), []byte("2025")))
	full := mustRead(t, dir)[0].Report
	for length := range len(whole) + 1 {
		for _, lostBlock := range []string{"", "\x00\x00\x00\x00"} {
			kept := whole[:length:length]
			put(t, dir, goldenID, append(kept, lostBlock...))
			events := mustRead(t, dir)
			if events[0].Report.Summary() != full.Summary() || len(events) == 1 && bytes.Count(kept, []byte("\n")) >= 2 {
				t.Fatalf("cut at %d: got %+v", length, events)
			}
			for i := 0; len(events) == 2 && i < len(full.Handlers); i++ {
				h, want := events[1].Report.Handlers[i], event.Interrupted
				if hasEnded(whole, length, h.Name) {
					want = full.Handlers[i].Result
				}
				if h.Result != want {
					t.Fatalf("cut at %d: %s is %s, want %s", length, h.Name, h.Result, want)
				}
			}
		}
	}
}

// hasEnded reports whether a handler's last entry lies within the first length bytes.
func hasEnded(whole []byte, length int, handler string) bool {
	start := bytes.Index(whole, fmt.Appendf(nil, `"handler":%q,"outcome"`, handler))
	return start+bytes.IndexByte(whole[start:], '\n') <= length
}

func TestTheNextBootAppendsAfterATornLine(t *testing.T) {
	dir, whole := t.TempDir(), golden(t, "event.jsonl")
	put(t, dir, goldenID, whole[:len(whole)/2])
	log, _ := test.NewNullLogger()
	record(NewRecorder(dir, log, func() {}), event.Entry{EventID: goldenID, Kind: event.Settled})
	if !mustRead(t, dir)[0].Report.Settled {
		t.Error("the new entry was lost in the torn one")
	}
}

func TestANewerFormatIsNamedAndHidesNothing(t *testing.T) {
	dir := t.TempDir()
	put(t, dir, goldenID, golden(t, "event.jsonl"))
	put(t, dir, "2099", []byte(`{"format":"spot-agent-event","version":2}`))
	if events, err := Read(dir); len(events) != 1 || err == nil || !strings.Contains(err.Error(), "needs a newer spot-agent") {
		t.Errorf("got %d events and %v", len(events), err)
	}
}

func TestARunningEventIsNotShownAsInterrupted(t *testing.T) {
	dir := t.TempDir()
	log, _ := test.NewNullLogger()
	recorder := NewRecorder(dir, log, func() {})
	record(recorder, opening("1", false))
	if stored := mustRead(t, dir)[0]; !stored.Live || stored.Report.Summary() != "" {
		t.Errorf("got %+v", stored.Report)
	}
	record(recorder, event.Entry{EventID: "1", Kind: event.Settled})
}

func TestRehearsalsNeverPushOutRealEvents(t *testing.T) {
	dir := t.TempDir()
	for i := range 2*Kept + 20 {
		id := fmt.Sprintf("%04d", i)
		put(t, dir, id, newLine(opening(id, i >= Kept+10)).appendTo(nil))
	}
	log, _ := test.NewNullLogger()
	record(NewRecorder(dir, log, func() {}), opening("9999", true), event.Entry{EventID: "9999", Kind: event.Settled})
	if events := mustRead(t, dir); len(events) != 2*Kept || events[0].Report.ID != "0010" || events[Kept].Report.ID != "0071" {
		t.Errorf("kept %d, from %s", len(events), events[0].Report.ID)
	}
}

func TestADiskThatComesBackGetsTheWholeRecord(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "state")
	must(t, os.WriteFile(dir, nil, 0o600))
	log, logged := test.NewNullLogger()
	recorder := NewRecorder(dir, log, func() {})
	record(recorder, opening("1", false))
	record(recorder, event.Entry{EventID: "1", Kind: event.Ended, Handler: "a", Outcome: &event.Outcome{Result: event.OK}})
	must(t, os.Remove(dir))
	record(recorder, event.Entry{EventID: "1", Kind: event.Settled})
	if summary := mustRead(t, dir)[0].Report.Summary(); summary != "a=ok" || len(logged.AllEntries()) != 1 {
		t.Errorf("recorded %q, with %d log lines", summary, len(logged.AllEntries()))
	}
}

func TestTheJournalOutlivesTheAgentButNotTheBoot(t *testing.T) {
	dir := t.TempDir()
	log, _ := test.NewNullLogger()
	claim := func() (*Journal, *Recovered) {
		journal := NewJournal(dir, log)
		recovered, err := journal.Claim()
		must(t, err)
		return journal, recovered
	}
	journal, _ := claim()
	first := opening("1", false)
	first.AtMS = 60_000
	journal.Observe(first)
	journal.queue.Flush(time.Minute)
	_, recovered := claim()
	if notice, _ := ReadNotice(dir); notice.Deadline.Sub(notice.NoticedAt) != 25*time.Second || time.Since(recovered.Noticed) < time.Minute {
		t.Errorf("notice %+v, noticed %s ago", notice, time.Since(recovered.Noticed))
	}
	must(t, os.WriteFile(filepath.Join(dir, "event"+extension), golden(t, "event.jsonl"), 0o600))
	_, recovered = claim()
	if _, err := ReadNotice(dir); recovered != nil || err == nil {
		t.Error("another boot's event was taken up")
	}
}

func FuzzParse(f *testing.F) {
	f.Add(golden(f, "event.jsonl"))
	f.Fuzz(func(t *testing.T, data []byte) {
		_, entries, err := parse(data)
		if err != nil {
			return
		}
		report := event.Replay(entries)
		report.Interrupt()
		for _, h := range report.Handlers {
			if h.Result == "" {
				t.Errorf("%q has no result", h.Name)
			}
		}
		if report.ID != entries[len(entries)-1].EventID {
			t.Errorf("entries of %q in the report of %q", entries[len(entries)-1].EventID, report.ID)
		}
	})
}
