package gcs

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"spot-agent/internal/store"
	"spot-agent/internal/store/gcs/gcstest"
)

// withPages returns a client whose nth request is answered with page(n), off the network.
func withPages(t *testing.T, page func(n int, r *http.Request) string) (b *bucket, requests *int) {
	_, client := serve(t, gcstest.Options{}, noRetries(t))
	b, requests = client.(*bucket), new(int)
	b.client.Transport = boundedReplies{roundTripper(func(r *http.Request) (*http.Response, error) {
		*requests++
		reply := httptest.NewRecorder()
		_, _ = io.WriteString(reply, page(*requests, r))
		return reply.Result(), nil
	})}
	return b, requests
}

func pageOf(token any, count int, item string) string {
	return fmt.Sprintf(`{"nextPageToken": "%v", "items": [%s]}`, token, strings.TrimSuffix(strings.Repeat(item+",", count), ","))
}

func TestAListingEndsWhateverTheServiceSends(t *testing.T) {
	const item, maxListed = `{"name": "run/a", "size": "1"}`, 25_000
	for _, c := range []struct {
		want     string
		requests int
		page     func(n int) string
	}{
		{"repeats a page token", 2, func(int) string { return pageOf("same", 1, item) }},
		{"repeats a page token", 4, func(n int) string { return pageOf(n%3, 1, item) }},
		{"1000 empty pages in a row", 1001, func(n int) string { return pageOf(n, max(0, 2-n), item) }},
		{"more than 20000 pages", 20_000, func(n int) string { return pageOf(n, n%2, item) }},
		{"more than 25000 names", 26, func(n int) string { return pageOf(n, pageSize, item) }},
		{"more than 1000 names", 1, func(int) string { return pageOf("", 100_000, "{}") }},
		{"a token of more than", 1, func(int) string { return pageOf(strings.Repeat("x", maxReply+1), 1, item) }},
		{`cannot hold "other/a"`, 1, func(int) string { return pageOf("", 1, `{"name": "other/a"}`) }},
		{`cannot hold "run/xxx`, 1, func(int) string { return pageOf("", 1, `{"name": "run/`+strings.Repeat("x", 1021)+`"}`) }},
		{"of -1 bytes", 1, func(int) string { return pageOf("", 1, `{"name": "run/a", "size": "-1"}`) }},
		{"not a listing", 1, func(int) string { return `{"items": 7}` }},
	} {
		b, requests := withPages(t, func(n int, _ *http.Request) string { return c.page(n) })
		if b.maxListed != store.MaxListed {
			t.Fatalf("the limit is %d", b.maxListed)
		}
		b.maxListed = maxListed
		visited := 0
		err := b.List(t.Context(), "", func(store.Object) { visited++ })
		if !strings.Contains(fmt.Sprint(err), c.want) || *requests != c.requests || visited > maxListed {
			t.Errorf("want %q after %d requests; visited %d in %d: %v", c.want, c.requests, visited, *requests, err)
		}
	}
}

func TestAListingAsksForFullPagesOfFewFieldsAndTakesTheLargest(t *testing.T) {
	longest := `{"name": "run/` + strings.Repeat(`\u003c`, 1020) + `", "size": "5497558138880", "crc32c": "AAAAAA=="}`
	b, _ := withPages(t, func(n int, r *http.Request) string {
		if query := r.URL.Query(); query.Get("maxResults") != "1000" || query.Get("fields") != "nextPageToken,items(name,size,crc32c)" {
			t.Errorf("asked for %s", r.URL)
		}
		if n == 1 {
			return pageOf("next", 1, "null")
		}
		return pageOf("", pageSize, longest)
	})
	visited := 0
	if err := b.List(t.Context(), "", func(store.Object) { visited++ }); err != nil || visited != pageSize {
		t.Errorf("visited %d: %v", visited, err)
	}
}
