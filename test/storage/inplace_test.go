//go:build !race

package storage

import (
	"maps"
	"testing"

	"spot-agent/event"
)

// overwriter overwrites two files, and has made one whole save when it is told to go.
const overwriter = `
import pickle
def write(name, step, share=1):
    data = pickle.dumps([step, bytes(100000)])
    with open(name, "wb") as f: f.write(data[:int(len(data) * share)])
    time.sleep(0.03)
put("train.log", "1\n"); write("model.bin", 1); write("optimizer.bin", 1); up(); hear("go")
with open("train.log", "a") as log: log.write("2\n")
`

const watchingInPlace = ", watch: data/optimizer.bin"

const hasSave = `
import pickle
assert sorted(os.listdir()) == ["model.bin", "optimizer.bin", "train.log"], os.listdir()
assert open("train.log").read() == "1\n2\n"
assert [pickle.load(open(name, "rb"))[0] for name in ("model.bin", "optimizer.bin")] == `

func TestASaveInPlaceThatBrokeOffBeforeTheNoticeIsOnNeitherDisk(t *testing.T) {
	scenes := map[string]func(*testing.T){}
	for name, c := range map[string]struct {
		keys, save string
		want       event.Result
	}{
		"it is cut short":           {"", `write("model.bin", 2); write("optimizer.bin", 2, 0.5)`, event.Failed},
		"it lacks its last file":    {watchingInPlace, `write("model.bin", 2)`, event.Unconfirmed},
		"it has left its marker":    {"", `put(".incomplete", ""); write("model.bin", 2)`, event.Unconfirmed},
		"it has left a watched one": {watchingInPlace, `put(".incomplete", ""); write("model.bin", 2); put("optimizer.bin", "torn")`, event.Unconfirmed},
	} {
		scenes[name] = func(t *testing.T) {
			s := newStage(t, restoring+c.keys, overwriter+c.save+"; os._exit(1)")
			s.Run(0, "save")
			s.Write("go", "")
			s.job.Wait()
			s.preempt(c.want)
			s.Reboot()
			s.restore(0)
			for _, v := range []vm{s.vm, s.next()} {
				v.check(hasSave + "[1, 1]")
			}
		}
	}
	scenes["an earlier upload has its marker"] = func(t *testing.T) {
		s := newStage(t, restoring, overwriter+`put(".incomplete", ""); tell("marked"); hear("on"); write("model.bin", 2); os._exit(1)`)
		s.Write("go", "")
		s.AwaitFile("marked")
		s.Run(0, "save")
		s.Write("on", "")
		s.job.Wait()
		s.preempt(event.Unconfirmed)
		s.next().check(`os.remove(".incomplete")` + hasSave + "[1, 1]")
	}
	play(t, scenes)
}

func TestARestoreLeavesASaveInPlaceThatWentOnAfterTheLastUpload(t *testing.T) {
	scenes := map[string]func(*testing.T){}
	for name, c := range map[string]struct {
		keys, before, after, tidy string
		beside                    files
	}{
		"to its last file":           {keys: watchingInPlace},
		"to its marker":              {before: `put(".incomplete", "");`, after: `os.remove(".incomplete")`},
		"but left its marker":        {before: `put(".incomplete", "");`, tidy: `os.remove(".incomplete")`},
		"beside another that failed": {keys: watchingInPlace, before: `put("eval/result.json", "[1,");`, tidy: `shutil.rmtree("eval")`, beside: files{"eval/result.json": "[1, 2, 3]"}},
	} {
		scenes[name] = func(t *testing.T) {
			s := newStage(t, restoring+c.keys, overwriter+c.before+`write("model.bin", 2); tell("half"); hear("on"); write("optimizer.bin", 2);`+c.after)
			s.write(c.beside)
			s.Run(0, "save")
			s.Write("go", "")
			s.AwaitFile("half")
			expectText(t, s.Preempt().Handlers[0].Error, `kept the earlier version of "model.bin"`)
			s.Write("on", "")
			s.job.Wait()
			s.Reboot()
			s.restore(0)
			s.check(c.tidy + hasSave + "[2, 2]")
		}
	}
	play(t, scenes)
}

func TestAMarkerForTheWholeRunHoldsNoWorkBack(t *testing.T) {
	scenes := map[string]func(*testing.T){}
	for name, c := range map[string]struct {
		keys, work string
		want       files
	}{
		"it is a heartbeat": {"", `time.sleep(1.2); put(".inprogress", ""); rename_in("model", "2")`, files{"model": "2"}},
		"the job has outlived it": {"", `rename_in("model", "2"); put("train.log", "2"); os.utime("train.log", (0, time.time() + 61))`,
			files{"model": "2", "train.log": "2"}},
		"each save has a new name":   {", watch: data/*.ckpt", `put("epoch-2.ckpt", "2")`, files{"model": "1", "epoch-2.ckpt": "2"}},
		"the save before is deleted": {"", `put("model-2", "2"); put("latest", "2"); os.remove("model")`, files{"model-2": "2", "latest": "2"}},
		"results are logged beside it": {", watch: data/model", `rename_in("alpha", "done"); put("tasks.log", "alpha")`,
			files{"model": "1", "alpha": "done", "tasks.log": "alpha"}},
	} {
		scenes[name] = func(t *testing.T) {
			s := newStage(t, restoring+c.keys, `put("model", "1"); put("latest", "1"); up(); hear("go"); put(".inprogress", "");`+c.work)
			first := s.Start("save")
			first.Wait()
			expectText(t, first.Stdout.String(), "uploaded 2 files") // which is not ok while `watch` matches nothing
			s.Write("go", "")
			s.job.Wait()
			s.preempt(event.OK)
			s.Reboot()
			s.restore(0)
			want := files{".inprogress": "", "latest": "1"}
			maps.Copy(want, c.want)
			for _, v := range []vm{s.vm, s.next()} {
				v.expectTexts(want)
			}
		}
	}
	play(t, scenes)
}

func TestASaveInPlaceIsOfOneAgeOnBothDisks(t *testing.T) {
	const big = `
def big(name, step): put(name, step * 100000); time.sleep(0.03)
`
	scenes := map[string]func(*testing.T){}
	for name, c := range map[string]struct {
		keys, first, second string
		result              event.Result
		want                files
	}{
		"a copy follows its last file": {", watch: data/last.pt", `big("best.pt", "1"); os.utime("best.pt", (0, time.time() - 600)); big("last.pt", "2")`,
			`big("last.pt", "9"); big("best.pt", "9")`, event.OK, files{"best.pt": "9×100000", "last.pt": "9×100000"}},
		"it reaches below its marker": {"", `put("model", "1"); put("optimizer/state", "1"); put("rest", "1")`,
			`put(".incomplete", ""); put("model", "2"); put("optimizer/state", "2")`, event.Unconfirmed, files{"model": "1", "optimizer/state": "1", "rest": "1"}},
		"it lacks its last file, and a marker stands beside a log": {", watch: data/ckpt/done", `put("metrics", "1"); put("ckpt/shard-0", "1"); put("ckpt/done", "1")`,
			`time.sleep(0.03); put("ckpt/shard-0", "2"); time.sleep(0.03); put(".inprogress", ""); put("metrics", "12")`,
			event.Unconfirmed, files{".inprogress": "", "metrics": "12", "ckpt/shard-0": "1", "ckpt/done": "1"}},
	} {
		scenes[name] = func(t *testing.T) {
			s := newStage(t, restoring+c.keys, big+c.first+`; up(); hear("go");`+c.second)
			s.Run(0, "save")
			s.Write("go", "")
			s.job.Wait()
			s.preempt(c.result)
			s.Reboot()
			s.restore(0)
			for _, v := range []vm{s.vm, s.next()} {
				v.expectTexts(c.want)
			}
		}
	}
	play(t, scenes)
}

func TestTheNextSaveDoesNotSpoilOneThatIsConfirmed(t *testing.T) {
	scenes := map[string]func(*testing.T){}
	for name, next := range map[string]string{
		"it fails within the same tick of the clock": `tick = time.time_ns(); put("shard-0", "?")
for name in ("shard-0", "shard-1"): os.utime(name, ns=(tick, tick))
resume(); time.sleep(0.3); os._exit(1)`,
		"it stalls between two files": `time.sleep(0.03); put("shard-0", "33"); resume(); idle()`,
	} {
		scenes[name] = func(t *testing.T) {
			// The last file is held open until the next save has begun, so that the agent cannot get between the two.
			s := newStage(t, restoring, `
put("shard-0", "11"); put("shard-1", "11"); up(); asked()
put("shard-0", "22"); last = open("shard-1", "w"); last.write("22"); last.flush(); resume = last.close
`+next)
			s.Run(0, "save")
			s.configure("", bySignal+", watch: data/shard-1")
			s.preempt(event.Failed)
			s.next().expectTexts(files{"shard-0": "11", "shard-1": "11"})
		}
	}
	play(t, scenes)
}
