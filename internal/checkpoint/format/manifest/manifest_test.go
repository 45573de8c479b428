package manifest

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"spot-agent/internal/checkpoint/format"
)

// sample is what the version 2 golden holds. It uses every field that is written.
func sample() *Manifest {
	old, first, aside, amendment := idAt(noon.Add(-day), 1), idAt(noon, 2), idAt(noon.Add(time.Hour), 3), idAt(noon.Add(2*time.Hour), 4)
	sum := func(text string) format.Hash { return sha256.Sum256([]byte(text)) }
	return &Manifest{
		Version: 2, Revision: 7, Lines: 2, Began: noon.Add(-day), Holder: Claim{Revision: 3, Began: noon.Add(-day), At: noon.Add(-time.Minute)},
		Checkpoints: []Checkpoint{
			{
				ID: aside, Created: noon.Add(time.Hour), Instance: "trainer-a", Writer: "00000000beef", Reason: "preemption", Files: 1, Bytes: 4, NewBytes: 4,
				Parent: old, Line: 2, Aside: true, MayMix: true, Expires: noon.Add(30*day + time.Hour), Content: sum("a"), Index: IndexRef{aside, 300, sum("b")},
			},
			{
				ID: first, Created: noon.Add(time.Second / 4), Instance: "trainer-b", Writer: "00000000cafe", Reason: "periodic", Files: 6, Bytes: 1 << 40, NewBytes: 12,
				Parent: old, Line: 1, Content: sum("c"), Index: IndexRef{amendment, 700, sum("d")},
			},
			{ID: old, Created: noon.Add(-day), Files: 4, Bytes: 9, Line: 1, Index: IndexRef{ID: old}},
		},
		Retired: []string{first, aside, amendment}, AbandonedBefore: noon.Add(-22 * time.Hour),
	}
}

func TestVersion2IsReadAndWrittenAsItsGolden(t *testing.T) {
	golden := readFile(t, goldenV2)
	m, err := Decode(golden)
	must(t, err)
	expectSame(t, sample(), m)
	written, err := m.Encode()
	must(t, err)
	expectSame(t, string(golden), string(written))
}

func TestVersion1IsReadAndFollowed(t *testing.T) {
	const aside, latest = "20260301T121000Z-ba9876543210", "20260301T120000Z-0123456789ab"
	m, err := Decode(readFile(t, goldenV1))
	must(t, err)
	expectSame(t, &Checkpoint{
		ID: latest, Created: noon.Add(time.Second / 4), Instance: "trainer-a", Reason: "preemption", Files: 4, Bytes: 9, Line: 1, Index: IndexRef{ID: latest},
	}, m.Latest())
	for upload, want := range map[string]bool{
		latest: true, aside: true, "20260301T115000Z-00000000cafe": true, "20260228T085959Z-000000000000": true, "20260228T090000Z-000000000000": false,
	} {
		if m.MayDelete(upload) != want {
			t.Errorf("%s: want %v", upload, want)
		}
	}

	h := &history{Manifest: m, now: noon.Add(day), keep: 2, ids: map[string]string{"old": latest}}
	claim := m.Claim(h.now)
	expectSame(t, int64(1), h.commit("a1", "old", false).Line)
	h.Manifest = stored(t, h.Manifest)
	expectSame(t, "preemption periodic* a1", h.kept())
	if h.Version != 2 || m.Version != 1 || !h.Yields(claim) {
		t.Errorf("version %d became %d, or a restore from it no longer counts", m.Version, h.Version)
	}
	expectSame(t, "periodic* a1 a2", h.play("a2<a1").kept())
}

func TestANewerManifestIsNotTakenForDamage(t *testing.T) {
	for _, text := range []string{`{"version":3}`, `{"began":5,"checkpoints":{},"retired":7,"version":3}`, `{"checkpoints":[` + strings.Repeat("1,", 5000) + `1],"version":3}`} {
		_, err := Decode([]byte(text))
		if !errors.Is(err, format.ErrTooNew) || format.IsDamage(err) || err.Error() != "written by a newer spot-agent (format 3; this one reads up to 2)" {
			t.Errorf("%.60s: got %v", text, err)
		}
	}
}

func expectDamage(t *testing.T, err error, want string) {
	t.Helper()
	if !errors.Is(err, format.ErrDamaged) || !strings.Contains(err.Error(), want) {
		t.Errorf("got %.300v, want damage: %q", err, want)
	}
}

// Each replaces the first from in the version 2 golden.
var edits = []struct{ name, from, to, want string }{
	{"no version", `"version"`, `"x"`, "no format version"},
	{"no JSON", `{`, ``, "invalid character"},
	{"no revision", `"revision": 7`, `"revision": 0`, "impossible count"},
	{"a revision that overflows", `"revision": 7`, `"revision": 9223372036854775807`, "impossible count"},
	{"lines that overflow", `"lines": 2`, `"lines": 9223372036854775807`, "impossible count"},
	{"a holder that nobody could follow", `"revision": 3`, `"revision": 8`, "yet to come"},
	{"an ID out of the prefix", `"id": "`, `"id": "../`, "no valid ID"},
	{"an index out of the prefix", `"id": "20260301T14`, `"id": "../20260301T14`, "no valid ID"},
	{"a bad parent", `"parent": "`, `"parent": "x`, "no valid ID"},
	{"a checkpoint twice", `"id": "20260301T130000Z-000000000003"`, `"id": "20260301T120000Z-000000000002"`, "listed twice"},
	{"a line never begun", `"line": 2`, `"line": 3`, "impossible line"},
	{"a huge index", `"size": 300`, `"size": 134217729`, "index size"},
	{"a negative index", `"size": 300`, `"size": -1`, "index size"},
	{"a negative size", `"bytes": 4`, `"bytes": -4`, "impossible size"},
	{"a long label", `trainer-a`, strings.Repeat("x", maxLabel), "more than 256 bytes"},
	{"a bad upload", `"retired": [`, `"retired": ["x",`, "not an upload's ID"},
	{"a zone that cannot be written", `12:00:00Z`, `12:00:00+24:00`, "impossible time"},
	{"a checkpoint in such a zone", `13:00:00Z`, `13:00:00+24:00`, "impossible size or time"},
	{"a time after which no ID can be made", `2026-02-28T14:00:00Z`, `9999-12-31T23:59:59Z`, "impossible time"},
}

func TestAManifestThatIsUnsafeOrAtOddsWithItselfIsRefused(t *testing.T) {
	golden := string(readFile(t, goldenV2))
	for _, e := range edits {
		t.Run(e.name, func(t *testing.T) {
			_, err := Decode([]byte(strings.Replace(golden, e.from, e.to, 1)))
			expectDamage(t, err, e.want)
		})
	}
}

func TestAManifestThatWouldBeReadAsDamagedIsNotWritten(t *testing.T) {
	m := sample()
	m.Checkpoints[0].Line = 0
	if _, err := m.Encode(); err == nil {
		t.Error("it was written")
	}
}

func TestALimitIsRefusedBeforeMuchIsHeld(t *testing.T) {
	var missing []string
	for i := range 5000 {
		missing = append(missing, fmt.Sprintf(`{"id":%q}`, idAt(noon, i)))
	}
	const tooMany = "more than 1000 checkpoints, or 4096 uploads"
	tiny := "[" + strings.Repeat("{},", 200_000) + "{}]"
	for name, c := range map[string]struct{ text, want string }{
		"5,000 checkpoints in version 1": {`{"version":1,"checkpoints":[` + strings.Join(missing, ",") + `]}`, tooMany},
		"1,001 checkpoints in version 2": {`{"version":2,"checkpoints":[` + strings.Join(missing[:1001], ",") + `]}`, tooMany},
		"tiny checkpoints":               {`{"version":2,"checkpoints":` + tiny + `}`, tooMany},
		"a list that a second one hides": {`{"version":2,"checkpoints":` + tiny + `,"Checkpoints":[]}`, tooMany},
		"tiny uploads":                   {`{"version":2,"retired":[` + strings.Repeat(`"",`, 200_000) + `""],"retired":null}`, tooMany},
		"too many bytes":                 {string(readFile(t, goldenV2)) + strings.Repeat(" ", MaxSize), "larger than 4 MiB"},
	} {
		t.Run(name, func(t *testing.T) {
			data := []byte(c.text)
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			_, err := Decode(data)
			runtime.ReadMemStats(&after)
			if expectDamage(t, err, c.want); after.TotalAlloc-before.TotalAlloc > 8<<20 {
				t.Errorf("it took %d MiB", (after.TotalAlloc-before.TotalAlloc)>>20)
			}
		})
	}
}

func TestTheLargestManifestThatIsWrittenIsRead(t *testing.T) {
	m := sample()
	c := m.Checkpoints[0]
	c.Instance, c.Writer, c.Reason = strings.Repeat("<", maxLabel), "", "" // six bytes each in JSON
	m.Checkpoints, m.Retired = nil, nil
	for i := range maxRetired {
		if c.ID = idAt(noon, i); i < MaxCheckpoints {
			m.Checkpoints = append(m.Checkpoints, c)
		}
		m.Retired = append(m.Retired, c.ID)
	}
	expectSame(t, MaxCheckpoints, len(stored(t, m).Checkpoints))
}

func TestAnUploadOnceRetiredStaysSo(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m, now := &Manifest{}, noon
		var retired []string
		for i := range rapid.IntRange(1, 20).Draw(t, "commits") {
			now = now.Add(time.Duration(rapid.IntRange(-3, 12).Draw(t, "hours")) * time.Hour) // clocks differ
			id, running := m.NewID(now), idAt(now, i)
			expectSame(t, false, m.MayDelete(id))
			wasSafe := !m.MayDelete(running)
			m, retired = m.Next(now), append(retired, id)
			m.Retire([]string{id}, now.Add(-day))
			expectSame(t, wasSafe, !m.MayDelete(running))
			for _, id := range retired {
				expectSame(t, true, m.MayDelete(id))
			}
		}
	})
}

func TestTheListOfRetiredUploadsStaysShort(t *testing.T) {
	var uploads []string
	for i := range maxRetired + 10 {
		uploads = append(uploads, idAt(noon.Add(time.Duration(i)*time.Second), i))
	}
	m := (&Manifest{}).Next(noon)
	m.Retire(uploads, time.Time{})
	expectSame(t, uploads[10:], stored(t, m).Retired)
	expectSame(t, noon.Add(10*time.Second), m.AbandonedBefore)
	m.Retire(nil, noon.Add(day))
	if len(m.Retired) > 0 || !m.MayDelete(uploads[len(uploads)-1]) {
		t.Errorf("%d are listed, and those before %v abandoned", len(m.Retired), m.AbandonedBefore)
	}
}
