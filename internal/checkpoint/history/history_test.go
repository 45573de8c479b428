package history

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sirupsen/logrus"
	"github.com/sirupsen/logrus/hooks/test"

	"spot-agent/event"
)

func TestFormatOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		at := time.Date(2026, 3, 1, 10, 15, 0, 0, time.UTC)
		time.Sleep(time.Until(at.Add(42 * time.Second)))
		dir, kept := t.TempDir(), Log{Handler: "Train/7"}
		log, _ := test.NewNullLogger()
		kept.Update(dir, event.Instance{}, log, func(summary *Summary) {
			summary.Add(Run{Began: at.Add(-10 * time.Minute), TookMS: 2.5, Result: event.Failed, Error: "exit status 1"})
			summary.Add(Run{Began: at, TookMS: 41000, Result: event.OK})
			summary.LastGood = at.Add(time.Second)
		})
		path := File(dir, "train/7", "ledger")
		written, _ := os.ReadFile(path)
		golden, err := os.ReadFile("testdata/v1.json")
		if err != nil || string(written) != string(golden) {
			t.Errorf("wrote %s, want %s (%v)", written, golden, err)
		}
		for text, runs := range map[string]int{
			string(golden):      2,
			string(golden[:90]): 0,
			strings.Replace(string(golden), `"version":1`, `"version":2`, 1): 0,
		} {
			if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
				t.Fatal(err)
			}
			if summary := (&Log{Handler: "train/7"}).Read(dir, nil); len(summary.Periodic) != runs {
				t.Errorf("%s gave %+v", text, summary)
			}
		}
	})
}

func TestFormatOneWithTheTimeOfTheLastChange(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		at := time.Date(2026, 3, 1, 10, 15, 0, 0, time.UTC)
		time.Sleep(time.Until(at.Add(42 * time.Second)))
		dir, changed := t.TempDir(), at.Add(-3*time.Hour)
		path, log := File(dir, "train/7", "ledger"), logrus.New()
		job := func() *Log { return &Log{Handler: "Train/7"} }
		released, _ := os.ReadFile("testdata/v1.json")
		if err := errors.Join(os.Mkdir(filepath.Dir(path), 0o700), os.WriteFile(path, released, 0o600)); err != nil {
			t.Fatal(err)
		}
		if summary := job().Read(dir, nil); summary.LastGood.IsZero() || !summary.LastChanged.IsZero() {
			t.Errorf("a file without it gave %+v", summary)
		}
		job().Update(dir, event.Instance{}, log, func(summary *Summary) { summary.LastGood, summary.LastChanged = at.Add(time.Second), changed })
		written, _ := os.ReadFile(path)
		if golden, err := os.ReadFile("testdata/v1-changed.json"); err != nil || string(written) != string(golden) {
			t.Errorf("wrote %s, want %s (%v)", written, golden, err)
		}

		vm := event.Instance{Name: "this"}
		job().Update(dir, vm, log, func(summary *Summary) { summary.Add(Run{Result: event.Failed}) })
		if own, clone := job().Read(dir, &vm), job().Read(dir, &event.Instance{Name: "clone"}); !own.LastChanged.Equal(changed) || !clone.LastChanged.IsZero() {
			t.Errorf("after a failed run the VM has %+v, and its clone %+v", own, clone)
		}
		job().Update(dir, vm, log, func(summary *Summary) { summary.LastGood = time.Now() })
		if summary := job().Read(dir, &vm); !summary.LastChanged.IsZero() {
			t.Errorf("a checkpoint that was not compared has its forerunner's time: %+v", summary)
		}
	})
}

func TestTheLatestRunsAreKeptWithoutADisk(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir, kept := filepath.Join(os.DevNull, "state"), Log{Handler: "train"}
		log, logged := test.NewNullLogger()
		for i := range 25 {
			kept.Update(dir, event.Instance{}, log, func(summary *Summary) { summary.Add(Run{TookMS: event.Millis(i)}) })
		}
		if runs := kept.Read(dir, nil).Periodic; len(runs) != 10 || runs[0].TookMS != 24 || logged.LastEntry() == nil {
			t.Errorf("kept %+v, logged %v", runs, logged.LastEntry())
		}
	})
}

func TestWatchedRunsDoNotPushOutTheTimers(t *testing.T) {
	var summary Summary
	summary.Add(Run{Error: "the timer's"})
	for i := range 3 * keptRuns {
		summary.Add(Run{Watched: true, TookMS: event.Millis(i)})
	}
	if runs := summary.Periodic; len(runs) != keptRuns+1 || runs[0].TookMS != 3*keptRuns-1 || runs[keptRuns].Watched {
		t.Errorf("got %+v", runs)
	}
}
