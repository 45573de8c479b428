package jobdir

import (
	"bufio"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

// BegunName is a log that the job's make appends to. Its first line is its version, and
// each other line has a Unix time, make's folder and a target, with tabs between them.
const BegunName = "begun.log"

const begunVersion = 1

var begunHeader = strconv.Itoa(begunVersion) + "\n"

// Begun says that make was about to build a target with no prerequisite. With no Target, make itself began.
type Begun struct {
	// At is rounded down to a second.
	At time.Time
	// Target is absolute.
	Target string
}

// NewBegun makes an empty log that the job's user can write.
func (d *Dir) NewBegun(uid int) error {
	return errors.Join(d.emptyBegun(), d.Chown(BegunName, uid, -1), d.Sync())
}

// Begun passes over what it cannot read, since the job writes the log and a power cut can tear it.
func (d *Dir) Begun() (entries []Begun, _ error) {
	file, err := d.Open(BegunName)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer file.Close()
	for lines, isFirst := bufio.NewScanner(file), true; lines.Scan(); isFirst = false {
		fields := strings.SplitN(lines.Text(), "\t", 3)
		seconds, err := strconv.ParseInt(fields[0], 10, 64)
		if isFirst && err == nil && len(fields) == 1 && seconds != begunVersion {
			return nil, fmt.Errorf("%s is of version %s, and this agent reads version %d", filepath.Join(d.Path, BegunName), fields[0], begunVersion)
		} else if err != nil || len(fields) < 3 {
			continue
		}
		entry := Begun{At: time.Unix(seconds, 0), Target: fields[2]}
		if entry.Target != "" && !filepath.IsAbs(entry.Target) {
			entry.Target = filepath.Join(fields[1], entry.Target)
		}
		entries = append(entries, entry)
	}
	return entries, nil
}

// BegunSize is how many bytes make has added to the log.
func (d *Dir) BegunSize() int64 {
	info, err := d.Stat(BegunName)
	if err != nil {
		return 0
	}
	return max(0, info.Size()-int64(len(begunHeader)))
}

func (d *Dir) clearBegun() {
	if d.BegunSize() > 0 {
		_ = d.emptyBegun() // at worst, make builds some targets again
	}
}

func (d *Dir) emptyBegun() error {
	file, err := d.OpenFile(BegunName, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = file.WriteString(begunHeader)
	return errors.Join(err, file.Sync(), file.Close())
}
