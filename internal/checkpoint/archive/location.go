package archive

import (
	"crypto/rand"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

// The agent's own objects under a prefix. Each folder holds one entry per
// upload, named by the upload's ID.
const (
	manifestName  = "spot-agent-manifest.json"
	indexFolder   = "indexes/"
	indexSuffix   = ".jsonl.gz"
	filesFolder   = "files/"
	renamedFolder = "renamed/" // files whose path cannot be an object's name
	partsFolder   = "parts/"
)

const (
	maxObjectName = 1024 // Cloud Storage's limit, in bytes
	maxPrefix     = 512
	idTimeLayout  = "20060102T150405Z"
	idRandomBytes = 6
	idLength      = len(idTimeLayout) + 1 + 2*idRandomBytes
)

var bucketName = regexp.MustCompile(`^[a-z0-9][a-z0-9._-]+[a-z0-9]$`)

// Location is a bucket and a prefix in it.
type Location struct {
	Bucket string
	Prefix string // empty, or ending in a slash
}

// ParseLocation reads gs://bucket or gs://bucket/prefix.
func ParseLocation(url string) (Location, error) {
	rest, ok := strings.CutPrefix(url, "gs://")
	if !ok {
		return Location{}, errors.New("expected gs://BUCKET/PREFIX")
	}
	bucket, prefix, _ := strings.Cut(rest, "/")
	if !bucketName.MatchString(bucket) {
		return Location{}, fmt.Errorf("%q is not a bucket name (three or more of a-z, 0-9, '.', '_' and '-')", bucket)
	}
	if prefix = strings.TrimRight(prefix, "/"); prefix == "" {
		return Location{Bucket: bucket}, nil
	}
	if len(prefix) > maxPrefix {
		return Location{}, fmt.Errorf("the prefix is longer than %d bytes", maxPrefix)
	}
	if !isRelative(prefix) || !isObjectName(prefix) {
		return Location{}, errors.New(`the prefix has a control character, or a part that is empty, "." or ".."`)
	}
	return Location{Bucket: bucket, Prefix: prefix + "/"}, nil
}

func (l Location) String() string {
	return strings.TrimSuffix("gs://"+l.Bucket+"/"+l.Prefix, "/")
}

func isObjectName(name string) bool {
	return len(name) <= maxObjectName && utf8.ValidString(name) && !strings.ContainsFunc(name, unicode.IsControl)
}

// isRelative reports whether path names something below a folder, in one way only.
func isRelative(path string) bool {
	for part := range strings.SplitSeq(path, "/") {
		if part == "" || part == "." || part == ".." || strings.ContainsRune(part, 0) {
			return false
		}
	}
	return true
}

// newID names an upload, and the checkpoint that it becomes.
func newID(at time.Time) string {
	var random [idRandomBytes]byte
	rand.Read(random[:])
	return fmt.Sprintf("%s-%x", at.UTC().Format(idTimeLayout), random)
}

// idTime returns when an upload began, by its own VM's clock.
func idTime(id string) (time.Time, bool) {
	stamp, random, _ := strings.Cut(id, "-")
	at, err := time.Parse(idTimeLayout, stamp)
	return at, err == nil && len(id) == idLength && strings.Trim(random, "0123456789abcdef") == ""
}

func indexName(id string) string { return indexFolder + id + indexSuffix }

// uploadOf returns the upload that wrote an object, given its name below the
// prefix, or "" if the agent writes no such name.
func uploadOf(object string) string {
	folder, rest, _ := strings.Cut(object, "/")
	var id string
	var ok bool
	switch folder + "/" {
	case indexFolder:
		id, ok = strings.CutSuffix(rest, indexSuffix)
	case filesFolder, renamedFolder, partsFolder:
		id, _, ok = strings.Cut(rest, "/")
	}
	if _, valid := idTime(id); !ok || !valid {
		return ""
	}
	return id
}
