package archive

import (
	"encoding/binary"
	"io"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"spot-agent/internal/checkpoint/format/index"
	"spot-agent/internal/checkpoint/tree"
	"spot-agent/internal/fsutil/confine"
)

// sharedMemory ends the name of SQLite's index of its -wal file. It holds no data, and is rebuilt.
const sharedMemory = "-shm"

// besideEndings are those of the files that must never meet a database of another age.
var besideEndings = append(slices.Clone(index.Companions), sharedMemory)

// asCompanion lets a -shm file pass for the companion that it belongs to.
func asCompanion(name string) string {
	if database, found := strings.CutSuffix(name, sharedMemory); found {
		return database + "-wal"
	}
	return name
}

// databaseIn returns the file that name is a companion of, or nil.
func databaseIn(entries map[string]*index.Entry, name string) *index.Entry {
	if database := entries[index.DatabaseOf(name)]; database != nil && database.Kind == index.File {
		return database
	}
	return nil
}

// keepDatabasesTogether moves a database and all its companions if one of them must move. So a
// process that has it open stops the restore, and what is moved aside can be opened.
func (r *restore) keepDatabasesTogether(stays map[string]bool) {
	stored := index.ByPath(r.index.Entries)
	isCompanion := func(e *index.Entry) bool { return e.Kind == index.File && databaseIn(stored, e.Path) != nil }
	companions := slices.Concat(index.Select(r.local.Entries, isCompanion), index.Select(r.index.Entries, isCompanion))
	for _, e := range companions {
		if database := index.DatabaseOf(e.Path); !stays[e.Path] && !slices.Contains(r.local.Mounts, database) {
			delete(stays, database)
		}
	}
	for _, e := range companions {
		stays[e.Path] = stays[e.Path] && stays[index.DatabaseOf(e.Path)]
	}
}

// findBeside returns the endings of the files beside Path that have to leave, unless a process
// uses one. A scan does not do: it knows no -shm, and none of them once the database has gone.
func (r *restore) findBeside(stays map[string]bool) (endings []string, err error) {
	isFile := r.index.Entries[0].Kind == index.File || r.local != nil && r.local.Entries[0].Kind == index.File
	if !isFile || stays[index.RootPath] {
		return nil, nil
	}
	found := &tree.Tree{Top: r.place.parent}
	for _, ending := range besideEndings {
		at := r.place.besideIt(ending)
		if stat, exists := at.lstat(); exists && stat.Mode&unix.S_IFMT != unix.S_IFDIR {
			endings = append(endings, ending)
			found.Entries = append(found.Entries, index.Entry{Path: at.name, Device: stat.Dev, Inode: stat.Ino})
		}
	}
	return endings, found.CheckNotInUse(nil)
}

func (p *place) besideIt(ending string) pathRef { return pathRef{p.parent, p.name + ending} }

// exchangeCompanions runs while nothing is at Path.
func (s *swap) exchangeCompanions() error {
	aside := s.aside[index.RootPath]
	for _, ending := range s.beside {
		to, err := aside.makeRoom(index.RootPath)
		if err != nil {
			return err
		}
		if err := s.do(move{s.besideIt(ending), pathRef{to.top, to.name + ending}}); err != nil {
			return err
		}
	}
	if s.ix.Entries[0].Kind != index.File || s.stays[index.RootPath] {
		return nil
	}
	for i := range s.ix.Entries[1:] {
		e := &s.ix.Entries[1+i]
		if err := s.do(move{s.staged(e), s.besideIt(e.Path)}); err != nil {
			return err
		}
	}
	return nil
}

// isMarkedBeside reports whether a restore was cut while it moved a database and its companions.
func (a *Archive) isMarkedBeside() bool {
	p, err := a.findPlace()
	if err != nil {
		return false
	}
	defer p.close()
	_, exists := p.markerBeside().lstat()
	return exists
}

// withStrays adds the files that lay beside Path and are still in the folder.
func (a *asideFolder) withStrays(names []string) []string {
	for _, ending := range besideEndings {
		at := pathRef{a.folder, a.name + ending}
		if _, exists := at.lstat(); exists && (!isSharedMemory(at) || at.remove(index.File) != nil) {
			names = append(names, at.name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// isSharedMemory goes by the first bytes too, since another program's file may have that ending.
func isSharedMemory(at pathRef) bool {
	const version = 3007000
	if !strings.HasSuffix(at.name, sharedMemory) {
		return false
	}
	found, err := at.top.Below(at.name, confine.Read)
	if err != nil {
		return false
	}
	defer found.Close()
	if found.Stat.Mode&unix.S_IFMT != unix.S_IFREG {
		return false
	}
	f, err := found.Open(os.O_RDONLY)
	if err != nil {
		return false
	}
	defer f.Close()
	var start [4]byte
	_, err = io.ReadFull(f, start[:])
	return err == nil && binary.NativeEndian.Uint32(start[:]) == version
}
