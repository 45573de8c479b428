//go:build recipes

package recipes

import (
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"testing"

	"spot-agent/test/internal/harness"
	"spot-agent/watcher/gce"
)

func TestTheWebhookGetsValidJSON(t *testing.T) {
	const name = `a"b\c ${SPOT_ZONE} $(id) <&> {"text":1} %s é雪🙂` + "\t\n\x01\u2028z"
	t.Parallel()
	for reason, notify := range map[string]func(*host){
		"preemption": func(h *host) { h.Metadata.Preempt() },
		"shutdown":   func(h *host) { h.Metadata.Stop(0) },
	} {
		t.Run(reason, func(t *testing.T) {
			onHost(t, "webhook", func(h *host) {
				posts := make(chan []byte, 10)
				serve(t, "127.0.0.1:8000", func(w http.ResponseWriter, r *http.Request) {
					body, _ := io.ReadAll(r.Body)
					if r.Method != http.MethodPost || r.RequestURI != "/hook?key=s3cret" || !strings.HasPrefix(r.Header.Get("Content-Type"), "application/json") {
						w.WriteHeader(http.StatusBadRequest)
					}
					posts <- body
				})
				writeSecret(t, "webhook-url", "http://127.0.0.1:8000/hook?key=s3cret")
				h.Metadata.Set(gce.Name, name)

				agent := h.Daemon("--once", "--json")
				harness.Eventually(t, "the VM's name to be read", func() bool { return h.Status().Instance.Zone != "" })
				notify(h)
				harness.WantResults(t, agent.Report(), "webhook=ok")

				var message struct{ Text string }
				if len(posts) != 1 {
					t.Fatalf("%d posts", len(posts))
				}
				harness.Must(t, json.Unmarshal(<-posts, &message))
				if want := name + " in us-central1-a is going down: " + reason; message.Text != want {
					t.Errorf("text %q, want %q", message.Text, want)
				}
				if strings.Contains(agent.Stderr.String()+agent.Stdout.String(), "s3cret") {
					t.Error("the agent printed the URL")
				}
			})
		})
	}
}
