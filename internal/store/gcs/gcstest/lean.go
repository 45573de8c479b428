package gcstest

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"mime"
	"mime/multipart"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"spot-agent/internal/store"
)

// Lean is a store in this process. It needs no long build, and a benchmark on it
// measures the client: fake-gcs-server takes one lock for all writes, computes MD5
// twice, and holds a composite in memory several times over. Like the real
// service, Lean composes by reference. Zeros take no room in it.
type Lean struct {
	mu         sync.Mutex
	objects    map[string]*leanObject
	sessions   map[string]*leanObject // rclone's resumable uploads
	generation int64
}

type leanObject struct {
	Name       string            `json:"name"`
	Size       int64             `json:"size,string"`
	CRC        store.CRC         `json:"crc32c"`
	Generation int64             `json:"generation,string"`
	Updated    time.Time         `json:"updated"`
	MediaLink  string            `json:"mediaLink"`
	Metadata   map[string]string `json:"metadata,omitempty"`
	blocks     [][]byte
}

const blockSize = 256 << 10

var (
	zeros     = make([]byte, blockSize)
	blockPool = sync.Pool{New: func() any { return new([blockSize]byte) }}
	readers   = sync.Pool{New: func() any { return bufio.NewReaderSize(nil, 64<<10) }}
)

// NewLean returns an empty store.
func NewLean() *Lean {
	return &Lean{objects: map[string]*leanObject{}, sessions: map[string]*leanObject{}}
}

func (o *leanObject) append(r io.Reader) error {
	buf := blockPool.Get().(*[blockSize]byte)
	defer blockPool.Put(buf)
	for {
		var n int
		var err error
		for n < blockSize && err == nil { // io.ReadFull would hide a body that was cut short
			var more int
			more, err = r.Read(buf[n:])
			n += more
		}
		block := zeros[:n]
		if !bytes.Equal(buf[:n], block) {
			block = bytes.Clone(buf[:n])
		}
		o.blocks, o.Size, o.CRC = append(o.blocks, block), o.Size+int64(n), o.CRC.Update(block)
		if err == io.EOF {
			return nil
		} else if err != nil {
			return err
		}
	}
}

func (s *Lean) get(name string) *leanObject {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.objects[name]
}

// Drop deletes every object under prefix.
func (s *Lean) Drop(prefix string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.objects, func(name string, _ *leanObject) bool { return strings.HasPrefix(name, prefix) })
}

func (s *Lean) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	request := Parse(r)
	object := s.get(request.Object)
	var err error
	switch {
	case request.Op == Insert:
		err = s.insert(w, r)
	case request.Op == Compose:
		err = s.compose(w, r, request.Object)
	case request.Op == List:
		s.list(w, r.URL.Query())
	case r.URL.Query().Get("uploadType") == "media":
		object = &leanObject{Name: r.URL.Query().Get("name")}
		if err = object.append(r.Body); err == nil {
			err = s.commit(w, r, object)
		}
	case request.Op == Other:
		err = s.resumable(w, r)
	case object == nil:
		Refuse(w, http.StatusNotFound, "No such object")
	case request.Op == Download:
		object.download(w, r)
	case request.Op == Delete:
		s.mu.Lock()
		delete(s.objects, object.Name)
		s.mu.Unlock()
	default:
		err = json.NewEncoder(w).Encode(object)
	}
	if err != nil {
		Refuse(w, http.StatusBadRequest, err.Error())
	}
}

func (s *Lean) commit(w http.ResponseWriter, r *http.Request, o *leanObject) error {
	o.Updated = time.Now()
	o.MediaLink = "http://" + r.Host + "/download/storage/v1/b/" + Bucket + "/o/" + url.PathEscape(o.Name) + "?alt=media"
	s.mu.Lock()
	want := r.URL.Query().Get("ifGenerationMatch")
	holds := want == "" || want == strconv.FormatInt(cmp.Or(s.objects[o.Name], &leanObject{}).Generation, 10)
	if holds {
		s.generation++
		o.Generation, s.objects[o.Name] = s.generation, o
	}
	s.mu.Unlock()
	if !holds {
		Refuse(w, http.StatusPreconditionFailed, "At least one of the pre-conditions you specified did not hold.")
		return nil
	}
	return json.NewEncoder(w).Encode(o)
}

func (s *Lean) insert(w http.ResponseWriter, r *http.Request) error {
	_, params, _ := mime.ParseMediaType(r.Header.Get("Content-Type"))
	body := readers.Get().(*bufio.Reader)
	defer readers.Put(body)
	body.Reset(r.Body)
	parts := multipart.NewReader(body, params["boundary"])
	var declared leanObject
	part, err := parts.NextPart()
	if err == nil {
		err = json.NewDecoder(part).Decode(&declared)
	}
	if err == nil {
		part, err = parts.NextPart()
	}
	o := &leanObject{Name: declared.Name, Metadata: declared.Metadata}
	if err == nil {
		err = o.append(part)
	}
	if err != nil {
		return err
	}
	if declared.CRC != 0 && declared.CRC != o.CRC {
		return fmt.Errorf("provided CRC32C %s does not match %s", declared.CRC, o.CRC)
	}
	return s.commit(w, r, o)
}

func (s *Lean) resumable(w http.ResponseWriter, r *http.Request) error {
	id := r.URL.Query().Get("upload_id")
	s.mu.Lock()
	o := s.sessions[id]
	if o == nil {
		o, id = &leanObject{}, strconv.Itoa(len(s.sessions))
		s.sessions[id] = o
	}
	s.mu.Unlock()
	if o.Name == "" {
		w.Header().Set("Location", "http://"+r.Host+r.URL.Path+"?upload_id="+id)
		return json.NewDecoder(r.Body).Decode(o)
	}
	if err := o.append(r.Body); err != nil {
		return err
	}
	if strings.HasSuffix(r.Header.Get("Content-Range"), "/*") {
		w.Header().Set("X-Http-Status-Code-Override", "308")
		return nil
	}
	return s.commit(w, r, o)
}

func (s *Lean) compose(w http.ResponseWriter, r *http.Request, name string) error {
	var request struct{ SourceObjects []struct{ Name string } }
	if err := json.NewDecoder(r.Body).Decode(&request); err != nil {
		return err
	}
	o := &leanObject{Name: name}
	for _, source := range request.SourceObjects {
		part := s.get(source.Name)
		if part == nil {
			Refuse(w, http.StatusNotFound, "No such object")
			return nil
		}
		o.blocks, o.Size, o.CRC = append(o.blocks, part.blocks...), o.Size+part.Size, o.CRC.Append(part.CRC, part.Size)
	}
	return s.commit(w, r, o)
}

// list ignores delimiters: the agent sends none, nor does rclone with --fast-list.
func (s *Lean) list(w http.ResponseWriter, query url.Values) {
	var page struct {
		Items []*leanObject `json:"items"`
		Next  string        `json:"nextPageToken,omitempty"`
	}
	prefix, from := query.Get("prefix"), query.Get("pageToken")
	s.mu.Lock()
	for name, o := range s.objects {
		if strings.HasPrefix(name, prefix) && name >= from {
			page.Items = append(page.Items, o)
		}
	}
	s.mu.Unlock()
	slices.SortFunc(page.Items, func(a, b *leanObject) int { return strings.Compare(a.Name, b.Name) })
	if limit, _ := strconv.Atoi(query.Get("maxResults")); limit > 0 && len(page.Items) > limit {
		page.Items, page.Next = page.Items[:limit], page.Items[limit].Name
	}
	_ = json.NewEncoder(w).Encode(page)
}

func (o *leanObject) download(w http.ResponseWriter, r *http.Request) {
	first, last, status := int64(0), o.Size-1, http.StatusOK
	if n, _ := fmt.Sscanf(r.Header.Get("Range"), "bytes=%d-%d", &first, &last); n > 0 {
		if first >= o.Size {
			Refuse(w, http.StatusRequestedRangeNotSatisfiable, "The requested range cannot be satisfied.")
			return
		}
		last, status = min(last, o.Size-1), http.StatusPartialContent
		w.Header().Set("Content-Range", fmt.Sprintf("bytes %d-%d/%d", first, last, o.Size))
	}
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("Content-Length", strconv.FormatInt(last+1-first, 10))
	w.Header().Set("X-Goog-Generation", strconv.FormatInt(o.Generation, 10))
	w.Header().Set("X-Goog-Hash", "crc32c="+o.CRC.String())
	w.WriteHeader(status)
	var offset int64
	for _, block := range o.blocks {
		if from, to := max(first-offset, 0), min(last+1-offset, int64(len(block))); from < to {
			if _, err := w.Write(block[from:to]); err != nil {
				return
			}
		}
		offset += int64(len(block))
	}
}
