package spawn

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"spot-agent/internal/fsutil/confine"
)

// Program is the file that a command executes.
type Program struct {
	// Path is what is executed, and Real is that with no link in it. A script or a
	// virtualenv finds its other files by Path.
	Path, Real string
	// Owners are the users, root aside, who own it or could have steered Path.
	Owners []uint32
}

// OpenDir opens a command's working folder.
//
// On a dead mount it blocks only the caller, whereas a block between fork and exec
// would stall the Go runtime and with it every handler.
func OpenDir(dir string) (*confine.Path, error) {
	folder, err := confine.Resolve(dir+"/", confine.Enter)
	if err != nil {
		return nil, fmt.Errorf("dir %s: %w", dir, errors.Unwrap(err))
	}
	return folder, nil
}

// Program finds the file that the command would execute. It also reads from it, so
// that a dead mount blocks here, as in OpenDir.
func (c Command) Program() (Program, error) {
	path, err := c.lookPath()
	if err != nil {
		return Program{}, err
	}
	found, err := confine.Resolve(path, confine.Enter)
	if err != nil {
		return Program{}, fmt.Errorf("program %s: %w", path, errors.Unwrap(err))
	}
	defer found.Close()
	if file, err := found.Open(os.O_RDONLY); err == nil {
		_, _ = file.Read(make([]byte, 1))
		_ = file.Close()
	}
	program := Program{Path: path, Real: found.Real, Owners: found.Users()}
	if found.Stat.Uid != 0 {
		program.Owners = append(program.Owners, found.Stat.Uid)
	}
	return program, nil
}

// lookPath differs from exec.LookPath in honouring the command's own PATH and Dir.
func (c Command) lookPath() (string, error) {
	name := c.Args[0]
	if strings.Contains(name, "/") {
		if !filepath.IsAbs(name) && c.Dir != "" {
			name = filepath.Join(c.Dir, name)
		}
		return exec.LookPath(name)
	}
	for _, dir := range filepath.SplitList(c.path()) {
		if program, err := exec.LookPath(filepath.Join(dir, name)); err == nil && filepath.IsAbs(dir) {
			return program, nil
		}
	}
	return "", fmt.Errorf("no program %q in PATH", name)
}
