//go:build !race

package alive

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/url"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"spot-agent/internal/checkpoint/format"
	"spot-agent/internal/store/gcs/gcstest"
)

const (
	prefix    = "run/"
	bucketURL = "gs://" + gcstest.Bucket + "/run"
)

// commit is a checkpoint as it was when it became part of the store.
type commit struct {
	At         time.Time
	ID, Reason string
	IsAside    bool
	Files      folder
}

// bucket reads each checkpoint as it is committed, so that one which is soon pruned is checked too.
type bucket struct {
	objects http.Handler

	mu      sync.Mutex
	commits []commit
	// kept has the IDs in the manifest, and seen all that were ever read.
	kept []string
	seen map[string]bool
}

func newBucket(t *testing.T) *bucket {
	return &bucket{objects: gcstest.NewStore(t, ""), seen: map[string]bool{}}
}

// link is one VM's way to the bucket.
type link struct {
	*bucket
	// isCut keeps a request that was on its way from arriving after the next VM has started.
	isCut     bool
	delay     atomic.Int64
	isFailing atomic.Bool
}

func (b *bucket) connect(t *testing.T) (*link, *gcstest.Server) {
	l := &link{bucket: b}
	server := gcstest.Start(t, gcstest.Options{Store: l})
	server.SetHook(func(gcstest.Request) gcstest.Fault {
		if time.Sleep(rand.N(time.Duration(l.delay.Load()) + 1)); !l.isFailing.Load() {
			return nil
		}
		return []gcstest.Fault{nil, nil, nil, gcstest.Reset, gcstest.LoseReply, gcstest.Status(http.StatusServiceUnavailable, "")}[rand.N(6)]
	})
	return l, server
}

func (l *link) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if request := gcstest.Parse(r); request.Op != gcstest.Insert || request.Object != prefix+format.ManifestName {
		l.objects.ServeHTTP(w, r)
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.isCut {
		panic(http.ErrAbortHandler)
	}
	l.objects.ServeHTTP(w, r)
	l.readCommits()
}

// cut returns the commits that were made through the link.
func (l *link) cut() (commits []commit) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.isCut, commits, l.commits = true, l.commits, nil
	return commits
}

func (b *bucket) get(name string) []byte {
	reply := httptest.NewRecorder()
	b.objects.ServeHTTP(reply, httptest.NewRequest(http.MethodGet, "http://127.0.0.1/storage/v1/b/"+gcstest.Bucket+"/o/"+url.PathEscape(prefix+name)+"?alt=media", nil))
	if reply.Code != http.StatusOK {
		return nil
	}
	return reply.Body.Bytes()
}

func (b *bucket) readCommits() {
	var manifest struct {
		Checkpoints []struct {
			ID, Reason string
			Aside      bool
			Index      struct{ ID string }
		}
	}
	_ = json.Unmarshal(b.get(format.ManifestName), &manifest) // there is none if the first write broke off
	b.kept = nil
	for _, c := range manifest.Checkpoints {
		if b.kept = append(b.kept, c.ID); !b.seen[c.ID] {
			b.seen[c.ID] = true
			b.commits = append(b.commits, commit{At: time.Now(), ID: c.ID, Reason: c.Reason, IsAside: c.Aside, Files: b.readIndex(c.Index.ID)})
		}
	}
}

// readIndex follows docs/reference/formats.md. It returns nil if an object is missing.
func (b *bucket) readIndex(id string) folder {
	lines, err := gzip.NewReader(bytes.NewReader(b.get("indexes/" + id + ".jsonl.gz")))
	if err != nil {
		return nil
	}
	var packs, blocks [][]byte
	files := folder{}
	for decoder := json.NewDecoder(lines); decoder.More(); {
		var line struct {
			Object, SHA256, Path, Type string
			Pack, Offset, Size         int
			Blocks                     []int
		}
		switch check(decoder.Decode(&line)); {
		case line.Object != "":
			if packs = append(packs, b.get(line.Object)); packs[len(packs)-1] == nil {
				return nil
			}
		case line.SHA256 != "":
			blocks = append(blocks, packs[line.Pack][line.Offset:][:line.Size])
		case line.Type == "dir" && line.Path != ".":
			files[line.Path+"/"] = nil
		case line.Type == "file":
			files[line.Path] = nil
			for _, block := range line.Blocks {
				if block < 0 {
					files[line.Path] = append(files[line.Path], make([]byte, -block)...)
				} else {
					files[line.Path] = append(files[line.Path], blocks[block]...)
				}
			}
		}
	}
	return files
}
