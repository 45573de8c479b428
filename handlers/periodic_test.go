package handlers

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sirupsen/logrus/hooks/test"

	"spot-agent/event"
	"spot-agent/handlers/finding"
)

// timedAsk takes its time, and notes when each call began.
type timedAsk struct {
	takes time.Duration
	began *[]time.Time
}

func (timedAsk) describe() string                           { return "" }
func (timedAsk) diagnose(context.Context) []finding.Finding { return nil }
func (a timedAsk) send(ctx context.Context, _ *Turn) error {
	*a.began = append(*a.began, time.Now())
	return pause(ctx, a.takes)
}

func TestTheBeatOfPeriodicRuns(t *testing.T) {
	const m = time.Minute
	for name, c := range map[string]struct {
		takes, timeout time.Duration
		spells         []time.Duration // between reloads
		want           string
	}{
		"quick runs keep the beat":       {takes: m, spells: []time.Duration{35 * m}, want: "[10m0s 20m0s 30m0s]"},
		"a beat during a run is dropped": {takes: 14 * m, timeout: 20 * m, spells: []time.Duration{55 * m}, want: "[10m0s 30m0s 50m0s]"},
		"reloads do not put a run off":   {takes: m, spells: []time.Duration{7 * m, 7 * m, 9 * m, 8*m + 1}, want: "[10m0s 20m0s 30m0s]"},
		"a reload lets a run end":        {takes: 3 * m, spells: []time.Duration{11 * m, 12 * m}, want: "[10m0s 20m0s]"},
		"a run that hangs is cut":        {takes: time.Hour, timeout: 2 * m, spells: []time.Duration{25 * m}, want: "[10m0s 20m0s]"},
	} {
		synctest.Test(t, func(t *testing.T) {
			log, _ := test.NewNullLogger()
			host := Host{Log: log, StateDir: t.TempDir(), Started: time.Now(), Instance: func() event.Instance { return event.Instance{} }}
			var began []time.Time
			for _, spell := range c.spells {
				h := &checkpoint{spec: &Spec{Name: "job", Timeout: c.timeout}}
				h.Every, h.ask = 10*m, timedAsk{c.takes, &began}
				ctx, cancel := context.WithTimeout(t.Context(), spell)
				h.serve(ctx, host)
				cancel()
			}
			var offsets []time.Duration
			for _, at := range began {
				offsets = append(offsets, at.Sub(host.Started))
			}
			if got := fmt.Sprint(offsets); got != c.want {
				t.Errorf("%s: runs began at %s, want %s", name, got, c.want)
			}
		})
	}
}
