//go:build !race

package alive

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// carryOn stands in for the exit status of a job that does not exit.
const carryOn = -1

var errRaised = errors.New("the save has raised an error")

// save is one that the job makes. ID is never used again, where Number goes on from the save that was restored.
type save struct {
	setup
	ID, Number int
	IsAnswer   bool
	Fault      incident

	isLast  bool
	journal journalWriter
	// isCut says that a write has failed. The job takes no notice of that.
	isCut bool
}

// run returns the status that the job is to exit with.
func (s save) run() int {
	var err error
	if s.Runner == inChild {
		child := exec.Command(s.Places.Program, saverRole, string(must(json.Marshal(s))))
		child.Stderr = os.Stderr
		err = child.Run()
	} else {
		err = s.make()
	}
	switch {
	case err != nil:
		time.Sleep(s.Fault.Amount)
		return 1
	case s.isLast:
		return 0
	}
	return carryOn
}

func runSaver(argument string) int {
	var s save
	if check(json.Unmarshal([]byte(argument), &s)); s.make() != nil {
		return 1
	}
	return 0
}

func (s *save) note(what happening) {
	s.journal.note(entry{What: what, Save: s.ID, IsAnswer: s.IsAnswer})
}

func (s *save) make() error {
	s.journal = openJournal(s.Places)
	defer s.journal.file.Close()
	s.note(saveBegins)
	if s.Style == inPlace || s.Style == flatShards || s.Style.isNumbered() && s.DeletesFirst && s.Keep == 1 {
		s.note(saveSpoils)
	}
	if s.DeletesFirst {
		s.rotate()
	}
	name := s.saveName(s.Number)
	draft := name
	if s.Style.isRenamed() {
		draft += draftEnding
	}
	if s.Style.hasFolders() {
		s.remove(draft) // what an earlier life has left
		check(os.Mkdir(draft, 0o755))
	}
	if s.Style == folderWithMark {
		touch(draft, markerFile)
	}
	if err := s.writeShards(draft); err != nil {
		return err
	}
	switch {
	case s.Style == folderWithDone:
		touch(draft, doneFile)
	case s.Style == folderWithMark:
		check(os.Remove(filepath.Join(draft, markerFile)))
	case s.Style.isRenamed():
		check(os.Rename(draft, name))
	}
	if !s.isCut {
		s.note(saveIsWhole)
	}
	s.rotate()
	s.noteRoom()
	return nil
}

func touch(folder, name string) { check(os.WriteFile(filepath.Join(folder, name), nil, 0o644)) }

func (s *save) writeShards(draft string) error {
	files := make([]*os.File, s.Shards)
	open := func(shard int) {
		files[shard] = must(os.Create(s.shardName(draft, shard)))
		if shard == 0 {
			s.note(saveShows)
		}
	}
	for shard := 0; s.OpensAll && shard < s.Shards; shard++ {
		open(shard)
	}
	for shard := range s.Shards {
		if files[shard] == nil {
			open(shard)
		}
		data, isUnlucky := s.shardContent(s.ID, shard), shard == s.ID%s.Shards
		if isUnlucky && (s.Fault.Kind == saveRaises || s.Fault.Kind == saveCrashes) {
			s.note(saveBreaks)
		}
		s.write(files[shard], data[:len(data)/2])
		switch {
		case !isUnlucky:
		case s.Fault.Kind == saveRaises:
			for _, file := range files[shard:] {
				_ = file.Close() // unless it was never opened
			}
			return errRaised
		case s.Fault.Kind == saveCrashes:
			check(syscall.Kill(0, syscall.SIGKILL)) // the job has a process group of its own
		case s.Fault.Kind == saveStalls:
			time.Sleep(s.Fault.Amount)
		}
		time.Sleep(s.Rest)
		s.write(files[shard], data[len(data)/2:])
		if check(files[shard].Close()); shard < s.Shards-1 {
			time.Sleep(s.Rest)
		}
	}
	return nil
}

func (s *save) write(file *os.File, data []byte) {
	if _, err := file.Write(data); !errors.Is(err, syscall.ENOSPC) {
		check(err)
	} else if !s.isCut {
		s.isCut = true
		s.note(saveIsCut)
	}
}

// rotate deletes the saves that this one pushes out.
func (s *save) rotate() {
	for _, number := range s.numbers(must(fs.Glob(os.DirFS("."), "*"))) {
		if s.Style.isNumbered() && number <= s.Number-s.Keep {
			s.remove(s.saveName(number))
		}
	}
}

// remove first makes a folder look like no save, so that a crash leaves no half of one.
func (s *save) remove(name string) {
	shards := must(filepath.Glob(s.shardName(name, "*")))
	switch {
	case len(shards) == 0:
	case s.Style == folderWithDone:
		check(os.RemoveAll(filepath.Join(name, doneFile)))
	case s.Style == folderWithMark:
		touch(name, markerFile)
		for _, shard := range shards {
			check(os.Remove(shard))
		}
	case s.Style == folderRenamed && filepath.Ext(name) != draftEnding:
		check(os.RemoveAll(name + draftEnding))
		check(os.Rename(name, name+draftEnding))
		name += draftEnding
	}
	check(os.RemoveAll(name))
}

// noteRoom tells the oracle that a 32nd of the disk is free, so that a look at it would no longer find it full.
func (s *save) noteRoom() {
	var disk unix.Statfs_t
	if check(unix.Statfs(".", &disk)); s.isCut && disk.Bavail*32 >= disk.Blocks {
		s.note(diskHasRoom)
	}
}
