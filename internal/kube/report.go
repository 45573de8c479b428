package kube

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// report says in one line how the drain stands, worst news first, and whether
// the node is tainted and empty. A missing Event or condition is told but spoils nothing.
func (d *drain) report() (text string, complete bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	left, overruled := podGroups{}, podGroups{}
	gone := 0
	for _, leaving := range d.pods {
		if leaving.overruled != "" && (leaving.gone || leaving.stopping()) {
			overruled.add("deleted despite "+leaving.overruled, leaving.pod)
			if leaving.conditionFault != nil {
				overruled.add("no DisruptionTarget condition ("+leaving.conditionFault.Error()+")", leaving.pod)
			}
		}
		if leaving.gone {
			gone++
		} else {
			left.add("not gone ("+leaving.whyHere()+")", leaving.pod)
		}
	}

	var parts []string
	if !d.taint.ended() || d.taint.fault != nil {
		parts = append(parts, "node "+d.api.Name+" not tainted: "+describe(d.taint.fault))
	}
	if !d.listed {
		parts = append(parts, "pods not listed: "+describe(d.listFault))
	}
	parts = append(parts, left.lines()...)
	complete = len(parts) == 0

	if d.listed {
		parts = append(parts, fmt.Sprintf("%d of %d pods gone", gone, len(d.pods)))
		if d.listFault != nil {
			parts = append(parts, "lost sight of the pods: "+describe(d.listFault))
		}
	}
	parts = append(parts, overruled.lines()...)
	if d.taint.ended() && (!d.event.ended() || d.event.fault != nil) {
		parts = append(parts, "Event not posted: "+describe(d.event.fault))
	}
	return strings.Join(parts, "; "), complete
}

const noAnswer = "no answer from the API server"

func describe(fault error) string { return cmp.Or(fault, errTooSlow).Error() }

func (d departure) whyHere() string {
	switch {
	case d.stopping():
		return "still stopping"
	case d.started || d.stuck:
		return cmp.Or(d.obstacle, noAnswer)
	}
	return "not yet evicted"
}

// podGroups holds pods' names by what is to be said of them.
type podGroups map[string][]string

func (g podGroups) add(heading string, p *pod) { g[heading] = append(g[heading], p.String()) }

func (g podGroups) lines() []string {
	var lines []string
	for _, heading := range slices.Sorted(maps.Keys(g)) {
		slices.Sort(g[heading])
		lines = append(lines, heading+": "+strings.Join(g[heading], ", "))
	}
	return lines
}
