package archive

import (
	"context"
	"slices"
	"time"

	"spot-agent/event"
	"spot-agent/internal/async"
	"spot-agent/internal/checkpoint/format"
	"spot-agent/internal/checkpoint/format/index"
	"spot-agent/internal/checkpoint/format/manifest"
	"spot-agent/internal/checkpoint/tree"
	"spot-agent/internal/store"
)

// state is what this VM remembers. Losing it costs time, and with MustRestore
// another restore, but never data.
type state struct {
	Version  int    `json:"version"`
	Location string `json:"location"`
	Path     string `json:"path"`
	// Revision tells the newest of its copies. It follows the clock, but never goes back.
	Revision int64 `json:"revision,string"`
	// Instance is the VM that all this is true of, if it knew.
	Instance event.Instance `json:"instance,omitzero"`
	// Continued says that Path has held the job's work: it was restored, or became the latest.
	Continued bool `json:"continued,omitempty"`
	// Mounts has the filesystem of each mount below Path that held some of that work.
	Mounts map[string]string `json:"mounts,omitempty"`
	// Filled has the folders with files of that work below them on the same mount, which a new mount would hide.
	Filled folderSet `json:"filled,omitempty"`

	// Suspect lists the checkpoints that were kept when a restore met damage, but for the one
	// that it then fetched. They may share the bad pack, so an upload reuses nothing of theirs.
	Suspect []string `json:"suspect,omitempty"`

	// SavedWith is as in the index of the last upload or restore.
	SavedWith []string `json:"saved_with,omitempty"`

	// Claim is that of the last restore, until a commit has used it.
	Claim *manifest.Claim `json:"claim,omitempty"`
	// Pinned says that a person made the Claim, by --keep-local or a rollback. Later restores then keep it.
	Pinned   bool   `json:"pinned,omitempty"`
	Rollback string `json:"rollback,omitempty"`

	work

	// inherited says that Path holds the work of the VM that this one's disk was copied from.
	inherited bool
}

// work is what holds only while Path still has the files that it is about.
type work struct {
	Filesystem string `json:"filesystem,omitempty"`
	// Writer marks this VM's commits. It is renewed when Path takes on a checkpoint of another's,
	// so Path always follows on from the newest with this mark. Wrote dates the last that it knows of.
	Writer string    `json:"writer,omitempty"`
	Wrote  time.Time `json:"wrote,omitzero"`
	// Checkpoint is the one that Path last matched, and Base the last of those that this VM had a right to build on.
	Checkpoint string `json:"checkpoint,omitempty"`
	Base       string `json:"base,omitempty"`
	// Found is a commit of this VM's that was unheard, and that its next commit follows.
	Found *Checkpoint `json:"found,omitempty"`
	// Stamps, Attributes and Content describe Path at that time.
	Stamps     tree.Stamps `json:"stamps,omitempty"`
	Attributes uint64      `json:"attributes,omitempty,string"`
	Content    format.Hash `json:"content,omitzero"`
	// HeldBack has the stamps of the files that are no part of the work as they are: what a
	// failed save wrote, and what an ask wrote to tell the job to stop.
	HeldBack tree.Stamps `json:"held_back,omitempty"`
	// Requests are those of HeldBack that an ask wrote.
	Requests tree.Stamps `json:"requests,omitempty"`
	// Followers are the rest of the saves that the others of HeldBack belong to.
	Followers tree.Stamps `json:"followers,omitempty"`
	// HalfSave is a save in place that stopped between two files, with the file that shows it.
	HalfSave tree.Stamps `json:"half_save,omitempty"`
	// Boot is the one in which Path was last known to follow on from Checkpoint.
	Boot string `json:"boot,omitempty"`
	// Worked says that Path has changed since it was restored.
	Worked bool `json:"worked,omitempty"`
	// Exported has the stamps of the files that this VM wrote to ExportedTo, and ExportedCRCs their checksums.
	Exported     tree.Stamps `json:"exported,omitempty"`
	ExportedCRCs []store.CRC `json:"exported_crcs,omitempty"`
	ExportedTo   string      `json:"exported_to,omitempty"`
}

// identityTimeout is for an agent that has only just started to ask who it is.
const identityTimeout = time.Second

// adopt returns what holds of s on this VM. State counts unless it is known to
// be another's: trusting it keeps local work, and so destroys nothing.
func (a *Archive) adopt(ctx context.Context, s state) state {
	if a.Instance == nil {
		return s
	}
	ctx, cancel := context.WithTimeout(ctx, identityTimeout)
	defer cancel()
	self := a.Instance()
	for !self.Known() && s.Instance.Known() && async.Sleep(ctx, identityTimeout/50) == nil {
		self = a.Instance()
	}
	if self.Disowns(s.Instance) {
		s = state{Revision: s.Revision, work: work{HeldBack: s.HeldBack, Requests: s.Requests, Followers: s.Followers, HalfSave: s.HalfSave}, inherited: s.Continued}
	}
	if self.Known() {
		s.Instance = self
	}
	return s
}

// pathFilesystem names a filesystem that has no name by this boot.
func (a *Archive) pathFilesystem() string {
	if name := a.filesystem(a.Path); name != "" {
		return name
	}
	return "boot " + a.bootID()
}

// recall returns what holds of the stored state for these files, which may be nil. The state
// file can outlive the work (a local SSD is wiped when the VM stops), so on another filesystem
// it counts only while one of its files is still there.
func (a *Archive) recall(local *tree.Tree) state {
	s := a.loadState()
	if s.Filesystem != a.pathFilesystem() && !s.knowsAny(local) {
		s.forgetWork()
	}
	return s
}

// forgetWork makes sure that what is begun in place of lost work does not pass for it. A rollback
// stays, for the next restore to repeat. So does HeldBack, whose stamps fit no other files.
func (s *state) forgetWork() {
	if s.work = (work{HeldBack: s.HeldBack, Requests: s.Requests, Followers: s.Followers, HalfSave: s.HalfSave}); s.Rollback == "" {
		s.dropClaim()
	}
}

func (s *state) trust(id string) {
	s.Suspect = slices.DeleteFunc(slices.Clone(s.Suspect), func(suspect string) bool { return suspect == id })
}

func (s *state) dropClaim() { s.Claim, s.Pinned, s.Rollback = nil, false, "" }

// knowsAny reports whether a file is as it was at the last checkpoint.
func (s *state) knowsAny(local *tree.Tree) bool {
	known := s.Stamps.Set()
	return local != nil && slices.ContainsFunc(local.Entries, func(e index.Entry) bool { return known[e.Stamp] })
}

// isUnheard reports whether this VM committed c without noting it, as when the power went first.
func (s *state) isUnheard(c *Checkpoint) bool {
	return s.Writer != "" && c.Writer == s.Writer && c.ID != s.Checkpoint && c.Created.After(s.Wrote)
}

// catchUp notes commits that were unheard. Only the next in order counts: a disk
// that was brought back from a snapshot has not heard of many.
func (s *state) catchUp(m *manifest.Manifest) {
	i := slices.IndexFunc(m.Checkpoints, func(c Checkpoint) bool { return s.isUnheard(&c) })
	if i < 0 {
		return
	}
	c := &m.Checkpoints[i]
	followsFound := s.Found != nil && (c.ID == s.Found.ID || c.Parent == s.Found.ID)
	if followsFound {
		s.noteUnheard(s.Found)
	}
	if followsFound || c.Parent == s.Checkpoint || c.Parent == "" {
		s.noteUnheard(c)
	}
}

func (s *state) noteUnheard(c *Checkpoint) {
	// One that was set aside is work too. Version 1 has no Content to tell by.
	followsV1 := s.Checkpoint != "" && s.Content == format.Hash{}
	s.Worked = s.Worked || c.Content != s.Content && !followsV1
	s.noteCommit(c)
	s.Found = new(*c)
}

// noteCommit follows a new checkpoint of this VM's. The caller adds the stamps, if it has them.
func (s *state) noteCommit(c *Checkpoint) {
	s.Checkpoint, s.Content, s.Wrote, s.Stamps, s.Attributes, s.Found = c.ID, c.Content, c.Created, nil, 0, nil
	if c.Aside {
		return
	}
	if s.Base, s.Continued, s.Worked = c.ID, true, true; c.Reason != ReasonRehearsal {
		s.dropClaim()
	}
}

// noteMatch follows a restore, or an upload that found the latest checkpoint equal to Path.
func (s *state) noteMatch(c *Checkpoint) {
	if c.Writer != s.Writer || c.Created.Before(s.Wrote) || s.Writer == "" {
		s.Writer = format.NewToken()
	}
	s.Checkpoint, s.Content, s.Wrote, s.Found = c.ID, c.Content, time.Time{}, nil
	if c.Writer == s.Writer {
		s.Wrote = c.Created
	}
}
