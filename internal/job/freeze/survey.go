package freeze

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/prometheus/procfs"

	"spot-agent/internal/fsutil/confine"
	"spot-agent/internal/proc"
)

// use is how the job holds a file.
type use struct{ isMapped, isWritten bool }

// survey is what the job's processes hold.
type survey struct {
	processes int
	// written has the files of the folder by their paths below it, and outside all others by their full ones.
	written map[string]bool
	outside map[string]use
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

func (f *Freezer) survey() survey {
	s := survey{written: map[string]bool{}, outside: map[string]use{}}
	sockets := map[string]bool{}
	for _, p := range append(proc.ListChildren().Below(f.root), proc.Process{PID: f.root}) {
		s.processes++
		links, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", p.PID))
		for _, link := range links {
			target, _ := os.Readlink(link)
			if access, err := os.Lstat(link); strings.HasPrefix(target, "socket:") {
				sockets[target] = true
			} else if err == nil {
				f.noteUse(&s, target, use{isWritten: access.Mode()&0o200 != 0})
			}
		}
		if entry, err := procfs.NewProc(p.PID); err == nil {
			mappings, _ := entry.ProcMaps()
			for _, m := range mappings {
				f.noteUse(&s, m.Pathname, use{isMapped: true, isWritten: m.Perms.Shared && m.Perms.Write})
			}
		}
	}
	s.countConnections(sockets)
	return s
}

func (f *Freezer) noteUse(s *survey, path string, how use) {
	below, err := filepath.Rel(f.Folder, path)
	isKernels := slices.ContainsFunc([]string{"/proc", "/sys"}, func(top string) bool { return confine.IsWithin(path, top) })
	switch known, isKnown := s.outside[path]; {
	case err != nil || isKernels:
	case filepath.IsLocal(below) && !f.Exclude.Covers(below, false):
		s.written[below] = s.written[below] || how.isWritten
	case IsPrivate(path) && !f.isShown(path):
	case isKnown || isRegular(path): // a file that was deleted travels in the image
		s.outside[path] = use{known.isMapped || how.isMapped, known.isWritten || how.isWritten}
	}
}

func isRegular(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && info.Mode().IsRegular()
}

func (s *survey) countConnections(sockets map[string]bool) {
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
		if sockets[fmt.Sprintf("socket:[%d]", c.Inode)] && c.St != closed && c.St != listening {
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
