//go:build vm

package vm

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// More disks in a machine's folder.
const (
	// storeFile outlives the VM, and suffers the same cuts.
	storeFile = "store.img"
	// workFile stands for the boot disk of a guest that comes from the snapshot.
	workFile = "work.img"
)

func makeEmptyDisk(path string) error {
	if err := os.RemoveAll(path); err != nil {
		return err
	}
	_, err := host("mke2fs", "-q", "-t", "ext4", "-b", "4096", "-E", "lazy_itable_init=0,lazy_journal_init=0", path, "1G")
	return err
}

// writeFiles runs the given commands of debugfs first.
func writeFiles(disk string, files map[string]string, commands ...string) error {
	for path, content := range files {
		source := filepath.Join(filepath.Dir(disk), filepath.Base(path))
		if err := os.WriteFile(source, []byte(content), 0o644); err != nil {
			return err
		}
		commands = append(commands, "cd "+filepath.Dir(path), "write "+source+" "+filepath.Base(path))
	}
	return debugfs(disk, commands...)
}

// checkFilesystem replays the journal, and then finds any fault without mending it.
func checkFilesystem(disk string) (wasClean bool, err error) {
	if wasClean, err = replayJournal(disk); err != nil {
		return false, err
	}
	if findings, err := host("e2fsck", "-fn", disk); err != nil {
		return false, fmt.Errorf("%w\n%s", err, findings)
	}
	return wasClean, nil
}

// copyOut puts the given folders of a disk into a new folder. It passes over those that are missing.
func copyOut(disk, to string, folders ...string) error {
	if err := os.MkdirAll(to, 0o755); err != nil {
		return err
	}
	for _, folder := range folders {
		if _, err := host("debugfs", "-R", fmt.Sprintf(`rdump "%s" "%s"`, folder, to), disk); err != nil {
			return err
		}
	}
	return nil
}

// debugfs changes a disk. That program exits with 0 whatever happens, so any word after its banner is an error.
func debugfs(disk string, commands ...string) error {
	var complaints strings.Builder
	cmd := exec.Command("debugfs", "-w", "-f", "-", disk)
	cmd.Stdin, cmd.Stderr = strings.NewReader(strings.Join(commands, "\n")+"\n"), &complaints
	if err := cmd.Run(); err != nil {
		return err
	}
	if _, rest, _ := strings.Cut(complaints.String(), "\n"); rest != "" {
		return fmt.Errorf("debugfs: %s", rest)
	}
	return nil
}
