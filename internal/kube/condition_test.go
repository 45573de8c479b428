package kube

import (
	"net/http"
	"testing"
	"time"
)

func TestPodThatIsDeletedGetsTheConditionOfAnEviction(t *testing.T) {
	const deleted = "2 of 2 pods gone; deleted despite a disruption budget: ns/held"
	for name, c := range map[string]struct {
		// fault answers the patches of the first 3 s.
		fault            func() (*http.Response, error)
		summary          string
		condition        string
		first            bool
		deletedAt, grace time.Duration
	}{
		"before the deletion":   {func() (*http.Response, error) { return nil, nil }, deleted, "DisruptionTarget", true, 0, 24 * s},
		"after a passing fault": {func() (*http.Response, error) { return status(503, "busy"), nil }, deleted, "DisruptionTarget", false, 0, 24 * s},
		"after silence":         {func() (*http.Response, error) { return nil, errHang }, deleted, "DisruptionTarget", false, 2 * s, 22 * s},
		"or the result says why not": {func() (*http.Response, error) { return status(403, "denied"), nil },
			deleted + "; no DisruptionTarget condition (denied): ns/held", "", false, 0, 24 * s},
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, 25*s, func(t *testing.T, f *fakeAPI) {
				held, free := f.add("held", 600, heldUntil(never), stopsIn(15*s)), f.add("free", 30)
				f.fault = func(r *http.Request) (*http.Response, error) {
					if isCondition(r) && f.now() < 3*s {
						return c.fault()
					}
					return nil, nil
				}
				f.wantSummary(c.summary)
				f.wantStopped(held, "delete", c.deletedAt, c.grace)
				if held.condition != c.condition || held.conditionFirst != c.first || free.condition != "" {
					t.Errorf("the held pod has %q (before its deletion: %v), and the evicted one %q", held.condition, held.conditionFirst, free.condition)
				}
			})
		})
	}
}
