package gcstest

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"
	"unicode/utf8"
)

type nameState struct {
	sync.Mutex
	written time.Time
}

// enforce applies the rules of the real service that fake-gcs-server does not.
// The agent makes no resumable uploads, so their rules are left out.
func (s *Server) enforce(w http.ResponseWriter, r *http.Request, request Request) {
	switch {
	case request.Bucket == "":
		http.NotFound(w, r)
	case request.Bucket != Bucket:
		Refuse(w, http.StatusNotFound, "The specified bucket does not exist.")
	case request.Op == Ask:
		Withhold()(exchange{w: w, r: r})
	case s.writes != nil && isWrite(r, request) && !s.writes.Allow():
		_, _ = io.Copy(io.Discard, r.Body)
		Refuse(w, http.StatusTooManyRequests, "The rate of change requests to the bucket exceeds the rate limit. Please reduce the rate of create, update, and delete requests.")
	case request.Op == GetBucket, request.Op == GetLayout:
		s.describeBucket(w)
	case request.Op == ListFolders, request.Op == DeleteFolder:
		s.serveFolders(w, r, request)
	case request.Op == Delete && s.opts.Hierarchical:
		s.keepFolders(request.Object)
		s.opts.Store.ServeHTTP(w, r)
	case request.Op == Stat:
		s.describe(w, r)
	case request.Op == List:
		query := r.URL.Query()
		query.Set("maxResults", strconv.Itoa(s.opts.PageSize))
		r.URL.RawQuery = query.Encode()
		s.describe(w, r)
	case request.Op == Compose, request.Op == Insert && request.Object != "":
		s.write(w, r, request)
	default:
		s.opts.Store.ServeHTTP(w, r)
	}
}

// isWrite counts a resumable upload once, at its start.
func isWrite(r *http.Request, request Request) bool {
	return request.Op == Delete || r.Method == http.MethodPost && !r.URL.Query().Has("upload_id")
}

var checksumField = regexp.MustCompile(`"(crc32c|md5Hash)":\s*"[^"]*",|,\s*"(crc32c|md5Hash)":\s*"[^"]*"`)

// describe serves a request for metadata.
func (s *Server) describe(w http.ResponseWriter, r *http.Request) {
	if !s.opts.NoListedChecksums {
		s.opts.Store.ServeHTTP(w, r)
		return
	}
	x := exchange{w: w, r: r, next: s.opts.Store.ServeHTTP}
	reply := x.record()
	reply.Header().Del("Content-Length")
	x.send(reply, checksumField.ReplaceAll(reply.Body.Bytes(), nil))
}

func (s *Server) write(w http.ResponseWriter, r *http.Request, request Request) {
	name := request.Object
	if len(name) > 1024 || !utf8.ValidString(name) || strings.ContainsAny(name, "\r\n") || name == "." || name == ".." {
		Refuse(w, http.StatusBadRequest, "The specified object name is not valid.")
		return
	}
	entry, _ := s.names.LoadOrStore(name, new(nameState))
	state := entry.(*nameState)
	state.Lock()
	tooSoon := time.Since(state.written) < s.opts.WriteInterval
	if !tooSoon {
		state.written = time.Now()
	}
	if request.Op == Compose {
		defer state.Unlock() // its precondition is checked here, not in the store
	} else {
		state.Unlock()
	}
	switch {
	case tooSoon:
		Refuse(w, http.StatusTooManyRequests, "The object exceeded the rate limit for object mutation operations.")
	case request.Op == Compose:
		s.compose(w, r, name)
	default:
		s.opts.Store.ServeHTTP(w, r)
	}
}

func (s *Server) compose(w http.ResponseWriter, r *http.Request, name string) {
	var request struct {
		SourceObjects       []struct{ Name string }
		DeleteSourceObjects bool
	}
	body, err := io.ReadAll(r.Body)
	if err != nil || json.Unmarshal(body, &request) != nil || len(request.SourceObjects) == 0 {
		Refuse(w, http.StatusBadRequest, "Invalid compose request.")
		return
	}
	if want := r.URL.Query().Get("ifGenerationMatch"); want != "" && want != s.generation(name) {
		Refuse(w, http.StatusPreconditionFailed, "At least one of the pre-conditions you specified did not hold.")
		return
	}
	for _, source := range request.SourceObjects {
		if s.generation(source.Name) == "0" {
			Refuse(w, http.StatusNotFound, "Object "+source.Name+" not found.")
			return
		}
	}
	// Like the service, finish even if the client has gone.
	r = r.WithContext(context.WithoutCancel(r.Context()))
	r.Body = io.NopCloser(bytes.NewReader(body))
	s.opts.Store.ServeHTTP(w, r)
	if request.DeleteSourceObjects && s.generation(name) != "0" {
		for _, source := range request.SourceObjects {
			call(s.opts.Store, http.MethodDelete, objectPath(source.Name), "")
		}
	}
}

// generation is "0" for an object that does not exist.
func (s *Server) generation(name string) string {
	object := struct{ Generation string }{"0"}
	_ = json.Unmarshal(call(s.opts.Store, http.MethodGet, objectPath(name), "").Body.Bytes(), &object)
	return object.Generation
}
