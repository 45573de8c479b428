package manifest

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"pgregory.net/rapid"
)

const (
	goldenV1 = "../../archive/testdata/v1/manifest.json"
	goldenV2 = "testdata/v2/manifest.json"

	day = 24 * time.Hour
)

var noon = time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)

func init() {
	// The command line is parsed later, so -rapid.seed can still choose other histories.
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.nofailfile", "true")
}

func must(t rapid.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func readFile(t testing.TB, name string) []byte {
	data, err := os.ReadFile(name)
	must(t, err)
	return data
}

func expectSame(t rapid.TB, want, got any) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Fatalf("-want +got:\n%s", diff)
	}
}

// stored returns m as the next VM reads it.
func stored(t rapid.TB, m *Manifest) *Manifest {
	t.Helper()
	data, err := m.Encode()
	must(t, err)
	read, err := Decode(data)
	must(t, err)
	return read
}

func idAt(at time.Time, number int) string {
	return fmt.Sprintf("%s-%012x", at.Format("20060102T150405Z"), number)
}

// history makes commits a minute apart. Each has a name for its reason.
type history struct {
	*Manifest
	now  time.Time
	keep int
	ids  map[string]string
}

func newHistory(keep int) *history {
	return &history{Manifest: &Manifest{}, now: noon, keep: keep, ids: map[string]string{}}
}

func (h *history) commit(name, parent string, aside bool) Checkpoint {
	h.now = h.now.Add(time.Minute)
	id := idAt(h.now, len(h.ids))
	h.Manifest, h.ids[name] = h.Next(h.now), id
	return h.Add(Checkpoint{ID: id, Created: h.now, Reason: name, Parent: h.ids[parent], Aside: aside, Index: IndexRef{ID: id}}, h.keep, h.now)
}

// play commits each name on top of the one before. "b<a" builds on a, "b<" on nothing, and "(b)" is set aside.
func (h *history) play(script string) *history {
	previous := ""
	for step := range strings.FieldsSeq(script) {
		name, parent, hasParent := strings.Cut(strings.Trim(step, "()"), "<")
		if !hasParent {
			parent = previous
		}
		h.commit(name, parent, step[0] == '(')
		previous = name
	}
	return h
}

// kept names the checkpoints, oldest first, with a star for each that will expire.
func (h *history) kept() (names string) {
	for _, c := range h.Checkpoints {
		if !c.Expires.IsZero() {
			c.Reason += "*"
		}
		names = c.Reason + " " + names
	}
	return strings.TrimSpace(names)
}
