package docs

import (
	"bytes"
	"compress/gzip"
	"regexp"
	"strings"
	"testing"

	"spot-agent/cli"
	"spot-agent/internal/checkpoint/format/index"
	"spot-agent/internal/checkpoint/format/manifest"
	"spot-agent/test/internal/harness"
)

func TestEveryStoredFieldIsInTheManual(t *testing.T) {
	text, tag := page(t, "format.md"), regexp.MustCompile("`json:\"(\\w+)")
	for path, source := range read(t, "internal/checkpoint/format/manifest/*.go", "internal/checkpoint/format/index/*.go") {
		for _, field := range tag.FindAllStringSubmatch(source, -1) {
			if !strings.HasSuffix(path, "_test.go") && !strings.Contains(text, "`"+field[1]+"`") {
				t.Errorf("format.md lacks %q of %s", field[1], path)
			}
		}
	}
}

func TestTheSampleManifestDescribesTheSampleIndex(t *testing.T) {
	samples := map[string][]byte{}
	for _, block := range fence.FindAllStringSubmatch(page(t, "format.md"), -1) {
		if samples[block[1]] == nil {
			samples[block[1]] = []byte(block[2])
		}
	}
	m, err := manifest.Decode(samples["json"])
	harness.Must(t, err)
	var stored bytes.Buffer
	zipper := gzip.NewWriter(&stored)
	_, err = zipper.Write(samples["jsonl"])
	harness.Must(t, err)
	harness.Must(t, zipper.Close())
	reader, err := index.Open(t.Context(), stored.Bytes())
	harness.Must(t, err)
	ix, err := reader.Decode()
	harness.Must(t, err)
	if c := m.Latest(); c.Index.ID != ix.ID || c.Content != ix.Content() || c.Bytes != ix.Bytes {
		t.Errorf("the manifest has %+v, and the index %+v", c, ix.Header)
	}
}

func TestEveryFlagOfRestoreIsInTheManual(t *testing.T) {
	restore, _, err := cli.NewRootCommand().Find([]string{"restore"})
	harness.Must(t, err)
	text := page(t, "restore.md") + page(t, "operating.md")
	flags := regexp.MustCompile(`(?m)^ +(?:-\w, )?(--[a-z-]+)`).FindAllStringSubmatch(restore.Flags().FlagUsages(), -1)
	if len(flags) == 0 {
		t.Fatal("restore shows no flags")
	}
	for _, flag := range flags {
		if !regexp.MustCompile("`" + flag[1] + "[` ]").MatchString(text) {
			t.Errorf("neither restore.md nor operating.md has %s", flag[1])
		}
	}
}
