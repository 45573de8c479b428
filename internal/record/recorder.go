package record

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/sirupsen/logrus"
	"golang.org/x/sys/unix"

	"spot-agent/event"
	"spot-agent/internal/async"
	"spot-agent/internal/fsutil/confine"
	"spot-agent/internal/fsutil/durable"
)

// Kept is how many events stay in state_dir, and how many rehearsals beside them.
const Kept = 50

// Recorder writes events to state_dir, and syncs after every batch of entries.
type Recorder struct {
	// Instance, if set before the first entry, names the VM. It must not block.
	Instance func() event.Instance

	dir   string
	log   logrus.FieldLogger
	queue *async.Queue[job]

	// The rest belongs to the queue's consumer.
	files map[string]*eventFile
	// isArmed says that this is the daemon, which looks after the folder.
	isArmed bool
	armed   []event.Definition
	broken  bool
}

// job is a line to write, or else a chore in the events folder.
type job struct {
	line
	chore func(events *confine.Path) error
}

// eventFile is one event's file, and what it has not got yet. After a failed
// write, the next one starts at the same offset.
type eventFile struct {
	file    *os.File
	offset  int64
	pending []byte
	// whole says that the file is written from its header on, named that it says
	// which VM this is, and settled that pending has the last entry.
	whole, named, settled bool
}

// NewRecorder touches the disk only once it is armed or has something to record.
// It calls before ahead of each write, which lets the journal go first.
func NewRecorder(stateDir string, log logrus.FieldLogger, before func()) *Recorder {
	r := &Recorder{dir: stateDir, log: log, files: map[string]*eventFile{}, Instance: func() event.Instance { return event.Instance{} }}
	r.queue = async.New(backlog, func(jobs []job) {
		before()
		r.work(jobs)
	})
	return r
}

// isKept leaves out the memos that mean nothing after a reboot.
func isKept(entry event.Entry) bool { return entry.Memo == nil || entry.Memo.Lasting }

// Observe never blocks.
func (r *Recorder) Observe(entry event.Entry) {
	if isKept(entry) {
		r.queue.Push(job{line: newLine(entry)})
	}
}

// Rewrite replaces an event's file with what the journal has, which may be more.
func (r *Recorder) Rewrite(recovered *Recovered) {
	for _, entry := range recovered.Entries {
		if isKept(entry) {
			r.queue.Push(job{line: line{entry, recovered.uptime}})
		}
	}
}

// Arm reserves room for the coming events, and saves the definitions that their
// resumes will need. It never blocks.
func (r *Recorder) Arm(definitions []event.Definition) {
	r.queue.Push(job{chore: func(events *confine.Path) (err error) {
		r.isArmed, r.armed = true, definitions
		if err := reserve(events); err != nil && !errors.Is(err, unix.EOPNOTSUPP) {
			r.log.WithError(err).Warn("cannot reserve room for the record")
		}
		if len(definitions) > 0 {
			err = r.saveDefinitions(events, definitions)
		}
		r.removeLeftovers(events)
		r.pruneDefinitions(events)
		return err
	}})
}

// Claim writes vm's name into the records that have none, or an earlier one of the
// same VM, so that a VM made from this disk can tell them from its own. It never blocks.
func (r *Recorder) Claim(vm event.Instance) {
	r.queue.Push(job{chore: func(events *confine.Path) (err error) {
		stored, _ := readFolder(events, extension, periodicExtension)
		for _, s := range Of(vm, stored) {
			if s.Maker == vm || !s.Own {
				continue
			}
			f := r.files[s.Report.ID]
			if f == nil && !s.Live {
				f = &eventFile{}
				defer func() { _ = f.file.Close() }()
			}
			if f != nil {
				f.name(vm)
				err = errors.Join(err, f.write(events, fileName(s.Report.ID)))
			}
		}
		return err
	}})
}

// Flush waits for up to limit for the entries so far to be on disk.
func (r *Recorder) Flush(limit time.Duration) { r.queue.Flush(limit) }

func (r *Recorder) work(jobs []job) {
	var definitions []event.Definition
	ended := false
	for _, j := range jobs {
		if j.chore != nil {
			continue
		}
		r.add(j.line)
		if d := j.Definition; d != nil && d.Text != nil {
			definitions = append(definitions, *d)
		}
		ended = ended || (j.Kind == event.Finished || j.Kind == event.Settled) && !event.IsPeriodic(j.EventID)
	}
	events, err := makeFolder(r.dir, eventsFolder)
	if err == nil {
		defer events.Close()
		if err = r.write(events); definitions != nil {
			err = errors.Join(err, r.saveDefinitions(events, definitions))
		}
		for _, j := range jobs {
			if j.chore != nil {
				err = errors.Join(err, j.chore(events))
			}
		}
		if ended {
			prune(events)
		}
	}
	r.closeSettled(events)
	if err != nil && !r.broken {
		r.log.WithError(err).Warn("cannot write the event's record; the handlers are not affected")
	}
	r.broken = err != nil
}

func (r *Recorder) add(l line) {
	f := r.files[l.EventID]
	if f == nil {
		f = &eventFile{whole: l.Kind == event.Opened}
		r.files[l.EventID] = f
	}
	f.pending = l.appendTo(f.pending)
	f.settled = f.settled || l.Kind == event.Settled
	if vm := r.Instance(); f.whole && !f.named && vm.Known() {
		f.name(vm)
	}
}

func (f *eventFile) name(vm event.Instance) {
	f.pending, f.named = appendJSON(f.pending, event.Entry{Kind: event.Identified, Instance: &vm}), true
}

func (r *Recorder) write(events *confine.Path) (err error) {
	for id, f := range r.files {
		err = errors.Join(err, f.write(events, fileName(id)))
	}
	return err
}

// closeSettled lets go of the events that are over. events is nil if it cannot be had.
func (r *Recorder) closeSettled(events *confine.Path) {
	closed := false
	for id, f := range r.files {
		if !f.settled {
			continue
		}
		delete(r.files, id)
		if closed = true; !event.IsPeriodic(id) {
			_ = f.file.Truncate(f.offset) // frees what is left of its spare
		} else if events != nil {
			recycle(events, fileName(id))
		}
		_ = f.file.Close()
	}
	if closed && r.isArmed && events != nil {
		_ = reserve(events)
		r.pruneDefinitions(events)
	}
}

func (f *eventFile) write(events *confine.Path, name string) (err error) {
	if len(f.pending) == 0 {
		return nil
	}
	path := filepath.Join(events.Real, name)
	if f.file == nil && f.whole {
		if f.file, err = create(events, events, name, f.pending); err != nil {
			return err
		}
		f.offset, f.pending = int64(len(f.pending)), nil
		return durable.Trees(path)
	}
	if f.file == nil {
		if err := f.reopen(events, name); err != nil {
			return err
		}
	}
	err = withRoom(events, func() error {
		_, err := f.file.WriteAt(f.pending, f.offset)
		return err
	})
	if err == nil {
		f.offset, f.pending = f.offset+int64(len(f.pending)), nil
		err = f.file.Sync()
	}
	return cause(path, err)
}

func (f *eventFile) reopen(events *confine.Path, name string) error {
	file, err := openIn(events, name, os.O_RDWR)
	if err != nil {
		return err
	}
	info, err := file.Stat()
	if err != nil {
		return errors.Join(err, file.Close())
	}
	if !f.named { // or else it is open only for a moment
		_ = unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_WRLCK})
	}
	// The line break parts what follows from a torn last line.
	f.file, f.offset, f.pending = file, info.Size(), append([]byte("\n"), f.pending...)
	return nil
}

// prune counts rehearsals and migrations apart, so that they never push out the
// record of a VM's end.
func prune(events *confine.Path) {
	names, _ := list(events, extension)
	if len(names) <= Kept {
		return
	}
	counts := map[bool]int{}
	for _, name := range slices.Backward(names) {
		stored, err := readFile(events, name)
		minor := err != nil || stored.Report.Rehearsal || stored.Report.Reason == event.Migration
		if counts[minor]++; counts[minor] > Kept && !stored.Live {
			_ = os.Remove(in(events, name))
		}
	}
}

// removeLeftovers removes what a crash has kept an earlier agent from removing.
func (r *Recorder) removeLeftovers(events *confine.Path) {
	names, _ := listFolder(events)
	for _, name := range names {
		if id, isRun := strings.CutSuffix(name, periodicExtension); isRun && r.files[id] == nil {
			if stored, err := readFile(events, name); errors.Is(err, errEmpty) || err == nil && stored.Report.Settled {
				_ = os.Remove(in(events, name))
			}
		} else if strings.HasPrefix(name, draftPrefix) {
			_ = os.Remove(in(events, name))
		}
	}
}
