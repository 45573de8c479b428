//go:build !race

package alive

import (
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// work is what the job does between saves: it notes each step in each of its records.
type work struct {
	// steps has the last step of each record, and writers add one.
	steps   []int
	writers []func(step int) error
	noted   time.Time
}

func openWork(s setup) *work {
	f := readFolder(".")
	w := &work{steps: s.steps(f)}
	counters := map[string]func(offset, step int) error{}
	for _, r := range s.records() {
		switch r.Kind {
		case outputs:
			check(os.MkdirAll(r.Name, 0o755))
			w.writers = append(w.writers, s.writeOutput)
		case counter:
			if counters[r.Name] == nil {
				counters[r.Name] = s.openCounters(r, !f.has(r.Name))
			}
			w.writers = append(w.writers, func(step int) error { return counters[r.Name](r.Offset, step) })
		default:
			w.writers = append(w.writers, s.openLog(r, f[r.Name]))
		}
	}
	return w
}

// step stops at a record that the disk has no room for, and the next call goes on there.
func (w *work) step(j journalWriter) {
	if len(w.steps) == 0 {
		return
	}
	step := slices.Min(w.steps) + 1
	for i, write := range w.writers {
		if w.steps[i] < step && write(step) != nil {
			return
		}
		w.steps[i] = max(w.steps[i], step)
	}
	if time.Since(w.noted) > 30*time.Millisecond {
		j.note(entry{What: jobWorked, Step: step})
		w.noted = time.Now()
	}
}

func (s setup) openLog(r record, old []byte) func(step int) error {
	flags := os.O_WRONLY | os.O_CREATE
	if r.Kind == appendedLog {
		flags |= os.O_APPEND
	}
	log := must(os.OpenFile(r.Name, flags, 0o644))
	if whole := wholeLines(old); len(whole) < len(old) {
		check(log.Truncate(int64(len(whole))))
	}
	must(log.Seek(0, io.SeekEnd))
	sent := 0
	return func(step int) error {
		n, err := log.Write(fmt.Appendf(nil, "step %d on VM %d\n", step, s.VM)[sent:])
		if sent += n; err == nil {
			sent = 0
		}
		return err
	}
}

func (s setup) writeOutput(step int) error {
	name, data := outputName(step), outputContent(step)
	if s.Tasks == renamedOutputs {
		name += draftEnding
	}
	file, err := os.Create(name)
	if err != nil {
		return err
	}
	_, err = file.Write(data[:len(data)/2])
	if time.Sleep(s.Tick / 4); err == nil {
		_, err = file.Write(data[len(data)/2:])
	}
	if check(file.Close()); err == nil && s.Tasks == renamedOutputs {
		return os.Rename(name, outputName(step))
	}
	return err
}

// openCounters opens one of the database's two files. r is the last counter in it.
func (s setup) openCounters(r record, isNew bool) func(offset, step int) error {
	file := must(os.OpenFile(r.Name, os.O_RDWR|os.O_CREATE, 0o644))
	size := r.Offset + 8
	if isNew {
		data := content(r.Name, size)
		for _, other := range s.records() {
			if other.Name == r.Name {
				clear(data[other.Offset:][:8])
			}
		}
		must(file.Write(data))
	}
	if s.Database == written {
		return func(offset, step int) error {
			_, err := file.WriteAt(binary.NativeEndian.AppendUint64(nil, uint64(step)), int64(offset))
			return err
		}
	}
	memory := must(unix.Mmap(int(file.Fd()), 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED))
	if s.Database == onlyMapped {
		check(file.Close())
	}
	return func(offset, step int) error {
		atomic.StoreUint64((*uint64)(unsafe.Pointer(&memory[offset])), uint64(step))
		runtime.KeepAlive(file) // or the collector would close it
		return nil
	}
}
