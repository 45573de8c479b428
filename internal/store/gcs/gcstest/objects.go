package gcstest

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
)

// These methods reach the store directly, past faults and limits, as another
// tool with access to the bucket would.

const objectsPath = "/storage/v1/b/" + Bucket + "/o"

func objectPath(name string) string { return objectsPath + "/" + url.PathEscape(name) }

func call(store http.Handler, method, target, body string) *httptest.ResponseRecorder {
	reply := httptest.NewRecorder()
	store.ServeHTTP(reply, httptest.NewRequest(method, "http://127.0.0.1"+target, strings.NewReader(body)))
	return reply
}

func (s *Server) must(method, target, body string) []byte {
	s.t.Helper()
	reply := call(s.opts.Store, method, target, body)
	if reply.Code >= http.StatusMultipleChoices {
		s.t.Errorf("%s %s: %d %s", method, target, reply.Code, reply.Body)
	}
	return reply.Body.Bytes()
}

// Get returns an object's bytes.
func (s *Server) Get(name string) []byte {
	s.t.Helper()
	return s.must(http.MethodGet, objectPath(name)+"?alt=media", "")
}

// Put writes or overwrites an object.
func (s *Server) Put(name string, data []byte) {
	s.t.Helper()
	s.must(http.MethodPost, "/upload"+objectsPath+"?uploadType=media&name="+url.QueryEscape(name), string(data))
}

// Remove deletes an object.
func (s *Server) Remove(name string) {
	s.t.Helper()
	s.must(http.MethodDelete, objectPath(name), "")
}

// Names lists the objects under prefix, in order.
func (s *Server) Names(prefix string) []string {
	s.t.Helper()
	var page struct{ Items []struct{ Name string } }
	if err := json.Unmarshal(s.must(http.MethodGet, objectsPath+"?prefix="+url.QueryEscape(prefix), ""), &page); err != nil {
		s.t.Error(err)
	}
	var names []string
	for _, item := range page.Items {
		names = append(names, item.Name)
	}
	return names
}
