package evidence

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"spot-agent/internal/checkpoint/tree"
	"spot-agent/internal/fsutil/confine"
)

const (
	// A folder is read in batches that grow from firstBatch names to largestBatch.
	firstBatch, largestBatch = 128, 8192
	// statsPerThread is the least number of files that is worth another thread.
	statsPerThread = 40
)

// walker goes from folder to folder by descriptor, under confine's rule.
type walker struct {
	// visit gets each file and folder. It copies what it keeps of a file.
	visit func(*entry)
	// mayGoOn, unless nil, is asked before so many more names of a folder are looked at.
	mayGoOn func(folder *entry, names int) bool

	// markers has, for each folder that was listed, the files in it that may mark a save as unfinished.
	markers map[*entry][]marker
	// names counts all that was looked at, whether it matched or not.
	names            int
	matched, stopped bool
	// err is the first error that is more than a file's absence.
	err error
}

// walk visits the regular files that pattern matches, or that lie in a folder which it
// matches, and the folders on the way to them. It goes on past what it cannot read.
func (w *walker) walk(pattern string) {
	w.markers = map[*entry][]marker{}
	pattern, err := filepath.Abs(pattern)
	if w.note(err); err != nil {
		return
	}
	root, err := confine.Resolve("/", confine.Look)
	if w.note(err); err != nil {
		return
	}
	defer root.Close()
	top, parts := &entry{node: node{kind: unix.S_IFDIR, device: root.Stat.Dev}, local: isLocal(root.Fd())}, split(pattern)
	if w.match(root, top, parts, wildcards); !w.matched && strings.ContainsAny(pattern, `[\`) {
		w.match(root, top, parts, "") // a name with brackets in it
	}
}

// Refused returns a *confine.Refusal that keeps the agent from a part of what pattern matches, if there is one.
func Refused(pattern string) error {
	w := walker{visit: func(*entry) {}}
	w.mayGoOn = func(*entry, int) bool { return w.names < maxServerFiles }
	w.walk(pattern)
	if _, refused := errors.AsType[*confine.Refusal](w.err); refused {
		return w.err
	}
	return nil
}

// match takes the pattern's remaining parts from a folder. With none left, it takes all in it.
func (w *walker) match(here *confine.Path, folder *entry, parts []string, wildcards string) {
	if len(parts) == 0 {
		w.matched = true
		w.list(here, folder, func(names []string) { w.take(here, folder, names, "") })
		return
	}
	part := parts[0]
	next := func(names []string) {
		if len(parts) == 1 {
			w.take(here, folder, names, part)
			return
		}
		for _, name := range names {
			w.open(here, folder, name, part, func(found *confine.Path, e *entry) {
				if e.isFolder() {
					w.visit(e)
					w.match(found, e, parts[1:], wildcards)
				}
			})
		}
	}
	if !strings.ContainsAny(part, wildcards) {
		next([]string{part})
		return
	}
	w.list(here, folder, func(names []string) {
		next(slices.DeleteFunc(names, func(name string) bool {
			matches, _ := filepath.Match(part, name)
			return !matches
		}))
	})
}

// take visits files, and all in folders. Inside a named folder it follows symlinks only to files.
func (w *walker) take(here *confine.Path, folder *entry, names []string, part string) {
	nodes, errs := statAll(here.Fd(), names)
	// Opening each of very many files would take several times as long.
	needsOpening := len(here.Users()) > 0 && here.Allows(confine.Enter) != nil
	var file entry
	for i, name := range names {
		switch n := nodes[i]; {
		case w.stopped:
		case needsOpening || errs[i] == nil && (n.kind == unix.S_IFDIR || n.kind == unix.S_IFLNK):
			w.open(here, folder, name, part, func(found *confine.Path, e *entry) {
				if e.kind == unix.S_IFREG {
					w.matched = true
					w.visit(e)
				} else if e.isFolder() && (part != "" || e.symlinks == folder.symlinks) {
					w.visit(e)
					w.match(found, e, nil, "")
				}
			})
		case errs[i] != nil:
			w.note(&fs.PathError{Op: "stat", Path: filepath.Join(folder.path(), name), Err: errs[i]})
		case n.kind == unix.S_IFREG:
			w.matched, file = true, entry{n, folder, name, part, folder.symlinks, folder.local}
			w.visit(&file)
		}
	}
}

func statAll(folder int, names []string) ([]node, []error) {
	nodes, errs := make([]node, len(names)), make([]error, len(names))
	threads := max(1, min(runtime.GOMAXPROCS(0), len(names)/statsPerThread))
	share := func(thread int) {
		for i := thread * len(names) / threads; i < (thread+1)*len(names)/threads; i++ {
			nodes[i], errs[i] = statAt(folder, names[i], unix.AT_SYMLINK_NOFOLLOW)
		}
	}
	var others sync.WaitGroup
	for thread := 1; thread < threads; thread++ {
		others.Go(func() { share(thread) })
	}
	share(0)
	others.Wait()
	return nodes, errs
}

func (w *walker) open(here *confine.Path, folder *entry, name, part string, use func(*confine.Path, *entry)) {
	// Opening costs as much as looking at several names.
	if w.count(folder, 8); w.stopped {
		return
	}
	found, err := here.Resolve(name, confine.Look)
	if w.note(err); err != nil {
		return
	}
	defer found.Close()
	n, err := statAt(found.Fd(), "", unix.AT_EMPTY_PATH)
	if w.note(err); err != nil {
		return
	}
	e := &entry{n, folder, name, part, folder.symlinks, folder.local}
	if n.device != folder.device {
		e.local = isLocal(found.Fd())
	}
	if found.Real != filepath.Join(here.Real, name) {
		e.symlinks++
	}
	use(found, e)
}

// list hands each the names in a folder, a batch at a time, and notes its markers.
func (w *walker) list(here *confine.Path, folder *entry, each func(names []string)) {
	w.markers[folder] = nil
	if err := here.Allows(confine.Read | confine.Enter); err != nil {
		w.note(err)
		return
	}
	opened, err := here.Open(os.O_RDONLY | unix.O_DIRECTORY)
	if w.note(err); err != nil {
		return
	}
	defer opened.Close()
	for batch := firstBatch; err == nil && !w.stopped; batch = min(2*batch, largestBatch) {
		var names []string
		names, err = opened.Readdirnames(batch)
		names = slices.DeleteFunc(names, func(name string) bool { return name == tree.JobFolder || tree.IsForeign(name) }) // the agent's own
		if w.count(folder, len(names)); !w.stopped && len(names) > 0 {
			w.markers[folder] = append(w.markers[folder], markersAmong(here, names)...)
			each(names)
		}
	}
	w.note(err)
}

func (w *walker) count(folder *entry, names int) {
	w.names += names
	w.stopped = w.stopped || w.mayGoOn != nil && !w.mayGoOn(folder, names)
}

func (w *walker) note(err error) {
	if w.err == nil && !errors.Is(err, io.EOF) && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, unix.ENOTDIR) && !errors.Is(err, unix.ELOOP) {
		w.err = err
	}
}
