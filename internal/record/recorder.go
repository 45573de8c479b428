package record

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/google/renameio/v2"
	"github.com/sirupsen/logrus"
	"golang.org/x/sys/unix"

	"spot-agent/internal/durable"
	"spot-agent/internal/event"
	"spot-agent/internal/relay"
)

// Kept is how many events stay in state_dir, and how many rehearsals beside them.
const Kept = 50

// Recorder writes events to state_dir, and syncs after every batch of entries.
type Recorder struct {
	dir   string
	log   logrus.FieldLogger
	queue *relay.Queue[line]

	// The rest belongs to the queue's consumer.
	files  map[string]*eventFile
	broken bool
}

// eventFile is one event's file, and what it has not got yet. After a failed
// write, the next one starts at the same offset.
type eventFile struct {
	file    *os.File
	offset  int64
	pending []byte
	// whole says that pending starts with the header, and settled that it has
	// the last entry.
	whole, settled bool
}

// NewRecorder touches the disk only once there is something to record. It calls
// before ahead of each write, which lets the journal go first.
func NewRecorder(stateDir string, log logrus.FieldLogger, before func()) *Recorder {
	r := &Recorder{dir: stateDir, log: log, files: map[string]*eventFile{}}
	r.queue = relay.New(backlog, func(lines []line) {
		before()
		r.write(lines)
	})
	return r
}

// isKept leaves out the memos that mean nothing after a reboot.
func isKept(entry event.Entry) bool { return entry.Memo == nil || entry.Memo.Lasting }

// Observe never blocks.
func (r *Recorder) Observe(entry event.Entry) {
	if isKept(entry) {
		r.queue.Push(newLine(entry))
	}
}

// Rewrite replaces an event's file with what the journal has, which may be more.
func (r *Recorder) Rewrite(recovered *Recovered) {
	for _, entry := range recovered.Entries {
		if isKept(entry) {
			r.queue.Push(line{entry, recovered.uptime})
		}
	}
}

// Flush waits for up to limit for the entries so far to be on disk.
func (r *Recorder) Flush(limit time.Duration) { r.queue.Flush(limit) }

func (r *Recorder) write(lines []line) {
	ended := false
	for _, l := range lines {
		f := r.files[l.EventID]
		if f == nil {
			f = &eventFile{whole: l.Kind == event.Opened}
			r.files[l.EventID] = f
		}
		f.pending = l.appendTo(f.pending)
		f.settled = f.settled || l.Kind == event.Settled
		ended = ended || l.Kind == event.Finished || l.Kind == event.Settled
	}
	var err error
	for id, f := range r.files {
		err = errors.Join(err, f.write(filepath.Join(eventsDir(r.dir), id+extension)))
		if f.settled {
			_ = f.file.Close()
			delete(r.files, id)
		}
	}
	if err != nil && !r.broken {
		r.log.WithError(err).Warn("cannot write the event's record; the handlers are not affected")
	}
	if r.broken = err != nil; ended {
		r.prune()
	}
}

func (f *eventFile) write(path string) error {
	if len(f.pending) == 0 {
		return nil
	}
	created := f.file == nil
	if created {
		if err := f.open(path); err != nil {
			return err
		}
	}
	if _, err := f.file.WriteAt(f.pending, f.offset); err != nil {
		return err
	}
	f.offset += int64(len(f.pending))
	f.pending = nil
	if created {
		return durable.Trees(path)
	}
	return f.file.Sync()
}

func (f *eventFile) open(path string) error {
	if err := os.MkdirAll(filepath.Dir(filepath.Dir(path)), 0o755); err != nil {
		return err
	}
	// Commands' output is in there.
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	if _, err := os.Lstat(path); err == nil && f.whole {
		if err := renameio.WriteFile(path, f.pending, 0o600, renameio.WithTempDir(filepath.Dir(path))); err != nil {
			return err
		}
	}
	file, err := openOwn(path, os.O_RDWR|os.O_CREATE)
	if err != nil {
		return err
	}
	if info, err := file.Stat(); err == nil && !f.whole {
		// The line break parts what follows from a torn last line.
		f.offset, f.pending = info.Size(), append([]byte("\n"), f.pending...)
	}
	// The lock tells readers that missing results are still to come.
	_ = unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_WRLCK})
	f.file = file
	return nil
}

// prune counts rehearsals and migrations apart, so that they never push out the
// record of a VM's end.
func (r *Recorder) prune() {
	paths, _ := list(r.dir)
	if len(paths) <= Kept {
		return
	}
	counts := map[bool]int{}
	for _, path := range slices.Backward(paths) {
		stored, err := readFile(path)
		minor := err != nil || stored.Report.Rehearsal || stored.Report.Reason == event.Migration
		if counts[minor]++; counts[minor] > Kept && !stored.Live {
			_ = os.Remove(path)
		}
	}
}
