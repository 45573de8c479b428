package record

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"spot-agent/event"
	"spot-agent/internal/fsutil/confine"
)

const (
	eventsFolder = "events"
	extension    = ".jsonl"
	// periodicExtension marks the record of a periodic run, which is no event. It
	// is there only until the run has been resumed.
	periodicExtension = ".periodic"
)

func eventsDir(stateDir string) string { return filepath.Join(stateDir, eventsFolder) }

func fileName(id string) string {
	if event.IsPeriodic(id) {
		return id + periodicExtension
	}
	return id + extension
}

// Stored is an event as state_dir has it.
type Stored struct {
	// Report has the result interrupted for handlers that never got another.
	Report *event.Report
	// Maker is the VM that it happened on, if the agent ever knew.
	Maker event.Instance
	// Live says that an agent is still writing it.
	Live bool
	// Own says that no other user can have written it.
	Own bool
}

// Read returns the kept events, oldest first. A file that cannot be read is named
// in the error, and hides no other.
func Read(stateDir string) ([]Stored, error) { return read(stateDir, extension) }

// ReadPeriodic is Read for the periodic runs that may not have been resumed.
func ReadPeriodic(stateDir string) ([]Stored, error) { return read(stateDir, periodicExtension) }

// Of leaves out what happened on another VM. It leaves out nothing if vm is not known.
func Of(vm event.Instance, events []Stored) []Stored {
	return slices.DeleteFunc(slices.Clone(events), func(s Stored) bool { return vm.Disowns(s.Maker) })
}

func read(stateDir, extension string) ([]Stored, error) {
	folder, err := confine.Resolve(eventsDir(stateDir), confine.Enter)
	if errors.Is(err, os.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer folder.Close()
	return readFolder(folder, extension)
}

func readFolder(folder *confine.Path, extensions ...string) (events []Stored, err error) {
	names, err := list(folder, extensions...)
	for _, name := range names {
		stored, readErr := readFile(folder, name)
		if readErr == nil {
			events = append(events, stored)
		} else if !errors.Is(readErr, errEmpty) && !errors.Is(readErr, os.ErrNotExist) {
			err = errors.Join(err, fmt.Errorf("%s: %w", filepath.Join(folder.Real, name), readErr))
		}
	}
	return events, err
}

// list relies on IDs starting with their time.
func list(folder *confine.Path, extensions ...string) ([]string, error) {
	names, err := listFolder(folder)
	return slices.DeleteFunc(names, func(name string) bool {
		return strings.HasPrefix(name, ".") || !slices.Contains(extensions, filepath.Ext(name))
	}), err
}

func readFile(folder *confine.Path, name string) (Stored, error) {
	file, err := openIn(folder, name, os.O_RDONLY)
	if err != nil {
		return Stored{}, err
	}
	defer file.Close()
	// The lock is looked at first: an agent lets go of it only after its last write.
	lock := unix.Flock_t{Type: unix.F_RDLCK}
	live := unix.FcntlFlock(file.Fd(), unix.F_OFD_GETLK, &lock) == nil && lock.Type != unix.F_UNLCK
	data, err := readAll(file)
	if err != nil {
		return Stored{}, err
	}
	_, entries, err := parse(data)
	if err != nil {
		return Stored{}, err
	}
	stored := Stored{Report: event.Replay(entries), Live: live, Own: isOwn(file)}
	if fileName(stored.Report.ID) != name {
		return Stored{}, fmt.Errorf("it holds event %.64q, so it was renamed or damaged", stored.Report.ID)
	}
	for _, entry := range entries {
		if entry.Instance != nil {
			stored.Maker = *entry.Instance
		}
	}
	if !live || stored.Report.Closed != "" {
		stored.Report.Interrupt()
	}
	return stored, nil
}
