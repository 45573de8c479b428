//go:build vm

package vm

import (
	"regexp"
	"strconv"
	"strings"
	"time"

	"spot-agent/event"
	"spot-agent/test/vm/cuts/work"
)

// claim is an `ok` of the agent's.
type claim struct {
	handler string
	// source is where it was said: "record", "console", or the kind of run in the log.
	source string
	// since is a time before the handler's turn began, on the guest's clock.
	since   time.Time
	isEvent bool
	detail  string
}

var (
	consoleResult = regexp.MustCompile(`([\w-]+)=(\w+)`)
	namedSave     = regexp.MustCompile(`(?:confirmed by the job with "|^/data/[\w-]+/)` + work.SavePrefix + `(\d+)/` + work.DoneFile)
	namedUpload   = regexp.MustCompile(`; checkpoint ((\d{8}T\d{6}Z)-\w+)`)
	// runEnds has the kind of run that each message of the log ends.
	runEnds = map[string]string{
		"periodic checkpoint saved": "periodic", "watch checkpoint saved": "watch", "save ended": "save",
		"periodic checkpoint fell short": "", "watch checkpoint fell short": "",
	}
)

// consoleResults has the last result that the console gave for each handler.
func (s *story) consoleResults() map[string]event.Result {
	results := map[string]event.Result{}
	for _, match := range consoleResult.FindAllStringSubmatch(strings.Join(s.console, "\n"), -1) {
		results[match[1]] = event.Result(match[2])
	}
	return results
}

// claims returns those of the console, the log, and the records of this life's events.
func (s *story) claims(records []event.Report) (claims []claim) {
	for _, match := range consoleResult.FindAllStringSubmatch(strings.Join(s.console, "\n"), -1) {
		if event.Result(match[2]) == event.OK {
			claims = append(claims, claim{handler: match[1], source: "console", since: s.noticedAfter, isEvent: true})
		}
	}
	for _, record := range records {
		for _, h := range record.Handlers {
			if h.Result == event.OK {
				claims = append(claims, claim{h.Name, "record", record.NoticedAt.Add(h.StartMS.Duration()), true, h.Detail})
			}
		}
	}
	// A handler's runs never overlap, so each began after the one before was logged.
	lastEnd := map[string]time.Time{}
	for _, line := range s.logs {
		if source, endsRun := runEnds[line.Msg]; endsRun {
			if event.Result(line.Result) == event.OK {
				claims = append(claims, claim{line.Handler, source, lastEnd[line.Handler], false, line.Detail})
			}
			lastEnd[line.Handler] = line.Time
		}
	}
	return claims
}

// promisedStep is the least step that a claim says is safe. It goes by the workload's own notes.
func (s *story) promisedStep(w workload, c claim) int {
	if w.kind == frozenJob {
		if !c.isEvent && c.source != "periodic" { // the commit at its start takes no image
			return 0
		}
		return s.stepBefore(c.since, w.name(), work.Stepped)
	}
	// An upload is named after the second in which it began.
	if match := namedUpload.FindStringSubmatch(c.detail); match != nil && !c.isEvent {
		if began, _ := time.Parse("20060102T150405Z", match[2]); began.After(c.since) {
			c.since = began
		}
	}
	step := s.stepBefore(c.since, w.name(), work.Started, work.Saved)
	if c.isEvent && (w.isAsked() || w.isStopped()) || c.source == "periodic" && w.isAsked() && !strings.Contains(c.detail, "without asking") {
		step = max(step, s.stepBefore(c.since, w.name(), work.Stepped))
	}
	if match := namedSave.FindStringSubmatch(c.detail); match != nil {
		named, _ := strconv.Atoi(match[1])
		step = max(step, named)
	}
	return step
}
