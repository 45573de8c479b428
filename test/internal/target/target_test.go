package target

import (
	"errors"
	"math"
	"os"
	"strings"
	"testing"
)

// spy is a test that only remembers whether it failed.
type spy struct {
	testing.TB
	failed bool
}

func (s *spy) Errorf(string, ...any) { s.failed = true }

func TestOnItsOwnABenchmarkFailsOnAMiss(t *testing.T) {
	t.Setenv(fileVariable, "")
	for name, c := range map[string]struct {
		judge       func(testing.TB, string, float64, float64, string)
		met, missed []float64
	}{
		"at most 5":  {AtMost, []float64{4, 5}, []float64{5.001}},
		"below 5":    {Below, []float64{4.999}, []float64{5, 6}},
		"at least 5": {AtLeast, []float64{5, 6}, []float64{4.999}},
	} {
		for i, got := range append(append(c.met, c.missed...), 0, math.NaN(), math.Inf(1)) {
			s := &spy{TB: t}
			if c.judge(s, name, got, 5, "ms"); s.failed != (i >= len(c.met)) {
				t.Errorf("%v against %s: failed is %v", got, name, s.failed)
			}
		}
	}
}

func TestAResultThatCannotBeRecordedFailsTheBenchmark(t *testing.T) {
	t.Setenv(fileVariable, t.TempDir()+"/absent")
	s := &spy{TB: t}
	if AtMost(s, "delay", 1, 5, "ms"); !s.failed {
		t.Error("it passed")
	}
}

func run(t *testing.T, names ...string) (table string, passed bool) {
	suites := map[string]func() error{
		"quick":  func() error { Below(t, "delay", 0.6, 1, "x"); return nil },
		"large":  func() error { IdleMemory(t, "idle", 26<<20, 8<<20); return nil },
		"crash":  func() error { AtLeast(t, "speed", 21, 8, "x"); return errors.New("exit status 2") },
		"silent": func() error { return nil },
		"torn":   func() error { return os.WriteFile(os.Getenv(fileVariable), []byte(`{"Met":true}{"Na`), 0o600) },
	}
	var out strings.Builder
	passed = Run(&out, names, func(suite, variable string) error {
		name, value, _ := strings.Cut(variable, "=")
		t.Setenv(name, value)
		return suites[suite]()
	})
	return out.String(), passed
}

func TestTheTableHasEverySuiteWhateverBecameOfTheOthers(t *testing.T) {
	const want = `
SUITE  FIGURE          MEASURED   TARGET          VERDICT
large  idle, resident  26.00 MiB  at most 24 MiB  MISSED
large  idle, private   8.00 MiB   at most 8 MiB   met
crash  speed           21.00 x    at least 8 x    met
quick  delay           0.60 x     below 1 x       met

3 met, 1 missed
crash BROKE: exit status 2
silent BROKE: it recorded nothing
`
	if got, _ := run(t, "large", "crash", "silent", "quick"); got != want {
		t.Errorf("got:%s\nwant:%s", got, want)
	}
}

func TestARunPassesOnlyIfEverySuiteMeetsItsTargets(t *testing.T) {
	for suites, want := range map[string]bool{
		"quick quick": true, "large quick": false, "crash quick": false, "silent quick": false, "torn quick": false, "": false,
	} {
		if table, passed := run(t, strings.Fields(suites)...); passed != want {
			t.Errorf("%q: passed is %v with:%s", suites, passed, table)
		}
	}
}
