package storage

import (
	"os"
	"testing"

	"spot-agent/handlers/finding"
	"spot-agent/test/internal/harness"
)

func (v vm) save(wantStatus int) string {
	v.t.Helper()
	return v.Run(wantStatus, "save").Stdout.String()
}

func TestASaveThatIsExcludedIsNotOK(t *testing.T) {
	const keys = upload + ", optional: true, exclude: ['*.pt'], until: {file: $DIR/data/latest.pt}, command: "
	const note = "latest.pt was not uploaded, because `exclude` leaves it out"
	v := newVM(t, start(t), keys+"'mkdir -p $DIR/data; echo >>$DIR/data/latest.pt'")
	v.expectFinding("evidence", finding.Warn, "latest.pt would not be uploaded, because `exclude`")
	expectText(t, v.save(1), note, "holds no files but")
	v.write(files{"config": "1"})
	expectText(t, v.save(0), note)
	expectText(t, v.save(1), note, "unchanged since")

	v.configure("", keys+"'rm $DIR/data/latest.pt; touch $DIR/data/latest.pt'")
	expectText(t, v.save(0), note, "unchanged since")
}

func TestASaveBehindASymlinkIsNotOK(t *testing.T) {
	server := start(t)
	v := newVM(t, server, upload+", until: {file: $DIR/data/ckpt/*.pt}, command: 'echo >>$DIR/data/ckpt/latest.pt'")
	v.write(files{"config": "1", "inner/old": "2"})
	link := v.Path("data/ckpt")
	harness.Must(t, os.Mkdir(v.Path("disk"), 0o755))
	harness.Must(t, os.Symlink(v.Path("disk"), link))
	cause := "the symlink " + link + " leads out of `path`"
	v.expectFinding("evidence", finding.Warn, cause)
	expectText(t, v.save(1), "latest.pt was not uploaded, because "+cause, "uploaded 3 files")
	expectLatest(t, server, v.tree())

	harness.Must(t, os.Remove(link))
	harness.Must(t, os.Symlink("inner", link))
	expectText(t, v.save(0), `uploaded 4 files [^;]*; checkpoint [^;]*; confirmed by the job [^;]*$`)
}

func TestAMarkerOutsidePathIsSaidToStayBehind(t *testing.T) {
	v := newVM(t, start(t), upload+", until: {file: $DIR/done}, command: 'echo >>$DIR/done'")
	v.write(files{"model": "1"})
	expectText(t, v.save(0), "done was not uploaded, because it is outside `path`")

	v.configure("", upload+", until: {file: $DIR/done}, command: 'rm $DIR/done; touch $DIR/done'")
	expectText(t, v.save(0), "done was not uploaded", "unchanged since")
}

func TestEvidenceOutsidePathThatCouldBeTheSaveIsUnconfirmed(t *testing.T) {
	const keys, doubt = upload + ", until: {file: $DIR/state}, command: ", "unconfirmed.*state was not uploaded.*correct `path`"
	v := newVM(t, start(t), keys+"'seq 5000 >$DIR/state'")
	v.write(files{"log": "1"})
	expectText(t, v.save(1), doubt, "uploaded 1 file")

	// A small one could be a marker, but then the save would have changed `path`.
	v.configure("", keys+"'echo 7 >$DIR/state'")
	expectText(t, v.save(1), doubt, "unchanged since")

	v.configure("", upload+", until: {file: $DIR/step-*/state}, command: 'mkdir $DIR/step-1; echo 7 >$DIR/step-1/model; touch $DIR/step-1/state'")
	expectText(t, v.save(1), doubt, "unchanged since")
}
