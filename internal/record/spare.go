package record

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"spot-agent/internal/fsutil/confine"
)

// A spare is a file in the events folder whose blocks were allocated when the agent
// armed. Each new file starts as one, so that a disk which has filled up takes it.
const (
	// spares covers a periodic run, a rehearsal and the event that takes over from it.
	spares      = 3
	spareSize   = 256 << 10
	spareStep   = 16 << 10
	draftPrefix = ".draft-"
)

func spareName(i int) string { return fmt.Sprint(".spare-", i) }

// reserve makes the spares as large as the disk lets them be.
func reserve(events *confine.Path) error {
	var files []*os.File
	for i := range spares {
		file, err := openIn(events, spareName(i), os.O_RDWR|os.O_CREATE)
		if err != nil {
			return err
		}
		defer file.Close()
		files = append(files, file)
	}
	// In turns, so that each gets a part of what little there may be.
	for size := int64(spareStep); size <= spareSize; size *= 4 {
		for _, file := range files {
			if err := unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_KEEP_SIZE, 0, size); err != nil {
				return cause(events.Real, err)
			}
		}
	}
	return nil
}

// withRoom gives up a spare each time that write finds the disk full.
func withRoom(events *confine.Path, write func() error) error {
	err := write()
	for i := spares - 1; i >= 0 && (errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT)); i-- {
		if os.Remove(in(events, spareName(i))) == nil {
			err = write()
		}
	}
	return err
}

// create makes or replaces a file of folder, and returns it locked and not yet synced.
func create(events, folder *confine.Path, name string, data []byte) (file *os.File, err error) {
	draft := fmt.Sprint(draftPrefix, os.Getpid())
	for i := 0; i < spares && os.Rename(in(events, spareName(i)), in(events, draft)) != nil; {
		i++
	}
	// Whoever owns the folder could have put a file there that they can read.
	if info, err := os.Lstat(in(events, draft)); err == nil && (info.Mode() != 0o600 || !belongsToAgent(info)) {
		_ = os.Remove(in(events, draft))
	}
	err = withRoom(events, func() (err error) {
		file, err = openIn(events, draft, os.O_RDWR|os.O_CREATE)
		return err
	})
	if err != nil {
		return nil, err
	}
	// The lock tells readers that missing results are still to come.
	_ = unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_WRLCK})
	err = withRoom(events, func() error {
		info, err := file.Stat()
		if err != nil {
			return err
		}
		if folder != events && info.Mode()&0o077 != 0 {
			return errors.New("this filesystem would let other users read it")
		}
		// Cutting off what a recycled spare holds would free its blocks.
		blank := bytes.Repeat([]byte("\n"), max(0, int(info.Size())-len(data)))
		if _, err := file.WriteAt(append(data[:len(data):len(data)], blank...), 0); err != nil {
			return err
		}
		if _, err := os.Lstat(in(folder, name)); err == nil || info.Size() > 0 {
			if err := file.Sync(); err != nil {
				return err
			}
		}
		return os.Rename(in(events, draft), in(folder, name))
	})
	if err != nil {
		_ = file.Close()
		_ = os.Remove(in(events, draft))
		return nil, cause(filepath.Join(folder.Real, name), err)
	}
	return file, nil
}

// recycle removes a file. It becomes a spare if one is missing, since on a full disk
// another program would take its blocks.
func recycle(events *confine.Path, name string) {
	for i := range spares {
		if unix.Renameat2(unix.AT_FDCWD, in(events, name), unix.AT_FDCWD, in(events, spareName(i)), unix.RENAME_NOREPLACE) == nil {
			return
		}
	}
	_ = os.Remove(in(events, name))
}
