package storage

import (
	"testing"
	"time"

	"spot-agent/handlers/finding"
	"spot-agent/internal/store/gcs/gcstest"
)

func TestDoctorEstimatesWhatSoftDeleteBills(t *testing.T) {
	t.Parallel()
	const command = "`gcloud storage buckets update gs://checkpoints --clear-soft-delete`"
	server := gcstest.Start(t, gcstest.Options{SoftDelete: 7 * 24 * time.Hour})
	v := newVM(t, server, upload+", every: 10s")
	v.write(files{"weights": random(1, mib), "step": "1"})
	// With no history, all of the path counts: 60,480 saves of 1 MiB are 59.06 GiB.
	v.expectFinding("soft-delete", finding.Warn, "about $1.18 a month at the Standard list price ($0.020 a GiB in us-central1) -> run "+command)

	v.Run(0, "save")
	v.write(files{"step": "20"})
	v.Run(0, "save")
	v.expectFinding("soft-delete", finding.Pass, "about $0.00 a month")

	off := newVM(t, gcstest.Start(t, gcstest.Options{}), upload+", every: 10s")
	off.expectFinding("soft-delete", finding.Pass, "turned off")
}
