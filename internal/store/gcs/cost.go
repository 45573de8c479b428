package gcs

import (
	"context"
	"errors"
	"fmt"
	"time"

	storage "google.golang.org/api/storage/v1"

	"spot-agent/handlers/finding"
	"spot-agent/internal/store"
	"spot-agent/internal/ui/humanize"
)

const (
	costCheck = "soft-delete"

	day = 24 * time.Hour
	// A bucket's policy keeps deleted objects for 7 days unless it is changed, and 90 at most.
	defaultRetention, longestRetention = 7 * day, 90 * day
	// dollarsPerGiB is a month of Standard storage in us-central1: https://cloud.google.com/storage/pricing.
	dollarsPerGiB = 0.020
	// warnDollars is the monthly cost from which the estimate is a warning.
	warnDollars = 1
)

// DiagnoseCost estimates what soft delete bills. In the long run a prune deletes as
// much as a save adds, so the bucket keeps every save of one retention period.
func DiagnoseCost(ctx context.Context, at store.Location, bytesPerSave int64, every time.Duration) []finding.Finding {
	retention, err := softDeleteRetention(ctx, at)
	remedy := fmt.Sprintf("run `gcloud storage buckets update gs://%s --clear-soft-delete`, after which nothing deleted from the bucket can be recovered", at.Bucket)
	assumption := ""
	switch {
	case errors.Is(err, store.ErrNotFound): // Diagnose reports a missing bucket
		return nil
	case errors.Is(err, store.ErrDenied):
		retention, assumption = defaultRetention, "the bucket's policy cannot be read without storage.buckets.get, so this assumes the default: "
	case err != nil:
		retention, assumption = defaultRetention, fmt.Sprintf("the bucket's policy could not be read (%v), so this assumes the default: ", err)
	case retention <= 0:
		return []finding.Finding{finding.Passed(costCheck, "gs://%s has soft delete turned off", at.Bucket)}
	}
	saves := float64(retention) / float64(every)
	bytes := saves * float64(bytesPerSave)
	dollars := bytes / (1 << 30) * dollarsPerGiB
	estimate := fmt.Sprintf("%ssoft delete bills what is pruned for %s; with %s of new data every %s, that is %s and %s, "+
		"or about $%.2f a month at the Standard list price ($%.3f a GiB in us-central1)",
		assumption, humanize.Count(int(retention.Round(day)/day), "day"), humanize.Bytes(bytesPerSave), humanize.Duration(every),
		humanize.Count(max(1, int(saves)), "pruned checkpoint"), humanize.Bytes(int64(min(bytes, 1<<62))), dollars, dollarsPerGiB)
	if dollars < warnDollars {
		return []finding.Finding{finding.Passed(costCheck, "%s; to end that, %s", estimate, remedy)}
	}
	return []finding.Finding{finding.Warned(costCheck, estimate, remedy)}
}

func softDeleteRetention(ctx context.Context, at store.Location) (time.Duration, error) {
	b, err := open(at, store.Options{})
	if err != nil {
		return 0, err
	}
	defer b.CloseIdleConnections()
	var described *storage.Bucket
	err = b.retry(ctx, func(ctx context.Context, _ watchdog) (err error) {
		described, err = b.buckets.Get(b.name).Fields("softDeletePolicy").Context(ctx).Do()
		return err
	})
	if err != nil || described.SoftDeletePolicy == nil {
		return 0, err
	}
	return time.Duration(min(described.SoftDeletePolicy.RetentionDurationSeconds, int64(longestRetention/time.Second))) * time.Second, nil
}
