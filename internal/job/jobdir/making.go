package jobdir

import (
	"errors"
	"io/fs"
	"time"
)

const makingName, makingVersion = "making.json", 1

// Making is what a job's make was writing when the agent last looked.
type Making struct {
	Version int `json:"version"`
	// Began is when the job was started, in the boot Boot.
	Began time.Time `json:"began"`
	Boot  string    `json:"boot"`
	At    time.Time `json:"at"`
	// Open has paths below the job's folder: the files that were open for writing, and the targets of the recipes at work.
	Open []string `json:"open"`
	// Bare has those of the recent targets that have no prerequisite.
	Bare []string `json:"bare,omitempty"`
	// OnlyOpen says that make has ended on SIGTERM, and has left only those of Open unfinished.
	OnlyOpen bool `json:"only_open,omitempty"`
}

// Making is nil unless make is running, or may have left a target unfinished.
func (d *Dir) Making() (note *Making, err error) {
	if err = d.ReadJSON(makingName, makingVersion, &note); errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return note, err
}

// SetMaking is durable.
func (d *Dir) SetMaking(note Making) error {
	note.Version = makingVersion
	return d.WriteJSON(makingName, note, 0o600)
}

// ClearMaking is for a make whose targets are all whole.
func (d *Dir) ClearMaking() {
	d.clearBegun()
	_ = d.Remove(makingName)
}
