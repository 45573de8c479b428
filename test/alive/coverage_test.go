//go:build !race

package alive

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// coverage counts what seeds have come to, by heading. A loaded machine shows here, since it fails no seed.
type coverage map[string]map[string]int

func (c coverage) add(heading, item string) { c.merge(coverage{heading: {item: 1}}) }

func (c coverage) merge(other coverage) {
	for heading, items := range other {
		if c[heading] == nil {
			c[heading] = map[string]int{}
		}
		for item, count := range items {
			c[heading][item] += count
		}
	}
}

func (c coverage) addScenario(s scenario) {
	c.add("seeds by way of saving", string(cmp.Or(s.Job.Style, "none")))
	c.add("seeds by ask", string(cmp.Or(s.Config.Ask, "none")))
}

// addIncidents counts those that came to pass.
func (c coverage) addIncidents(j journal) {
	for _, e := range j.of(notice, saveBreaks, saveIsCut, saveIsWhole, saveStalls, jobGoesDeaf, jobIsKilled, jobFinishes, storeSlows, storeFails, agentIsKilled, machineLags) {
		c.add("happenings", strings.TrimSpace(string(e.What)+" "+e.Text))
	}
}

func (c coverage) String() string {
	var text strings.Builder
	for _, heading := range slices.Sorted(maps.Keys(c)) {
		fmt.Fprintf(&text, "%s\n", heading)
		for _, item := range slices.Sorted(maps.Keys(c[heading])) {
			fmt.Fprintf(&text, "%8d  %s\n", c[heading][item], item)
		}
	}
	return text.String()
}
