package archive

import (
	"crypto/rand"
	"fmt"
	"strings"
	"time"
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
	idTimeLayout  = "20060102T150405Z"
	idRandomBytes = 6
	idLength      = len(idTimeLayout) + 1 + 2*idRandomBytes
)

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
