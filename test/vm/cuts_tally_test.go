//go:build vm

package vm

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
)

// tally counts what the campaign has really covered, by topic and case.
type tally struct {
	mu     sync.Mutex
	topics map[string]map[string]int
}

func newTally() *tally { return &tally{topics: map[string]map[string]int{}} }

func (t *tally) count(topic, name string) { t.add(topic, name, 1) }

func (t *tally) add(topic, name string, n int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.topics[topic] == nil {
		t.topics[topic] = map[string]int{}
	}
	t.topics[topic][name] += n
}

// merge takes in a tally that is complete.
func (t *tally) merge(other *tally) {
	for topic, counts := range other.topics {
		for name, n := range counts {
			t.add(topic, name, n)
		}
	}
}

func (t *tally) String() string {
	var text strings.Builder
	for _, topic := range slices.Sorted(maps.Keys(t.topics)) {
		total, cases := 0, []string{}
		for _, name := range slices.Sorted(maps.Keys(t.topics[topic])) {
			total, cases = total+t.topics[topic][name], append(cases, fmt.Sprintf("%s: %d", name, t.topics[topic][name]))
		}
		fmt.Fprintf(&text, "\n%5d %s (%s)", total, topic, strings.Join(cases, "; "))
	}
	return text.String()
}
