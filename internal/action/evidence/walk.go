package evidence

import (
	"errors"
	"fmt"
	"hash/fnv"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"spot-agent/internal/fsutil/confine"
)

var temporaryName = regexp.MustCompile(`(?i)^[.#]|~$|^te?mp($|[._-])|^tmp|[._-]tmp|[._-](temp|partial|incomplete|inprogress)$|\.(temp|part|partial|incomplete|inprogress|swp|lock|new)($|[._-])|-incomplete\.`)

// place is where the walk has come to.
type place struct {
	path string
	// temporary judges only the parts of the path that the user did not spell out.
	temporary bool
	// inFolder says that the pattern matched a folder above.
	inFolder bool
}

func (p place) child(name string, spelled bool) place {
	return place{filepath.Join(p.path, name), p.temporary || !spelled && temporaryName.MatchString(name), p.inFolder}
}

type file struct {
	place
	device, inode, version uint64
	modified, changed      time.Time
}

func newFile(at place, stat *unix.Stat_t) file {
	version := fnv.New64a()
	fmt.Fprint(version, stat.Dev, stat.Ino, stat.Size, stat.Mtim)
	return file{at, stat.Dev, stat.Ino, version.Sum64(), time.Unix(stat.Mtim.Unix()), time.Unix(stat.Ctim.Unix())}
}

// walker goes from folder to folder by descriptor, under confine's rule.
type walker struct {
	visit         func(file) (more bool)
	matched, done bool
	err           error
}

// walk visits the regular files that pattern matches, or that lie in a folder which
// it matches. It goes on past what it cannot read, and returns the first such error.
func walk(pattern string, visit func(file) (more bool)) error {
	pattern, err := filepath.Abs(pattern)
	if err != nil {
		return err
	}
	root, err := confine.Resolve("/", confine.Look)
	if err != nil {
		return err
	}
	defer root.Close()
	w := walker{visit: visit}
	parts := split(pattern)
	if w.match(root, place{path: "/"}, parts, `*?[\`); !w.matched && strings.ContainsAny(pattern, `[\`) {
		w.match(root, place{path: "/"}, parts, "") // a name with brackets in it
	}
	return w.err
}

// Refused returns a *confine.Refusal that keeps the agent from a part of what pattern matches, if there is one.
func Refused(pattern string) error {
	seen := 0
	err := walk(pattern, func(file) bool { seen++; return seen < maxVersions })
	if _, refused := errors.AsType[*confine.Refusal](err); refused {
		return err
	}
	return nil
}

// match takes the pattern's remaining parts from here.
func (w *walker) match(here *confine.Path, at place, parts []string, wildcards string) {
	if len(parts) == 0 {
		w.matched = true
		w.take(here, at)
		return
	}
	part := parts[0]
	next := func(name string, spelled bool) {
		w.open(here, name, func(found *confine.Path) { w.match(found, at.child(name, spelled), parts[1:], wildcards) })
	}
	if !strings.ContainsAny(part, wildcards) {
		next(part, true)
		return
	}
	spelled := temporaryName.MatchString(part)
	w.list(here, func(folder int, name string) {
		if matches, _ := filepath.Match(part, name); !matches {
			return
		}
		// Opening each of very many files would take several times as long.
		var stat unix.Stat_t
		if len(parts) == 1 && unix.Fstatat(folder, name, &stat, unix.AT_SYMLINK_NOFOLLOW) == nil && stat.Mode&unix.S_IFMT == unix.S_IFREG {
			w.matched = true
			w.takeFile(at.child(name, spelled), &stat)
		} else {
			next(name, spelled)
		}
	})
}

// take visits a file, or all in a folder. Inside one it follows symlinks only to files.
func (w *walker) take(found *confine.Path, at place) {
	if !found.IsDir() {
		w.takeFile(at, &found.Stat)
		return
	}
	at.inFolder = true
	w.list(found, func(folder int, name string) {
		var stat unix.Stat_t
		switch err := unix.Fstatat(folder, name, &stat, unix.AT_SYMLINK_NOFOLLOW); {
		case err != nil:
			w.note(&fs.PathError{Op: "stat", Path: filepath.Join(at.path, name), Err: err})
		case stat.Mode&unix.S_IFMT == unix.S_IFDIR:
			w.open(found, name, func(below *confine.Path) { w.take(below, at.child(name, false)) })
		case stat.Mode&unix.S_IFMT == unix.S_IFLNK:
			w.open(found, name, func(target *confine.Path) { w.takeFile(at.child(name, false), &target.Stat) })
		default:
			w.takeFile(at.child(name, false), &stat)
		}
	})
}

func (w *walker) takeFile(at place, stat *unix.Stat_t) {
	if stat.Mode&unix.S_IFMT == unix.S_IFREG && !w.done {
		w.done = !w.visit(newFile(at, stat))
	}
}

func (w *walker) open(folder *confine.Path, name string, use func(*confine.Path)) {
	found, err := folder.Resolve(name, confine.Look)
	if w.note(err); err == nil {
		defer found.Close()
		use(found)
	}
}

// list calls each with the folder's descriptor and every name in it.
func (w *walker) list(path *confine.Path, each func(folder int, name string)) {
	if !path.IsDir() {
		return
	}
	if err := path.Allows(confine.Read | confine.Enter); err != nil {
		w.note(err)
		return
	}
	folder, err := path.Open(os.O_RDONLY | unix.O_DIRECTORY)
	if w.note(err); err != nil {
		return
	}
	defer folder.Close()
	for err == nil && !w.done {
		var names []string
		names, err = folder.Readdirnames(1024)
		for i := 0; i < len(names) && !w.done; i++ {
			each(int(folder.Fd()), names[i])
		}
	}
	w.note(err)
}

// note keeps the first error that is more than a file's absence.
func (w *walker) note(err error) {
	if w.err == nil && !errors.Is(err, io.EOF) && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, unix.ENOTDIR) && !errors.Is(err, unix.ELOOP) {
		w.err = err
	}
}
