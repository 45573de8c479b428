package probe

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sirupsen/logrus"
)

const askReady = "GET /ready HTTP/1.0\r\n\r\n"

func startProbeServer(t *testing.T, metrics http.HandlerFunc) (address string) {
	socket, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /ready", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ready\n") })
	mux.HandleFunc("GET /metrics", metrics)
	log := logrus.New()
	log.SetOutput(io.Discard)
	ctx, cancel := context.WithCancel(context.Background())
	t.Cleanup(cancel)
	// No client times out, so an answer shows that it waited for none to.
	go (&probeServer{routes: mux, log: log, timeout: time.Hour}).serve(ctx, socket)
	return socket.Addr().String()
}

// connect sends text from the loopback address 127.0.0.host.
func connect(t *testing.T, host byte, address, text string) net.Conn {
	t.Helper()
	conn, err := (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, host)}}).Dial("tcp", address)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	_, _ = io.WriteString(conn, text)
	return conn
}

func wantAnswer(t *testing.T, conn net.Conn, start, end string) {
	t.Helper()
	if got, err := io.ReadAll(conn); !strings.HasPrefix(string(got), "HTTP/1.1 "+start) || !strings.HasSuffix(string(got), end) {
		t.Errorf("got %.200q, %v; want %s and %q", got, err, start, end)
	}
}

func descriptors(t *testing.T) int {
	open, err := os.ReadDir("/proc/self/fd")
	if err != nil {
		t.Fatal(err)
	}
	return len(open)
}

func TestNoCrowdKeepsAProbeWaiting(t *testing.T) {
	const crowd = 600
	for name, text := range map[string]string{
		"silent":              "",
		"half a request":      "GET /ready HTTP/1.1\r\nHost:",
		"a body that is owed": "GET /ready HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\n",
		"an endless header":   "GET /ready HTTP/1.1\r\nHost: " + strings.Repeat("a", 2*maxRequest),
		"behind a stuck disk": "GET /metrics HTTP/1.0\r\n\r\n",
	} {
		t.Run(name, func(t *testing.T) {
			var scrapes atomic.Int32
			address := startProbeServer(t, func(http.ResponseWriter, *http.Request) {
				scrapes.Add(1)
				<-t.Context().Done()
			})
			before := descriptors(t)
			unhurried := connect(t, 2, address, "")
			for range crowd {
				connect(t, 1, address, text)
			}
			wantAnswer(t, connect(t, 1, address, askReady), "200", "ready\n")
			_, _ = io.WriteString(unhurried, askReady)
			wantAnswer(t, unhurried, "200", "ready\n")
			if held := descriptors(t) - before - crowd - 2; held > maxClients || scrapes.Load() > 1 {
				t.Errorf("the server holds %d descriptors, and makes %d pages", held, scrapes.Load())
			}
		})
	}
}

func TestAClientThatDoesNotReadMakesRoom(t *testing.T) {
	page := strings.Repeat("x", 32<<20) // more than the kernel takes
	address := startProbeServer(t, func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, page) })
	deaf := connect(t, 1, address, "GET /metrics HTTP/1.0\r\n\r\n")
	if _, err := deaf.Read(make([]byte, 1)); err != nil {
		t.Fatal(err)
	}
	for range 2 * maxClients {
		connect(t, 1, address, "")
	}
	wantAnswer(t, connect(t, 1, address, "GET /metrics HTTP/1.0\r\n\r\n"), "200", page)
	if n, err := io.Copy(io.Discard, deaf); n >= int64(len(page)) || errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("it kept its place: read %d bytes, %v", n, err)
	}
}

func TestEveryRequestOfABurstIsAnswered(t *testing.T) {
	address := startProbeServer(t, http.NotFound)
	var burst []net.Conn
	for range 3 * maxClients {
		burst = append(burst, connect(t, 1, address, askReady))
	}
	for _, conn := range burst {
		wantAnswer(t, conn, "200", "ready\n")
	}
}

func TestOddRequestsGetTheirStatus(t *testing.T) {
	address := startProbeServer(t, func(http.ResponseWriter, *http.Request) { panic("a bug") })
	for line, status := range map[string]string{
		"HEAD /ready HTTP/1.1": "200", "POST /metrics HTTP/1.1": "405", "GET / HTTP/1.1": "404", "hello": "400", "GET /%6detrics HTTP/1.1": "500",
	} {
		wantAnswer(t, connect(t, 1, address, line+"\r\n\r\n"), status, "\n")
	}
	wantAnswer(t, connect(t, 1, address, "HEAD /ready HTTP/1.1\r\n\r\n"), "200", "\r\n\r\n")
}
