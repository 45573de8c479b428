package jobdir

import (
	"errors"
	"io/fs"
)

const unfinishedName, unfinishedVersion = "unfinished.json", 1

// unfinished outlasts Making, since the job may be cut again before make has got to a folder's recipe.
type unfinished struct {
	Version int      `json:"version"`
	Folders []string `json:"folders"`
}

// Unfinished lists the folders with no prerequisite whose recipes must run again, by their paths below the job's folder.
func (d *Dir) Unfinished() ([]string, error) {
	var stored unfinished
	if err := d.ReadJSON(unfinishedName, unfinishedVersion, &stored); !errors.Is(err, fs.ErrNotExist) {
		return stored.Folders, err
	}
	return nil, nil
}

// SetUnfinished is durable, unless there are none.
func (d *Dir) SetUnfinished(folders []string) error {
	if len(folders) > 0 {
		return d.WriteJSON(unfinishedName, unfinished{unfinishedVersion, folders}, 0o600)
	} else if err := d.Remove(unfinishedName); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
