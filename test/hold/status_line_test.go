package hold

import (
	"io"
	"net"
	"path/filepath"
	"strings"
	"testing"

	"spot-agent/test/internal/harness"
	"spot-agent/watcher/gce"
)

func TestAServiceOnABrokenConfigHoldsTheLockAndSaysWhatIsWrong(t *testing.T) {
	m, bus := newMachine(t, gated)
	socket, err := net.ListenUnixgram("unixgram", &net.UnixAddr{Name: filepath.Join(m.RuntimeDir, "notify")})
	harness.Must(t, err)
	defer socket.Close()
	var told harness.Buffer
	go func() { _, _ = io.Copy(&told, socket) }()
	m.Env = append(m.Env, "NOTIFY_SOCKET="+socket.LocalAddr().String())
	m.Write("conf.d/typo.yaml", "handlerz:")
	m.Metadata.Set(gce.Maintenance, "SOMETHING_NEW")

	protect(m)
	harness.Eventually(t, "the key's failure", func() bool { return len(m.Status().FailingKeys) > 0 })
	bus.Prepare(true)
	for _, text := range []string{"READY=1", "STATUS=CONFIG BROKEN, running only the files that load; Running handlers", "; cannot read " + gce.Maintenance} {
		harness.Eventually(t, text, func() bool { return strings.Contains(told.String(), text) })
	}
	m.Write("go", "")
	awaitRelease(bus)
	wantRuns(t, m, "shutdown")
}
