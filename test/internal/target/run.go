package target

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"text/tabwriter"
)

// Run measures every suite, whatever becomes of the others, and then prints one
// table. It reports whether each suite ran to its end, judged something and met
// every target. measure must add variable, a NAME=VALUE, to the suite's environment.
func Run(out io.Writer, suites []string, measure func(suite, variable string) error) bool {
	var met, missed int
	var broken []string
	rows := "SUITE\tFIGURE\tMEASURED\tTARGET\tVERDICT\n"
	for _, suite := range suites {
		results, err := collect(suite, measure)
		for _, r := range results {
			rows += fmt.Sprintf("%s\t%s\t%s\t%s\t%s\n", suite, r.Name, r.Measured, r.Target, r.verdict())
			if r.Met {
				met++
			} else {
				missed++
			}
		}
		if err != nil {
			broken = append(broken, fmt.Sprintf("%s BROKE: %v", suite, err))
		}
	}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprint(table, "\n", rows)
	_ = table.Flush()
	fmt.Fprintf(out, "\n%d met, %d missed\n", met, missed)
	for _, line := range broken {
		fmt.Fprintln(out, line)
	}
	return met > 0 && missed == 0 && len(broken) == 0
}

// collect returns what a suite recorded, even if it broke later.
func collect(suite string, measure func(suite, variable string) error) (results []result, err error) {
	file, err := os.CreateTemp("", "spot-agent-bench-")
	if err != nil {
		return nil, err
	}
	defer os.Remove(file.Name())
	defer file.Close()
	failure := measure(suite, fileVariable+"="+file.Name())
	for decoder := json.NewDecoder(file); decoder.More(); {
		var r result
		if err := decoder.Decode(&r); err != nil {
			return results, errors.Join(failure, fmt.Errorf("its results are damaged: %w", err))
		}
		results = append(results, r)
	}
	if failure == nil && len(results) == 0 {
		failure = errors.New("it recorded nothing")
	}
	return results, failure
}
