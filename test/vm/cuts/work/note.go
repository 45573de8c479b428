package work

import (
	"fmt"
	"time"
)

// Port is the guest's serial port whose other end the campaign holds.
const Port = "/dev/ttyS1"

// What the campaign can write to the Port, a line each.
const (
	// Preempt sets the metadata key.
	Preempt = "preempt"
	// Finish is followed by a job's name, and makes its FinishFile.
	Finish = "finish"
	// Alarm is followed by a duration. It is answered with "mark alarm" once the guest's clock has gone on so far.
	Alarm = "alarm"
	// Boot is followed by the VM's number, the time of the boot in Unix seconds, a boot ID, and units to start.
	// It is for a guest that has come from a snapshot, and has not mounted its disks yet.
	Boot = "boot"
)

// FinishFile tells a job that its next save is its last.
func FinishFile(name string) string { return "/run/finish-" + name }

// ReceiptFolder is where the hook leaves a file named after the event.
const ReceiptFolder = "/data/receipts"

// Deed is what a note tells of.
type Deed string

// The deeds.
const (
	Booted   Deed = "booted"
	Started  Deed = "started"
	Stepped  Deed = "stepped"
	Saved    Deed = "saved"
	Finished Deed = "finished"
	// FoundTorn is a save that was there at the start, had its last file, and was not whole.
	FoundTorn Deed = "found-torn"
	// FoundWrongLog says that the folder of a thawed job is not the one that it was frozen with.
	FoundWrongLog Deed = "found-wrong-log"
	RanOnExit     Deed = "ran-on-exit"
)

// Note is a deed that has been done by the time At, on the guest's clock.
type Note struct {
	At   time.Time
	Name string
	Deed Deed
	Step int
}

const noteFormat = "note %d %s %s %d\n"

// Tell prints a note of what has just been done.
func Tell(name string, deed Deed, step int) {
	fmt.Printf(noteFormat, time.Now().UnixMicro(), name, deed, step)
}

// ParseNote reads a whole line, with its end.
func ParseNote(line string) (note Note, isNote bool) {
	var micros int64
	_, err := fmt.Sscanf(line, noteFormat, &micros, &note.Name, &note.Deed, &note.Step)
	note.At = time.UnixMicro(micros)
	return note, err == nil
}
