// Package jobdir is the agent's own folder inside a job's: .spot-job/NAME. It lies there so that one
// sync and one commit hold both the work and what is known of it.
package jobdir

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"syscall"

	"spot-agent/internal/checkpoint/tree"
	"spot-agent/internal/fsutil/confine"
	"spot-agent/internal/fsutil/ignore"
)

// Names in a Dir.
const (
	// Frozen is private, and holds the image.
	Frozen = "frozen"
	// Image is in Frozen. So are Draft and Previous, which are on their way in and out, and stay on the VM.
	Image, Draft, Previous = "image", "draft", "previous"
)

const maxDocument = 1 << 30

// Dir is one job's, held open: the owner of the job's folder could rename it, and put another in its place.
type Dir struct {
	*os.Root
	// Path is for messages.
	Path string
}

// Below is a job's Dir, as a path below its folder.
func Below(job string) string { return path.Join(tree.JobFolder, strings.ToLower(job)) }

// Rules follow the config's `exclude`, so that no pattern of the user's keeps a part of an image back.
func Rules() (rules ignore.Patterns) {
	const top = "/" + tree.JobFolder
	for _, text := range []string{"!" + top, "!" + top + "/**", top + "/*/" + Frozen + "/" + Draft, top + "/*/" + Frozen + "/" + Previous} {
		rule, _ := ignore.Parse(text)
		rules = append(rules, rule)
	}
	return rules
}

// Open returns fs.ErrNotExist if the job has never run in the folder.
func Open(folder, job string) (*Dir, error) { return open(folder, job, 0) }

// Create is Open that makes it if need be.
func Create(folder, job string) (*Dir, error) { return open(folder, job, 0o755) }

func open(folder, job string, mode fs.FileMode) (*Dir, error) {
	found, err := confine.Resolve(folder+"/", confine.Enter)
	if err != nil {
		return nil, err
	}
	defer found.Close()
	if found.Users() != nil {
		return nil, fmt.Errorf("a user's symlink leads to %s: name the job's folder as %s", folder, found.Real)
	}
	root, err := os.OpenRoot(found.Pinned())
	if err != nil {
		return nil, err
	}
	dir := &Dir{root, found.Real}
	for name := range strings.SplitSeq(Below(job), "/") {
		inner, err := dir.Enter(name, mode)
		if _ = dir.Close(); err != nil {
			return nil, err
		}
		dir = inner
	}
	return dir, nil
}

// Enter opens a folder in d, and with a mode makes it first. It refuses one that another user could have
// filled, since a thaw runs what it finds there with the agent's rights.
func (d *Dir) Enter(name string, mode fs.FileMode) (*Dir, error) {
	full := filepath.Join(d.Path, name)
	if mode != 0 {
		if err := d.Mkdir(name, mode); err != nil && !errors.Is(err, fs.ErrExist) {
			return nil, fmt.Errorf("cannot make %s: %w", full, errors.Unwrap(err))
		}
	}
	named, err := d.Lstat(name)
	var root *os.Root
	if err == nil {
		root, err = d.OpenRoot(name)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", full, errors.Unwrap(err))
	}
	if opened, err := root.Stat("."); err != nil || !os.SameFile(named, opened) || !isAgents(opened) {
		_ = root.Close()
		return nil, notOwn(full)
	}
	return &Dir{root, full}, nil
}

// IsInPlace is false once the folder has been removed or renamed. What is written to it then is not saved.
func (d *Dir) IsInPlace() bool {
	held, err := d.Open(".")
	if err != nil {
		return false
	}
	defer held.Close()
	// A lookup by name would find the mount that hides Frozen from the job.
	name, _ := os.Readlink(fmt.Sprintf("/proc/self/fd/%d", held.Fd()))
	return name == d.Path
}

// OpenOwn opens a file, unless another user could have written it.
func (d *Dir) OpenOwn(name string) (*os.File, error) {
	file, err := d.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", filepath.Join(d.Path, name), errors.Unwrap(err))
	}
	if info, err := file.Stat(); err != nil || !isAgents(info) {
		_ = file.Close()
		return nil, notOwn(filepath.Join(d.Path, name))
	}
	return file, nil
}

func notOwn(path string) error {
	return fmt.Errorf("%s is not the agent's own: another user owns it, or can write to it", path)
}

// Sync makes the names in the folder durable.
func (d *Dir) Sync() error {
	folder, err := d.Open(".")
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
}

// Names lists the folder.
func (d *Dir) Names() ([]string, error) {
	folder, err := d.Open(".")
	if err != nil {
		return nil, err
	}
	defer folder.Close()
	return folder.Readdirnames(0)
}

// WriteJSON replaces a document durably, and in one step.
func (d *Dir) WriteJSON(name string, value any, mode fs.FileMode) error {
	draft := tree.StagingName + "." + name // which no upload takes
	file, err := d.OpenFile(draft, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, mode)
	if err == nil {
		err = errors.Join(json.NewEncoder(file).Encode(value), file.Sync(), file.Close())
	}
	if err == nil {
		err = d.Rename(draft, name)
	}
	if err != nil {
		_ = d.Remove(draft)
		return fmt.Errorf("writing %s: %w", filepath.Join(d.Path, name), err)
	}
	return d.Sync()
}

// ReadJSON refuses a document of another version.
func (d *Dir) ReadJSON(name string, version int, into any) error {
	file, err := d.OpenOwn(name)
	if err != nil {
		return err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxDocument))
	var header struct{ Version int }
	if err == nil {
		err = json.Unmarshal(data, &header)
	}
	if err == nil && header.Version != version {
		err = fmt.Errorf("it is of version %d, and this agent reads version %d", header.Version, version)
	}
	if err == nil {
		err = json.Unmarshal(data, into)
	}
	if err != nil {
		return fmt.Errorf("reading %s: %w", filepath.Join(d.Path, name), err)
	}
	return nil
}

// isAgents reports whether only the agent's own user can have written a file or filled a folder.
func isAgents(info fs.FileInfo) bool {
	return int(info.Sys().(*syscall.Stat_t).Uid) == os.Geteuid() && info.Mode().Perm()&0o022 == 0
}
