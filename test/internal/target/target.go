// Package target judges the benchmarks' figures, and gathers the verdicts of
// several suites in one table.
package target

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"testing"
)

// fileVariable names the file to which a suite adds its results, one a line.
const fileVariable = "BENCH_RESULTS"

type result struct {
	Name, Measured, Target string
	Met                    bool
}

func (r result) verdict() string {
	if r.Met {
		return "met"
	}
	return "MISSED"
}

// AtMost judges a figure that may reach its limit.
func AtMost(tb testing.TB, name string, got, limit float64, unit string) {
	tb.Helper()
	judge(tb, name, got, "at most", limit, unit, got <= limit)
}

// Below judges a figure that must stay under its limit.
func Below(tb testing.TB, name string, got, limit float64, unit string) {
	tb.Helper()
	judge(tb, name, got, "below", limit, unit, got < limit)
}

// AtLeast judges a figure that must reach its limit.
func AtLeast(tb testing.TB, name string, got, limit float64, unit string) {
	tb.Helper()
	judge(tb, name, got, "at least", limit, unit, got >= limit)
}

// IdleMemory judges a daemon at rest by its VmRSS and RssAnon, in bytes.
func IdleMemory(tb testing.TB, name string, resident, private uint64) {
	tb.Helper()
	const mib = 1 << 20
	AtMost(tb, name+", resident", float64(resident)/mib, 24, "MiB")
	AtMost(tb, name+", private", float64(private)/mib, 8, "MiB")
}

// judge fails the test on a miss, unless Run is there to do so. Run can then
// tell a suite that missed from one that broke.
func judge(tb testing.TB, name string, got float64, relation string, limit float64, unit string, met bool) {
	tb.Helper()
	r := result{
		Name:     name,
		Measured: fmt.Sprintf("%.2f %s", got, unit),
		Target:   fmt.Sprintf("%s %g %s", relation, limit, unit),
		// Zero or infinity comes of a measurement that failed.
		Met: met && got > 0 && !math.IsInf(got, 0),
	}
	fmt.Printf("  %s: %s (target %s: %s)\n", r.Name, r.Measured, r.Target, r.verdict())
	if path := os.Getenv(fileVariable); path != "" {
		if err := r.appendTo(path); err != nil {
			tb.Errorf("cannot record the result: %v", err)
		}
	} else if !r.Met {
		tb.Errorf("missed the target for %q", name)
	}
}

func (r result) appendTo(path string) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	return errors.Join(json.NewEncoder(file).Encode(r), file.Close())
}
