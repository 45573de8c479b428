package index

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"spot-agent/internal/checkpoint/format"
)

// An edit replaces the first from in a golden, which is then refused in words that hold want.
type edit struct{ name, from, to, want string }

func (e edit) apply(t testing.TB, golden string) string {
	text := string(readFile(t, golden))
	if !strings.Contains(text, e.from) {
		t.Fatalf("%s has no %s", golden, e.from)
	}
	return strings.Replace(text, e.from, e.to, 1)
}

const latest = `"path":"latest"`

var editsOfBoth = []edit{
	{"a path upwards", latest, `"path":"../x"`, "not a path inside"},
	{"a path down and up", latest, `"path":"a/../../x"`, "not a path inside"},
	{"an absolute path", latest, `"path":"/etc/x"`, "not a path inside"},
	{"an empty path", latest, `"path":""`, "not a path inside"},
	{"a NUL in a path", latest, `"path":"a\u0000"`, "not a path inside"},
	{"a long path", latest, `"path":"` + strings.Repeat("x", MaxPath+1) + `"`, "not a path inside"},
	{"a path upwards in base64", latest, latest + `,"path_base64":"Li4veA=="`, "not a path inside"},
	{"an entry below a symlink", `"path":"odd"`, `"path":"latest/x"`, "parent is not a folder"},
	{"an entry below a file", latest, `"path_base64":"Y2Fm6S94"`, "parent is not a folder"},
	{"an entry before its folder", latest, `"path":"step 7/x"`, "parent is not a folder"},
	{"a symlink and a folder of one name", latest, `"path":"step 7"`, "listed twice"},
	{"a second root", latest, `"path":"."`, "listed twice"},
	{"no root", `"path":"."`, `"path":"x"`, "must be the root"},
	{"a symlink for a root", `"type":"dir"`, `"type":"symlink","target":"/"`, "must be the root"},
	{"a device", `"type":"symlink"`, `"type":"device"`, `not a valid "device"`},
	{"a symlink to nothing", `"target":"step 7"`, `"target":""`, `not a valid "symlink"`},
	{"a NUL in a target", `"target":"step 7"`, `"target":"\u0000"`, "impossible target"},
	{"a long target", `"target":"step 7"`, `"target":"` + strings.Repeat("x", MaxPath+1) + `"`, "impossible target"},
	{"an object above the prefix", `"object":"files/`, `"object":"../files/`, "agent's objects"},
	{"the manifest as an object", `"object":"files/`, `"object":"spot-agent-manifest.json","x":"`, "agent's objects"},
	{"wrong totals", `"files":`, `"files":1`, "not what its header says"},
	{"a negative total", `"files":`, `"files":-`, "impossible time or total"},
	{"a zone that cannot be written", `Z",`, `+24:00",`, "impossible time"},
	{"no version", `"version"`, `"x"`, "no format version"},
	{"an empty line", "\n", "\n\n", "end of JSON"},
}

var editsOfV1 = []edit{
	{"a part with no hash", `"part_size":5`, `"part_size":1`, "no hash"},
	{"a negative size", `"size":9`, `"size":-9`, "impossible size"},
	{"a size that overflows", `"size":9`, `"size":9223372036854775807`, "impossible size"},
	{"an object that climbs out", `ab/step 7/model.pt`, `ab/../../../x`, "agent's objects"},
	{"a long label", `"trainer-a"`, `"` + strings.Repeat("x", maxLabel) + `"`, "labels of more than 256"},
}

const hardLink = `"target":"step 7/\"a\"\n<重み>"`

var editsOfV2 = []edit{
	{"a hard link to nothing", hardLink, `"target":"gone"`, "no earlier file"},
	{"a hard link to itself", hardLink, `"target":"step 7/same"`, "no earlier file"},
	{"a hard link out of the folder", hardLink, `"target":"../../etc/passwd"`, "no earlier file"},
	{"a hard link to a symlink", hardLink + `,"size":16`, `"target":"latest"`, "no earlier file"},
	{"a hard link to a folder", hardLink + `,"size":16`, `"target":"step 7"`, "no earlier file"},
	{"a hard link of another size", hardLink, `"target":"disk.img"`, "no earlier file"},
	{"a hard link with blocks", hardLink, hardLink + `,"blocks":[0]`, `not a valid "file"`},
	{"an offset that overflows", `"offset":93`, `"offset":9223372036854775807`, "does not fit its pack"},
	{"a negative offset", `"offset":93`, `"offset":-1`, "does not fit its pack"},
	{"a block beyond its pack", `"offset":93`, `"offset":94`, "does not fit its pack"},
	{"an empty block", `"size":7}`, `"size":0}`, "does not fit its pack"},
	{"no such pack", `"pack":1`, `"pack":2`, "no such pack"},
	{"a negative pack", `"pack":1`, `"pack":-1`, "no such pack"},
	{"a huge pack", `"size":100`, `"size":9223372036854775807`, "impossible size"},
	{"a use that overflows", `"used":12`, `"used":9223372036854775807`, "impossible size"},
	{"an object that climbs out", `beef/model.pt`, `beef/../../../x`, "agent's objects"},
	{"a line break in an object", `beef/model.pt`, `beef/\n`, "agent's objects"},
	{"no such block", `[1,2,0]`, `[1,3,0]`, "no block 3"},
	{"holes that wrap around", `[1,2,0]`, `[1,2,0,-9223372036854775808,-9223372036854775808]`, "no block -9"},
	{"too few blocks", `[1,2,0]`, `[1,2]`, "do not add up"},
	{"a block too many", `[1,2,0]`, `[1,2,0,0]`, "do not add up"},
	{"a short hash", `"sha256":"`, `"sha256":"00","x":"`, "not a SHA-256"},
	{"an ACL that cannot be set", `mask::r--,`, ``, "not a complete ACL"},
	{"too many entries", `"entries":8`, `"entries":500001`, "1 to 500000 fit"},
	{"too many blocks", `"blocks":3`, `"blocks":2000001`, "up to 2000000 fit"},
	{"negative blocks", `"blocks":3`, `"blocks":-1`, "up to 2000000 fit"},
	{"too many packs", `"packs":2`, `"packs":4`, "4 packs for 3 blocks"},
	{"a missing entry", `"entries":8`, `"entries":9`, "not what its header says"},
	{"an odd block size", `"block_size":65536`, `"block_size":65537`, "no block size"},
	{"a long name of a user", `"trainer"`, `"` + strings.Repeat("x", maxLabel+1) + `"`, "more than 256 bytes"},
	{"a long source", `/srv/out`, strings.Repeat("x", MaxPath+1), "source of more than 4096"},
}

var edits = map[string][]edit{goldenV1: slices.Concat(editsOfBoth, editsOfV1), goldenV2: slices.Concat(editsOfBoth, editsOfV2)}

func expectDamage(t *testing.T, err error, want string) {
	t.Helper()
	if !errors.Is(err, format.ErrDamaged) || !strings.Contains(err.Error(), want) {
		t.Errorf("got %.300v, want damage: %q", err, want)
	}
}

func TestAnIndexThatIsUnsafeOrAtOddsWithItselfIsRefused(t *testing.T) {
	for version, golden := range map[string]string{"1": goldenV1, "2": goldenV2} {
		for _, e := range edits[golden] {
			t.Run(version+"/"+e.name, func(t *testing.T) {
				_, err := decode(zipText(e.apply(t, golden)))
				expectDamage(t, err, e.want)
			})
		}
	}
}

func TestNoIndexMakesASetuidOrSetgidProgram(t *testing.T) {
	for _, golden := range []string{goldenV1, goldenV2} {
		text := strings.ReplaceAll(string(readFile(t, golden)), `,"uid"`, `,"mode":4294967295,"uid"`)
		for _, e := range mustDecode(t, zipText(text)).Entries {
			expectSame(t, map[Kind]uint32{File: 0o1777, Symlink: 0o1777, Folder: 0o3777}[e.Kind], e.Mode)
		}
	}
}

func TestAnIndexThatIsCutAnywhereIsDamaged(t *testing.T) {
	data := mustEncode(t, sample())
	for size := range len(data) {
		_, err := decode(data[:size])
		expectDamage(t, err, "")
	}
	text := ""
	for line := range strings.Lines(unzip(t, data)) {
		_, err := decode(zipText(text))
		expectDamage(t, err, "")
		text += line
	}
}

func TestANewerIndexIsNotTakenForDamage(t *testing.T) {
	for _, header := range []string{`{"version":3}`, `{"created":5,"lines":[],"version":3}`} {
		_, err := decode(zipText(header + "\nanything"))
		if !errors.Is(err, format.ErrTooNew) || format.IsDamage(err) || !strings.Contains(err.Error(), "format 3; this one reads up to 2") {
			t.Errorf("%s: got %v", header, err)
		}
	}
}
