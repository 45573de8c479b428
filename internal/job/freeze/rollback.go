package freeze

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"spot-agent/internal/checkpoint/format/index"
	"spot-agent/internal/checkpoint/tree"
	"spot-agent/internal/fsutil/acl"
	"spot-agent/internal/job/jobdir"
	"spot-agent/internal/ui/humanize"
)

// difference is how the folder stands to an image.
type difference struct {
	// lost are the image's entries that are missing or changed, parents first.
	lost []file
	// inTheWay are the paths that have changed or are new. None lies in another.
	inTheWay []string
}

func (f *Freezer) compare(t *tree.Tree) (d difference) {
	listed, isSame := map[string]file{}, map[string]bool{}
	for _, was := range f.image.Files {
		listed[string(was.Path)] = was
	}
	for i := range t.Entries {
		e := &t.Entries[i]
		if e.Path != index.RootPath && !isSame[path.Dir(e.Path)] {
			continue
		}
		was, isListed := listed[e.Path]
		// A name that came with the first of a file's names goes with it.
		if isSame[e.Path] = isListed && was.matches(t, e) && (was.Kind != index.File || was.Target == "" || isSame[string(was.Target)]); !isSame[e.Path] {
			d.inTheWay = append(d.inTheWay, e.Path)
		} else if now := describe(e); was.Hash != "" {
			now.Hash, now.IsWritten = was.Hash, was.IsWritten
			f.copied[now.Path] = now
		}
	}
	for _, was := range f.image.Files {
		if !isSame[string(was.Path)] && (was.IsWritten || !f.Exclude.Covers(string(was.Path), was.Kind == index.Folder)) {
			d.lost = append(d.lost, was)
		}
	}
	return d
}

// mayHaveSavedItself reports whether the job has finished any file since its first start. That can be a checkpoint
// of its own, as with a job on a GPU, which no dump can take. Outputs that are still open would only be written twice.
func (f *Freezer) mayHaveSavedItself() bool {
	t, err := f.scan(context.Background())
	if err != nil {
		return true
	}
	defer t.Close()
	isOpen := f.survey().written
	return slices.ContainsFunc(t.Entries, func(e index.Entry) bool {
		return e.Kind == index.File && e.Modified.After(f.image.Taken) && !isOpen[e.Path] && path.Ext(e.Path) != ".pyc"
	})
}

// matches reads a file only if its times leave a doubt, as they do on another VM.
func (was file) matches(t *tree.Tree, e *index.Entry) bool {
	now := describe(e)
	switch {
	case was.Kind != now.Kind:
		return false
	case was.Kind == index.Folder:
		return true
	case was.Kind == index.Symlink:
		return was.Target == now.Target
	case was.Size != now.Size || was.Mode != now.Mode:
		return false
	case was.Size == 0 || was.isUntouched(now):
		return true
	case was.Hash == "":
		return was.Modified == now.Modified
	}
	content, err := t.Open(e)
	if err != nil {
		return false
	}
	defer content.Close()
	hash, _, err := hashOf(content)
	return err == nil && hash == was.Hash
}

// matchFolder makes the folder what the image lists, or says why it cannot. It may be cut and run again.
func (f *Freezer) matchFolder(note func(string, ...any)) error {
	t, err := f.scan(context.Background())
	if err != nil {
		return err
	}
	defer t.Close()
	root, err := os.OpenRoot(t.Top.Pinned())
	if err != nil {
		return err
	}
	defer root.Close()
	d := f.compare(t)
	obstacle := f.obstacleTo(d, t)
	switch {
	case obstacle != nil && !f.Force:
		return fmt.Errorf("%w: put it back, or thaw beside it with --force", obstacle)
	case obstacle != nil:
		note("going on all the same: %v", obstacle)
	case f.image.RanOn && len(d.lost)+len(d.inTheWay) > 0:
		if err := f.rollBack(root, d, note); err != nil {
			return fmt.Errorf("taking the folder back to the time of its image: %w", err)
		}
		note("took the folder back to %s, the time of its image", f.image.Taken.Format(time.RFC3339))
	}
	// criu also holds a working folder to its mode, and a restore leaves that of the top as this VM has it.
	for _, was := range f.image.Files {
		if e := t.Folder(string(was.Path)); e != nil && was.Kind == index.Folder && e.Mode != was.Mode && f.HasProcesses() {
			_ = setAttributes(root, was) // criu names it if that matters
		}
	}
	for _, pipe := range f.image.Pipes {
		if makePipe(root, string(pipe.Path)) == nil {
			_ = setAttributes(root, pipe)
		}
	}
	return nil
}

// obstacleTo returns nil if the folder can be taken back. Until the job has run on, a change is some
// person's, and is not undone: a new file is left as it is, and any other is refused.
func (f *Freezer) obstacleTo(d difference, t *tree.Tree) error {
	for _, was := range d.lost {
		change := "has changed"
		if t.Entry(string(was.Path)) == nil {
			change = "has gone"
		}
		fault := fmt.Errorf("%s %s since the image was taken", filepath.Join(f.Folder, string(was.Path)), change)
		switch {
		case !f.image.RanOn:
			return fault
		case was.Kind != index.File || was.Size == 0 || was.Target != "":
		case was.Hash == "":
			return fmt.Errorf("%w, and there is no copy of it", fault)
		default:
			if err := f.checkCopy("", was.Hash); err != nil {
				return fmt.Errorf("%w, and %w", fault, err)
			}
		}
	}
	return nil
}

func (f *Freezer) rollBack(root *os.Root, d difference, note func(string, ...any)) error {
	if len(d.inTheWay) > 0 {
		aside, err := jobdir.MoveAside(root, f.Job, int(f.UID), d.inTheWay)
		if err != nil {
			return err
		}
		note("moved what is of a later time than the image to %s: %s", filepath.Join(f.Folder, aside), humanize.Shorten(strings.Join(d.inTheWay, " "), 500))
	}
	for _, was := range d.lost {
		if err := f.putBack(root, was); err != nil {
			return err
		}
	}
	// A folder that is read-only could not have been filled.
	for _, was := range slices.Backward(d.lost) {
		if was.Kind == index.Folder {
			if err := setAttributes(root, was); err != nil {
				return err
			}
		}
	}
	return nil
}

func (f *Freezer) putBack(root *os.Root, was file) error {
	name := string(was.Path)
	switch {
	case was.Kind == index.Folder:
		return errors.Join(root.Mkdir(name, 0o700), root.Lchown(name, int(was.UID), int(was.GID)))
	case was.Kind == index.Symlink:
		return errors.Join(root.Symlink(string(was.Target), name), root.Lchown(name, int(was.UID), int(was.GID)))
	case was.Target != "":
		return root.Link(string(was.Target), name)
	}
	to, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer to.Close()
	if was.Size > 0 {
		kept, err := f.openCopy("", was.Hash)
		if err != nil {
			return err
		}
		defer kept.Close()
		if _, err := copySparse(to, kept); err != nil {
			return err
		}
	}
	return setAttributesOf(to, was)
}

func setAttributes(root *os.Root, was file) error {
	named, err := root.Lstat(string(was.Path))
	if err != nil {
		return err
	}
	opened, err := root.OpenFile(string(was.Path), os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer opened.Close()
	// The job's user may have put a link to some other file in its place.
	if info, err := opened.Stat(); err != nil || !os.SameFile(named, info) || info.Mode().IsRegular() {
		return fmt.Errorf("%q %w", was.Path, fs.ErrInvalid)
	}
	return setAttributesOf(opened, was)
}

func setAttributesOf(opened *os.File, was file) error {
	fd, modified := int(opened.Fd()), time.Unix(0, was.Modified)
	list, err := acl.Parse(was.ACL)
	if err = errors.Join(err, unix.Fchown(fd, int(was.UID), int(was.GID)), unix.Fchmod(fd, was.Mode)); err == nil && was.ACL != "" {
		err = list.Set(fd, was.Kind == index.Folder)
	}
	return errors.Join(err, os.Chtimes(fmt.Sprint("/proc/self/fd/", fd), modified, modified))
}
