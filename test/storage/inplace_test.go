//go:build !race

package storage

import (
	"testing"

	"spot-agent/event"
)

// inPlace overwrites two files, and has made one whole save when it is told to go.
const inPlace = `
import pickle
def write(name, step, share=1):
    data = pickle.dumps([step, bytes(100000)])
    with open(name, "wb") as f: f.write(data[:int(len(data) * share)])
    time.sleep(0.03)
put("train.log", "1\n"); write("model.bin", 1); write("optimizer.bin", 1); up(); hear("go")
with open("train.log", "a") as log: log.write("2\n")
`

const hasSave = `
import pickle
assert sorted(os.listdir()) == ["model.bin", "optimizer.bin", "train.log"], os.listdir()
assert open("train.log").read() == "1\n2\n"
assert [pickle.load(open(name, "rb"))[0] for name in ("model.bin", "optimizer.bin")] == `

func TestASaveInPlaceThatBrokeOffBeforeTheNoticeIsOnNeitherDisk(t *testing.T) {
	const watching = ", watch: data/optimizer.bin"
	scenes := map[string]func(*testing.T){}
	for name, c := range map[string]struct {
		keys, save string
		want       event.Result
	}{
		"it is cut short":           {"", `write("model.bin", 2); write("optimizer.bin", 2, 0.5)`, event.Failed},
		"it lacks its last file":    {watching, `write("model.bin", 2)`, event.Unconfirmed},
		"it has left its marker":    {"", `put(".incomplete", ""); write("model.bin", 2)`, event.Unconfirmed},
		"it has left a watched one": {watching, `put(".incomplete", ""); write("model.bin", 2); put("optimizer.bin", "torn")`, event.Unconfirmed},
	} {
		scenes[name] = func(t *testing.T) {
			s := newStage(t, restoring+c.keys, inPlace+c.save+"; os._exit(1)")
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
	scenes["unless the job finishes it after all"] = func(t *testing.T) {
		s := newStage(t, restoring+watching, inPlace+`write("model.bin", 2); tell("half"); hear("on"); write("optimizer.bin", 2)`)
		s.Run(0, "save")
		s.Write("go", "")
		s.AwaitFile("half")
		s.preempt(event.Unconfirmed)
		s.Write("on", "")
		s.job.Wait()
		s.Reboot()
		s.restore(0)
		s.check(hasSave + "[2, 2]")
	}
	play(t, scenes)
}
