//go:build bench

package storage

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"spot-agent/internal/store/gcs/gcstest"
)

// Debian's restic 0.14 cannot be pointed at an emulator: its Cloud Storage library
// has the real service's address built in for listings. So it speaks its own REST
// protocol to the modelled server, which passes on all that is below the bucket.
const resticRoot = "/storage/v1/b/" + gcstest.Bucket + "/restic/rest/repository/"

// These make restic faster here: the data does not compress, and each connection is capped.
var resticSettings = []string{"--compression=off", "--pack-size=4", "--option=rest.connections=32"}

// resticJob backs up the folder source to the server's one repository.
type resticJob struct {
	b             *bench
	source, cache string
}

// newResticJob starts with an empty repository.
func (b *bench) newResticJob(source string) resticJob {
	b.restic.clear()
	j := resticJob{b: b, source: source, cache: b.TempDir()}
	j.run("init")
	return j
}

func (j resticJob) run(args ...string) cost {
	repository := "--repo=rest:http://" + j.b.server.Host + resticRoot
	cmd := j.b.baseline("restic", slices.Concat([]string{repository, "--cache-dir=" + j.cache, "--quiet"}, resticSettings, args)...)
	cmd.Env = append(cmd.Env, "RESTIC_PASSWORD=benchmark")
	return j.b.measure(cmd)
}

func (j resticJob) upload() cost { return j.run("backup", j.source) }

func (j resticJob) restore() cost {
	root := j.b.TempDir()
	c := j.run("restore", "latest", "--target="+root)
	j.b.checkCopy(j.source, filepath.Join(root, j.source))
	return c
}

func (j resticJob) drop() { j.b.restic.clear() }

// resticStore is a repository in memory, behind version 2 of restic's REST protocol.
type resticStore struct {
	files sync.Map // path to []byte
}

func (s *resticStore) clear() { s.files.Clear() }

func (s *resticStore) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	path := r.URL.Path
	switch {
	case path == resticRoot: // creates the repository
	case strings.HasSuffix(path, "/"):
		s.list(w, path)
	case r.Method == http.MethodPost:
		data := make([]byte, r.ContentLength)
		if _, err := io.ReadFull(r.Body, data); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		s.files.Store(path, data)
	case r.Method == http.MethodDelete:
		s.files.Delete(path)
	default:
		data, found := s.files.Load(path)
		if !found {
			http.NotFound(w, r)
			return
		}
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(data.([]byte)))
	}
}

func (s *resticStore) list(w http.ResponseWriter, folder string) {
	type entry struct {
		Name string `json:"name"`
		Size int    `json:"size"`
	}
	entries := []entry{}
	for path, data := range s.files.Range {
		if name, inside := strings.CutPrefix(path.(string), folder); inside {
			entries = append(entries, entry{name, len(data.([]byte))})
		}
	}
	w.Header().Set("Content-Type", "application/vnd.x.restic.rest.v2")
	_ = json.NewEncoder(w).Encode(entries)
}
