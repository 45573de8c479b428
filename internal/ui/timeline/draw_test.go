package timeline

import (
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"spot-agent/event"
	"spot-agent/watcher"
)

func sample() *event.Report {
	noticed := time.Date(2026, 3, 1, 10, 15, 0, 0, time.Local)
	return &event.Report{
		Reason: event.Preemption, NoticedAt: noticed, Deadline: noticed.Add(25 * time.Second),
		Signals: []event.Signal{{Source: watcher.FromPreempted, Reason: event.Preemption}, {Source: event.FromLogind, Reason: event.Shutdown, AtMS: 40}},
		Handlers: []event.Handler{
			{Name: "train", Started: true, EndMS: 12500, Outcome: event.Outcome{Result: event.OK, Detail: "saved"}},
			{Name: "copy", Started: true, StartMS: 12500, EndMS: 20000, Outcome: event.Outcome{Result: event.Failed, Error: "exit status 1", Output: "one\n\x1b[2Jtwo"}},
			{Name: "disks", Outcome: event.Outcome{Result: event.Interrupted}},
		},
	}
}

func TestAPipeGetsPlainText(t *testing.T) {
	var out strings.Builder
	Print(&out, sample())
	_, got, _ := strings.Cut(out.String(), "\n")
	const want = `        0s                                    deadline 25s
  train |########################........................| ok           12.5s
  copy  |........................###############.........| failed        7.5s
  disks |................................................| interrupted

  +0s preempted: notice of preemption
  +40ms logind: notice of shutdown
  train: saved
  copy: exit status 1
      | one
      | \x1b[2Jtwo
  1 ok, 1 failed, 1 interrupted
`
	if got != want {
		t.Errorf("got\n%s", got)
	}
}

func TestTheChartFitsAnyTerminalThatItIsDrawnOverOn(t *testing.T) {
	report := sample()
	report.Handlers[0].Name = strings.Repeat("é", 64)
	report.Handlers[1].EndMS = 3e6
	for width := 60; width < 200; width++ {
		for _, line := range newDrawing(report, style{width: width}).chart() {
			if length := utf8.RuneCountInString(line); length > width {
				t.Fatalf("%d columns in a terminal of %d: %s", length, width, line)
			}
		}
	}
}
