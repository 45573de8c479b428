package doctor

import (
	"strings"
	"testing"
	"time"

	"spot-agent/event"
	"spot-agent/handlers/finding"
	"spot-agent/internal/config"
	"spot-agent/watcher"
)

func TestPastDurationsAreHeldAgainstTodaysTime(t *testing.T) {
	cfg, err := config.Parse("c.yaml", []byte("handlers: [{name: a, command: x}, {name: disks, type: flush}]"))
	if err != nil {
		t.Fatal(err)
	}
	ran := func(result event.Result, start, end event.Millis) *event.Report {
		return &event.Report{Handlers: []event.Handler{{Name: "a", StartMS: start, EndMS: end, Outcome: event.Outcome{Result: result}}}}
	}
	for _, c := range []struct {
		newestFirst []*event.Report
		status      finding.Status
		text        string
	}{
		{[]*event.Report{ran(event.OK, 0, 2000), ran(event.OK, 0, 9000)}, finding.Pass, "at most 9s and has 23s"},
		{[]*event.Report{ran(event.OK, 0, 41000)}, finding.Fail, "takes 41s and has 23s"},
		{[]*event.Report{ran(event.OK, 20000, 25000)}, finding.Fail, "takes 5s and has 3s"},
		{[]*event.Report{ran(event.OK, 0, 20000)}, finding.Warn, "has taken 20s"},
		{[]*event.Report{ran(event.Interrupted, 0, 0), ran(event.Timeout, 0, 23000)}, finding.Fail, "last timed out"},
		{[]*event.Report{ran(event.Timeout, 0, 5000)}, finding.Warn, "with less time than now"},
		{[]*event.Report{ran(event.OK, 0, 1000), ran(event.Timeout, 0, 23000)}, finding.Warn, "has taken 23s"},
	} {
		if got, _ := judgeDurations(cfg.Plan.Schedule(event.Preemption)[0], c.newestFirst); got.Status != c.status || !strings.Contains(got.Message, c.text) {
			t.Errorf("got %+v, want %s: %s", got, c.status, c.text)
		}
	}
}

func TestTheGapBetweenKeyAndButtonIsHeldAgainstTheNotice(t *testing.T) {
	for _, c := range []struct {
		notice, gap time.Duration
		want        finding.Status
	}{
		{0, 300 * time.Millisecond, finding.Pass},
		{0, -time.Second, finding.Pass},
		{0, 119 * time.Second, finding.Warn},
		{120 * time.Second, 121 * time.Second, finding.Pass},
		{120 * time.Second, time.Second, finding.Fail},
	} {
		report := &event.Report{Signals: []event.Signal{
			{Source: watcher.FromPreempted, Reason: event.Preemption},
			{Source: event.FromLogind, Reason: event.Shutdown, AtMS: event.MillisOf(c.gap)},
		}}
		if got := judgeGap(c.notice, []*event.Report{{}, report}); len(got) != 1 || got[0].Status != c.want {
			t.Errorf("notice %s, gap %s: got %+v", c.notice, c.gap, got)
		}
	}
}
