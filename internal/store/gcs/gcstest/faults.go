package gcstest

import (
	"bytes"
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"

	storage "google.golang.org/api/storage/v1"
)

// Hook sees each request before it is served, and returns its fault or nil. It
// is called from many goroutines, and may block.
type Hook func(Request) Fault

// SetHook replaces the hook. Nil removes it.
func (s *Server) SetHook(hook Hook) { s.hook.Store(&hook) }

// Fault serves one request badly.
type Fault func(exchange)

type exchange struct {
	w    http.ResponseWriter
	r    *http.Request
	next http.HandlerFunc
	over <-chan struct{}
}

func (x exchange) record() *httptest.ResponseRecorder {
	reply := httptest.NewRecorder()
	x.next(reply, x.r)
	return reply
}

func (x exchange) send(reply *httptest.ResponseRecorder, body []byte) {
	maps.Copy(x.w.Header(), reply.Header())
	x.w.WriteHeader(reply.Code)
	_, _ = x.w.Write(body)
	_ = http.NewResponseController(x.w).Flush()
}

func (x exchange) hang() {
	select {
	case <-x.r.Context().Done():
	case <-x.over:
	}
	panic(http.ErrAbortHandler)
}

// Status refuses the request.
func Status(code int, message string) Fault {
	return func(x exchange) {
		_, _ = io.Copy(io.Discard, x.r.Body)
		Refuse(x.w, code, message)
	}
}

// Reply answers with body, whatever was asked.
func Reply(code int, body io.Reader) Fault {
	return func(x exchange) {
		_, _ = io.Copy(io.Discard, x.r.Body)
		x.w.WriteHeader(code)
		_, _ = io.Copy(x.w, body)
	}
}

// RequireToken serves the request only if it carries this access token.
func RequireToken(token string) Fault {
	return func(x exchange) {
		if x.r.Header.Get("Authorization") != "Bearer "+token {
			Status(http.StatusUnauthorized, "Invalid Credentials")(x)
			return
		}
		x.next(x.w, x.r)
	}
}

// Withhold answers an Ask with all the permissions in it but these.
func Withhold(permissions ...string) Fault {
	return func(x exchange) {
		held := slices.DeleteFunc(x.r.URL.Query()["permissions"], func(p string) bool { return slices.Contains(permissions, p) })
		_ = json.NewEncoder(x.w).Encode(storage.TestIamPermissionsResponse{Permissions: held})
	}
}

// Reset closes the connection without serving the request.
func Reset(exchange) { panic(http.ErrAbortHandler) }

// Stall neither reads nor answers, and keeps the connection open.
func Stall(x exchange) { x.hang() }

// LoseReply serves the request, then closes the connection.
func LoseReply(x exchange) {
	x.record()
	panic(http.ErrAbortHandler)
}

// Then serves the request, and calls do before the client hears of it.
func Then(do func()) Fault {
	return func(x exchange) {
		reply := x.record()
		do()
		x.send(reply, reply.Body.Bytes())
	}
}

// CutReply closes the connection halfway through the reply.
func CutReply(x exchange) {
	reply := x.record()
	x.send(reply, reply.Body.Bytes()[:reply.Body.Len()/2])
	panic(http.ErrAbortHandler)
}

// StallReply falls silent halfway through the reply.
func StallReply(x exchange) {
	reply := x.record()
	x.send(reply, reply.Body.Bytes()[:reply.Body.Len()/2])
	x.hang()
}

// FlipBit changes the last byte of the data that is uploaded or downloaded.
func FlipBit(x exchange) {
	body, _ := io.ReadAll(x.r.Body)
	if end := bytes.LastIndex(body, []byte("\r\n--")); end > 0 && !bytes.HasSuffix(body[:end], []byte("\r\n\r\n")) {
		body[end-1] ^= 1
	}
	x.r.Body = io.NopCloser(bytes.NewReader(body))
	reply := x.record()
	data := reply.Body.Bytes()
	if Parse(x.r).Op == Download && reply.Code < http.StatusMultipleChoices && len(data) > 0 {
		data[len(data)-1] ^= 1
	}
	x.send(reply, data)
}
