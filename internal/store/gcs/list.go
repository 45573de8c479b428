package gcs

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"google.golang.org/api/googleapi"

	"spot-agent/internal/store"
)

const (
	// pageSize is the most that the service gives.
	pageSize = 1000
	// The service may give short or empty pages, so these leave room for many.
	maxPages, maxEmptyPages = 4 * store.MaxListed / pageSize, 1000
	maxName                 = 1024
)

// collection is something of a bucket's that is listed in pages.
type collection struct{ path, sizeKey, fields string }

var (
	objectPages = collection{"o", "maxResults", "nextPageToken,items(name,size,crc32c)"}
	folderPages = collection{"folders", "pageSize", "nextPageToken,items(name)"}
)

type listedItem struct {
	Name string `json:"name"`
	Size int64  `json:"size,string"`
	CRC  string `json:"crc32c"`
}

// page stands in for the client's type, in which each "{}" of a reply takes hundreds of
// bytes. The decoder drops what does not fit an array, and the spare item shows that.
type page struct {
	Items [pageSize + 1]*listedItem `json:"items"`
	Next  string                    `json:"nextPageToken"`
}

func (b *bucket) List(ctx context.Context, prefix string, visit func(store.Object)) error {
	return b.list(ctx, objectPages, prefix, func(item listedItem) {
		object := store.Object{Name: item.Name, Size: item.Size}
		object.NoCRC = object.CRC.UnmarshalText([]byte(item.CRC)) != nil // as under a customer-managed key
		visit(object)
	})
}

// list leaves the store's prefix out of the names that it gives to visit.
func (b *bucket) list(ctx context.Context, of collection, prefix string, visit func(listedItem)) error {
	prefix = b.prefix + prefix
	query := url.Values{"prefix": {prefix}, "fields": {of.fields}, of.sizeKey: {strconv.Itoa(pageSize)}, "prettyPrint": {"false"}}
	tokens := map[[sha256.Size]byte]bool{}
	for listed, emptyPages := 0, 0; ; {
		page, err := b.getPage(ctx, b.endpoint+"b/"+url.PathEscape(b.name)+"/"+of.path+"?"+query.Encode())
		if err != nil {
			return err
		}
		emptyPages++
		for _, item := range page.Items {
			if item == nil {
				continue
			} else if !strings.HasPrefix(item.Name, prefix) || item.Name == "" || len(item.Name) > maxName || item.Size < 0 {
				return fmt.Errorf("the listing of %q cannot hold %.200q of %d bytes", prefix, item.Name, item.Size)
			} else if listed++; listed > b.maxListed {
				return fmt.Errorf("the listing of %q has more than %d names", prefix, b.maxListed)
			}
			item.Name, emptyPages = item.Name[len(b.prefix):], 0
			visit(*item)
		}
		token := sha256.Sum256([]byte(page.Next))
		switch {
		case page.Next == "":
			return nil
		case tokens[token]:
			return fmt.Errorf("the listing of %q repeats a page token", prefix)
		case emptyPages == maxEmptyPages:
			return fmt.Errorf("the listing of %q has %d empty pages in a row", prefix, maxEmptyPages)
		case len(tokens)+1 == maxPages:
			return fmt.Errorf("the listing of %q has more than %d pages", prefix, maxPages)
		}
		tokens[token] = true
		query.Set("pageToken", page.Next)
	}
}

func (b *bucket) getPage(ctx context.Context, address string) (got *page, err error) {
	err = b.retry(ctx, func(ctx context.Context, _ watchdog) error {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
		if err != nil {
			return lasting{err}
		}
		request.Header.Set("User-Agent", userAgent)
		reply, err := b.client.Do(request)
		if err != nil {
			return err
		}
		defer reply.Body.Close()
		if err := googleapi.CheckResponse(reply); err != nil {
			return err
		}
		got = new(page)
		err = json.NewDecoder(reply.Body).Decode(got)
		if _, mistyped := errors.AsType[*json.UnmarshalTypeError](err); mistyped {
			return lasting{fmt.Errorf("the reply is not a listing: %.200s", err)}
		} else if got.Items[pageSize] != nil || len(got.Next) > maxReply {
			return lasting{fmt.Errorf("a page of the listing has more than %d names, or a token of more than %d bytes", pageSize, maxReply)}
		}
		return err
	})
	return got, err
}
