package backend

import (
	"strings"
	"testing"
	"time"

	"spot-agent/internal/store/gcs/gcstest"
)

func TestParse(t *testing.T) {
	for url, want := range map[string]string{
		"gs://my-bucket": "gs://my-bucket", "gs://my-bucket/": "gs://my-bucket", "gs://a.b/run 7/#1?/": "gs://a.b/run 7/#1?",
		"file:///mnt/a b/%20/": "file:///mnt/a b/%20", "file:///": "", "file://": "", "file://mnt/x": "", "file:///a/../b": "", "file:////a": "",
		"my-bucket/x": "", "s3://bucket/x": "", "gs://": "", "gs:///x": "", "gs://Bucket/x": "",
		"gs": "", "gs://bucket/.": "", "gs://bucket/\xff": "",
		"gs://bucket//x": "", "gs://bucket/a/../b": "", "gs://bucket/a\nb": "", "gs://bucket/" + strings.Repeat("x", 513): "",
	} {
		location, err := Parse(url)
		if (err != nil) != (want == "") || err == nil && location.String() != want {
			t.Errorf("%q: %v, %v", url, location, err)
		}
	}
}

func TestOnlyABucketWithATimerHasACost(t *testing.T) {
	server := gcstest.Start(t, gcstest.Options{SoftDelete: 7 * 24 * time.Hour})
	t.Setenv("GCE_METADATA_HOST", server.Host)
	t.Setenv("STORAGE_EMULATOR_HOST", server.Host)
	for _, c := range []struct {
		url      string
		every    time.Duration
		findings int
	}{{"gs://" + gcstest.Bucket, time.Hour, 1}, {"gs://" + gcstest.Bucket, 0, 0}, {"file:///mnt/nfs/run", time.Hour, 0}} {
		at, err := Parse(c.url)
		if got := DiagnoseCost(t.Context(), at, 1<<30, c.every); err != nil || len(got) != c.findings {
			t.Errorf("%+v: %v, %v", c, got, err)
		}
	}
}
