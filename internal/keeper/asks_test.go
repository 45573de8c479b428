package keeper

import (
	"testing"
	"time"
)

func TestWhichEndsAnAskExplains(t *testing.T) {
	began := time.Unix(1e9, 0)
	at := func(seconds int) time.Time { return began.Add(time.Duration(seconds) * time.Second) }
	asked := func(wasAnswered bool, ends ...int) (h askHistory) {
		for _, end := range ends {
			h.begin(false)
			h.end(at(end), true, wasAnswered)
		}
		return h
	}
	var underWay, inEvent askHistory
	underWay.begin(false)
	neverSent := underWay
	neverSent.end(at(0), false, false)
	inEvent = asked(true, 0, 600)
	inEvent.begin(true)
	for name, c := range map[string]struct {
		history     askHistory
		status, end int
		want        bool
	}{
		"never asked":                        {askHistory{}, 0, 0, false},
		"in its first ask":                   {underWay, 0, 200, true},
		"a slow way out after its first":     {asked(true, 0), 0, 50, true},
		"long after its first":               {asked(true, 0), 1, 70, false},
		"success after a second answer":      {asked(true, 0, 1), 0, 2, false},
		"success after asks with no answer":  {asked(false, 0, 1), 0, 2, true},
		"a failure right after a second one": {asked(true, 0, 600), 1, 601, true},
		"an answer that comes hours late":    {asked(false, 0), 0, 9000, true},
		"an ask that was never sent":         {neverSent, 0, 1, false},
		"success in an event":                {inEvent, 0, 5000, true},
		"a crash in a dump":                  {askHistory{dumps: 1}, 139, 0, true},
		"success in a dump":                  {askHistory{dumps: 1}, 0, 0, false},
		"a crash long after a failed dump":   {askHistory{dumpFailed: at(0)}, 139, 60, false},
		"after SIGTERM":                      {askHistory{isTerminated: true}, 0, 5000, true},
	} {
		if got := c.history.explains(c.status, at(c.end)); got != c.want {
			t.Errorf("%s: %v", name, got)
		}
	}
}

func TestThePauseBeforeARetryGrowsToItsLimit(t *testing.T) {
	for failures, want := range map[int]time.Duration{0: time.Second, 3: 8 * time.Second, 9: longestRetry, 1000: longestRetry} {
		if got := retryPause(failures); got != want {
			t.Errorf("after %d: %s, want %s", failures, got, want)
		}
	}
}
