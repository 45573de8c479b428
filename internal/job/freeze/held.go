package freeze

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"spot-agent/internal/fsutil/confine"
	"spot-agent/internal/proc"
)

// deleted is what the kernel adds to the name that a file has lost.
const deleted = " (deleted)"

// holding is a file that the job has.
type holding struct {
	Path      text   `json:"path"`
	UID       uint32 `json:"uid"`
	GID       uint32 `json:"gid"`
	IsWritten bool   `json:"written,omitempty"`
}

// link is a process's descriptor, mapping or working folder, in /proc.
type link struct {
	path, target string
	isMapping    bool
}

func linksOf(processes []proc.Process) (links []link) {
	for _, p := range processes {
		for _, kind := range []string{"fd/*", "map_files/*", "cwd", "root"} {
			paths, _ := filepath.Glob(fmt.Sprintf("/proc/%d/%s", p.PID, kind))
			for _, path := range paths {
				target, _ := os.Readlink(path)
				links = append(links, link{path, target, kind == "map_files/*"})
			}
		}
	}
	return links
}

// describe looks at the very file that is held. hasName is false of a pipe, and of a file that has been deleted.
func (l link) describe() (info fs.FileInfo, held holding, hasName bool) {
	access, err := os.Lstat(l.path)
	if err == nil {
		info, err = os.Stat(l.path)
	}
	if err != nil || !filepath.IsAbs(l.target) {
		return nil, held, false
	}
	stat := info.Sys().(*syscall.Stat_t)
	return info, holding{text(l.target), stat.Uid, stat.Gid, access.Mode()&0o200 != 0 && !info.IsDir()}, stat.Nlink > 0
}

func isKernels(path string) bool {
	return confine.IsWithin(path, "/proc") || confine.IsWithin(path, "/sys")
}

// checkHeld runs before a thawed job does. criu has opened its files by their names, as root, and
// through any symlink that the job's user has put in the place of one since they were checked.
func (f *Freezer) checkHeld(imaged []holding) error {
	was := map[text]holding{}
	for _, held := range imaged {
		was[held.Path] = held
	}
	for _, l := range linksOf(f.processes()) {
		_, now, hasName := l.describe()
		then, isKnown := was[now.Path]
		isOwn := now.UID == f.UID
		switch {
		case !hasName, isOwn && strings.HasSuffix(l.target, deleted): // criu has given it another name
		case !isKnown:
			return fmt.Errorf("a file of the job's has been replaced by a link to %s", l.target)
		case now.IsWritten && !then.IsWritten, !isOwn && !isKernels(l.target) && (now.UID != then.UID || now.GID != then.GID):
			return fmt.Errorf("%s is not the file that the job had open: it has another owner, or stands for another", l.target)
		}
	}
	return nil
}
