package action_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"spot-agent/event"
)

func (r *trial) serve(handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	r.Cleanup(server.Close)
	return server.URL
}

func TestValuesAreEscapedForTheirPlace(t *testing.T) {
	r := newTrial(t)
	const name = "a/b?c=d&e#f \"q\" \\ 100% ${SPOT_ZONE} é\r\nX-Evil: 1"
	r.instance.Name = name
	r.write("token", "\uFEFFs3cret\r\n")
	url := r.serve(func(_ http.ResponseWriter, req *http.Request) {
		body, _ := io.ReadAll(req.Body)
		quoted, _ := json.Marshal("vm " + name)
		r.want("body", string(body), `{"text":`+string(quoted)+`,"n":[1.5,true,null,"7"],"literal":"${HOME}"}`)
		r.want("request", req.Method+" "+req.Header.Get("Content-Type"), "POST application/json")
		r.want("path", req.URL.Path, "/vm/"+name)
		r.want("slashes in the path", fmt.Sprint(strings.Count(req.URL.EscapedPath(), "/")), "2")
		r.want("query", fmt.Sprint(req.URL.Query()), "map[vm:["+name+"]]")
		r.want("header", req.Header.Get("X-Vm")+req.Header.Get("X-Evil"), strings.ReplaceAll(name, "\r\n", "  "))
		r.want("secret", req.Header.Get("Authorization"), "Bearer s3cret")
	})
	r.start(`http: {url: '` + url + `/vm/${SPOT_INSTANCE}?vm=${SPOT_INSTANCE}',
		headers: {X-VM: '${SPOT_INSTANCE}', Authorization: 'Bearer ${file:$DIR/token}'},
		json: {text: 'vm ${SPOT_INSTANCE}', n: [1.5, TRUE, ~, '7'], literal: '$${HOME}'}}`)
	r.ends(event.OK, "")
}

func TestOnlyPassingFaultsAreRetried(t *testing.T) {
	const broken = 0
	for status, retried := range map[int]bool{broken: true, 408: true, 429: true, 500: true, 503: true, 302: false, 401: false, 404: false, 501: false} {
		t.Run(fmt.Sprint(status), func(t *testing.T) {
			r := newTrial(t)
			var calls atomic.Int32
			r.start("http: '" + r.serve(func(w http.ResponseWriter, _ *http.Request) {
				if calls.Add(1) > 2 {
					return
				} else if status == broken {
					panic(http.ErrAbortHandler)
				}
				w.Header().Set("Location", "/elsewhere")
				w.WriteHeader(status)
			}) + "'")
			if retried {
				r.ends(event.OK, "")
				r.want("requests", fmt.Sprint(calls.Load()), "3")
			} else {
				r.ends(event.Failed, fmt.Sprint("answered ", status))
			}
		})
	}
}

func TestAUnixSocketIsAwaitedUnlessOptional(t *testing.T) {
	r := newTrial(t)
	const keys = "http: {socket: admin.sock, url: /drain, method: put}"
	r.start(keys + ", optional: true")
	r.ends(event.Skipped, "no such file")
	r.start(keys)
	r.stillWaits("no such file")
	socket, err := net.Listen("unix", r.path("admin.sock"))
	r.must(err)
	defer socket.Close()
	go func() {
		_ = http.Serve(socket, http.HandlerFunc(func(_ http.ResponseWriter, req *http.Request) {
			r.want("request", req.Method+" "+req.URL.Path, "PUT /drain")
		}))
	}()
	r.ends(event.OK, "")
}

func TestUntilHTTPAsksUntilItGets2xx(t *testing.T) {
	r := newTrial(t)
	r.start("until: {http: '" + r.serve(func(w http.ResponseWriter, req *http.Request) {
		if r.want("method", req.Method, "GET"); isGone(r.path("done")) {
			w.WriteHeader(http.StatusConflict)
		}
	}) + "'}")
	r.stillWaits("answered 409")
	r.write("done", "")
	r.ends(event.OK, "")
}

func TestNoFailureShowsASecret(t *testing.T) {
	const secret = "s3cret"
	for name, secretURL := range map[string]func(server string) string{
		"an answer that echoes it": func(server string) string { return server + "/hooks/" + secret },
		"a refused connection":     func(string) string { return "http://u:" + secret + "@127.0.0.1:1/" + secret },
		"a URL that is none":       func(string) string { return "http://127.0.0.1:" + secret + "/%zz" },
	} {
		t.Run(name, func(t *testing.T) {
			r := newTrial(t)
			r.write("url", secretURL(r.serve(func(w http.ResponseWriter, req *http.Request) { http.Error(w, req.URL.Path, http.StatusForbidden) })))
			r.start("http: '${file:$DIR/url}', optional: true")
			r.eventually("the result", func() bool { return len(r.outcome) > 0 })
			if shown := fmt.Sprint(<-r.outcome, r.turn.LastProgress(), r.log.AllEntries()); strings.Contains(shown, secret) || !strings.Contains(shown, "the URL in") {
				t.Errorf("it showed %s", shown)
			}
		})
	}
}
