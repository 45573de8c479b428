package record

import (
	"errors"
	"os"
	"time"

	"github.com/sirupsen/logrus"
	"golang.org/x/sys/unix"

	"spot-agent/event"
	"spot-agent/internal/async"
	"spot-agent/internal/fsutil/confine"
	"spot-agent/internal/proc"
)

// How long a handler waits for runtime_dir to be written. Memory cannot get stuck,
// so there the wait only has to outlast a busy machine.
const (
	diskTimeout   = 25 * time.Millisecond
	memoryTimeout = 5 * time.Second
)

// Journal keeps runtime_dir up to date: notice.json, and the current event with
// its memos. It never syncs.
type Journal struct {
	log     logrus.FieldLogger
	queue   *async.Queue[line]
	timeout time.Duration

	// The rest belongs to the queue's consumer. file is nil if there is none.
	file    *os.File
	eventID string
	notice  noticeFile
	broken  bool
}

// Recovered is the event that an earlier agent left in the journal.
type Recovered struct {
	Entries []event.Entry
	// Noticed is its first notice on this process's monotonic clock.
	Noticed time.Time
	uptime  time.Duration
}

// NewJournal returns a journal that keeps only notice.json, until Claim.
func NewJournal(runtimeDir string, log logrus.FieldLogger) *Journal {
	j := &Journal{log: log, timeout: diskTimeout, notice: noticeFile{dir: runtimeDir}}
	var fs unix.Statfs_t
	if unix.Statfs(runtimeDir, &fs) == nil && fs.Type == unix.TMPFS_MAGIC {
		j.timeout = memoryTimeout
	}
	j.queue = async.New(backlog, j.write)
	return j
}

// Claim makes the journal outlive this agent, and returns this boot's latest
// event, if there was one. Only the holder of runtime_dir's lock may call it.
func (j *Journal) Claim() (recovered *Recovered, err error) {
	folder, err := confine.Resolve(j.notice.dir, writable)
	if err != nil {
		return nil, err
	}
	defer folder.Close()
	if j.file, err = openIn(folder, "event"+extension, os.O_RDWR|os.O_CREATE|os.O_APPEND); err != nil {
		return nil, err
	}
	data, readErr := readAll(j.file)
	if head, entries, parseErr := parse(data); parseErr == nil && head.BootID == proc.BootID() {
		uptime := head.UptimeMS.Duration()
		recovered = &Recovered{entries, time.Now().Add(uptime - proc.SinceBoot()), uptime}
		j.eventID = entries[0].EventID
		_, err = j.file.WriteString("\n")
		for _, entry := range entries {
			j.notice.apply(entry)
		}
	} else {
		err = j.file.Truncate(0)
	}
	setAside(j.file, 16<<10)
	j.notice.takeOver(folder)
	return recovered, errors.Join(readErr, err)
}

// setAside finds room for a file ahead of the notice, when there is time for it
// and runtime_dir has not filled up.
func setAside(file *os.File, size int64) {
	_ = unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_KEEP_SIZE, 0, size)
}

// Observe never blocks.
func (j *Journal) Observe(entry event.Entry) { j.queue.Push(newLine(entry)) }

// Flush returns when the entries so far are written, or runtime_dir seems stuck.
func (j *Journal) Flush() { j.queue.Flush(j.timeout) }

func (j *Journal) write(lines []line) {
	var data []byte
	var err error
	for _, l := range lines {
		if l.Kind == event.Opened {
			if j.file != nil && j.eventID != "" {
				err = j.file.Truncate(0)
			}
			data, j.eventID = nil, l.EventID
		}
		if l.EventID == j.eventID {
			data = l.appendTo(data)
			j.notice.apply(l.Entry)
		}
	}
	if j.file != nil && err == nil {
		_, err = j.file.Write(data)
	}
	if noticeErr := j.notice.write(); err == nil {
		err = noticeErr
	}
	if err != nil && !j.broken {
		j.log.WithError(err).Warn("cannot write to runtime_dir; the handlers are not affected")
	}
	j.broken = err != nil
}
