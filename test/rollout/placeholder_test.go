package rollout

import (
	"strings"
	"testing"

	"spot-agent/test/internal/harness"
	"spot-agent/watcher/gce"
)

func TestTheManualsBucketIsRefusedBeforeAnyCredential(t *testing.T) {
	v := newVM(t, `report_to: gs://my-bucket/reports
handlers:
- {name: data, type: checkpoint, path: $DIR/data, upload: 'gs://my-bucket/data', restore: true}
- {name: results, type: checkpoint, path: $DIR/more, upload: 'file://$DIR/store', export: {to: 'gs://my-bucket/results', files: ['*']}}`)
	// With no emulator the client is the real one. But it cannot be made without its
	// credentials, so even an agent that lacks the refusal sends nothing.
	v.Env = append(v.Env, "STORAGE_EMULATOR_HOST=", "GOOGLE_APPLICATION_CREDENTIALS="+v.Path("absent.json"))
	v.Write("data/file", "private")
	v.Write("more/file", "private")
	const refusal = "gs://my-bucket is only the manual's example"
	v.Run(0, "check")
	for _, args := range [][]string{
		{"save", "data"}, {"save", "results"}, {"restore", "data"}, {"restore", "--from", "gs://my-bucket/data", "--to", "fetched"},
		{"fleet", "gs://my-bucket/reports"}, {"job", "run", "sim", "--upload", "gs://my-bucket/sim", "--", "true"},
	} {
		command := v.Agent(args...)
		if strings.HasPrefix(args[1], "gs://") || args[1] == "--from" { // these take no config
			command = v.Command(harness.Binary(), args...)
		}
		said, err := command.CombinedOutput()
		if harness.WantText(t, string(said), refusal, "a bucket of your own"); err == nil || strings.Contains(string(said), "objectViewer") {
			t.Errorf("%q succeeds, or advises a grant: %s", args, said)
		}
	}
	if said := v.Run(1, "doctor").Stdout.String(); strings.Count(said, refusal) != 3 {
		t.Errorf("doctor does not name upload, export and report_to:\n%s", said)
	}
	v.Daemon().AwaitLog(refusal)
	for _, key := range []string{gce.AccessToken, gce.Scopes} {
		asked, _ := v.Metadata.Requests(key)
		want(t, "requests for "+key, asked, 0)
	}
}
