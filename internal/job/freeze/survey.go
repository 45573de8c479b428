package freeze

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/prometheus/procfs"

	"spot-agent/internal/checkpoint/tree"
	"spot-agent/internal/proc"
)

// use is how the job holds a file.
type use struct{ isMapped, isWritten bool }

// survey is what the job's processes hold.
type survey struct {
	processes int
	files     map[text]holding
	// written has the files of the folder by their paths below it, and outside all others by their full ones.
	written map[string]bool
	outside map[string]use
	sockets []uint32
	// These count its TCP connections by where their other end is.
	inner, outer int
}

// checkWhole refuses to dump a job that has processes outside its tree. A daemon that has forked twice
// comes out of a thaw as a child of init, and criu would leave it out without a word.
func (f *Freezer) checkWhole() error {
	for _, p := range proc.ListChildren()[1] {
		if p.PID != f.root {
			return fmt.Errorf("%s has left the job's tree of processes, as a daemon does, so an image would lack it: keep it in the foreground", p.Name)
		}
	}
	return nil
}

func (f *Freezer) processes() []proc.Process {
	return append(proc.ListChildren().Below(f.root), proc.Process{PID: f.root})
}

func (f *Freezer) kill() {
	for _, p := range f.processes() {
		_ = syscall.Kill(p.PID, syscall.SIGKILL)
	}
}

func (f *Freezer) survey() survey {
	s := survey{files: map[text]holding{}, written: map[string]bool{}, outside: map[string]use{}}
	processes, sockets := f.processes(), map[uint32]bool{}
	s.processes = len(processes)
	for _, link := range linksOf(processes) {
		if number, isSocket := strings.CutPrefix(link.target, "socket:"); isSocket {
			inode, _ := strconv.ParseUint(strings.Trim(number, "[]"), 10, 32)
			sockets[uint32(inode)] = true
		} else if info, held, hasName := link.describe(); hasName {
			held.IsWritten = held.IsWritten || s.files[held.Path].IsWritten
			if s.files[held.Path] = held; info.Mode().IsRegular() {
				f.noteUse(&s, link.target, use{link.isMapping, held.IsWritten})
			}
		}
	}
	s.sockets = slices.Collect(maps.Keys(sockets))
	s.countConnections(sockets)
	return s
}

func (f *Freezer) noteUse(s *survey, path string, how use) {
	below, _ := filepath.Rel(f.Folder, path)
	switch known := s.outside[path]; {
	case isKernels(path) || strings.HasSuffix(path, deleted): // that travels in the image
	case filepath.IsLocal(below) && f.isListed(below):
		s.written[below] = how.isWritten
	case !IsPrivate(path) || f.isShown(path):
		s.outside[path] = use{known.isMapped || how.isMapped, how.isWritten}
	}
}

// isListed reports whether a scan finds a file below the folder.
func (f *Freezer) isListed(below string) bool {
	for name := below; name != "."; name = filepath.Dir(name) {
		if f.excludes(name, name != below) || tree.IsForeign(name) {
			return false
		}
	}
	return true
}

func (s *survey) countConnections(sockets map[uint32]bool) {
	const closed, listening = 7, 10
	system, err := procfs.NewDefaultFS()
	if err != nil || len(sockets) == 0 {
		return
	}
	v4, _ := system.NetTCP()  //nolint:staticcheck // netlink is quicker, but needs a module that a kernel may lack
	v6, _ := system.NetTCP6() //nolint:staticcheck // the same
	type ends struct{ near, far string }
	own := map[ends]bool{}
	for _, c := range slices.Concat(v4, v6) {
		if sockets[uint32(c.Inode)] && c.St != closed && c.St != listening {
			own[ends{fmt.Sprint(c.LocalAddr, " ", c.LocalPort), fmt.Sprint(c.RemAddr, " ", c.RemPort)}] = true
		}
	}
	for c := range own {
		// The VM's own address is another on the next VM.
		if own[ends{c.far, c.near}] && (strings.HasPrefix(c.near, "127.") || strings.HasPrefix(c.near, "::1 ")) {
			s.inner++
		} else {
			s.outer++
		}
	}
}

// Memory is about the size of the image of all that descends from a process. Pages that
// several of them share count for each, as they do in an image.
func Memory(pid int) (bytes int64) {
	for _, p := range proc.ListChildren().Below(pid) {
		if entry, err := procfs.NewProc(p.PID); err == nil {
			rollup, _ := entry.ProcSMapsRollup()
			status, _ := entry.NewStatus()
			bytes += int64(rollup.Anonymous + rollup.Swap + status.RssShmem)
		}
	}
	return bytes
}
