//go:build !race

package storage

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"spot-agent/event"
	"spot-agent/internal/store/gcs/gcstest"
	"spot-agent/test/internal/harness"
)

const misspelt = restoring + ", watch: data/step-*/dnoe"

// writtenAgo dates the files, so that no test has to wait for their order or their age.
func (v vm) writtenAgo(age time.Duration, f files) {
	v.write(f)
	for name := range f {
		harness.Must(v.t, os.Chtimes(filepath.Join(v.data, name), time.Time{}, time.Now().Add(-age)))
	}
}

func TestAMisspeltLastFileLosesNoSaveAndIsNotOK(t *testing.T) {
	server := start(t)
	v := newVM(t, server, misspelt)
	v.writtenAgo(time.Hour, files{"step-1/model": "1", "step-1/done": "", "args": "lr=1"})
	v.writtenAgo(time.Minute, files{"step-2/model": "2", "step-2/done": ""})
	want := v.tree()
	v.restore(0) // as after a cut with no notice
	v.expect(want)
	expectText(t, v.preempt(event.Unconfirmed).Error, "`watch` has matched nothing, though the job has moved on from \"step-1\"")
	expectLatest(t, server, want)
}

func TestAFirstSaveThatCrashedIsNotTakenForAMisspeltPattern(t *testing.T) {
	server := start(t)
	v := newVM(t, server, restoring+watching)
	v.writtenAgo(time.Minute, files{"train.log": "started again"})
	v.writtenAgo(time.Hour, files{"step-1/model": "half"})
	expectText(t, v.save(1), `left out "step-1"`)
	expectText(t, v.restore(0), "moved aside .*step-1")
}

func TestAWatchThatMatchesNothingIsNotOK(t *testing.T) {
	v := newVM(t, start(t), restoring+", watch: data/setp-*/done")
	v.saveStep("1")
	expectText(t, v.preempt(event.Unconfirmed).Error, "`watch` matches nothing.*uploaded 2 files")
}

func TestAMisspeltLastFileStillGetsEachSaveOffTheVM(t *testing.T) {
	server := start(t)
	v := newVM(t, server, misspelt)
	daemon := v.Daemon()
	step := 0
	// The job deletes each save before it makes the next, so no one look shows two.
	harness.Eventually(t, "a run", func() bool {
		step++
		harness.Must(t, os.RemoveAll(v.data))
		v.saveStep(strings.Repeat("1", step%100+1))
		time.Sleep(1500 * time.Millisecond)
		return strings.Contains(daemon.Stderr.String(), "has matched nothing")
	})
	harness.Eventually(t, "the last save in the store", func() bool {
		return len(packsWith(server, "model "+strings.Repeat("1", step%100+1))) > 0
	})
}

func TestAFolderThatIsLeftOutAndMayBeWholeIsNotOK(t *testing.T) {
	whole := files{"step-1/model": "1", "step-1/optimizer": "1", "step-1/done": ""}
	scenes := map[string]func(*testing.T){}
	for name, c := range map[string]struct {
		earlier, last files
		want          event.Result
	}{
		"it is the only one":         {files{"args": "lr=1"}, files{"step-2/model": "2"}, event.Unconfirmed},
		"its last file has changed":  {whole, files{"step-2/model": "2", "step-2/optimizer": "2", "step-2/finished": ""}, event.Unconfirmed},
		"it is another kind of save": {whole, files{"step-final/model": "2"}, event.Unconfirmed},
		"it is half of one":          {whole, files{"step-2/model": "2"}, event.OK},
	} {
		scenes[name] = func(t *testing.T) {
			v := newVM(t, gcstest.Start(t, gcstest.Options{}), restoring+watching)
			v.writtenAgo(time.Hour, c.earlier)
			v.write(c.last)
			v.Start("save").Wait() // which waits until the folder has come to rest
			if outcome := v.preempt(c.want); c.want != event.OK {
				expectText(t, outcome.Error, "lacks the file of `watch`, and may be a whole save")
			}
		}
	}
	play(t, scenes)
}
