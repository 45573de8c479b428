package gcs

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
)

const (
	// maxReply bounds a reply's headers, an error, and the description of one object or bucket.
	maxReply = 64 << 10
	// maxPage holds a full page of the longest names, with every byte of them escaped.
	maxPage = 8 << 20
)

// boundedReplies limits what Google's client would read whole. The caller of a
// download sets its limit.
type boundedReplies struct{ base http.RoundTripper }

func (t boundedReplies) RoundTrip(request *http.Request) (*http.Response, error) {
	reply, err := t.base.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	query, limit := request.URL.Query(), maxReply
	succeeded := reply.StatusCode < http.StatusMultipleChoices
	if succeeded && query.Get("alt") == "media" {
		return reply, nil
	} else if succeeded && (query.Has(objectPages.sizeKey) || query.Has(folderPages.sizeKey)) {
		limit = maxPage
	}
	body, err := io.ReadAll(io.LimitReader(reply.Body, int64(limit)+1))
	_ = reply.Body.Close()
	switch {
	case !succeeded: // its status counts, even with part of its text
	case err != nil:
		return nil, err
	case len(body) > limit:
		return nil, lasting{fmt.Errorf("the service's reply is longer than %d bytes", limit)}
	case request.Method != http.MethodDelete && bytes.HasPrefix(bytes.TrimSpace(body), []byte("null")): // the client would give a nil result
		return nil, lasting{errors.New("the service's reply is not a JSON object")}
	}
	reply.Body = io.NopCloser(bytes.NewReader(body))
	return reply, nil
}
