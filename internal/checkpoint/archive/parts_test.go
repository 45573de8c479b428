package archive

import (
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"spot-agent/internal/checkpoint/archive/archivetest"
	"spot-agent/internal/checkpoint/format"
	"spot-agent/internal/fsutil/ignore"
	"spot-agent/internal/store/gcs/gcstest"
)

func globs(t *testing.T, lines ...string) (patterns ignore.Patterns) {
	for _, line := range lines {
		pattern, err := ignore.Parse(line)
		must(t, err)
		patterns = append(patterns, pattern)
	}
	return patterns
}

func (v vm) expectContents(want files) {
	v.t.Helper()
	if diff := cmp.Diff(want, contents(v.t, v.Path)); diff != "" {
		v.t.Errorf("contents (-want +got):\n%s", diff)
	}
}

func TestWhatIsExcludedIsNeitherSentNorTouched(t *testing.T) {
	server := start(t)
	source, v, plain := newVM(t, server), newVM(t, server), newVM(t, server)
	source.Exclude = globs(t, "*.log", "!keep.log", "cache/")
	v.Exclude = source.Exclude
	first := source.save(files{"model": "1", "keep.log": "2", "sub/a.log": "3", "sub/cache/f": "4"})
	plain.restore(RestoreOptions{}, Restored)
	plain.expectContents(files{"model": "1", "keep.log": "2", "sub": "folder"})

	// A log that grows makes no checkpoint, and fails none.
	once(server, gcstest.Download, format.ManifestName, func() gcstest.Fault {
		source.write(files{"sub/a.log": "more"})
		return nil
	})
	if again := source.save(nil); again.ID != first.ID {
		t.Errorf("result: %+v", again)
	}

	// Not even a checkpoint that was made without `exclude` replaces it.
	plain.save(files{"mine.log": "theirs", "cache/f": "theirs"})
	v.write(files{"mine.log": "5", "only/here/b.log": "6", "cache/f": "7"})
	for _, opts := range []RestoreOptions{{}, {Force: true}} {
		v.expectAside(v.restore(opts, Restored), nil)
		v.expectContents(files{"model": "1", "keep.log": "2", "sub": "folder", "mine.log": "5", "only/here/b.log": "6", "cache/f": "7"})
	}

	source.Exclude = globs(t, "*")
	if _, err := source.try(t.Context()); !errors.Is(err, ErrEmpty) || !strings.Contains(err.Error(), "`exclude`") {
		t.Errorf("with everything excluded: %v", err)
	}
}

func TestOnlySomeFilesAreRestored(t *testing.T) {
	server := start(t)
	source, v := newVM(t, server), newVM(t, server)
	source.write(files{"a/model.pt": "weights", "b/state.json": "1", "c/optimizer": random(1, block)})
	must(t, os.Link(source.file("a/model.pt"), source.file("b/model.pt")))
	source.save(nil)
	v.StateFile, v.SpareFile = "", ""
	v.write(files{"notes": "mine", "b/other": "mine too"})
	if result := v.restore(RestoreOptions{IntoFolder: true, Only: globs(t, "b/")}, Restored); result.Files != 2 || result.Fetched != 8 {
		t.Errorf("result: %+v", result)
	}
	v.expectContents(files{"notes": "mine", "b/other": "mine too", "b/model.pt": "weights", "b/state.json": "1"})
	if _, err := v.Restore(t.Context(), RestoreOptions{IntoFolder: true, Only: globs(t, "*.typo")}); err == nil {
		t.Error("a glob that matches nothing passed")
	}
}

func TestACheckpointOfOneFileGoesIntoAFolder(t *testing.T) {
	server := start(t)
	source, v := newVM(t, server), newVM(t, server)
	source.write(files{"model.pt": "1"})
	source.Path = source.file("model.pt")
	source.save(nil)
	v.write(files{"notes": "mine"})
	v.restore(RestoreOptions{IntoFolder: true}, Restored)
	v.expectContents(files{"notes": "mine", "model.pt": "1"})
}

func TestANewerCopyOfOneFileMovesNothingAside(t *testing.T) {
	server := start(t)
	source, v := newVM(t, server), newVM(t, server)
	v.StateFile, v.SpareFile = "", ""
	folder := source.Path
	source.Path += "/db"
	for _, content := range []string{"1", "22"} {
		archivetest.Write(t, folder, files{"db": content})
		_, err := source.try(t.Context())
		must(t, err)
		v.expectAside(v.restarted().restore(RestoreOptions{IntoFolder: true}, Restored), nil)
		v.expectContents(files{"db": content})
	}
}
