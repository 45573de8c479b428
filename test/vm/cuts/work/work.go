// Package work is what the campaign of power cuts and its guest agree on: the notes that leave the
// guest, and the files of a workload. Each file follows from a name and a step, so any copy can be checked.
package work

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"path"
	"strconv"
	"strings"
)

// Layout is how a workload keeps its progress.
type Layout string

// The layouts.
const (
	// Folders has a folder for each save, whose last file is "done".
	Folders Layout = "folders"
	// Rotated is Folders that deletes a save once it has written the next.
	Rotated Layout = "rotated"
	// Renamed has one file, and renames each save over it.
	Renamed Layout = "renamed"
	// Parts has a file for each PartSteps steps, and needs them all.
	Parts Layout = "parts"
	// Memory saves nothing. It appends each step to LogFile, and keeps Marker in its memory.
	Memory Layout = "memory"
)

// Names in a workload's folder.
const (
	StateFile, LogFile, ResultFile = "state", "steps.log", "result"
	DataFile, DoneFile             = "data", "done"
	SavePrefix, PartPrefix         = "step-", "part-"
)

// PartSteps is the work in one file of Parts.
const PartSteps = 4

// Marker is followed by the step, in StepDigits digits.
const (
	Marker     = "the step in memory is "
	StepDigits = 6
)

// Numbered names a save or a part.
func Numbered(prefix string, step int) string { return fmt.Sprintf("%s%0*d", prefix, StepDigits, step) }

// Content is a save's. Its first half never changes, so that uploads share blocks.
func Content(name string, step int) []byte {
	const half = 48 << 10
	content := make([]byte, 2*half)
	_, _ = rand.NewChaCha8(sha256.Sum256([]byte(name))).Read(content[:half])
	_, _ = rand.NewChaCha8(sha256.Sum256(Line(name, step))).Read(content[half:])
	return append(content, Line(name, step)...)
}

// Line is the content of a part, a result and a DoneFile, and the step's line in LogFile.
func Line(name string, step int) []byte { return fmt.Appendf(nil, "\n%s %0*d", name, StepDigits, step) }

// Log is LogFile after so many steps.
func Log(name string, steps int) (log []byte) {
	for step := 1; step <= steps; step++ {
		log = append(log, Line(name, step)...)
	}
	return log
}

// Newest returns the step of a folder's newest whole save, and the names of later saves that are not whole.
func Newest(folder fs.FS, name string, layout Layout) (step int, torn []string) {
	switch layout {
	case Renamed:
		content, err := fs.ReadFile(folder, StateFile)
		if step = lastStep(content); err == nil && !bytes.Equal(content, Content(name, step)) {
			return 0, []string{StateFile}
		}
	case Parts:
		for holds(folder, Numbered(PartPrefix, step+PartSteps), Line(name, step+PartSteps)) {
			step += PartSteps
		}
	case Folders, Rotated:
		saves, _ := fs.Glob(folder, SavePrefix+"*")
		for i := len(saves) - 1; i >= 0; i-- {
			step, _ = strconv.Atoi(strings.TrimPrefix(saves[i], SavePrefix))
			if holds(folder, path.Join(saves[i], DoneFile), Line(name, step)) && holds(folder, path.Join(saves[i], DataFile), Content(name, step)) {
				return step, torn
			}
			torn = append(torn, saves[i])
		}
		return 0, torn
	}
	return step, nil
}

// Result returns the step at which a job has finished, or 0 if its result is missing or wrong.
func Result(folder fs.FS, name string, layout Layout) int {
	content, _ := fs.ReadFile(folder, ResultFile)
	step := lastStep(content)
	if !bytes.Equal(content, Line(name, step)) {
		return 0
	}
	if saved, _ := Newest(folder, name, layout); saved == step || layout == Memory && holds(folder, LogFile, Log(name, step)) {
		return step
	}
	return 0
}

func lastStep(content []byte) int {
	step, _ := strconv.Atoi(string(content[max(0, len(content)-StepDigits):]))
	return step
}

func holds(folder fs.FS, name string, want []byte) bool {
	got, err := fs.ReadFile(folder, name)
	return err == nil && bytes.Equal(got, want)
}
