//go:build !race

package storage

import (
	"testing"

	"spot-agent/event"
)

func TestAFailedSaveTakesOnlyItsOwnFilesWithIt(t *testing.T) {
	play(t, map[string]func(*testing.T){
		"the job has gone, and has left a database and a new log beside it": func(t *testing.T) {
			s := newStage(t, restoring, `
def note(step):
    db = sqlite3.connect("jobs.db"); db.execute("create table if not exists done(step)")
    db.execute("insert into done values(?)", [step]); db.commit(); db.close()
put("model.json", '{"weights": [1, 2, 3]}'); put("optimizer", "old"); note(1); up(); hear("go")
note(2); put("train.log", "step 2\n"); put("optimizer", "new"); put("model.json", '{"weights": [1,'); os._exit(1)`)
			s.Run(0, "save")
			s.Write("go", "")
			s.job.Wait()
			expectText(t, s.Preempt().Handlers[0].Error, `kept the last committed version of "model.json", "optimizer" \(`)
			s.next().check(`
assert sqlite3.connect("jobs.db").execute("select max(step) from done").fetchone() == (2,)
assert [open(name).read() for name in ("train.log", "optimizer", "model.json")] == ["step 2\n", "old", '{"weights": [1, 2, 3]}']`)
		},

		"the save before it was renamed into place": func(t *testing.T) {
			s := newStage(t, restoring, `
put("model", "old"); up(); asked(); rename_in("model", "new"); time.sleep(0.05); put("model.tmp", "ha"); os._exit(1)`)
			s.Run(0, "save")
			s.configure("", bySignal+", until: {exit: true}")
			s.preempt(event.Failed)
			s.next().expectTexts(files{"model": "new"})
		},

		"two in a row have a folder each": func(t *testing.T) {
			s := newStage(t, restoring, `
put("step-1/a", "whole"); put("step-1/b", "whole"); up(); asked()
put("step-2/a", "ha"); time.sleep(0.05); put("step-3/a", "ha"); os._exit(1)`)
			s.Run(0, "save")
			s.configure("", bySignal+", until: {exit: true}")
			s.preempt(event.Failed)
			s.restore(0)
			for _, v := range []vm{s.vm, s.next()} {
				v.check(`assert os.listdir() == ["step-1"], os.listdir()`)
			}
		},
	})
}
