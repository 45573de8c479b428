package docs

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"spot-agent/internal/checkpoint/format/index"
	"spot-agent/internal/checkpoint/format/manifest"
	"spot-agent/test/internal/harness"
)

// storedFormat has its version as a constant, FOLDER.NAME, and a sample that a test keeps opening.
type storedFormat struct{ what, place, version, sample string }

var storedFormats = []storedFormat{
	{"[A store's manifest](#the-manifest)", "`spot-agent-manifest.json` in the store", "internal/checkpoint/format.Version", "internal/checkpoint/format/manifest/testdata/v2/manifest.json"},
	{"[A checkpoint's index](#an-index)", "`indexes/` in the store", "internal/checkpoint/format.Version", "internal/checkpoint/format/index/testdata/v2/index.jsonl"},
	{"What this VM has uploaded and restored", "`state_dir/checkpoints/`", "internal/checkpoint/format.Version", "internal/checkpoint/archive/testdata/v2/state.json"},
	{"A checkpoint's recent runs", "`state_dir/checkpoints/`", "internal/checkpoint/history.formatVersion", "internal/checkpoint/history/testdata/v1.json"},
	{"[An event's record](#the-record-of-an-event)", "`state_dir/events/ID.jsonl`", "internal/record.formatVersion", "internal/record/testdata/v1/event.jsonl"},
	{"[A handler, kept for its resume](#copies-of-the-config)", "`state_dir/resumes/`", "internal/plugin.definitionVersion", "internal/plugin/testdata/definition-v1.json"},
	{"[The last good config](#copies-of-the-config)", "`/var/lib/spot-agent/config/`", "internal/config.lastGoodVersion", "internal/config/testdata/last-good-v1.json"},
	{"[A fleet's report](#a-report)", "`events/` in `report_to`", "internal/fleet/format.version", "internal/fleet/format/testdata/report-v1.json"},
	{"[A fleet's note](#a-note)", "`boots/` in `report_to`", "internal/fleet/format.version", "internal/fleet/format/testdata/note-v1.json"},
	{"[The outbox](#the-outbox)", "`state_dir/reports/outbox.json`", "internal/fleet/outbox.fileVersion", "internal/fleet/outbox/testdata/outbox-v1.json"},
	{"A job's state on this VM", "`state_dir/jobs/NAME/`", "internal/job.stateVersion", "internal/job/testdata/v1/jobs/sim/state.json"},
	{"What a person has told a job", "`state_dir/jobs/NAME/`", "internal/job.stateVersion", "internal/job/testdata/v1/jobs/sim/orders.json"},
	{"[A job's life so far](#the-folder-spot-job)", "`.spot-job/NAME/`", "internal/job/jobdir.recordVersion", "internal/job/jobdir/testdata/v1/job.json"},
	{"[The shell of `job run`](#the-folder-spot-job)", "`.spot-job/NAME/`", "internal/job/jobdir.originVersion", "internal/job/jobdir/testdata/v1/origin.json"},
	{"[What make is writing](#the-folder-spot-job)", "`.spot-job/NAME/`", "internal/job/jobdir.makingVersion", "internal/job/jobdir/testdata/v1/making.json"},
	{"[What make has begun](#the-folder-spot-job)", "`.spot-job/NAME/`", "internal/job/jobdir.begunVersion", "internal/job/jobdir/testdata/v1/begun.log"},
	{"[The folders that make has not finished](#the-folder-spot-job)", "`.spot-job/NAME/`", "internal/job/jobdir.unfinishedVersion", "internal/job/jobdir/testdata/v1/unfinished.json"},
	{"[A frozen image](#a-frozen-image)", "`.spot-job/NAME/frozen/`", "internal/job/freeze.manifestVersion", "internal/job/freeze/testdata/image-v1.json"},
	{"[The marks on a node](kubernetes.md)", "The annotation `spot-agent/marks`", "internal/kube.marksVersion", "internal/kube/testdata/marks-v2.json"},
}

const summaryVersion = "internal/fleet/summary.Version"

// storeLimits has each limit as {FOLDER.NAME}, or {FOLDER.NAME bytes} for a size. FOLDER is below internal.
const storeLimits = `| What | Limit |
|---|---|
| A manifest | {checkpoint/format/manifest.MaxSize bytes}, {checkpoint/format/manifest.MaxCheckpoints} checkpoints and {checkpoint/format/manifest.maxRetired} retired uploads |
| An index | {checkpoint/format/index.MaxSize bytes} as stored and {checkpoint/format/index.maxText bytes} of text, with {checkpoint/format/index.maxLine bytes} in a line |
| One checkpoint | {checkpoint/format/index.MaxEntries} files and folders, {checkpoint/format/index.MaxBlocks} distinct blocks, and {checkpoint/format/index.maxRefs} blocks and holes in all its files |
| Its names | {checkpoint/format/index.MaxPath bytes} in a path, and {checkpoint/format/index.maxNames bytes} of paths, targets and ACLs together |
| Its owners | {checkpoint/format/index.maxOwners} users and as many groups, with {checkpoint/format/index.maxLabel bytes} in a name |
| One file | {checkpoint/format/index.MaxFileSize bytes} |
| A store's prefix | {store/backend.maxPrefix bytes} |
| A listing | {store.MaxListed} objects |
| A bucket's reply | {store/gcs.maxPage bytes} for a page of a listing, and {store/gcs.maxReply bytes} for anything else but a download |`

func TestTheFormatsPageFollowsTheCode(t *testing.T) {
	generated := regions{"versions": versionsTable(t), "limits": limitsTable(t)}
	// A region that is named FOLDER.NAME has the fields of that struct.
	for _, match := range region.FindAllStringSubmatch(page(t, "reference/formats.md"), -1) {
		if strings.Contains(match[1], ".") {
			generated[match[1]] = listFields(t, match[1])
		}
	}
	generated.mustBeOn(t, "reference/formats.md")
}

func TestEveryVersionedFormatIsListed(t *testing.T) {
	// The first has a row of its own, and the others are SQLite's and the kernel's.
	listed := []string{summaryVersion, "internal/checkpoint/archive.version", "internal/fsutil/acl.attributeVersion"}
	for _, f := range storedFormats {
		listed = append(listed, f.version)
	}
	for folder, files := range product(t) {
		for spec := range constantSpecs(files...) {
			for _, name := range spec.Names {
				if strings.HasSuffix(strings.ToLower(name.Name), "version") && files.textsOf(name) == nil && !slices.Contains(listed, folder+"."+name.Name) {
					t.Errorf("%s.%s looks like a format's version, and needs an entry in `storedFormats`", folder, name)
				}
			}
		}
	}
}

func versionsTable(t *testing.T) string {
	table := tableHead("What", "Where", "Version", "Sample")
	for _, f := range storedFormats {
		version := fmt.Sprint(number(t, f.version))
		if !strings.Contains(f.sample, "v"+version) {
			t.Errorf("%s is %s, and needs a sample of that version in place of %s", f.version, version, f.sample)
		}
		table += row(f.what, f.place, version, fmt.Sprintf("[%s](../../%s)", path.Base(f.sample), f.sample))
	}
	return table + row("[A fleet's summary](#fleet---json)", "The output of `fleet --json`", fmt.Sprint(number(t, summaryVersion)), "")
}

func limitsTable(t *testing.T) string {
	return regexp.MustCompile(`\{.+?\}`).ReplaceAllStringFunc(storeLimits, func(limit string) string {
		name, isSize := strings.CutSuffix(strings.Trim(limit, "{}"), " bytes")
		n := number(t, "internal/"+name)
		if !isSize {
			return withCommas(n)
		}
		units := []string{"bytes", "KiB", "MiB", "GiB", "TiB"}
		for ; n%1024 == 0; n /= 1024 {
			units = units[1:]
		}
		return withCommas(n) + " " + units[0]
	})
}

func withCommas(n int64) string {
	if n < 1000 {
		return strconv.FormatInt(n, 10)
	}
	return fmt.Sprintf("%s,%03d", withCommas(n/1000), n%1000)
}

func TestTheSampleManifestDescribesTheSampleIndex(t *testing.T) {
	samples := map[string][]byte{}
	_, text, _ := strings.Cut(page(t, "reference/formats.md"), "\n### The manifest\n")
	for _, block := range fence.FindAllStringSubmatch(text, -1) {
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
