package action_test

import (
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"

	"spot-agent/event"
)

func TestA202IsOnlyAPromise(t *testing.T) {
	accepts := func(r *trial) string {
		return "'" + r.serve(func(w http.ResponseWriter, _ *http.Request) {
			if isGone(r.path("done")) {
				w.WriteHeader(http.StatusAccepted)
			}
		}) + "'"
	}
	t.Run("with no evidence, also after a restart", func(t *testing.T) {
		r := newTrial(t)
		keys := "http: " + accepts(r)
		r.start(keys)
		r.ends(event.Unconfirmed, "answered 202")
		r.newTurn(r.turn.Memory)
		r.turn.Restarted = true
		r.start(keys)
		r.ends(event.Unconfirmed, "answered 202")
	})
	t.Run("which the evidence keeps", func(t *testing.T) {
		r := newTrial(t)
		r.start("until: {file: done}, http: " + accepts(r))
		r.stillWaits("no file matches")
		r.write("done", "1")
		r.ends(event.OK, "")
	})
	t.Run("as evidence", func(t *testing.T) {
		r := newTrial(t)
		r.start("until: {http: " + accepts(r) + "}")
		r.stillWaits("answered 202")
		r.write("done", "")
		r.ends(event.OK, "")
	})
}

func TestAnAnswerCountsOnceItsBodyHasEnded(t *testing.T) {
	for _, keys := range []string{"http: '%s'", "until: {http: '%s'}"} {
		t.Run(keys, func(t *testing.T) {
			r := newTrial(t)
			var calls atomic.Int32
			finish := make(chan struct{})
			r.start(fmt.Sprintf(keys, r.serve(func(w http.ResponseWriter, req *http.Request) {
				_, _ = w.Write([]byte("saving"))
				if _ = http.NewResponseController(w).Flush(); calls.Add(1) == 1 {
					panic(http.ErrAbortHandler)
				}
				select {
				case <-finish:
				case <-req.Context().Done():
					t.Error("the agent hung up")
				}
			})))
			r.eventually("a second request", func() bool { return calls.Load() == 2 })
			r.stillWaits("had not finished its answer")
			close(finish)
			r.ends(event.OK, "")
		})
	}
}

// server runs then for each request, and starts again on the same socket when it exits.
func (r *trial) server(then string) (url string) {
	r.needs("python3")
	r.write("server.py", `import os, socket, sys, time
port = int(open('port').read()) if os.path.exists('port') else 0
listener = socket.create_server(('127.0.0.1', port))
open('port', 'w').write(str(listener.getsockname()[1]))
open('server.pid', 'w').write(str(os.getpid()))
def save(text): open('out', 'w').write(text)
while True:
    client, _ = listener.accept()
    client.recv(4096)
    open('asks', 'a').write('x')
    `+then+`
    client.close()`)
	r.write("out", "the whole of an old save")
	r.workload("while :; do python3 server.py; done &")
	r.awaitPID("server.pid")
	return "http://127.0.0.1:" + r.read("port")
}

func TestAServerThatDoesNotAnswer(t *testing.T) {
	const (
		exits   = "save('1'); os._exit(0)"
		crashes = "save('1'); os._exit(1)"
		second  = "save('half') if open('asks').read() == 'x' else (save('whole'), client.send(b'HTTP/1.0 200 OK\\r\\n\\r\\n'))"
		accepts = "client.send(b'HTTP/1.0 202 Accepted\\r\\n\\r\\n'); client.close(); "
	)
	for name, c := range map[string]struct {
		then, keys string
		result     event.Result
		asks       string
	}{
		"saves and exits":          {exits, "until: {file: out}", event.OK, "x"},
		"is named, and exits":      {exits, "process: {pidfile: server.pid}, until: {file: out, exit: true}", event.OK, "x"},
		"exits, with no until":     {exits, "", event.Unconfirmed, "x"},
		"crashes":                  {crashes, "until: {file: out}", event.Failed, "x"},
		"crashes, with no until":   {crashes, "", event.Failed, "x"},
		"crashes after a 202":      {accepts + crashes, "until: {file: out}", event.Failed, "x"},
		"gives up, and serves on":  {second, "until: {file: out}", event.OK, "xx"},
		"serves on, with no until": {second, "", event.OK, "xx"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newTrial(t)
			r.start("type: saver, http: '" + r.server(c.then) + "', " + c.keys)
			r.ends(c.result, "")
			r.want("asks", r.read("asks"), c.asks)
			r.wantFlags(false, c.result == event.Failed)
		})
	}
}

// The agent does not watch its own process, so these servers are as good as remote.
func TestARemoteServerThatDoesNotAnswer(t *testing.T) {
	for name, c := range map[string]struct {
		begins bool
		asks   int32
	}{"is not asked again once the evidence holds": {false, 1}, "is asked again if its answer broke off": {true, 2}} {
		t.Run(name, func(t *testing.T) {
			r := newTrial(t)
			r.write("out", "the whole of an old save")
			var asks atomic.Int32
			r.start("type: saver, until: {file: out}, http: '" + r.serve(func(w http.ResponseWriter, _ *http.Request) {
				if r.write("out", "1"); c.begins {
					_ = http.NewResponseController(w).Flush()
				}
				if asks.Add(1) == 1 {
					panic(http.ErrAbortHandler)
				}
			}) + "'")
			r.ends(event.OK, "out was written")
			r.want("asks", fmt.Sprint(asks.Load()), fmt.Sprint(c.asks))
		})
	}
}
