package gcs

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"spot-agent/handlers/finding"
	"spot-agent/internal/store"
	"spot-agent/internal/store/gcs/gcstest"
)

func TestTheCostOfSoftDelete(t *testing.T) {
	const command = "`gcloud storage buckets update gs://checkpoints --clear-soft-delete`"
	for name, c := range map[string]struct {
		retention time.Duration
		fault     gcstest.Fault
		bytes     int64
		status    finding.Status
		want      []string
	}{
		"default": {7 * day, nil, 1 << 30, finding.Warn, []string{"for 7 days", "1008 pruned checkpoints", "$20.16 a month at the Standard list price", command}},
		"longer":  {30 * day, nil, 1 << 30, finding.Warn, []string{"for 30 days", "4320 pruned checkpoints and 4.2 TiB", "$86.40"}},
		"small":   {7 * day, nil, 1 << 20, finding.Pass, []string{"$0.02 a month", command}},
		"off":     {0, nil, 1 << 30, finding.Pass, []string{"turned off"}},
		"denied":  {0, gcstest.Status(http.StatusForbidden, ""), 1 << 30, finding.Warn, []string{"storage.buckets.get, so this assumes", "for 7 days", "$20.16", command}},
		"failed":  {0, gcstest.Status(http.StatusBadRequest, "odd"), 1 << 30, finding.Warn, []string{`"odd"), so this assumes`, "$20.16"}},
	} {
		server, _ := serve(t, gcstest.Options{SoftDelete: c.retention}, store.Options{})
		server.SetHook(func(gcstest.Request) gcstest.Fault { return c.fault })
		got := DiagnoseCost(t.Context(), testLocation, c.bytes, 10*time.Minute)[0]
		for _, want := range c.want {
			if got.Status != c.status || !strings.Contains(got.Message+got.Remedy, want) || strings.Contains(got.Message, "assumes") != (c.fault != nil) {
				t.Errorf("%s: want %s with %q: %+v", name, c.status, want, got)
			}
		}
	}
	serve(t, gcstest.Options{}, store.Options{})
	if got := DiagnoseCost(t.Context(), store.Location{Bucket: "typo"}, 1, time.Minute); got != nil {
		t.Errorf("for a missing bucket: %+v", got)
	}
}
