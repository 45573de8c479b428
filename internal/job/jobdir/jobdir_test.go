package jobdir

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"spot-agent/internal/fsutil/ignore"
)

func TestVersion1OpensWhole(t *testing.T) {
	copied := t.TempDir() // whoever owns the checkout, this is the test's own
	for _, name := range []string{recordName, OriginName, makingName, unfinishedName} {
		data, err := os.ReadFile("testdata/v1/" + name)
		if err = errors.Join(err, os.WriteFile(filepath.Join(copied, name), data, 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	root, err := os.OpenRoot(copied)
	if err != nil {
		t.Fatal(err)
	}
	golden := &Dir{Root: root}
	defer golden.Close()
	record, recordErr := golden.Record()
	origin, originErr := golden.Origin()
	making, makingErr := golden.Making()
	folders, foldersErr := golden.Unfinished()
	written, err := Create(t.TempDir(), "Sim")
	if err = errors.Join(err, recordErr, originErr, makingErr, foldersErr); err != nil {
		t.Fatal(err)
	}
	defer written.Close()
	if err := errors.Join(written.SetRecord(record), written.SetOrigin(origin), written.SetMaking(*making), written.SetUnfinished(folders)); err != nil {
		t.Fatal(err)
	}
	for _, name := range []string{recordName, OriginName, makingName, unfinishedName} {
		want, _ := golden.ReadFile(name)
		if got, _ := written.ReadFile(name); string(got) != string(want) {
			t.Errorf("got %swant %s", got, want)
		}
	}
	// To take either for a job that has never run would start it from nothing.
	for _, text := range []string{`{"version":2}`, ""} {
		if err := written.WriteFile(recordName, []byte(text), 0o644); err != nil {
			t.Fatal(err)
		} else if _, err := written.Record(); err == nil || !strings.Contains(err.Error(), recordName) {
			t.Errorf("%q gives %v", text, err)
		}
	}
}

func TestVersion1OfMakesLogOpensWhole(t *testing.T) {
	golden, err := os.ReadFile("testdata/v1/" + BegunName)
	dir, dirErr := Create(t.TempDir(), "sim")
	if err = errors.Join(err, dirErr); err != nil {
		t.Fatal(err)
	}
	defer dir.Close()
	want := []Begun{{time.Unix(1767225600, 0), ""}, {time.Unix(1767225601, 0), "/srv/sim/data/raw input.csv"}, {time.Unix(1767225602, 0), "/srv/sim/out"}}
	for _, tornEnd := range []string{"", "17672", "\x00\x00\x00"} {
		writeErr := dir.WriteFile(BegunName, append(golden, tornEnd...), 0o600)
		if got, err := dir.Begun(); errors.Join(writeErr, err) != nil || !slices.Equal(got, want) {
			t.Errorf("with %q: got %v, %v", tornEnd, got, errors.Join(writeErr, err))
		}
	}
	if dir.ClearMaking(); dir.BegunSize() != 0 {
		t.Errorf("%d bytes are left", dir.BegunSize())
	}
	if err := dir.WriteFile(BegunName, []byte("2\n"), 0o600); err != nil {
		t.Fatal(err)
	} else if _, err := dir.Begun(); err == nil || !strings.Contains(err.Error(), "version 2") {
		t.Errorf("a later version gives %v", err)
	}
}

func TestALinkIsNotTheAgentsFolder(t *testing.T) {
	folder := t.TempDir()
	if err := errors.Join(os.MkdirAll(filepath.Join(folder, "other/sim"), 0o755), os.Symlink("other", filepath.Join(folder, ".spot-job"))); err != nil {
		t.Fatal(err)
	}
	if _, err := Open(folder, "sim"); err == nil || !strings.Contains(err.Error(), "not the agent's own") {
		t.Errorf("got %v", err)
	}
}

func TestNoPatternExcludesAPartOfAnImage(t *testing.T) {
	all, _ := ignore.Parse("*")
	patterns := append(ignore.Patterns{all}, Rules()...)
	for path, want := range map[string]bool{
		"out.txt": true, ".spot-job/sim/job.json": false, ".spot-job/sim/frozen/image/pages-1.img": false,
		".spot-job/sim/frozen/draft/pages-1.img": true, ".spot-job/sim/frozen/previous/image.json": true,
	} {
		if patterns.Covers(path, false) != want {
			t.Errorf("%s: excluded is %v", path, !want)
		}
	}
}
