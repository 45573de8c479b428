package index

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"
)

// expectAsJSON reports whether the line took the fast path.
func expectAsJSON(t rapid.TB, line string) (parsed bool) {
	var want, got Block
	if parsed = got.parse([]byte(line)); parsed {
		must(t, json.Unmarshal([]byte(line), &want))
	}
	if got != want {
		t.Fatalf("%s: got %v, want %v", line, got, want)
	}
	return parsed
}

func TestTheFastPathTakesEveryWrittenBlockAndAgreesWithJSON(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		size := rapid.Int64Range(0, MaxFileSize)
		block := Block{hashOf(rapid.Int().Draw(t, "hash")), rapid.Int32Min(0).Draw(t, "pack"), size.Draw(t, "offset"), size.Draw(t, "size")}
		data, err := json.Marshal(block)
		must(t, err)
		line := string(data)
		expectSame(t, line+"\n", string(block.appendLine(nil)))
		expectSame(t, true, expectAsJSON(t, line))
		for at := range len(line) {
			expectSame(t, false, expectAsJSON(t, line[:at]))
			for _, text := range []string{"", "0", "A", "-", ".", " ", `"`, "}", "4294967296", strings.Repeat("9", 19)} {
				expectAsJSON(t, line[:at]+text+line[at:])
				expectAsJSON(t, line[:at]+text+line[at+1:])
			}
		}
	})
}

func TestTheFastPathTakesSmallFilesAndAgreesWithJSON(t *testing.T) {
	agrees := func(t *rapid.T, line string) (parsed bool) {
		var want, got storedEntry
		if parsed = got.parse([]byte(line)); parsed {
			must(t, json.Unmarshal([]byte(line), &want))
		}
		if !reflect.DeepEqual(got, want) {
			t.Fatalf("%s: got %v, want %v", line, got, want)
		}
		return parsed
	}
	rapid.Check(t, func(t *rapid.T) {
		data, err := json.Marshal(storedEntry{Entry: Entry{
			Path: rapid.StringMatching(`[a-zé /.]{1,9}`).Draw(t, "path"), Kind: File, Mode: 0o644, UID: rapid.Uint32().Draw(t, "uid"),
			Modified: time.Unix(0, rapid.Int64().Draw(t, "time")).UTC(), Size: 1, Blocks: []Ref{Ref(rapid.IntRange(0, MaxBlocks).Draw(t, "ref"))},
		}})
		must(t, err)
		line := string(data)
		expectSame(t, true, agrees(t, line))
		for at := range len(line) {
			expectSame(t, false, agrees(t, line[:at]))
			for _, text := range []string{"", "0", "-", ",", `"`, `\n`, "\n", "\xff", "4294967296"} {
				agrees(t, line[:at]+text+line[at:])
				agrees(t, line[:at]+text+line[at+1:])
			}
		}
	})
}
