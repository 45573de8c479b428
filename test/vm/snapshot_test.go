//go:build vm

package vm

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

const memoryFile = "memory"

// Snapshot is a booted guest on disk, from which any number of guests start in
// a second or two.
type Snapshot struct {
	image, dir string
}

// NewSnapshot boots the image that scripts/vm-image.sh built, with the given
// files of the host in the guest's /opt/test, runs the setup script there, and
// saves the result in dir.
func NewSnapshot(image, dir, setup string, files ...string) (*Snapshot, error) {
	if err := copyDisk(filepath.Join(image, "root.img"), dir); err != nil {
		return nil, err
	}
	if err := addFiles(dir, files); err != nil {
		return nil, err
	}
	m, err := powerOn(image, dir, nil)
	if err != nil {
		return nil, err
	}
	defer m.cut()
	if _, err := m.run(setup + "\nsync"); err != nil {
		return nil, err
	}
	return &Snapshot{image, dir}, m.save(memoryFile)
}

// addFiles copies files of the host to /opt/test on the disk in dir, whose guest is off.
func addFiles(dir string, files []string) error {
	for _, file := range files {
		write := fmt.Sprintf(`write "%s" "/opt/test/%s"`, file, filepath.Base(file))
		if _, err := os.Stat(file); err != nil { // debugfs exits 0 whatever happens
			return err
		}
		if _, err := host("debugfs", "-w", "-R", write, filepath.Join(dir, diskFile)); err != nil {
			return err
		}
	}
	return nil
}

func copyDisk(from, dir string) error {
	_, err := host("cp", "--sparse=always", "--reflink=auto", from, filepath.Join(dir, diskFile))
	return err
}

// host runs a program outside the guest and returns its standard output.
func host(name string, args ...string) (string, error) {
	output, err := exec.Command(name, args...).Output()
	if exit, ok := err.(*exec.ExitError); ok { //nolint:errorlint // Output does not wrap it
		err = fmt.Errorf("%s: %w: %s", name, err, exit.Stderr)
	}
	return string(output), err
}
