package backend

import (
	"strings"
	"testing"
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
