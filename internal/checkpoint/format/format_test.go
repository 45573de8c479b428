package format

import (
	"errors"
	"math"
	"strings"
	"testing"
	"time"
)

const upload = "20260301T120000Z-0123456789ab"

func TestAnIDTellsWhenItsUploadBegan(t *testing.T) {
	at := time.Date(2026, 3, 1, 14, 0, 0, 0, time.FixedZone("", 2*3600))
	id := NewID(at.Add(time.Second / 2))
	if got, ok := IDTime(id); !ok || !got.Equal(at) || id == NewID(at) {
		t.Errorf("%s began at %v, %v", id, got, ok)
	}
	for _, bad := range []string{"", upload + "0", upload[:28], strings.ToUpper(upload), "20261301T120000Z-0123456789ab", "20260301T120000.5Z-0123456789", "20260301T120000Z-01234/6789ab"} {
		if IsID(bad) {
			t.Errorf("%q passes for an ID", bad)
		}
	}
}

func TestOnlyTheAgentsNamesAreItsOwn(t *testing.T) {
	for _, name := range []string{IndexName(upload), NewPackName(upload), "files/" + upload + "/a/b", "renamed/" + upload + "/1", "parts/" + upload + "/1"} {
		if UploadOf(name) != upload || !IsOwn(name) {
			t.Errorf("%s belongs to %q", name, UploadOf(name))
		}
	}
	for _, revision := range []int64{1, 1 << 50} {
		name := CopyName(revision, []byte("{}"))
		if got, ok := RevisionOf(name); !ok || got != revision || !IsOwn(name) || name == CopyName(revision, nil) {
			t.Errorf("%s has revision %d, %v", name, got, ok)
		}
	}
	for _, name := range []string{
		"", "model.pt", "packs/" + upload, "packs/notatoken000-" + upload, "packs/0123456789ab-" + upload + "/x", "indexes/" + upload,
		"files/" + upload, "other/" + IndexName(upload), "commits/1-0123abcd.json", "commits/000000000001-my/notes.json", "000000000001-0123abcd.json",
	} {
		if IsOwn(name) {
			t.Errorf("a prune could delete %q", name)
		}
	}
}

func TestARelativePathStaysBelowItsFolder(t *testing.T) {
	for path, want := range map[string]bool{
		"a": true, "a/b": true, "...": true, "..a/\n\xff": true,
		"": false, ".": false, "..": false, "/a": false, "a/": false, "a//b": false, "a/./b": false, "a/../b": false, "a\x00": false,
	} {
		if IsRelative(path) != want {
			t.Errorf("%q: want %v", path, want)
		}
	}
}

func TestEveryTimeCanBeMadeStorable(t *testing.T) {
	for seconds, wantYear := range map[int64]int{math.MinInt64: 0, -1 << 40: 0, -1: 1969, 1 << 33: 2242, 1 << 40: 9998, math.MaxInt64: 9998} {
		if got := Storable(time.Unix(seconds, 5)); got.Year() != wantYear || !IsStorable(got) {
			t.Errorf("%d s became %v", seconds, got)
		}
	}
}

func TestDamageKeepsItsCauseAndStaysShort(t *testing.T) {
	cause := errors.New(strings.Repeat("x", 1<<20))
	if err := Damaged(cause); !errors.Is(err, cause) || !IsDamage(err) || len(err.Error()) > 2000 {
		t.Errorf("got %d bytes: %.40v", len(err.Error()), err)
	}
}
