package format

import (
	"crypto/rand"
	"encoding/hex"
	"fmt"
	"hash/crc32"
	"strconv"
	"strings"
	"time"
)

// The agent's own objects under a prefix.
const (
	ManifestName = "spot-agent-manifest.json"
	IndexFolder  = "indexes/"
	PackFolder   = "packs/"
	// CopyFolder holds the manifest as it was committed, in case it is lost.
	CopyFolder = "commits/"

	indexSuffix = ".jsonl.gz"
)

// Version 1 kept each file as an object, in a folder of the upload that sent it.
const (
	FilesFolder   = "files/"
	RenamedFolder = "renamed/" // files whose path cannot be an object's name
	PartsFolder   = "parts/"
)

// UploadFolders hold the objects for which UploadOf has an answer.
var UploadFolders = []string{IndexFolder, PackFolder, FilesFolder, RenamedFolder, PartsFolder}

const (
	idTimeLayout = "20060102T150405Z"
	tokenBytes   = 6
	idLength     = len(idTimeLayout) + 1 + 2*tokenBytes
)

// IsRelative reports whether path names something below a folder, in one way only.
func IsRelative(path string) bool {
	for part := range strings.SplitSeq(path, "/") {
		if part == "" || part == "." || part == ".." || strings.ContainsRune(part, 0) {
			return false
		}
	}
	return true
}

// NewToken returns a short random name.
func NewToken() string {
	var random [tokenBytes]byte
	rand.Read(random[:])
	return hex.EncodeToString(random[:])
}

func isToken(text string) bool { return isHex(text, tokenBytes) }

func isHex(text string, bytes int) bool {
	return len(text) == 2*bytes && strings.Trim(text, "0123456789abcdef") == ""
}

// NewID names an upload, and the checkpoint that it becomes.
func NewID(at time.Time) string { return at.UTC().Format(idTimeLayout) + "-" + NewToken() }

// IDTime returns when an upload began, by its own VM's clock.
func IDTime(id string) (time.Time, bool) {
	stamp, token, _ := strings.Cut(id, "-")
	at, err := time.Parse(idTimeLayout, stamp)
	return at, err == nil && len(id) == idLength && isToken(token)
}

// IsID reports whether NewID could have made id.
func IsID(id string) bool {
	_, ok := IDTime(id)
	return ok
}

// IndexName is the object that holds an upload's index.
func IndexName(upload string) string { return IndexFolder + upload + indexSuffix }

// NewPackName starts with something random, since names in time order keep a bucket from scaling.
// It is not the content's name: one VM's prune could then delete what another is about to reuse.
func NewPackName(upload string) string { return PackFolder + NewToken() + "-" + upload }

// UploadOf returns the upload that wrote an object, given its name below the
// prefix, or "" if no upload writes such a name.
func UploadOf(object string) string {
	folder, rest, _ := strings.Cut(object, "/")
	var id string
	var ok bool
	switch folder + "/" {
	case IndexFolder:
		id, ok = strings.CutSuffix(rest, indexSuffix)
	case PackFolder:
		var token string
		token, id, _ = strings.Cut(rest, "-")
		ok = isToken(token)
	case FilesFolder, RenamedFolder, PartsFolder:
		id, _, ok = strings.Cut(rest, "/")
	}
	if !ok || !IsID(id) {
		return ""
	}
	return id
}

// CopyName is the same for all who copy one manifest, and differs for a manifest
// that has reached the same revision again after it was rebuilt.
func CopyName(revision int64, manifest []byte) string {
	return fmt.Sprintf("%s%012d-%08x.json", CopyFolder, revision, crc32.ChecksumIEEE(manifest))
}

// RevisionOf reports false for a name that is not from CopyName.
func RevisionOf(object string) (int64, bool) {
	name, inFolder := strings.CutPrefix(object, CopyFolder)
	number, rest, _ := strings.Cut(name, "-")
	revision, err := strconv.ParseUint(number, 10, 63)
	sum, isJSON := strings.CutSuffix(rest, ".json")
	return int64(revision), inFolder && err == nil && len(number) >= 12 && isJSON && isHex(sum, crc32.Size)
}

// IsOwn reports whether the agent could read, replace or prune an object of this name.
func IsOwn(object string) bool {
	_, isCopy := RevisionOf(object)
	return isCopy || object == ManifestName || UploadOf(object) != ""
}
