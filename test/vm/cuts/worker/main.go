// Command worker is every workload in the campaign of power cuts. It mostly sleeps, tells of each
// step and save on its output, and syncs nothing unless it is told to.
package main

import (
	"errors"
	"flag"
	"io/fs"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"spot-agent/test/vm/cuts/work"
)

const (
	stepTime = 250 * time.Millisecond
	// saveTime lies between two files of a save, so that cuts and uploads meet some half done.
	saveTime = 60 * time.Millisecond
)

var (
	name      = flag.String("name", "", "the workload's name")
	layout    = flag.String("layout", "", "how it keeps its progress")
	saveEvery = flag.Int("save-every", 0, "save after so many steps, and not only on SIGUSR1")
	onTerm    = flag.Bool("save-on-term", false, "save on SIGTERM, and then exit")
	syncs     = flag.Bool("sync", false, "make each save durable")
	receipt   = flag.Bool("receipt", false, "only leave a durable receipt for the event")
	onExit    = flag.Bool("on-exit", false, "only tell that on_exit has run")
)

func main() {
	flag.Parse()
	switch {
	case *receipt:
		time.Sleep(2 * stepTime)
		must(os.MkdirAll(work.ReceiptFolder, 0o755))
		id := os.Getenv("SPOT_EVENT_ID")
		writeAndSync(filepath.Join(work.ReceiptFolder, id), []byte(id), true)
	case *onExit:
		work.Tell(*name, work.RanOnExit, 0)
	default:
		run(work.Layout(*layout))
	}
}

func run(layout work.Layout) {
	asked, ended := make(chan os.Signal, 1), make(chan os.Signal, 1)
	signal.Notify(asked, syscall.SIGUSR1)
	if *onTerm {
		signal.Notify(ended, syscall.SIGTERM)
	}
	dir := filepath.Join("/data", *name)
	must(os.MkdirAll(dir, 0o755))
	must(os.Chdir(dir))
	step := resume(layout)
	work.Tell(*name, work.Started, step)
	for saved := step; ; {
		time.Sleep(stepTime)
		if step++; layout == work.Memory {
			remember(step)
		}
		work.Tell(*name, work.Stepped, step)
		_, err := os.Stat(work.FinishFile(*name))
		isLast, isEnded := err == nil && (layout != work.Parts || step%work.PartSteps == 0), has(ended)
		if layout != work.Memory && (has(asked) || isLast || isEnded || *saveEvery > 0 && step%*saveEvery == 0) {
			save(layout, step, saved)
			saved = step
		}
		if isLast {
			write(work.ResultFile, work.Line(*name, step))
			work.Tell(*name, work.Finished, step)
		}
		if isLast || isEnded {
			return
		}
	}
}

// resume goes back past a save that is torn, as a careful program does.
func resume(layout work.Layout) int {
	step, torn := work.Newest(os.DirFS("."), *name, layout)
	for _, save := range torn {
		if _, err := os.Stat(filepath.Join(save, work.DoneFile)); !errors.Is(err, fs.ErrNotExist) {
			work.Tell(*name, work.FoundTorn, step)
		}
		must(os.RemoveAll(save))
	}
	must(os.RemoveAll(work.ResultFile))
	must(os.RemoveAll(work.LogFile))
	return step
}

func save(layout work.Layout, step, previous int) {
	switch folder := work.Numbered(work.SavePrefix, step); layout {
	case work.Renamed:
		// Without that sync, the program itself could put a torn save in the place of one that was ok.
		replace(work.StateFile, work.Content(*name, step), true)
	case work.Parts:
		replace(work.Numbered(work.PartPrefix, step), work.Line(*name, step), false)
	default:
		must(os.Mkdir(folder, 0o755))
		write(filepath.Join(folder, work.DataFile), work.Content(*name, step))
		time.Sleep(saveTime)
		write(filepath.Join(folder, work.DoneFile), work.Line(*name, step))
	}
	work.Tell(*name, work.Saved, step)
	if layout == work.Rotated {
		must(os.RemoveAll(work.Numbered(work.SavePrefix, previous)))
	}
}

// marker is how an image of this process shows its step from outside.
var marker [64]byte

func remember(step int) {
	copy(marker[:], work.Numbered(work.Marker, step))
	file, err := os.OpenFile(work.LogFile, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644)
	must(err)
	line := work.Line(*name, step)
	if info, err := file.Stat(); err != nil || info.Size() != int64((step-1)*len(line)) {
		work.Tell(*name, work.FoundWrongLog, step)
	}
	_, err = file.Write(line)
	must(errors.Join(err, file.Close()))
}

func replace(file string, content []byte, syncsDraft bool) {
	writeAndSync(file+".tmp", content, syncsDraft)
	time.Sleep(saveTime)
	must(os.Rename(file+".tmp", file))
}

func write(name string, content []byte) { writeAndSync(name, content, *syncs) }

// writeAndSync syncs the file alone, which on ext4 commits the names that lead to it too.
func writeAndSync(name string, content []byte, sync bool) {
	file, err := os.Create(name)
	must(err)
	if _, err = file.Write(content); err == nil && sync {
		err = file.Sync()
	}
	must(errors.Join(err, file.Close()))
}

func has(signals <-chan os.Signal) bool {
	select {
	case <-signals:
		return true
	default:
		return false
	}
}

func must(err error) {
	if err != nil {
		log.Fatal("worker failed: ", err)
	}
}
