//go:build recipes

package recipes

import (
	"os"
	"strings"
	"testing"

	"spot-agent/test/internal/harness"
)

func TestInitProtectsWhatRuns(t *testing.T) {
	onHost(t, "disks", func(h *host) {
		harness.WantText(t, h.run(harness.Binary(), "init"), "from these recipes: disks.", "nothing that has a recipe runs here")

		startNginx(h)
		awaitListener(t, proxyAddress)
		startRedis(h)
		startPostgres(h)
		source, err := os.ReadFile(example("train.py"))
		harness.Must(t, err)
		h.Write("my train+1.py", string(source))
		awaitMatch(t, h.start("/usr/bin/python3", "-u", "my train+1.py"), `^step 1 `)
		// What runs in a container is left to the recipe for Docker.
		h.Write("inner.cfg", haproxyDefaults+"listen web\n  bind 127.0.0.1:8009\n")
		h.start("unshare", "--pid", "--kill-child", "haproxy", "-f", h.Path("inner.cfg"))
		awaitListener(t, "127.0.0.1:8009")

		config := h.init()
		harness.WantText(t, config, "from these recipes: nginx, python, redis, postgresql, disks.")
		// The other disks are none of this test's business.
		h.Configure(strings.Replace(config, "type: flush", "type: flush\n    paths: /srv", 1))
		report := h.Preempt()
		harness.WantResults(t, report, "nginx=ok python=ok redis=ok postgresql=ok disks=ok")
		for _, store := range []string{"redis", "postgresql"} {
			if report.Handler(store).StartMS < report.Handler("nginx").EndMS {
				t.Errorf("%s was stopped while nginx still served", store)
			}
		}
	})
}
