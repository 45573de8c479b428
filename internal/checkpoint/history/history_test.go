package history

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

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
