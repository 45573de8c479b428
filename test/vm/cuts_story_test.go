//go:build vm

package vm

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"spot-agent/test/vm/cuts/work"
)

// story is what has left the guest by its serial port in one life, and what was done to the guest.
type story struct {
	text  []string
	notes []work.Note
	logs  []logLine
	marks []string
	// console has the news in each of the agent's lines for the console, and eventID their event.
	console []string
	eventID string
	// latest is the last time that a line has given, on the guest's clock. noticedAfter is what it was when notice was given.
	latest, noticedAfter time.Time
	isOff                bool
}

// logLine is one of the agent's.
type logLine struct {
	Time                                            time.Time
	Level, Msg, Handler, Job, Result, Detail, Error string
}

var consoleLine = regexp.MustCompile(`^spot-agent: \w+ (\S+): (.*)`)

func (s *story) hear(line string, since time.Duration) {
	var log logLine
	note, isNote := work.ParseNote(line + "\n")
	if isNote {
		s.notes = append(s.notes, note)
	} else if mark, isMark := strings.CutPrefix(line, "mark "); isMark {
		s.marks = append(s.marks, mark)
	} else if match := consoleLine.FindStringSubmatch(line); match != nil {
		s.eventID, s.console = match[1], append(s.console, match[2])
	} else if json.Unmarshal([]byte(line), &log) == nil {
		s.logs = append(s.logs, log)
	}
	s.latest = slices.MaxFunc([]time.Time{s.latest, note.At, log.Time}, time.Time.Compare)
	if isNote {
		line = fmt.Sprintf("%s %s %s %d", note.At.UTC().Format("15:04:05.000"), note.Name, note.Deed, note.Step)
	}
	s.tell(line, since)
}

func (s *story) tell(line string, since time.Duration) {
	s.text = append(s.text, fmt.Sprintf("%6.2f  %s", since.Seconds(), line))
}

// deeds returns a workload's notes of these kinds, in order.
func (s *story) deeds(name string, deeds ...work.Deed) []work.Note {
	return slices.DeleteFunc(slices.Clone(s.notes), func(n work.Note) bool { return n.Name != name || !slices.Contains(deeds, n.Deed) })
}

// stepBefore returns the step of the last such deed before a time, or 0.
func (s *story) stepBefore(at time.Time, name string, deeds ...work.Deed) (step int) {
	for _, note := range s.deeds(name, deeds...) {
		if note.At.Before(at) {
			step = note.Step
		}
	}
	return step
}

func (s *story) hasSaid(part string) bool {
	return slices.ContainsFunc(s.text, func(line string) bool { return strings.Contains(line, part) })
}

// breakdowns are words that no power cut excuses.
var breakdowns = regexp.MustCompile(`worker failed|metadata failed|panic:|the config is broken|cannot read every past event|` +
	`job \S+: not (started|thawed)|has been replaced|set aside as|not restored|damaged|rebuilt the list`)

func (s *story) breakdown() error {
	for i, line := range s.text {
		if breakdowns.MatchString(line) && !s.isOfAnOvertakenRestore(i) {
			return fmt.Errorf("the guest says: %s", line)
		}
	}
	return nil
}

// isOfAnOvertakenRestore excuses two lines that are right when a notice comes during the restore at boot. The
// shutdown may stop that restore, and an upload that began before it had ended must not become the latest.
func (s *story) isOfAnOvertakenRestore(line int) bool {
	first := func(part string) int {
		return slices.IndexFunc(s.text[:line], func(text string) bool { return strings.Contains(text, part) })
	}
	if strings.HasSuffix(s.text[line], "not restored: interrupted") {
		return first("  BUTTON") >= 0
	}
	began, restored := first(": handlers running"), first(": restored /")
	return strings.Contains(s.text[line], "because this VM has not restored") && began >= 0 && (restored < 0 || began < restored)
}

func (s *story) hasSavedResult(job string) bool {
	return slices.ContainsFunc(s.logs, func(l logLine) bool { return l.Job == job && l.Msg == "the job's result is saved" })
}

func (s *story) wasFinishedBefore(job string) bool { return s.hasSaid(job + " has already finished") }

// isUp reports whether a workload has carried on, or has no work left.
func (s *story) isUp(w workload) bool {
	return len(s.deeds(w.name(), work.Stepped)) > 0 || s.isDone(w.name())
}

func (s *story) isDone(job string) bool { return s.hasSavedResult(job) || s.wasFinishedBefore(job) }

// hasBegun goes by the evidence alone.
func (s *story) hasBegun(p phase, workloads []workload) bool {
	switch p {
	case inBoot:
		return len(s.notes) > 0
	case inRestore:
		return slices.Contains(s.marks, "restore")
	case inJobStart:
		return slices.ContainsFunc(s.marks, func(mark string) bool { return strings.HasPrefix(mark, "job ") })
	case inRunning:
		return !slices.ContainsFunc(workloads, func(w workload) bool { return !s.isUp(w) })
	case inFinish:
		return slices.ContainsFunc(workloads, func(w workload) bool { return len(s.deeds(w.name(), work.Finished)) > 0 && !s.hasSavedResult(w.name()) })
	case inHandlers:
		return len(s.console) > 0
	case inWaiting:
		return len(s.console) > 0 && strings.HasPrefix(s.console[len(s.console)-1], "ended ")
	case inShutdown:
		return slices.Contains(s.marks, "shutdown")
	case inPowerOff:
		return s.isOff
	}
	return true
}

// lastPhase is where the cut has landed.
func (s *story) lastPhase(workloads []workload) phase {
	for _, p := range slices.Backward(phases) {
		if s.hasBegun(p, workloads) {
			return p
		}
	}
	return inEarlyBoot
}

func TestOnlyAnOvertakenRestoreIsExcused(t *testing.T) {
	const (
		notice      = "spot-agent: shutdown 20270101T103258.424401Z-30ef: handlers running"
		restored    = "app: restored /data/app from checkpoint 20270101T103221Z-a9a95599c295"
		interrupted = "app: not restored: interrupted"
		setAside    = "set aside as 20270101T103258Z-d63283de0189, not the latest, because this VM has not restored"
	)
	for _, c := range []struct {
		lines   []string
		isFault bool
	}{
		{[]string{"BUTTON", interrupted}, false},
		{[]string{notice, restored, setAside}, false},
		{[]string{interrupted}, true},
		{[]string{"BUTTON", "app: not restored: access denied"}, true},
		{[]string{restored, notice, setAside}, true},
	} {
		var s story
		for _, line := range c.lines {
			s.tell(line, time.Second)
		}
		if err := s.breakdown(); (err != nil) != c.isFault {
			t.Errorf("%q gives %v", c.lines, err)
		}
	}
}
