package record

import (
	"errors"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"spot-agent/event"
	"spot-agent/internal/fsutil/confine"
)

const noticeName = "notice.json"

// Notice is the content of notice.json, which any local program may read.
type Notice struct {
	// ID names the event, and Reason says why it began.
	ID     string       `json:"id"`
	Reason event.Reason `json:"reason"`
	// Rehearsal says that the VM is not really going.
	Rehearsal bool `json:"rehearsal"`
	// NoticedAt is when the agent saw the notice.
	NoticedAt time.Time `json:"noticed_at"`
	// DueAt is when the handlers start, and Deadline when they must have ended.
	DueAt    time.Time `json:"due_at"`
	Deadline time.Time `json:"deadline"`
}

// ReadNotice returns the current notice, or an error if there is none.
func ReadNotice(runtimeDir string) (notice Notice, err error) {
	err = confine.ReadJSON(filepath.Join(runtimeDir, noticeName), maxFile, &notice)
	return notice, err
}

// noticeFile keeps notice.json in step with one event. Readers never see half of it.
type noticeFile struct {
	dir string
	// wanted is zero when there should be no file.
	wanted, written Notice
	isDryRun        bool
	// draft and its folder are opened ahead of the notice, when runtime_dir has room.
	draft  *os.File
	folder *confine.Path
}

func (n *noticeFile) apply(entry event.Entry) {
	if o := entry.Opening; o != nil {
		n.wanted, n.isDryRun = Notice{ID: o.ID, Rehearsal: o.Rehearsal, NoticedAt: o.NoticedAt}, o.DryRun
	}
	if t := entry.Terms; t != nil {
		n.wanted.Reason = t.Reason
		n.wanted.DueAt = n.wanted.NoticedAt.Add(t.DueMS.Duration())
		n.wanted.Deadline = n.wanted.NoticedAt.Add(t.DeadlineMS.Duration())
	}
	// In a dry run, no workload may be told to stop.
	if entry.Kind == event.Closed || n.isDryRun {
		n.wanted = Notice{}
	}
}

// takeOver replaces whatever an earlier agent left, and gets ready for a notice.
func (n *noticeFile) takeOver(folder *confine.Path) {
	if n.wanted.ID == "" {
		_ = os.Remove(in(folder, noticeName))
	}
	drafts, _ := filepath.Glob(in(folder, ".notice-*"))
	for _, draft := range drafts {
		_ = os.Remove(draft)
	}
	_ = n.write()
	_ = n.openDraft()
}

func (n *noticeFile) openDraft() (err error) {
	if n.folder != nil {
		_ = n.folder.Close()
	}
	if n.folder, err = confine.Resolve(n.dir, writable); err != nil {
		return err
	}
	if n.draft, err = os.CreateTemp(n.folder.Pinned(), ".notice-*"); err != nil {
		return cause(n.dir, err)
	}
	setAside(n.draft, 1<<10)
	return n.draft.Chmod(0o644)
}

func (n *noticeFile) write() error {
	if n.wanted == n.written {
		return nil
	}
	previous := n.written
	if n.written = n.wanted; n.wanted.ID == "" {
		// A daemon's real notice may have replaced that of a rehearsal beside it.
		if current, err := ReadNotice(n.dir); err == nil && current.ID == previous.ID && n.folder != nil {
			return cause(n.dir, os.Remove(in(n.folder, noticeName)))
		}
		return nil
	}
	// The draft may have been swept away in the weeks since it was opened.
	if n.draft != nil && n.publish() == nil {
		return nil
	}
	if err := n.openDraft(); err != nil {
		return err
	}
	return cause(n.dir, n.publish())
}

func (n *noticeFile) publish() error {
	draft := n.draft
	n.draft = nil
	_, err := draft.Write(appendJSON(nil, n.wanted))
	if err = errors.Join(err, draft.Close()); err == nil {
		err = unix.Rename(draft.Name(), in(n.folder, noticeName))
	}
	if err != nil {
		_ = os.Remove(draft.Name())
	}
	return err
}
